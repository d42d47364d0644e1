"""Sums up a run folder."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from testbed.analysis import activity, costs, links, scores, traffic, trees, verdict
from testbed.analysis import flows as flow_rows
from testbed.base import inputs
from testbed.runfolder import files, outline, tables
from testbed.runfolder.files import Json
from testbed.runfolder.records import Finding, Outcome
from testbed.runfolder.run import Run, is_summed_up
from testbed.scaling import Scale

_TWINS_FIGURES = ("iteration_s", "messages", "drops", "ecn_marks", "retransmits", "reordered", "faults")


def _twin(folder: Path, no_twin: str | None, outside_writes: int) -> Json:
    """A run's twin and its figures, or why it has none."""
    if outside_writes:
        no_twin = "an outside controller changed the switches, which virtual time cannot repeat"
    if (folder / files.TWIN).exists():
        no_twin = "it did not start"
    twin = Run(folder / files.TWIN) if (folder / files.TWIN / files.SUMMARY).is_file() else None
    if not twin or not twin.complete:
        unfinished = (
            twin and f"it did not finish: {twin.summary['error'] or 'it was killed.'}".splitlines()[0]
        )
        return {"twin": None, "no_twin": unfinished or no_twin, "true_size": None}
    figures = {key: twin.summary[key] for key in _TWINS_FIGURES}
    figures |= {key: twin.summary.get(key, 0) for key in ("trims", "pauses")}
    figures |= {key: twin.summary.get(key) for key in ("slowdown", "queue_packets", "rtt_s")}
    scored = {key: twin.summary.get(key) for key in ("estimates", "microbursts")}
    return {"twin": files.TWIN, "no_twin": None, "true_size": figures, **scored}


def totals(outcome: Json) -> Json:
    """What a summary takes over from an `Outcome`."""
    return {name: outcome[name] for name in ("packet_hops", "drops", "ecn_marks")}


def finish(folder: Path, wall_s: float | None = None, error: str | None = None) -> Run:
    """Work out the tables and the summary from what was recorded, whether or not the run got to its end."""
    return sum_up(folder, outline.read(folder), lambda: wall_s, error)[0]


