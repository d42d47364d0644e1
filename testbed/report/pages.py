"""Puts together the page of a run, and the page of a plan."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from testbed import scaling
from testbed.analysis import traffic
from testbed.analysis.summary import open_summed_up
from testbed.analysis.verdict import LEVELS
from testbed.base.units import format_size
from testbed.report import findings, trees, wording
from testbed.report.blocks import Block, Chart, Code, Headline, Page, Section, Table
from testbed.report.charts import completion, flows, network, playback, scores, telemetry, timeline, timing
from testbed.report.render import document
from testbed.report.wording import percent, plural, show
from testbed.runfolder import files
from testbed.runfolder.files import Json
from testbed.runfolder.run import Run
from testbed.topology.graph import Topology

FILE = "report.html"


def write(folder: Path, carried: traffic.Traffic | None = None) -> Path:
    """Write a run's report.html, from its folder alone. Its traffic is read unless it is given."""
    run = open_summed_up(folder)
    return document.write(of_run(run, carried), run.folder / FILE)


def write_plan(plan: Json, topology: Topology, path: Path) -> Path:
    """Write the planned half of a report, from what `plan.document.describe` gives."""
    return document.write(_of_plan(plan, topology), document.page_path(path, FILE))


def of_run(run: Run, carried: traffic.Traffic | None = None) -> Page:
    """Everything that a run's report holds. It leads with the twin, where there is one."""
    with files.interpreting(run.folder / files.SUMMARY):
        summary, leading = run.summary, run.at_true_size
        if not carried or carried.edges_s[-1] != summary["duration_s"]:  # which the summary may have rounded
            carried = traffic.of(run)
        ways = [f"{wording.switch_and_clock(r.summary)}, {r.scale}" for r in (run.twin, run) if r]
        scope = f"It is shrunk, so {findings.scope(run)}." if leading.shrunk else ""
        shown = traffic.of(leading) if run.twin else carried
        return Page(
            title=f"{summary['model']} on {summary['topology']}",
            subtitle=f"{_size(run.plan, run.topology)} · {' · also ran on '.join(ways)}",
            verdict=max(run.verdict, leading.verdict, key=LEVELS.index),
            scope=f"It is {findings.verdict_line(run)}." if run.twin else scope,
            warnings=[*findings.doubts(run), *findings.warnings(run)],
            headlines=list(_headlines(leading)),
            findings=[
                *findings.of(leading),
                *([f"The program also ran {findings.also_ran(run)}."] if run.twin else ()),
            ],
            sections=[
                Section("Play", [playback.of(leading, shown)]),
                *_sections(leading, shown),
                *_beside_twin(run, carried),
                Section("Settings", list(_settings(run))),
            ],
        )


def _sections(run: Run, carried: traffic.Traffic) -> list[Section]:
    axis = timing.time_axis(run)
    sides = {"Planned": network.planned_pairs(run.plan), "Measured": network.measured_pairs(run)}
    matrix = Section("Traffic matrix", list(network.matrices(run.topology, sides)))
    ports = Section("Ports", [*network.ports(run, carried, axis), *flows.fine_samples(run)])
    scored = [*scores.estimates(run), *scores.bursts(run, carried, axis)]
    own = Section(
        "Your telemetry",
        [*scored, *telemetry.blocks(run, axis)] if scored else telemetry.or_advice(run, axis),
    )
    if not scaling.times_hold(run.summary):
        return [matrix, ports, own]
    control = (
        []
        if run.shrunk
        else [*flows.slowdown(run), *flows.delays({"all": [run]}), *flows.over_time(run, axis)]
    )
    fabric = Section("Fabric", [network.measured_drawing(run), *network.link_tables(run)])
    if run.is_of_flows and not run.summary["jobs"]:
        return [Section("Flows", [*control, *_costs(run)]), fabric, matrix, ports, own]
    return [
        Section("Time", [*timing.bandwidth(run), *_division(run), timeline.chart(run, axis), *_costs(run)]),
        fabric,
        matrix,
        ports,
        Section("Flows and collectives", [*completion.blocks(run), *control]),
        Section("Iterations", list(timing.iterations(run))),
        own,
    ]


def _beside_twin(run: Run, carried: traffic.Traffic) -> Iterator[Section]:
    """What the switch itself reported. Its charts' names differ from those of the twin's."""
    if run.twin:
        axis = timing.time_axis(run)
        blocks = [*network.ports(run, carried, axis), *telemetry.or_advice(run, axis)]
        yield Section(
            f"On {wording.switch(run.summary)}",
            [
                replace(each, name=f"first-{each.name}") if isinstance(each, Chart) else each
                for each in blocks
            ],
        )


def _size(plan: Json, topology: Topology) -> str:
    switches = len(topology.switches)
    hosts = plural(len(topology.hosts), "host")
    who = plural(plan["flows"]["count"], "flow") if "flows" in plan else plural(plan["ranks"], "rank")
    return f"{who}, {hosts}, {switches:,} switch{'es' * (switches != 1)}"


