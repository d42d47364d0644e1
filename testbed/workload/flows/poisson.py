"""Flows that arrive at random, at a given share of the hosts' capacity."""

from __future__ import annotations

import bisect
from typing import Any

import numpy as np
from numpy.typing import NDArray

from testbed.base.errors import InputError
from testbed.base.notes import warning
from testbed.base.units import format_duration, format_size
from testbed.workload.flows.sizes import Sizes
from testbed.workload.offer import MAX_FLOWS, Ends, Offer
from testbed.workload.options import WorkloadOptions

_LOAD_TOLERANCE = 0.03


def draw(options: WorkloadOptions, ends: Ends, random: np.random.Generator) -> Offer:
    """Poisson arrivals, given their number. Each has a random source, and another host as its destination.

    Sizes are the distribution's quantiles in random order. Drawn freely, a few long flows would decide the
    load.
    """
    hosts, distribution, duration_s = len(ends.names), Sizes(options.sizes), options.duration
    if hosts < 2:
        raise InputError(f"flows need at least 2 hosts, and have {hosts}.")
    rates_bps = np.array(ends.rates_bps)
    capacity_bytes = rates_bps.sum() * duration_s / 8
    sizes = random.permutation(_adding_up_to(options.load * capacity_bytes, distribution))
    source = random.choice(hosts, len(sizes), p=rates_bps / rates_bps.sum())
    destination = (source + random.integers(1, hosts, len(sizes))) % hosts
    columns = [random.uniform(0, duration_s, len(sizes)), source, destination, sizes]
    load, notes = float(sizes.sum() / capacity_bytes), []
    if abs(load / options.load - 1) > _LOAD_TOLERANCE:
        notes.append(warning(f"with so few flows the load is {load:.1%}. Use a longer --duration."))
    summary = f"{len(sizes):,} {distribution.name} flows in {format_duration(duration_s)}, at {load:.1%} load"
    if options.incast:
        incasts = _incasts(options, options.incast, hosts, capacity_bytes, random)
        columns = [np.concatenate(parts) for parts in zip(columns, incasts, strict=True)]
        count, size = len(incasts[0]) // options.incast, format_size(options.incast_size)
        summary += f", and {count:,} incast{'s' * (count > 1)} of {options.incast} × {size}"
    order = np.argsort(columns[0], kind="stable")
    start_s, source, destination, size_bytes = (column[order] for column in columns)
    return Offer(start_s, source, destination, size_bytes, order >= len(sizes), summary, load, tuple(notes))


def _refuse_too_many(count: float) -> None:
    if count > MAX_FLOWS:
        raise InputError(
            f"these are about {count:,.0f} flows, and the limit is {MAX_FLOWS:,}. Use a shorter --duration."
        )


def _adding_up_to(total_bytes: float, distribution: Sizes) -> NDArray[Any]:
    expected = total_bytes / distribution.quantiles(100_000).mean()
    _refuse_too_many(expected)

    def excess(count: int) -> float:
        return float(distribution.quantiles(count).sum() - total_bytes)

    enough = bisect.bisect(range(int(2 * expected) + 1000), 0.0, key=excess)
    return distribution.quantiles(min(max(enough - 1, 1), enough, key=lambda count: abs(excess(count))))


def _incasts(
    options: WorkloadOptions, senders: int, hosts: int, capacity_bytes: float, random: np.random.Generator
) -> list[NDArray[Any]]:
    """At each, several random hosts start to send to another."""
    if senders >= hosts:
        raise InputError(f"--incast {senders} needs {senders + 1:,} hosts, and the flows have {hosts:,}.")
    count = max(1, round(options.incast_load * capacity_bytes / (senders * options.incast_size)))
    _refuse_too_many(count * senders)
    chosen = np.array([random.choice(hosts, senders + 1, replace=False) for _ in range(count)])
    starts_s, sizes = (
        random.uniform(0, options.duration, count),
        np.full(count * senders, options.incast_size),
    )
    return [starts_s.repeat(senders), chosen[:, 1:].ravel(), chosen[:, 0].repeat(senders), sizes]
