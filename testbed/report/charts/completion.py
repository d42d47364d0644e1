"""The charts of how long messages and collectives took, and of how sending is bunched."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from testbed.analysis import intervals
from testbed.base.units import format_size
from testbed.report.blocks import Block, Lines, Series, Table
from testbed.report.charts.timing import name_of
from testbed.report.wording import category_color, show
from testbed.runfolder.run import Run
from testbed.runfolder.tables import Array, Columns

_CURVE_POINTS = 300
_MOST_ROWS = 20


def _distribution(name: str, values: Array, color: str | None = None) -> list[Series]:
    """The cumulative distribution of the values above zero, if there are any."""
    ordered = np.sort(values[values > 0])
    picks = np.unique(np.linspace(0, len(ordered) - 1, min(_CURVE_POINTS, len(ordered))).round().astype(int))
    shares = 100 * (picks + 1) / max(1, len(ordered))
    return [Series(name, np.r_[ordered[0], ordered[picks]], np.r_[0, shares], color)] if len(ordered) else []


def distributions(
    name: str, title: str, x_label: str, of: str, series: Sequence[Series], caption: str
) -> Lines:
    """Cumulative distributions on a logarithmic axis."""
    y_label = f"{of} at or below (%)"
    return Lines(
        name=name,
        title=title,
        caption=caption,
        x=x_label,
        y_label=y_label,
        series=series,
        log_x=True,
        steps=True,
        half=True,
    )


def message_curve(completion: Columns, category: str, name: str, color: str | None = None) -> Series:
    """One category's curve from completion.csv."""
    own = completion["category"] == category
    return Series(name, completion["duration_s"][own], 100 * completion["share"][own], color)


def blocks(run: Run) -> Iterator[Block]:
    """How long messages and collectives took, and how the hosts' sending is bunched."""
    curves, done, bursts = run.table("completion"), run.table("collectives"), run.table("bursts")
    if len(curves["category"]):
        categories = [c for c in dict.fromkeys(curves["category"]) if c != "all"]
        series = [message_curve(curves, c, name_of(run, c), category_color(c)) for c in categories]
        caption = "Each message, from when it could be sent until it was acknowledged."
        yield distributions("flows", "Flow completion time", "real time (s)", "messages", series, caption)
    if len(done["category"]):
        series = [
            curve
            for c in dict.fromkeys(done["category"])
            for curve in _distribution(
                name_of(run, c), done["duration_s"][done["category"] == c], category_color(c)
            )
        ]
        caption = "From the first host's start to the last one's end."
        yield distributions(
            "collectives", "Collective completion time", "real time (s)", "operations", series, caption
        )
    if len(bursts["host"]):
        yield from _bursts(bursts, shrunk=run.shrunk)
    if len(done["category"]):
        yield _collective_table(run, done)


def _bursts(bursts: Columns, shrunk: bool) -> Iterator[Block]:
    caption = "A burst is a host's sending without a pause." + " Shrinking merges small messages." * shrunk
    sizes = _distribution("bursts", bursts["size_bytes"])
    yield distributions("bursts", "Burst size", "real size (B)", "bursts", sizes, caption)
    hosts = np.unique(bursts["host"], return_inverse=True)[1]
    hosts, starts, ends, _ = intervals.union(hosts, bursts["start_s"], bursts["end_s"])
    off_s = (starts[1:] - ends[:-1])[hosts[1:] == hosts[:-1]]
    periods = [*_distribution("on", ends - starts), *_distribution("off", off_s)]
    caption = "How long a host sends, and how long it is silent in between."
    yield distributions("on-off", "On and off periods", "real time (s)", "periods", periods, caption)


def _collective_table(run: Run, done: Columns) -> Table:
    groups: dict[tuple[str, str, str], list[float]] = {}
    columns = (done[name].tolist() for name in ("category", "kind", "size_bytes", "duration_s"))
    for category, kind, size_bytes, duration_s in zip(*columns, strict=True):
        groups.setdefault((category, kind, format_size(size_bytes)), []).append(duration_s)
    longest = sorted(groups.items(), key=lambda item: -sum(item[1]))[:_MOST_ROWS]
    rows = [
        (name_of(run, c), kind, size, f"{len(times):,}", show(sum(times) / len(times)), show(max(times)))
        for (c, kind, size), times in longest
    ]
    header = "Traffic", "Operation", "Real size", "Count", "Mean real time", "Longest"
    return Table("The operations that took the most time", header, rows, text_columns=2)
