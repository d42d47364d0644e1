"""A few plain sentences on what happened in a run, each computed from its data."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator

from testbed import scaling
from testbed.base.notes import Note
from testbed.base.units import format_rate, format_size
from testbed.report import trees, wording
from testbed.report.charts import flows, scores, timeline
from testbed.report.wording import category_name, percent, plural, show
from testbed.runfolder import tables
from testbed.runfolder.files import Json
from testbed.runfolder.run import Run

_NOTABLE_SHARE = 0.01
_NOTABLE_STALL_SHARE = 0.1
_NOTABLE_IMBALANCE = 1.15
_BUSY_LOAD = 0.6


def of(run: Run) -> list[str]:
    """The findings, the most telling first."""
    summary, links = run.summary, tables.rows(run.table("links"))
    faults = [fault(record, run) for record in summary["faults"]]
    queues = [f"Queues: {no_queues(run)}"] if run.shrunk else _congestion(summary, links)
    if not scaling.times_hold(summary):
        return [*faults, *queues]
    return [
        *(f"{label}: {text}." for label, text in (*of_flows(run), *scores.sentences(summary))),
        *(f"{label}: {text}." for label, text in trees.sentences(run)),
        *_time(summary),
        *bottleneck(run),
        *_stalls(run),
        *_balance(summary),
        *queues,
        *_storage(summary),
        *faults,
    ]


def of_flows(run: Run) -> Iterator[tuple[str, str]]:
    """What open-loop flows were offered, and how they fared, each under a label."""
    for job in (run.plan.get("jobs") or {"": run.plan}).values():
        if "flows" in job:
            yield "Flows", job["summary"]
    for kind, each in run.summary.get("slowdown", {}).items():
        tails = ", ".join(f"{name.split()[0]} {each[key]:.2f}" for key, name in flows.PERCENTILES.items())
        yield "Slowdown", f"{tails} for {flows.KINDS[kind]}"


def verdict_line(run: Run) -> str:
    """The verdict, and what it holds for."""
    if run.twin:
        return f"{run.twin.verdict} at true size; {run.verdict} on {wording.switch(run.summary)}"
    return f"{run.verdict}, as a shrunk run: {scope(run)}" if run.shrunk and run.complete else run.verdict


def scope(run: Run) -> str:
    """What a shrunk run can tell."""
    kept = "paths, load and overlap" if scaling.times_hold(run.summary) else "paths and bytes"
    return f"it holds for {kept}, and not for queues, marks, drops or congestion control"


def doubts(run: Run) -> list[str]:
    """Why a run or its twin is not faithful, and what to try."""
    verdicts = [each.summary["verdict"] for each in (run.twin, run) if each]
    return list(
        dict.fromkeys(text for key in ("reasons", "advice") for each in verdicts for text in each[key])
    )


def warnings(run: Run) -> list[str]:
    """The warnings among the notes of a run and its twin."""
    leading, own = (
        [note.text for note in map(Note.stored, each.summary.get("notes", ())) if note.is_warning]
        for each in (run.at_true_size, run)
    )
    return [*leading, *(f"On {wording.switch(run.summary)}: {note}" for note in own if note not in leading)]


def also_ran(run: Run) -> str:
    """That the program ran on the switch itself, beside its twin."""
    summary = run.summary
    timed = f", and an iteration took {show(run.iteration_s)}" if scaling.times_hold(summary) else ""
    hops = plural(summary["packet_hops"], "packet hop")
    hops += f", with {plural(summary['sums']['checked'], 'sum')} checked" if summary.get("sums") else ""
    return (
        f"on {wording.switch(summary)} with the {summary['clock']} clock ({run.scale}): it "
        f"delivered {format_size(summary['bytes']['delivered'])} in {hops}{timed}"
    )


def unknown_time(summary: Json) -> str:
    """In place of a time that shrunk losses decided."""
    return f"not known from a shrunk run with loss (without any, {show(summary['predicted_iteration_s'])})"


def no_queues(run: Run) -> str:
    """In place of a shrunk run's marks and drops. The command is on a line of its own."""
    why = f" It has no twin: {run.summary['no_twin'].rstrip('.')}." if run.summary.get("no_twin") else ""
    how = ", with those changes in a --controller" if run.summary.get("outside_writes") else ""
    return f"a shrunk run has no real marks or drops.{why} At true size{how}:\n{true_size_command(run)}"


