"""The settings that choose P4 programs, their entries and their telemetry."""

from __future__ import annotations

import re
from dataclasses import dataclass

from testbed.base.errors import InputError, quote
from testbed.base.options import option
from testbed.base.units import integer, parse_bool, parse_duration, parse_share, parse_size
from testbed.p4.frontend import compilers


@dataclass(frozen=True)
class Threshold:
    """A queue depth: a share of the port's buffer, real bytes, or the real time that it takes to drain."""

    share: float | None = None
    size_bytes: int = 0
    drain_s: float = 0.0

    def share_of(self, buffer_bytes: int, rate_bps: float = 0.0) -> float:
        """How full a port's buffer is at the threshold."""
        size_bytes = self.size_bytes + self.drain_s * rate_bps / 8
        return size_bytes / buffer_bytes if self.share is None else self.share


def parse_threshold(text: str) -> Threshold:
    """A threshold from `20%`, `400kB` or `8us`. A bare number could mean packets, so only zero may be one."""
    if "%" in text:
        return Threshold(share=parse_share(text))
    if text.strip()[-1:].isdigit() and text.strip().strip("0."):
        raise InputError(f"{quote(text)} needs a unit: a share of the buffer such as 20%, 400kB, or 8us.")
    if re.search(r"[\d\s][nuµμm]?s(ec)?$", text.strip().lower()):
        return Threshold(drain_s=parse_duration(text))
    return Threshold(size_bytes=parse_size(text))


@dataclass(frozen=True)
class ProgramOptions:
    """What the switches run."""

    p4: str | None = option(
        None, str, "a bundled P4 program, a .p4 file or a compiled JSON (default: fabric)", path=True
    )
    compiler: str = option("auto", compilers.parse_choice, compilers.HELP)
    entries: tuple[str, ...] = option(
        (),
        str,
        "table entries for every switch, or a folder with SWITCH-runtime.json or SWITCH-commands.txt",
        metavar="PATH",
        repeat=True,
        path=True,
    )
    bare: bool = option(
        False, parse_bool, "generate no routes, as in the P4 tutorials; tables may start empty"
    )
    controller: str | None = option(
        None, str, "a Python file with setup(topology, switches)", metavar="FILE", path=True
    )
    telemetry: tuple[str, ...] = option(
        (), str, "record a counter, direct counter, register or digest", metavar="NAME", repeat=True
    )
    estimator: str | None = option(
        None, str, "a Python file that reads your telemetry, to score it", metavar="FILE", path=True
    )
    burst: int | None = option(
        None, integer(1, 2**19), "the queue that counts as a microburst (16)", metavar="PACKETS"
    )
    ecn_min: Threshold | None = option(
        None,
        parse_threshold,
        "the queue at which marking starts: 5%, 100kB, or 2us to drain",
        metavar="DEPTH",
    )
    ecn_max: Threshold | None = option(
        None, parse_threshold, "the queue above which every packet is marked", metavar="DEPTH"
    )
    ecn_probability: float | None = option(
        None, parse_share, "the chance of a mark just below --ecn-max", metavar="SHARE"
    )
    flowlet_gap: float | None = option(
        None, parse_duration, "the pause after which a flow may change its path", metavar="TIME"
    )
