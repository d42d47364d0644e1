"""Compares groups of runs with a baseline. The runs of a group differ only in their seed."""

from __future__ import annotations

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from testbed.base.terminal import printable
from testbed.report import blocks, findings, statistics, wording
from testbed.report.blocks import Bars, Block, Lines, Page, Part, Section, Table
from testbed.report.charts import completion, flows, timing
from testbed.report.groups import METRICS, Group, Metric, by_traffic, differences, metrics_of
from testbed.report.statistics import Estimate
from testbed.report.wording import plural

_MOST_CURVES = 8
_MOST_SENTENCES = 12
_WIDTH = 110


def warnings(groups: Sequence[Group]) -> Iterator[str]:
    """What makes this comparison less than fair."""
    for group in groups:
        for level in ("degraded", "invalid"):
            if runs := [run for run in group.complete if run.at_true_size.verdict == level]:
                which = (
                    f"{len(runs)} of {len(group.runs)} runs were" if len(group.runs) > 1 else "the run was"
                )
                reasons = " ".join(runs[0].at_true_size.summary["verdict"]["reasons"][:1])
                yield f"{group.name}: {which} {level}, not faithful. {reasons}"
        yield from (f"{run.folder} is incomplete, and is left out." for run in group.runs if not run.complete)
    scales = {
        str(run.scale) if run.at_true_size.shrunk else "true size": group.name
        for group in groups
        for run in group.complete
    }
    if len(scales) > 1:
        each = "; ".join(f"{name}: {scale}" for scale, name in list(scales.items())[:4])
        yield f"The runs were scaled differently ({each}). For a closer match, pin --scale and --slowdown."


def _is_ranked(group: Group, groups: Sequence[Group]) -> bool:
    """Whether a group's figures may stand beside the others'. Side by side, they are a ranking."""
    return not group.only_shrunk or all(other is group or group.ranks_against(other) for other in groups)


def _unranked(groups: Sequence[Group], remedy: Sequence[str]) -> list[str]:
    """That queues decide where there are no real ones, and the commands that would tell."""
    unranked = [group for group in groups if not _is_ranked(group, groups)]
    if not unranked:
        return []
    commands = remedy or [findings.true_size_command(run) for group in unranked for run in group.only_shrunk]
    names = ", ".join(group.name for group in unranked[:_MOST_SENTENCES])
    return [
        f"No ranking of {names}: queues decide it, and shrunk runs have no real ones. For true size:",
        *commands,
    ]


def means(groups: Sequence[Group], metric: Metric) -> list[Estimate | None]:
    """Each group's mean over its seeds, where it may be shown."""
    found = (list(group.values(metric).values()) if _is_ranked(group, groups) else [] for group in groups)
    return [statistics.mean(values) if values else None for values in found]


def _change(group: Group, groups: Sequence[Group], metric: Metric) -> tuple[Estimate, float] | None:
    """The difference from the baseline, and the baseline's mean."""
    if not _is_ranked(group, groups) or not _is_ranked(baseline := groups[0], groups):
        return None
    values, base = group.values(metric), baseline.values(metric)
    return (statistics.difference(values, base), sum(base.values()) / len(base)) if values and base else None


def value_text(value: Estimate | None, metric: Metric) -> str:
    """A mean, with its margin."""
    if value is None:
        return wording.MISSING
    return metric.format(value.mean) + ("" if value.margin is None else f" ± {metric.format(value.margin)}")


def _change_text(change: tuple[Estimate, float] | None, metric: Metric) -> str:
    if change is None:
        return ""
    difference, base = change
    if not difference.mean and not difference.margin:
        return "no change"
    formatter = (lambda value: f"{value / base:.1%}") if base else metric.format
    margin = "" if difference.margin is None else f" ± {formatter(difference.margin)}"
    noise = ", within noise" if difference.within_noise else ""
    return f"{'-' if difference.mean < 0 else '+'}{formatter(abs(difference.mean))}{margin}{noise}"


def table(groups: Sequence[Group]) -> Table:
    """Each metric of each group, and its change from the first group."""
    rows = []
    for metric in metrics_of(groups):
        values = means(groups, metric)
        if any(
            value and (value.mean or metric.column in [each.column for each in METRICS[:5]])
            for value in values
        ):
            for i, (group, value) in enumerate(zip(groups, values, strict=True)):
                change = _change_text(_change(group, groups, metric), metric) if i else ""
                title = "" if i else metric.title
                rows.append((title, group.name, str(len(group.complete)), value_text(value, metric), change))
    header = "", "Runs", "Seeds", "Mean", f"Change from {groups[0].name}"
    return Table("Results", header, rows, _method(groups), text_columns=2)


def _method(groups: Sequence[Group]) -> str:
    twins = any(run.twin for group in groups for run in group.complete)
    units = "Times are real." + " A run that has a twin at true size counts with the twin's figures." * twins
    if max(len(group.complete) for group in groups) < 2:
        return f"{units} With one seed each, noise cannot be told from a change: try other --seed values."
    return f"{units} ± is a {statistics.CONFIDENCE:.0%} confidence interval over the seeds."