def _headlines(run: Run) -> Iterator[Headline]:
    summary = run.summary
    planned, delivered = summary["bytes"]["planned"], summary["bytes"]["delivered"]
    share = (
        "all that was planned" if planned == delivered else f"{delivered / (planned or 1):.2%} of the plan"
    )
    for kind, each in summary.get("slowdown", {}).items():
        if kind in ("short", "long"):
            yield Headline(f"Slowdown p99, {kind}", f"{each['p99']:.2f}", f"median {each['p50']:.2f}")
    if run.is_of_flows:
        yield Headline("Last flow's end", show(None if run.shrunk else run.iteration_s))
    elif scaling.times_hold(summary):
        yield Headline("Iteration", show(summary["iteration_s"]), wording.against_prediction(summary))
    else:
        yield Headline("Iteration", wording.MISSING, findings.unknown_time(summary))
    yield Headline("Delivered", format_size(run.scale.real_bytes(delivered)), share)
    yield Headline("Uplink imbalance", show(summary["imbalance"], "{:.2f}".format), "1 is even")
    if not run.shrunk:
        messages = summary["messages"]
        if not run.is_of_flows:
            yield Headline("Message p99", show(messages["p99_s"]), f"median {show(messages['p50_s'])}")
        yield Headline("Drops", f"{sum(summary['drops'].values()):,}", wording.drops(summary))
        marks = wording.marks(summary)
        yield Headline(
            "ECN marks",
            "unknown" if marks is None else f"{marks:,}",
            plural(summary["retransmits"], "retransmit"),
        )
        yield from (
            Headline(key.title(), f"{summary[key]:,}", "") for key in ("trims", "pauses") if summary.get(key)
        )


def _predictions(plan: Json) -> dict[str, dict[str, float]]:
    predicted = plan["predicted"]
    return {
        "predicted": predicted["breakdown_s"],
        "with ideal spreading": predicted["ideal_breakdown_s"],
    }


def _division(run: Run) -> Iterator[Block]:
    if run.iteration_s and not run.summary["bandwidth"] and not run.is_of_flows:
        caption = "For the mean rank. Communication counts only where it is not hidden behind compute."
        yield timing.division(
            {"measured": run.summary["time_by_category_s"], **_predictions(run.plan)}, caption
        )


def _costs(run: Run) -> Iterator[Block]:
    summary = run.summary
    if len(summary["time_by_phase_s"]) > 1:
        yield timing.phase_table(run)
    yield from trees.tables(run)
    if summary["jobs"]:
        jobs = [
            (name, show(job["iteration_s"]), show(job["messages"]["p99_s"]), f"{job['bytes']['delivered']:,}")
            for name, job in summary["jobs"].items()
        ]
        yield Table(
            "Jobs", ("Job", "Iteration, real", "Message p99, real", "Delivered bytes, emulated"), jobs
        )
    if summary["storage"]:
        kinds = [
            (
                *(wording.category_name(kind), format_size(totals["bytes"]), f"{totals['requests']:,}"),
                *(f"{format_size(totals['bytes_per_s'])}/s", show(totals["time_lost_s"])),
            )
            for kind, totals in summary["storage"].items()
        ]
        header = "Kind", "Size", "Requests", "Bandwidth", "Training time lost"
        yield Table("Storage", header, kinds, "Real units, over the whole run.")
    if summary["faults"]:
        faults = [
            (
                f["fault"],
                *(show(f[key]) for key in ("start_s", "end_s", "repaired_s")),
                show(findings.time_lost_s(f, run)),
                f"{f['drops']:,}",
            )
            for f in summary["faults"]
        ]
        columns = (
            "Fault",
            "Start",
            "End",
            "Routes repaired",
            "Time lost",
            "Drops" + " in the shrunk run" * run.shrunk,
        )
        yield Table(
            "Faults", columns, faults, "The time lost is measured against the same run without that fault."
        )


def _settings(run: Run) -> Iterator[Block]:
    summary = run.summary
    yield Code("The command of this run", shlex.join(summary["command"]))
    if "inputs" in summary:
        caption = (
            "The run keeps copies under inputs/. To repeat it from those, give its folder to testbed run."
        )
        yield Table("Files that it read", ("File", "Hash"), list(summary["inputs"].items()), caption, 2)
    given = [(name, wording.setting(value)) for name, value in summary["settings"].items()]
    chosen = [
        ("ran on", wording.switch_and_clock(summary)),
        ("ran at", str(run.scale)),
        ("port figures from", summary["port_source"]),
        ("wall time", show(summary["wall_s"])),
    ]
    yield Table(
        "Settings", ("Setting", "Value"), given + chosen, "All others had their defaults.", text_columns=2
    )
    yield Table("Versions", ("Part", "Version"), list(summary["versions"].items()), text_columns=2)
    if summary["measurements"]:
        seen = [(name, show(value, "{:.4g}".format)) for name, value in summary["measurements"].items()]
        yield Table("What the verdict's checks saw", ("Measurement", "Value"), seen)
    yield from summary["notes"]


def _of_plan(plan: Json, topology: Topology) -> Page:
    loads = {(link["node"], link["port"]): link["load"] for link in plan["links"]}
    predicted, pairs = plan["predicted"], network.planned_pairs(plan)
    sent = [
        (wording.category_name(axis), format_size(size)) for axis, size in plan["bytes_sent"].items() if size
    ]
    return Page(
        title=f"Plan of {plan['model']['name']} on {topology.name}",
        subtitle=f"{_size(plan, topology)} · nothing was run, and all units are real",
        headlines=[
            Headline("Predicted iteration", show(predicted["iteration_s"]), "on the paths that flows take"),
            Headline("With ideal spreading", show(predicted["ideal_iteration_s"])),
            Headline("On the fabric", format_size(sum(size for _, _, size in pairs)), "in an iteration"),
            Headline("Busiest link", percent(max(loads.values(), default=0)), "mean load"),
        ],
        findings=[*trees.of_plan(plan), *plan["notes"]],
        sections=[
            Section("Time", [timing.division(_predictions(plan), "")]),
            Section("Fabric", [network.drawing(topology, loads, "Planned, over the whole run.", {})]),
            Section(
                "Traffic matrix",
                [
                    *network.matrices(topology, {"Planned": pairs}),
                    Table(
                        "Sent in an iteration", ("Traffic", "Size"), sent, "By all ranks, inside servers too."
                    ),
                ],
            ),
        ],
    )
