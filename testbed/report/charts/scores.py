"""A user's telemetry against the truth."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np

from testbed.analysis import scores
from testbed.analysis.traffic import Traffic
from testbed.report import blocks
from testbed.report.blocks import Block, Lines, Series, Table, TimeAxis
from testbed.report.wording import percent, plural
from testbed.runfolder import tables
from testbed.runfolder.files import Json
from testbed.runfolder.run import Run
from testbed.runfolder.tables import Array

_MOST_POINTS, _MOST_PORTS = 3000, 2
_GREY = "#8a96a3"


def sentences(summary: Json) -> Iterator[tuple[str, str]]:
    """Each score under its label."""
    if (score := summary.get("estimates")) and not score["count"]:
        yield "Estimates", f"none: the estimator left all {score['unanswered']:,} unanswered"
    elif score:
        error, precision, recall = (
            percent(score[key]) for key in ("mean_relative_error", "precision", "recall")
        )
        sides = f"of {score['count']:,}, {score['too_low']:,} too low and {score['too_high']:,} too high"
        sides += f"; {score['unanswered']:,} unanswered" * bool(score["unanswered"])
        yield (
            "Estimates",
            f"mean error {error}; {sides}; heaviest flows: precision {precision}, recall {recall}",
        )
    if score := summary.get("microbursts"):
        least, false = (
            plural(score["threshold_packets"], "packet"),
            plural(score["false_reports"], "false report"),
        )
        if score["missed"] == score["count"] and not score["false_reports"]:
            yield "Bursts", f"{score['count']:,} at {least} or more; the program reported none"
        else:
            missed = f"{score['missed']:,} of {score['count']:,} not reported"
            yield "Bursts", f"{missed}, at {least} or more; {false}"


def _some(count: int) -> Array:
    """Evenly spaced places, the first and the last among them."""
    return np.unique(np.linspace(0, count - 1, min(count, _MOST_POINTS)).round().astype(int))


def estimates(run: Run) -> Iterator[Block]:
    """Each estimate against its truth, and the distribution of the errors."""
    if not (score := run.summary.get("estimates")) or not score["count"]:
        return
    rows = scores.estimated(
        run.folder, tables.read(run.folder, tables.FLOWS, ("source", "destination", "source_port"))
    )
    rows = tables.select(rows, np.isfinite(rows["estimate_bytes"]))
    true, estimate = rows["bytes"], rows["estimate_bytes"]
    shown, ends = np.argsort(true)[_some(len(true))], np.array([true.min() / 1.5, true.max() * 1.5])
    yield Lines(
        name="estimates",
        title="Estimate against truth",
        caption="A point is a flow at a switch."
        + " Those under 1 B are drawn at 1." * bool((estimate < 1).any()),
        x="true bytes",
        y_label="estimated bytes",
        series=[
            Series("exact", ends, ends, _GREY, "dash"),
            Series("your program", true[shown], np.maximum(estimate[shown], 1), blocks.PALETTE[0], "points"),
        ],
        log_x=True,
        log_y=True,
        half=True,
    )
    errors, picks = np.sort(100 * np.abs(estimate - true) / true), _some(len(true))
    picks = picks[errors[picks] > 0] if errors[-1] else picks
    yield Lines(
        name="estimate-errors",
        title="Relative error",
        caption=f"{percent(np.mean(errors == 0))} of the estimates are exact.",
        x="error (% of the true bytes)",
        y_label="estimates at or below (%)",
        series=[Series("your program", errors[picks], 100 * (picks + 1) / len(errors))],
        log_x=bool(errors[-1]),
        steps=True,
        half=True,
    )
    figures = [
        *(
            (f"Relative error, {key}", percent(score[f"{key}_relative_error"]))
            for key in ("mean", "median", "p99")
        ),
        ("Mean error", f"{score['mean_error_bytes']:,.0f} B"),
        *((f"Too {side}", f"{score[f'too_{side}']:,} of {score['count']:,}") for side in ("low", "high")),
        *((f"Heaviest flows: {key}", percent(score[key])) for key in ("precision", "recall")),
    ]
    caption = f"The heaviest are {percent(scores.HEAVY_SHARE)} of each switch's flows. estimates.csv has all."
    yield Table("Score", ("Measure", "Value"), figures, caption)


def bursts(run: Run, carried: Traffic, axis: TimeAxis) -> Iterator[Block]:
    """What the program reported, over the real queue, at the ports with the most bursts."""
    if not (score := run.summary.get("microbursts")):
        return
    real, reports = run.table("microbursts"), run.table("queue_reports")
    counts = Counter(zip(real["switch"], real["port"].tolist(), strict=True))
    missed = Counter(
        zip(*(real[name][real["reported"] == 0].tolist() for name in ("switch", "port")), strict=True)
    )
    names = {port: f"{port[0]} → {run.topology.ports[port[0]][port[1]].peer}" for port in counts}
    for number, (port, _) in enumerate(counts.most_common(_MOST_PORTS), 1):
        own, told = (
            tables.select(t, (t["switch"] == port[0]) & (t["port"] == port[1])) for t in (real, reports)
        )
        peaks = np.nan_to_num(carried.series["queue_max"][carried.row[port]])
        unseen = tables.select(own, own["reported"] == 0)
        series = [Series("real queue", carried.edges_s * axis.per_second, np.r_[peaks, peaks[-1]], _GREY)]
        for name, times_s, packets, color in (
            ("reported", told["real_time_s"], told["queue_packets"], blocks.PALETTE[0]),
            ("missed burst", unseen["start_s"], unseen["peak_packets"], blocks.FAULT_COLOR),
        ):
            if len(picks := _some(len(packets))):
                series.append(Series(name, times_s[picks] * axis.per_second, packets[picks], color, "points"))
        yield Lines(
            name=f"reported-queue-{number}",
            title=f"Reported and real queue at {names[port]}",
            caption="The real one is the peak in each sample. Of many reports, only some are drawn.",
            x=axis,
            y_label="queue (packets)",
            series=series,
            steps=True,
        )
    rows = [(names[port], f"{count:,}", f"{missed[port]:,}") for port, count in counts.most_common(20)]
    caption = f"From {score['threshold_packets']:,} packets until under half. microbursts.csv has them all."
    yield (
        Table("Microbursts", ("Port", "Bursts", "Not reported"), rows, caption)
        if rows
        else "No queue had a burst."
    )