def _sentences(groups: Sequence[Group]) -> Iterator[str]:
    baseline = groups[0]
    for group in groups[1 : _MOST_SENTENCES + 1]:
        if not group.runs[0].is_of_flows and (change := _change(group, groups, METRICS[0])):
            difference, base = change
            size = (
                f"{abs(difference.mean) / (base or 1):.1%} {'shorter' if difference.mean < 0 else 'longer'}"
            )
            noise = "within the noise" if difference.within_noise else "beyond the noise"
            if not difference.mean and not difference.margin:
                yield f"{group.name} has the same iteration time as {baseline.name}."
            else:
                ending = "." if difference.margin is None else f", which is {noise}."
                yield f"An iteration of {group.name} is {size} than one of {baseline.name}{ending}"


def _settings_table(groups: Sequence[Group]) -> Table | str:
    differing = differences(groups)
    if not differing:
        return "The settings are the same, apart from any seeds."
    header, *rows = zip(("", *(group.name for group in groups)), *differing, strict=True)
    return Table("Settings that differ", header, rows, text_columns=len(header))


def text(groups: Sequence[Group], remedy: Sequence[str] = ()) -> str:
    """The comparison, for the terminal."""
    settings, results = _settings_table(groups), table(groups)
    notes = [
        *[results.caption] * bool(results.rows),
        *_sentences(groups),
        *(f"warning: {warning}" for warning in warnings(groups)),
    ]
    parts = [
        settings if isinstance(settings, str) else f"{settings.title}\n{wording.aligned(settings)}",
        wording.aligned(results) if results.rows else "",
        "\n".join(
            textwrap.fill(note, _WIDTH, break_long_words=False, break_on_hyphens=False) for note in notes
        ),
        "\n  ".join(_unranked(groups, remedy)),
    ]
    return printable("\n\n".join(filter(None, parts)))


def _bars(groups: Sequence[Group]) -> Iterator[Block]:
    for metric in metrics_of(groups):
        values = [value for value in means(groups, metric) if value]
        if len(values) == len(groups) and (largest := max(value.mean for value in values)):
            factor, unit = timing.time_unit(largest) if metric.column.endswith("_s") else (1, "")
            errors = [(value.margin or 0) * factor for value in values]
            lengths = [value.mean * factor for value in values]
            yield Bars(
                name=metric.column.replace("_", "-"),
                title=metric.title,
                half=True,
                x_label=f"{metric.unit} ({unit})" if unit else metric.unit,
                rows=[group.name for group in groups],
                parts=[Part(metric.title, lengths, blocks.PALETTE[0], errors if any(errors) else ())],
            )


def _details(groups: Sequence[Group]) -> Iterator[Block]:
    counted = [group for group in groups if _is_ranked(group, groups) and group.values(METRICS[0])]
    counted = [group for group in counted if not group.runs[0].is_of_flows]
    parts: dict[str, dict[str, float]] = {group.name: defaultdict(float) for group in counted}
    for group in counted:
        for run in group.complete:
            for category, time_s in run.at_true_size.summary["time_by_category_s"].items():
                parts[group.name][category] += time_s / len(group.complete)
    if counted:
        yield timing.division(parts, "For the mean rank, over all seeds.")
    curves = [
        completion.message_curve(group.complete[0].at_true_size.table("completion"), "all", group.name)
        for group in counted[:_MOST_CURVES]
        if not group.only_shrunk
    ]
    if curves:
        caption = "Of each configuration's first seed."
        yield completion.distributions(
            "flows", "Flow completion time", "real time (s)", "messages", curves, caption
        )


def overlays(groups: Sequence[Group], traffic: str = "") -> Iterator[Lines]:
    """Figures with a line for each group, from all its seeds. `traffic` sets their names apart."""
    sides = {
        group.name: [run.at_true_size for run in group.complete]
        for group in groups[:_MOST_CURVES]
        if group.complete and not group.only_shrunk
    }
    return (labelled(chart, traffic) for chart in (*flows.slowdowns(sides), *flows.delays(sides)))


def labelled(chart: Lines, label: str) -> Lines:
    """One of several charts of a kind."""
    name = "-".join([chart.name, *re.findall(r"[A-Za-z0-9]+", label)])
    return replace(chart, name=name, title=f"{chart.title}: {label}") if label else chart


def _runs_table(groups: Sequence[Group]) -> Table:
    rows = [
        (
            *(
                group.name,
                str(run.folder),
                run.verdict if run.complete else "incomplete",
                str(run.summary["seed"]),
            ),
            *(wording.show(m.of(run) if _is_ranked(group, groups) else None, m.format) for m in METRICS[:5]),
        )
        for group in groups
        for run in group.runs
    ]
    header = "Runs", "Folder", "Verdict", "Seed", *(metric.title for metric in METRICS[:5])
    return Table("Every run", header, rows, text_columns=3)


def page(
    groups: Sequence[Group], title: str, problems: Sequence[str] = (), remedy: Sequence[str] = ()
) -> Page:
    """The comparison, as a page."""
    runs = plural(sum(len(group.runs) for group in groups), "run")
    return Page(
        title=title,
        subtitle=f"{runs} in {plural(len(groups), 'configuration')}; the baseline is {groups[0].name}",
        warnings=[*problems, *warnings(groups), *_unranked(groups, remedy)],
        findings=list(_sentences(groups)),
        sections=[
            Section("Results", [_settings_table(groups), table(groups)]),
            Section("Charts", [*_bars(groups), *_details(groups)]),
            Section(
                "Overlays", [c for label, some in by_traffic(groups).items() for c in overlays(some, label)]
            ),
            Section("Runs", [_runs_table(groups)]),
        ],
    )
