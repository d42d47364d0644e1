"""Reads a flow's bytes out of the sketch of count_min.p4."""

import zlib

MULTIPLIERS = 0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35


def estimate(switch, flow):
    sketch = switch.register("sketch")
    width = len(sketch) // len(MULTIPLIERS)
    flow_hash = zlib.crc32(flow.key)
    columns = [(flow_hash * multiplier % 2**32) * width >> 32 for multiplier in MULTIPLIERS]
    return min(sketch[row * width + column] for row, column in enumerate(columns))