def true_size_command(run: Run) -> str:
    """The command that repeats a run with every real packet."""
    summary, folder = run.summary, os.path.relpath(run.folder)
    words = ["testbed", "run", folder, "--scale", "1"]
    if summary["transport"] != "tcp":
        pinned = (name for name in ("switch", "slowdown") if name in summary["settings"])
        words += ["--clock", "virtual", *(word for name in pinned for word in (f"--{name}", "auto"))]
    return shlex.join([*words, "--out", f"{folder}-true"])


def _time(summary: Json) -> Iterator[str]:
    parts, whole_s = summary["fabric_wait_s"], summary["iteration_s"]
    if not whole_s or summary["bandwidth"] or "flows" in parts:
        return
    waits = {name: time_s for name, time_s in parts.items() if name in wording.FABRIC_CATEGORIES}
    waited_s = sum(waits.values())
    if waited_s < _NOTABLE_SHARE * whole_s:
        yield "GPUs waited for the fabric for under 1% of an iteration."
    else:
        most = max(waits, key=lambda name: waits[name])
        yield (
            f"GPUs waited for the fabric for {show(waited_s)} of each iteration "
            f"({percent(waited_s / whole_s)}), mostly for {category_name(most)} traffic."
        )


def bottleneck(run: Run) -> Iterator[str]:
    """Which link held the job back, in which phase, and which flows shared it, if any link did."""
    summary = run.summary
    link = next(iter(summary["bottlenecks"]), None)
    if (
        not link
        or not scaling.times_hold(summary)
        or link["waited_s"] < _NOTABLE_SHARE / 2 * summary["duration_s"]
    ):
        return
    name, load = wording.direction(link), percent(link["load"])
    waited = f"{show(link['waited_s'])} in all, mostly in the {link['phase']} phase"
    if any(pair["destination"] is None for pair in link["pairs"]):
        yield f"The job waited longest for sums: {waited}. {_tree_limit(run, name, link['load'])}"
        return
    pairs = [
        f"{pair['source']}→{pair['destination']}{' ×' + str(pair['flows']) if pair['flows'] > 1 else ''}"
        for pair in link["pairs"]
    ]
    others = link["flows"] - sum(pair["flows"] for pair in link["pairs"])
    named = ", ".join(pairs) + (f" and {others:,} more" if others else "")
    if link["load"] < _BUSY_LOAD:
        yield (
            f"The job waited longest for messages across {name}: {waited}. It ran at only {load} then, so "
            "look to latency, loss, a fault or congestion control."
            + f" {link['flows']} flows shared it: {named}."
            * (link["flows"] > 1)
        )
        return
    opening = f"{name} held the job back longest: {waited}, while it ran at {load} of its rate."
    if link["node"] in run.topology.host and summary["retransmits"] > _NOTABLE_SHARE * summary["packet_hops"]:
        yield f"{opening} That is the sender's own link, which also carried what had to be sent again."
    elif link["node"] in run.topology.host:
        yield f"{opening} That is the sender's own link, not a collision in the fabric."
    elif link["flows"] < 2:
        yield opening
    elif link["peer"] in run.topology.host:
        yield f"{opening} {link['flows']} flows converged on it: {named}."
    elif summary["paths_follow_ecmp"]:
        yield f"{opening} {link['flows']} flows collided on it: {named}."
    else:
        yield f"{opening} {link['flows']} flows could cross it then: {named}."


def _tree_limit(run: Run, link: str, load: float) -> str:
    tree = min(run.plan["trees"], key=lambda tree: tree["slots"] - tree["least_slots"])
    if tree["slots"] < tree["least_slots"]:
        return f"The pool is too small: tree {tree['number']} needs --slots {tree['least_slots']}."
    if load < _BUSY_LOAD or run.summary["faults"]:
        return "A sum waits for every host and link of its tree, so look to loss, a fault or a late host."
    return f"Their fullest link was {link}, at {percent(load)} of its rate."


