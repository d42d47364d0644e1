"""The run's time axis, and the charts of how its iterations divide and differ."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from testbed.analysis import intervals
from testbed.report import wording
from testbed.report.blocks import Bars, Block, Lines, Part, Series, Span, Table, TimeAxis
from testbed.report.wording import category_color, category_name, percent, show
from testbed.runfolder import tables
from testbed.runfolder.run import Run
from testbed.runfolder.tables import Array

_PHASE_BINS = 600
_PROFILE_BINS = 100
_MOST_ITERATIONS = 8


def time_unit(largest_s: float) -> tuple[float, str]:
    """The factor from seconds, and the unit, that suit times up to `largest_s`."""
    return (1.0, "s") if largest_s >= 1 else (1e3, "ms") if largest_s >= 1e-3 else (1e6, "µs")


def time_axis(run: Run) -> TimeAxis:
    """The run's real time, with the phases of its critical path and its faults."""
    end_s = run.summary["duration_s"] or 1.0
    factor, unit = time_unit(end_s)
    band = phases(run, next(iter(run.summary["jobs"]), None), np.linspace(0, end_s, _PHASE_BINS + 1), factor)
    faults = [
        Span(
            f["start_s"] * factor, (end_s if f["end_s"] is None else f["end_s"]) * factor, "fault", f["fault"]
        )
        for f in run.summary["faults"]
    ]
    return TimeAxis(f"real time ({unit})", factor, end_s * factor, band, faults)


def phases(run: Run, job: str | None, edges_s: Array, factor: float = 1.0) -> list[Span]:
    """The phases that fill most of each bin of a job's critical path. None is a run's only job."""
    shares: dict[str, Array] = {}
    for chunk in tables.chunks(run.folder, tables.CRITICAL_PATH, ("job", "phase", "start_s", "end_s")):
        path = chunk if job is None else tables.select(chunk, chunk["job"] == job)
        for phase in dict.fromkeys(path["phase"]):
            starts, ends = (path[name][path["phase"] == phase] for name in ("start_s", "end_s"))
            shares[phase] = shares.get(phase, 0) + intervals.spread(starts, ends, ends - starts, edges_s)
    return [Span(start, end, phase) for phase, start, end in dominant(shares, edges_s * factor)]


def dominant(shares: Mapping[str, Array], edges: Array) -> Iterator[tuple[str, float, float]]:
    """The stretches of bins in which each name has the largest share."""
    if not shares:
        return
    names, matrix = list(shares), np.array(list(shares.values()))
    winner = np.where(matrix.max(axis=0) > 1e-6 * matrix.max(), matrix.argmax(axis=0), -1)
    cuts = np.r_[0, np.flatnonzero(np.diff(winner)) + 1, len(winner)]
    for first, after in zip(cuts[:-1], cuts[1:], strict=True):
        if winner[first] >= 0:
            yield names[winner[first]], float(edges[first]), float(edges[after])


def division(rows: Mapping[str, Mapping[str, float]], caption: str) -> Bars:
    """Iterations as bars, divided by what the time was spent on."""
    factor, unit = time_unit(max(sum(parts.values()) for parts in rows.values()))
    present = {category for parts in rows.values() for category, time_s in parts.items() if time_s > 0}
    order = [c for c in dict.fromkeys([*wording.CATEGORIES, *sorted(present)]) if c in present]
    return Bars(
        name="iteration",
        title="Where an iteration's time goes",
        caption=caption,
        x_label=f"real time ({unit})",
        rows=list(rows),
        parts=[
            Part(category_name(c), [parts.get(c, 0) * factor for parts in rows.values()], category_color(c))
            for c in order
        ],
    )


def name_of(run: Run, category: str) -> str:
    """A category in words. A micro-workload's traffic is counted under an axis that it does not have."""
    micro = "bandwidth" in run.plan and not run.summary["jobs"] and category in wording.FABRIC_CATEGORIES
    return "messages" if micro else category_name(category)


def phase_table(run: Run) -> Table:
    """An iteration's time by phase."""
    whole_s = run.iteration_s or 1
    rows = [(phase, show(s), percent(s / whole_s)) for phase, s in run.summary["time_by_phase_s"].items()]
    return Table("Time by phase", ("Phase", "Real time", "Share"), rows)


def iterations(run: Run) -> Iterator[Block]:
    """How alike the iterations are, in length and in the shape of their traffic."""
    every = run.table("iterations")
    own = tables.select(every, every["job"] == every["job"][0]) if len(every["job"]) else every
    if len(own["job"]) < 2:
        yield "To see how alike the iterations are, run more than one with --iterations."
        return
    bursts, lengths_s = run.table("bursts"), own["duration_s"]
    factor, unit = time_unit(lengths_s.max())
    yield Lines(
        name="iterations",
        title="Length of each iteration",
        caption=f"The standard deviation is {percent(lengths_s.std(ddof=1) / lengths_s.mean())} of the mean.",
        half=True,
        x="iteration",
        y_label=f"real time ({unit})",
        series=[Series("iteration time", own["iteration"] + 1, lengths_s * factor)],
        points=True,
    )
    steps = np.linspace(0, 1, _PROFILE_BINS + 1)[:-1]
    edges_s = np.r_[(own["start_s"][:, None] + np.outer(lengths_s, steps)).ravel(), own["end_s"][-1]]
    sent = intervals.spread(bursts["start_s"], bursts["end_s"], bursts["size_bytes"], edges_s)
    rates_bps = (8 * sent / np.maximum(np.diff(edges_s), 1e-12)).reshape(-1, _PROFILE_BINS)
    norms = np.linalg.norm(rates_bps, axis=1)
    likeness = (rates_bps[1:] * rates_bps[:-1]).sum(axis=1) / np.maximum(norms[1:] * norms[:-1], 1)
    yield Lines(
        name="iteration-traffic",
        title="Traffic within each iteration",
        caption=f"Successive ones have a cosine similarity of {likeness.mean():.3f}; 1 is the same shape.",
        half=True,
        x="share of the iteration (%)",
        y_label="sent by all hosts, real (Gbit/s)",
        series=[
            Series(f"iteration {number + 1}", 100 * steps, rates / 1e9)
            for number, rates in zip(own["iteration"][:_MOST_ITERATIONS], rates_bps, strict=False)
        ],
        steps=True,
    )


def bandwidth(run: Run) -> Iterator[Block]:
    """A micro-workload's bandwidth against its size."""
    rows = sorted(run.summary["bandwidth"], key=lambda row: row["size_bytes"])
    if len(rows) > 1:
        sizes = np.array([row["size_bytes"] for row in rows])
        series = [
            Series(name, sizes, np.array([row[f"{name}_bytes_per_s"] / 1e9 for row in rows]))
            for name in ("algbw", "busbw")
        ]
        yield Lines(
            name="bandwidth",
            title="Bandwidth",
            x="real size (B)",
            y_label="real bandwidth (GB/s)",
            series=series,
            log_x=True,
            points=True,
        )
    if rows:
        yield wording.bandwidth_table(run.summary)
