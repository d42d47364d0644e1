"""The charts by which congestion control is judged: slowdown, flows over time, round trips and queues."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from testbed.analysis import flows, scores
from testbed.base.units import format_size
from testbed.report.blocks import STYLES, Block, Lines, Series, Table, TimeAxis
from testbed.report.charts.completion import distributions
from testbed.report.charts.timing import time_unit
from testbed.runfolder import tables
from testbed.runfolder.files import Json
from testbed.runfolder.run import Run
from testbed.runfolder.tables import Array, Columns

PERCENTILES = {"p50": "median", "p95": "95th percentile", "p99": "99th percentile"}
KINDS = {
    "all": "all flows",
    "short": f"flows up to {format_size(flows.SHORT_BYTES)}",
    "long": f"flows from {format_size(flows.LONG_BYTES)}",
    "incast": "incasts",
}
_MOST_FLOWS, _MOST_PORTS, _MOST_POINTS = 7, 6, 4000

Sides = Mapping[str, Sequence[Run]]  # each one's runs are pooled


def _pooled(runs: Sequence[Run], table: tables.CsvFile, *names: str) -> Columns:
    return tables.join([tables.read(run.folder, table, names) for run in runs])


def _bins(runs: Sequence[Run]) -> list[Json]:
    having = [run for run in runs if run.summary.get("slowdown")]
    return (
        flows.by_size(_pooled(having, tables.FLOWS, "size_bytes", "slowdown", "is_incast")) if having else []
    )


def _curve(name: str, bins: Sequence[Json], key: str) -> Series:
    return Series(name, np.array([each["median"] for each in bins]), np.array([each[key] for each in bins]))


def _styled(series: Sequence[Series]) -> list[Series]:
    return [replace(each, style=STYLES[at % len(STYLES)]) for at, each in enumerate(series)]


def _by_size(name: str, title: str, y_label: str, series: Sequence[Series], half: bool) -> Lines:
    return Lines(
        name=name,
        title=title,
        caption="A flow's time over its time alone. Each point stands for about equally many flows.",
        x="flow size (B)",
        y_label=y_label,
        series=_styled(series),
        log_x=True,
        log_y=True,
        points=True,
        half=half,
    )


def slowdown(run: Run) -> Iterator[Block]:
    """One run's slowdown, by size."""
    if bins := _bins([run]):
        series = [_curve(name, bins, key) for key, name in PERCENTILES.items()]
        yield _by_size("slowdown", "Slowdown by flow size", "slowdown", series, half=False)
        sized = ((f"{format_size(each['least'])} to {format_size(each['most'])}", each) for each in bins)
        rows = [
            (name, f"{each['count']:,}", *(f"{each[key]:.2f}" for key in ("mean", *PERCENTILES)))
            for name, each in (
                *((KINDS[kind], each) for kind, each in run.summary["slowdown"].items()),
                *sized,
            )
        ]
        header = "Flows", "Count", "Mean", "Median", "95th", "99th"
        yield Table(
            "Slowdown", header, rows, "Incasts count only in their own row. flows.csv has every flow."
        )


def slowdowns(sides: Sides) -> Iterator[Lines]:
    """A figure for each percentile, with a line for each side."""
    bins = {name: found for name, runs in sides.items() if (found := _bins(runs))}
    for key, percentile in PERCENTILES.items() if bins else ():
        series = [_curve(name, each, key) for name, each in bins.items()]
        yield _by_size(
            f"slowdown-{key}", f"Slowdown, {percentile}", f"slowdown, {percentile}", series, half=True
        )


def _distributions(sides: Sides, table: tables.CsvFile, column: str) -> list[Series]:
    series = []
    for name, runs in sides.items():
        rows = _pooled(runs, table, column, "packets")
        values, shares = scores.distribution(rows[column], rows["packets"])
        if len(values):
            series.append(Series(name, np.r_[values[0], values], np.r_[0, 100 * shares]))
    return _styled(series)


