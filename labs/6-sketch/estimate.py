"""A flow's estimate is the least of its three cells."""

import zlib

WIDTH, MULTIPLIERS = 256, (0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35)


def cells(key):
    return [row * WIDTH + (zlib.crc32(key) * by % 2**32 * WIDTH >> 32) for row, by in enumerate(MULTIPLIERS)]


def estimate(switch, flow):
    sketch = switch.register("sketch")
    return min(sketch[cell] for cell in cells(flow.key))
