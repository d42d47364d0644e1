"""A run's summary for the terminal."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator

from testbed import scaling
from testbed.base.terminal import columns, printable
from testbed.base.units import format_size
from testbed.report import findings, trees, wording
from testbed.report.charts import scores
from testbed.report.wording import percent, plural, show
from testbed.runfolder import tables
from testbed.runfolder.run import Run, is_summed_up

_LABEL_WIDTH, _TEXT_WIDTH = 10, 89
_BUSIEST_LINKS = 3
_SMALLEST_SHARE = 0.0005


def terminal(run: Run) -> str:
    """What a run ends with: how it ran, where the time went, the verdict, and where the results are."""
    summary = run.summary
    lines = [f"{summary['model']} on {summary['topology']}: {wording.switch_and_clock(summary)}", ""]
    leading = run.at_true_size.summary
    if leading.get("bandwidth") and scaling.times_hold(leading):
        lines += wording.aligned(wording.bandwidth_table(leading)), ""
    facts = [(label, _wrap(text)) for label, text in _facts(run)]
    lines.append(
        columns([*facts, ("Results", str(run.folder / "report.html"))], gap=1, first_width=_LABEL_WIDTH)
    )
    return printable("\n".join(lines))


def _wrap(text: str) -> str:
    """Lines that never part a number from its unit. A command after the sentences stays on one line."""
    sentences, newline, command = text.partition("\n")
    joined = re.sub(r"(?<=\d) (?=[nµm]?s\b|[kMGTP]?B\b|[kMGT]?bit)", "\N{NO-BREAK SPACE}", sentences)
    filled = textwrap.fill(joined, _TEXT_WIDTH, break_long_words=False, break_on_hyphens=False)
    return filled.replace("\N{NO-BREAK SPACE}", " ") + newline + command


def _facts(run: Run) -> Iterator[tuple[str, str]]:
    leading = run.at_true_size
    origin = "these figures are the twin's, from virtual time" if run.twin else "times below are real"
    yield "Scale", f"{leading.scale}; {origin}"
    if is_summed_up(leading):
        if scaling.times_hold(leading.summary):
            yield from _times(leading)
        else:
            yield "Iteration", findings.unknown_time(leading.summary)
        yield from findings.of_flows(leading)
        yield from trees.sentences(leading)
        yield from _costs(leading)
        yield from _traffic(leading)
        yield from scores.sentences(leading.summary)
    if run.twin:
        yield "Also ran", findings.also_ran(run)
    for warning in findings.warnings(run):
        yield "Warning", warning
    yield "Verdict", findings.verdict_line(run)
    for sentence in findings.doubts(run):
        yield from (("", line) for line in sentence.splitlines())


def _times(run: Run) -> Iterator[tuple[str, str]]:
    summary = run.summary
    if run.is_of_flows:
        yield "Last end", show(run.iteration_s) if run.iteration_s else "not every flow finished"
        return
    if not run.iteration_s:
        yield "Iteration", f"none finished ({wording.against_prediction(summary)})"
        return
    mean = f", mean of {summary['iterations_finished']}" if summary["iterations_finished"] > 1 else ""
    yield "Iteration", f"{show(run.iteration_s)}{mean} ({wording.against_prediction(summary)})"
    if not summary["bandwidth"]:
        for label, key, name in (
            ("By phase", "time_by_phase_s", str),
            ("By cause", "time_by_category_s", wording.category_name),
        ):
            parts = ((part, s) for part, s in summary[key].items() if s >= _SMALLEST_SHARE * run.iteration_s)
            yield label, ", ".join(f"{name(part)} {show(time_s)}" for part, time_s in parts)


def _costs(run: Run) -> Iterator[tuple[str, str]]:
    summary = run.summary
    if summary["jobs"] and scaling.times_hold(summary):
        yield "Jobs", ", ".join(f"{name} {show(job['iteration_s'])}" for name, job in summary["jobs"].items())
    for kind, totals in summary["storage"].items() if scaling.times_hold(summary) else ():
        yield "Storage", f"{wording.category_name(kind)}: {findings.storage(totals)}"
    for record in summary["faults"]:
        yield "Fault", findings.fault(record, run)


def _traffic(run: Run) -> Iterator[tuple[str, str]]:
    summary = run.summary
    planned, delivered = summary["bytes"]["planned"], summary["bytes"]["delivered"]
    amount = "all" if planned == delivered else f"{format_size(delivered)} of"
    real = format_size(run.scale.real_bytes(delivered))
    scaled = f" emulated ({real} real)" if run.shrunk else ""
    yield (
        "Delivered",
        f"{amount} {format_size(planned)}{scaled}, in {plural(summary['packet_hops'], 'packet hop')}",
    )
    links = run.table("links")
    busiest = tables.rows(tables.select(links, (-links["mean_load"]).argsort(kind="stable")[:_BUSIEST_LINKS]))
    if busy := [
        f"{wording.direction(row)} {percent(row['mean_load'])}"
        for row in busiest
        if row["tx_bytes"] and scaling.times_hold(summary)
    ]:
        yield "Busiest", f"{', '.join(busy)} (mean load)"
    for sentence in findings.bottleneck(run):
        yield "Bottleneck", sentence
    if run.shrunk:
        if summary["drops"]["program"]:
            yield "Program", f"dropped {plural(summary['drops']['program'], 'packet')} of the shrunk run"
        yield "Queues", findings.no_queues(run)
        return
    resent = f"; {plural(summary['retransmits'], 'retransmit')}" if summary["retransmits"] else ""
    reordered = f"; {summary['reordered']:,} out of order" if summary["reordered"] else ""
    yield "Drops", f"{wording.drops(summary) or 0}{resent}{reordered}"
    if summary.get("trims") or summary["transport"] == "uet":
        yield "Trims", f"{summary['trims']:,}"
    if summary.get("pfc"):
        longest = f"; {findings.longest_paused(tables.rows(links))}" if summary["pauses"] else ""
        yield "Pauses", f"{summary['pauses']:,}{longest}"
    yield "ECN marks", "unknown" if (marks := wording.marks(summary)) is None else f"{marks:,}"