def delays(sides: Sides) -> Iterator[Lines]:
    """The distributions of round trips and of queue lengths."""
    if series := _distributions(sides, tables.ROUND_TRIPS, "rtt_s"):
        caption = "Of each packet that was answered."
        yield distributions("round-trips", "Round trip", "real time (s)", "packets", series, caption)
    if series := _distributions(sides, tables.QUEUES, "queue_packets"):
        caption = "What waited behind every data packet, at every switch."
        chart = distributions("queue-lengths", "Queue length", "queue (packets)", "packets", series, caption)
        yield replace(chart, log_x=False)


def over_time(run: Run, axis: TimeAxis) -> Iterator[Lines]:
    """The goodput, the allowed rate and the window of the flows that were sampled most."""
    samples = run.table("flow_samples")
    numbers, counts = np.unique(samples["flow"], return_counts=True)
    if not len(numbers):
        return
    shown = np.sort(numbers[np.argsort(-counts, kind="stable")[:_MOST_FLOWS]])
    ends = tables.select(tables.read(run.folder, tables.FLOWS, ("source", "destination")), shown)
    times_s, place = np.unique(samples["real_time_s"], return_inverse=True)
    caption = f"{len(shown)} of the largest flows. flow_samples.csv has {len(numbers)}." * (
        len(numbers) > len(shown)
    )
    for column, title, label, factor in (
        ("goodput_bps", "Goodput", "delivered (Gbit/s)", 1e-9),
        ("rate_bps", "Allowed rate", "rate (Gbit/s)", 1e-9),
        ("window_bytes", "Window", "window (kB)", 1e-3),
    ):
        series = []
        for flow, source, destination in zip(shown, *ends.values(), strict=True):
            values, own = np.full(len(times_s), np.nan), samples["flow"] == flow
            values[place[own]] = samples[column][own] * factor
            series.append(
                Series(f"{source}→{destination} ({flow})", *_thinned(times_s * axis.per_second, values))
            )
        # A window of a gigabyte stands for none.
        if any((each.y < 1e6).any() for each in series):
            name = "flow-" + column.partition("_")[0]
            yield Lines(
                name=name,
                title=f"{title} of each flow",
                caption=caption,
                x=axis,
                y_label=label,
                series=series,
            )


def _thinned(x: Array, y: Array) -> tuple[Array, Array]:
    """At most some thousands of points, each the peak of those that it stands for."""
    firsts = np.arange(0, len(x), -(-len(x) // _MOST_POINTS))
    return x[firsts], np.fmax.reduceat(y, firsts)


def fine_samples(run: Run) -> Iterator[Lines]:
    """The ports that `--sample` names, on a time axis of their own."""
    samples = run.table("samples")
    if not len(samples["port"]):
        return
    factor, unit = time_unit(samples["real_time_s"].max())
    ports = dict.fromkeys(zip(samples["switch"], samples["port"], strict=True))
    each = [tables.select(samples, (samples["switch"] == a) & (samples["port"] == b)) for a, b in ports]
    queues, rates = [], []
    for rows in sorted(each, key=lambda rows: -rows["queue_packets"].sum())[:_MOST_PORTS]:
        name, times_s = f"{rows['switch'][0]} → {rows['peer'][0]}", rows["real_time_s"]
        queues.append(Series(name, *_thinned(times_s * factor, rows["queue_packets"])))
        kept = slice(None, None, -(-len(times_s) // _MOST_POINTS))
        gbps = 8e-9 * run.scale.real_bytes(np.diff(rows["tx_bytes"][kept])) / np.diff(times_s[kept])
        rates.append(Series(name, times_s[kept][1:] * factor, gbps))
    x = f"real time ({unit})"
    yield Lines(name="fine-queue", title="Queue, sampled finely", x=x, y_label="packets", series=queues)
    caption = "A frame counts whole as it starts, so a short period can show more than the link's rate."
    title, label = "Throughput, sampled finely", "real rate (Gbit/s)"
    yield Lines(name="fine-throughput", title=title, caption=caption, x=x, y_label=label, series=rates)
