"""One page for a sweep with scenarios: a few figures of each, side by side for every variant."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from testbed.base.terminal import printable
from testbed.report import comparison, wording
from testbed.report.blocks import Chart, Page, Section, Table
from testbed.report.charts import flows, timing
from testbed.report.groups import Group, metrics_of
from testbed.report.wording import plural

Scenarios = Mapping[str, Sequence[Group]]

_BEST = "*"


def _kind(groups: Sequence[Group]) -> str:
    flows_ = groups[0].runs[0].plan.get("flows")
    return "job" if not flows_ else "list" if flows_["load"] is None else "load"


_COLUMNS = {
    "job": ("iteration_s", "queue_p99", "retransmits"),
    "list": ("iteration_s", "short_slowdown_p99", "fairness", "queue_p99"),
    "load": ("short_slowdown_p99", "long_slowdown_mean", "queue_p99"),
}


def table(scenarios: Scenarios, variants: Sequence[str]) -> Table:
    """A row for each figure of each scenario, and a column for each variant."""
    rows = []
    for scenario, groups in scenarios.items():
        metrics = {metric.column: metric for metric in metrics_of(groups)}
        label = scenario
        for metric in (metrics[column] for column in (*_COLUMNS[_kind(groups)], "estimate_error")):
            means = dict(zip((group.name for group in groups), comparison.means(groups, metric), strict=True))
            if not (known := [each.mean for each in means.values() if each]):
                continue
            best = metric.format(metric.best(known)) if len(set(map(metric.format, known))) > 1 else None
            cells = [
                (f"{_BEST} " if mean and metric.format(mean.mean) == best else "")
                + comparison.value_text(mean, metric)
                for mean in map(means.get, variants)
            ]
            rows.append((label, metric.title, *cells))
            label = ""
    seeds = max(len(group.complete) for groups in scenarios.values() for group in groups)
    noise = (
        "± is a 95% confidence interval over the seeds."
        if seeds > 1
        else "With one seed, noise is not known."
    )
    caption = f"{_BEST} marks the best mean of a row. Queues are in packets. {noise}"
    return Table("Figures", ("Scenario", "Figure", *variants), rows, caption, text_columns=2)


def _warnings(scenarios: Scenarios) -> list[str]:
    return [f"{name}, {text}" for name, groups in scenarios.items() for text in comparison.warnings(groups)]


def text(scenarios: Scenarios, variants: Sequence[str]) -> str:
    """The scorecard, for the terminal."""
    card = table(scenarios, variants)
    warnings = (f"warning: {warning}" for warning in _warnings(scenarios))
    return printable("\n".join([wording.aligned(card), "", card.caption, *warnings]))


def figures(scenarios: Scenarios) -> Iterator[Chart]:
    """Every overlay of every scenario, and how a list's flows shared their links under each variant."""
    for scenario, groups in scenarios.items():
        yield from comparison.overlays(groups, scenario)
        for group in groups if _kind(groups) == "list" else ():
            run = group.runs[0].at_true_size
            for chart in () if run.shrunk else flows.over_time(run, axis := timing.time_axis(run)):
                yield comparison.labelled(
                    replace(chart, x=axis.label, half=True), f"{scenario}, {group.name}"
                )
                break


def page(scenarios: Scenarios, variants: Sequence[str], title: str, problems: Sequence[str]) -> Page:
    """The table, with the tails of the loads and the sharing of the lists."""
    loads = [name for name, groups in scenarios.items() if _kind(groups) == "load"]
    charts = [
        chart
        for chart in figures(scenarios)
        if chart.name.startswith("flow-")
        or (chart.name.startswith("slowdown-p99") and chart.title.endswith(tuple(loads)))
    ]
    runs = plural(sum(len(group.runs) for groups in scenarios.values() for group in groups), "run")
    return Page(
        title=title,
        subtitle=f"{runs}: {plural(len(variants), 'variant')} in {plural(len(scenarios), 'scenario')}",
        warnings=[*problems, *_warnings(scenarios)],
        sections=[Section("Results", [table(scenarios, variants), *charts])],
    )
