"""`--sample`: finer samples of chosen ports and times."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from testbed.base import units
from testbed.base.errors import InputError, quote
from testbed.base.options import parse_flag
from testbed.runner.faults.spec import Span, parse_span
from testbed.topology import names
from testbed.topology.graph import Port, Topology

MOST_ROWS = 1_000_000
_USUAL_SAMPLES = 10_000


class Asked(NamedTuple):
    """As the user wrote it: `WHERE[:PERIOD][@START..END]`."""

    where: str
    period_s: float | None
    start: Span
    end: Span | None


class Series(NamedTuple):
    """Times are real."""

    ports: tuple[Port, ...]
    start_s: float
    period_s: float
    most: int


def parse(text: str) -> Asked:
    """Check the form."""
    parts = re.fullmatch(r"([^:@]+)(?::([^:@]+))?(?:@(.+?)(?:\.\.(.+))?)?", text.strip())
    if not parts:
        raise InputError(f"{quote(text)} is not WHERE[:PERIOD][@START..END], such as leaf1-h1:1us@2ms..3ms.")
    where, period, start, end = parts.groups()
    if (period_s := units.parse_duration(period) if period else None) is not None and period_s < 1e-9:
        raise InputError(f"{quote(period)} is too short a period. Give at least 1ns.")
    return Asked(where, period_s, parse_span(start) if start else Span(), parse_span(end) if end else None)


def resolve(asked: Iterable[Asked], topology: Topology, run_s: float) -> list[Series]:
    """The samples to take, in a run predicted to take `run_s`."""
    found, rows = [], 0.0
    for where, period_s, start, end in asked:
        ports = parse_flag("--sample", where.strip(), lambda text: _ports(text, topology))
        start_s = start.of(run_s)
        if (length_s := (end.of(run_s) if end else max(run_s, 2 * start_s)) - start_s) <= 0:
            raise InputError(f"--sample {where}: it ends before it starts. Write START..END.")
        period_s = period_s or length_s / _USUAL_SAMPLES
        if (rows := rows + len(ports) * length_s / period_s) > MOST_ROWS:
            raise InputError(
                f"--sample asks for {rows:,.0f} samples, and the limit is {MOST_ROWS:,}. "
                "Use a longer period, or less of the run, as in leaf1-h1:1us@2ms..3ms."
            )
        found.append(
            Series(ports, start_s, period_s, int(length_s / period_s + 1.000001) if end else MOST_ROWS)
        )
    return found


def _ports(where: str, topology: Topology) -> tuple[Port, ...]:
    """A switch's ports, or else the switches' ends of a link or of a host's links."""
    if where.lower() in map(str.lower, topology.ports) or len(names.split_ends(where, bool)) < 2:
        node = names.node(topology, where)
        if node in topology.switch:
            return tuple(topology.ports[node].values())
        links = tuple(port.link for port in topology.ports[node].values())
    else:
        links = names.links(topology, where)
    ends = (end for link in links for end in ((link.a, link.a_port), (link.b, link.b_port)))
    return tuple(topology.ports[node][number] for node, number in ends if node in topology.switch)