def _stalls(run: Run) -> Iterator[str]:
    for category, time_s in run.summary["time_by_category_s"].items():
        share = time_s / run.summary["iteration_s"]
        cost = f"{show(time_s)} of each iteration ({percent(share)})"
        if category == "bubble" and share > _NOTABLE_STALL_SHARE:
            yield f"The pipeline's bubble took {cost}."
        elif category == "stall" and share > _NOTABLE_STALL_SHARE:
            slowest = timeline.awaited_hosts(run, "compute")[0]
            yield f"Waiting for other hosts' compute took {cost}, mostly for {slowest}."


def _balance(summary: Json) -> Iterator[str]:
    imbalance = summary["imbalance"]
    if imbalance and imbalance >= _NOTABLE_IMBALANCE:
        yield f"Spreading was uneven: a switch's busiest uplink carried {imbalance:.2f} times the mean."
    elif imbalance:
        yield f"Spreading was even: a switch's busiest uplink carried {imbalance:.2f} times the mean."


def _congestion(summary: Json, links: list[Json]) -> Iterator[str]:
    for column, what in (
        ("drops", "Full queues dropped"),
        ("trims", "Switches trimmed"),
        ("ecn_marks", "Switches marked"),
    ):
        if total := sum(link[column] for link in links):
            worst = max(links, key=lambda link: link[column])
            share = "all" if worst[column] == total else percent(worst[column] / total)
            yield f"{what} {plural(total, 'packet')}, {share} of them at {wording.direction(worst)}."
    if summary.get("pauses"):
        yield f"Switches sent {plural(summary['pauses'], 'pause')}; {longest_paused(links)}."
    if summary["drops"]["program"]:
        yield f"The P4 program dropped {plural(summary['drops']['program'], 'packet')}."
    if summary["retransmits"] or summary["reordered"]:
        yield (
            f"Senders retransmitted {plural(summary['retransmits'], 'packet')}, and "
            f"{summary['reordered']:,} arrived out of order."
        )


def longest_paused(links: list[Json]) -> str:
    """The link that pauses held up most."""
    worst = max(links, key=lambda link: link["paused_s"])
    return f"{wording.direction(worst)} was paused longest, for {show(worst['paused_s'])}"


def _storage(summary: Json) -> Iterator[str]:
    for kind, totals in summary["storage"].items():
        yield f"{category_name(kind).capitalize()}: {storage(totals)}."


def storage(totals: Json) -> str:
    """One kind of storage traffic."""
    return (
        f"{format_size(totals['bytes'])} in {plural(totals['requests'], 'request')} at "
        f"{format_rate(8 * totals['bytes_per_s'])}; training waited {show(totals['time_lost_s'])} for it"
    )


def time_lost_s(record: Json, run: Run) -> float | None:
    """A fault's cost, if it was measured. A summary that names no regime has only an estimate."""
    return record["time_lost_s"] if "regime" in run.summary["verdict"] else None


def fault(record: Json, run: Run) -> str:
    """One fault, with its drops and its cost."""
    dropped = plural(record["drops"], "packet") + " of the shrunk run" * run.shrunk
    sentences = [f"{record['fault']} began at {show(record['start_s'])} and dropped {dropped}."]
    if record["repaired_s"] is not None:
        sentences.append(f"Routes were repaired at {show(record['repaired_s'])}.")
    if (lost_s := time_lost_s(record, run)) is not None:
        costs = [_cost(job, time_s) for job, time_s in (record["time_lost_by_job_s"] or {"": lost_s}).items()]
        sentences.append(f"It {' and '.join(costs)}, against the same run without it.")
    return " ".join(sentences)


def _cost(job: str, time_s: float) -> str:
    whom = f"job {job} " if job else ""
    return f"{'saved' if time_s < 0 else 'cost'} {whom}{show(abs(time_s)) if time_s else 'no time'}"