def sum_up(
    folder: Path,
    job: outline.Outline,
    wall_s: Callable[[], float | None],
    error: str | None,
    sampled: Sequence[tables.Columns] | None = None,
) -> tuple[Run, traffic.Traffic]:
    """As `finish`, and gives the traffic too. `wall_s` is asked last, and `sampled` is `traffic.read`'s."""
    before = files.read_json(folder / files.SETUP)
    topology = files.read_topology(folder / files.TOPOLOGY)
    closed = (folder / files.OUTCOME).is_file()
    outcome = files.read_json(folder / files.OUTCOME) if closed else dataclasses.asdict(Outcome())
    known, error = before["known"], error or outcome["error"]
    if "inputs" in known:  # users' Python may have read more since
        known["inputs"] = files.read_json(folder / inputs.NOTE)["files"]
    for table in (tables.PORTS, tables.STEPS):
        if not (folder / table.file).exists():
            tables.create(folder, table).close()

    scale = Scale.of(known)
    done = activity.analyse(folder, job, scale)
    flows, ecmp_bytes = flow_rows.table(folder, job, topology, done, scale)
    open_loop = job.arrivals.jobs if job.arrivals else ()
    jobs = {
        name: flow_rows.job(flows, name, known["iterations"]) if name in open_loop else costs.job(name, done)
        for name in job.jobs
    }
    main = jobs[job.jobs[0]]
    complete = closed and not error and main["iterations_finished"] == known["iterations"]
    end_s = np.fmax.reduce(flows["end_s"], initial=done.end_s)
    end_s = end_s if complete else max(end_s, traffic.last_sample_s(folder))
    carried = traffic.read(folder, topology, end_s, scale, sampled)
    by_link = links.table(carried, ecmp_bytes)
    tables.write(folder, tables.FLOWS, flows)
    tables.write(folder, tables.LINKS, links.measured(by_link, topology, outcome["port_source"]))

    findings = [Finding(**finding) for finding in (*outcome["findings"], *before["findings"])]
    restarted = np.isin(flows["job"], [name for name, count in done.restarts.items() if count])
    findings[:0] = verdict.check_conservation(flows, restarted) if complete else [verdict.unfinished(error)]
    overtaken = flows["reordered"].any() and not any(outcome["drops"].values())
    ecmp = links.follow_ecmp(
        by_link, topology, expected=before["hashed"] and not overtaken and "tree" not in flows
    )
    micro = "bandwidth" in files.read_json(folder / files.PLAN)
    summary = {
        "complete": complete,
        "error": error,
        "verdict": None,
        "slowdown": flow_rows.slowdown(flows),
        "fairness": flow_rows.fairness(folder, flows) if open_loop else None,
        "queue_packets": scores.tails(folder, tables.QUEUES, "queue_packets"),
        "rtt_s": scores.tails(folder, tables.ROUND_TRIPS, "rtt_s"),
        "estimates": scores.estimates(folder, flows),
        "microbursts": scores.microbursts(folder, outcome),
        **_twin(folder, before.get("no_twin"), outcome.get("outside_writes", 0)),
        **known,
        **main,
        "duration_s": end_s,
        "bytes": _bytes(flows, restarted.any()),
        **totals(outcome if closed else _seen_at_ports(folder, by_link, outcome)),
        "retransmits": flows["retransmits"].sum(),
        "reordered": flows["reordered"].sum(),
        "trims": flows["trims"].sum(),
        "pauses": by_link["pauses"].sum(),
        **trees.summarise(flows, scale),
        "imbalance": links.imbalance(carried, topology),
        "paths_follow_ecmp": ecmp,
        "bottlenecks": links.bottlenecks(folder, job, flows, carried, topology, ecmp),
        "bandwidth": costs.bandwidth(folder, job.jobs[0]) if micro else [],
        "jobs": {
            name: {
                **times,
                "bytes": _bytes(tables.select(flows, flows["job"] == name), done.restarts[name] > 0),
            }
            for name, times in jobs.items()
            if len(jobs) > 1
        },
        "storage": costs.storage(folder, job, done),
        "faults": costs.faults(
            folder, job.jobs, before.get("fault_links", {}), outcome.get("time_lost_s", {})
        ),
        "restarts": sum(done.restarts.values()),
        "outside_writes": outcome.get("outside_writes", 0),
        "port_source": outcome["port_source"],
        "measurements": outcome["measurements"],
        "notes": list(dict.fromkeys([*before["notes"], *outcome["notes"]])),
        "versions": {**known["versions"], **outcome["versions"]},
    }
    if complete:
        findings += [*verdict.check_times(summary), *verdict.check_rates(carried, known["switch"])]
        findings += verdict.check_telemetry(folder, known["settings"]) if summary["packet_hops"] else []
    summary["verdict"] = verdict.judge(findings, scale)
    summary["wall_s"] = (taken_s := wall_s()) and round(taken_s, 3)
    files.write_json(folder / files.SUMMARY, files.plain(summary), indent=2)
    return Run(folder), carried


def _bytes(flows: tables.Columns, restarted: bool | np.bool_) -> Json:
    """Emulated payload. What a restart made the job send beyond its plan is counted apart."""
    planned, delivered = flows["planned_bytes"], flows["delivered_bytes"]
    repeated = np.maximum(0, delivered - planned).sum() if restarted else 0
    return {"planned": planned.sum(), "delivered": delivered.sum() - repeated, "repeated": repeated}


def _seen_at_ports(folder: Path, by_link: tables.Columns, nothing: Json) -> Json:
    """The totals of a run that was killed before it could give its own."""
    sent: dict[tuple[str, int], int] = {}
    for chunk in tables.chunks(folder, tables.PORTS, ("switch", "port", "tx_packets")):
        sent.update(zip(zip(chunk["switch"], chunk["port"], strict=True), chunk["tx_packets"], strict=True))
    drops = {**nothing["drops"], "queue": by_link["drops"].sum()}
    return {"packet_hops": sum(sent.values()), "drops": drops, "ecn_marks": by_link["ecn_marks"].sum()}


def open_summed_up(folder: Path) -> Run:
    """A run with all its tables. One that was killed is first summed up as far as it got."""
    run = Run(folder)
    return run if is_summed_up(run) else finish(run.folder)


def resume(folder: Path) -> None:
    """Finish a run whose job got to its end, and whose summing up or report did not."""
    run = Run(folder)
    outcome = run.folder / files.OUTCOME
    if not run.complete and outcome.is_file() and not files.read_json(outcome)["error"]:
        finish(run.folder, run.summary["wall_s"])
