"""The charts of a user's own counters, registers and digests, and of in-band records."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from testbed.report.blocks import Block, Lines, Series, Table, TimeAxis
from testbed.report.charts.timing import time_unit
from testbed.report.wording import show
from testbed.runfolder import tables
from testbed.runfolder.run import Run
from testbed.runfolder.tables import Array

_BINS = 400
_MOST_CHARTS = 12
_MOST_LINES = 6
_MOST_ROWS = 50
_WIDEST_PLOTTED = 2.0**100


@dataclass
class _Track:
    """One value over time: its last in each bin, so that a long run takes no more room."""

    samples: int = 0
    last: int = 0
    largest: int = 0
    address: str = ""  # the last value, if it is a host's
    points: dict[int, tuple[float, float]] = field(default_factory=dict)


def blocks(run: Run, axis: TimeAxis) -> list[Block]:
    """All that the user's program and the packets reported."""
    return [*_named(run, axis), *_in_band(run, axis)]


def or_advice(run: Run, axis: TimeAxis) -> list[Block]:
    """Those, or how to ask for them."""
    return blocks(run, axis) or [
        "This run recorded none. Name a counter, register or digest with --telemetry, or carry records in "
        "packets with --cc hpcc."
    ]


def _named(run: Run, axis: TimeAxis) -> Iterator[Block]:
    groups: dict[tuple[str, str, str], dict[str, _Track]] = defaultdict(lambda: defaultdict(_Track))
    for chunk in tables.chunks(run.folder, tables.TELEMETRY):
        for row in tables.rows(chunk):
            where = f"{row['node']}[{row['key']}]" if row["key"] else row["node"]
            track = groups[row["kind"], row["name"], row["field"]][where]
            time = min(axis.end, row["real_time_s"] * axis.per_second)
            track.samples, track.address = track.samples + 1, row["address"]
            track.last, track.largest = row["value"], max(track.largest, row["value"])
            track.points[int(time / axis.end * _BINS)] = time, float(min(row["value"], _WIDEST_PLOTTED))
    rows = []
    for number, ((kind, name, part), tracks) in enumerate(groups.items()):
        leading = sorted(tracks.items(), key=lambda item: -item[1].largest)
        title = f"{name}: {part} ({kind.replace('_', ' ')})"
        rows += [
            (
                title,
                where,
                f"{t.samples:,}",
                "" if t.address else f"{t.largest:,}",
                t.address or f"{t.last:,}",
            )
            for where, t in leading[:_MOST_ROWS]
        ]
        if number < _MOST_CHARTS and not all(track.address for track in tracks.values()):
            yield Lines(
                name=f"telemetry-{number + 1}",
                title=title,
                caption=f"The largest {_MOST_LINES} of {len(tracks):,}." if len(tracks) > _MOST_LINES else "",
                x=axis,
                y_label=f"{part} (emulated)",
                series=[
                    Series(where, *np.array(sorted(t.points.values())).T)
                    for where, t in leading[:_MOST_LINES]
                ],
                steps=True,
            )
    if rows:
        header = "Name", "Where", "Samples", "Largest", "Last"
        yield Table("Your values", header, rows, "telemetry.csv has every sample.", text_columns=2)


def _in_band(run: Run, axis: TimeAxis) -> Iterator[Block]:
    records: Counter[tuple[str, int]] = Counter()
    total_s: dict[tuple[str, int], float] = defaultdict(float)
    peaks: dict[tuple[str, int], Array] = defaultdict(lambda: np.full((2, _BINS), np.nan))
    for chunk in tables.chunks(run.folder, tables.IN_BAND):
        bins = np.clip(chunk["real_time_s"] * axis.per_second / axis.end * _BINS, 0, _BINS - 1).astype(int)
        members: dict[tuple[str, int], list[int]] = defaultdict(list)
        for i, hop in enumerate(zip(chunk["switch"], chunk["port"].tolist(), strict=True)):
            members[hop].append(i)
        for hop, own in members.items():
            records[hop] += len(own)
            total_s[hop] += chunk["hop_latency_s"][own].sum()
            np.fmax.at(peaks[hop][0], bins[own], chunk["queue_packets"][own])
            np.fmax.at(peaks[hop][1], bins[own], chunk["hop_latency_s"][own])
    if not records:
        return
    slowest = sorted(records, key=lambda hop: -total_s[hop] / records[hop])[:_MOST_ROWS]
    names = {hop: _hop_name(run, *hop) for hop in slowest}
    factor, unit = time_unit(max(np.nanmax(peaks[hop][1]) for hop in slowest))
    times = (np.arange(_BINS) + 0.5) * axis.end / _BINS
    for name, title, label, row, scale in (
        ("in-band-queue", "Queue depth", "peak (emulated packets)", 0, 1.0),
        ("in-band-latency", "Hop latency", f"longest hop, emulated ({unit})", 1, factor),
    ):
        series = [Series(names[hop], times, peaks[hop][row] * scale) for hop in slowest[:_MOST_LINES]]
        yield Lines(
            name=name, title=f"{title} in in-band records", x=axis, y_label=label, series=series, points=True
        )
    header = "Hop", "Records", "Mean latency", "Longest", "Deepest queue (packets)"
    rows = [
        (
            *(names[hop], f"{records[hop]:,}", show(total_s[hop] / records[hop])),
            *(show(np.nanmax(peaks[hop][1])), f"{np.nanmax(peaks[hop][0]):,.0f}"),
        )
        for hop in slowest
    ]
    yield Table("The slowest hops", header, rows, "Emulated units. in_band.csv has every record.")


def _hop_name(run: Run, switch: str, number: int) -> str:
    port = run.topology.ports.get(switch, {}).get(number)
    return f"{switch} → {port.peer}" if port else f"{switch} port {number}"
