"""In-network aggregation in words and tables: the sums, the pools, and the time beside the ring's."""

from __future__ import annotations

from collections.abc import Iterator

from testbed.report.blocks import Table
from testbed.report.wording import plural, show
from testbed.runfolder.files import Json
from testbed.runfolder.run import Run


def of_plan(plan: Json) -> list[str]:
    """A few sentences, if the plan has trees."""
    if not (trees := plan.get("trees")):
        return []
    slots = plural(max(tree["slots"] for tree in trees), "slot")
    return [
        f"The switches add up along {plural(len(trees), 'tree')} of up to {slots}, with "
        f"{trees[0]['values']:,} values in a packet. What a host gives them is on the traffic matrix's "
        f"diagonal. With rings, an iteration would take {show(plan['predicted']['ring_iteration_s'])}."
    ]


def sentences(run: Run) -> Iterator[tuple[str, str]]:
    """Each fact under its label."""
    if not (sums := run.summary.get("sums")):
        return
    wrong = f"{plural(sums['wrong'], 'result')} wrong" if sums["wrong"] else "none wrong"
    yield "Sums", f"{plural(sums['checked'], 'value')} checked, {wrong}"
    tree, pool = max(_pools(run), key=lambda each: (each[1]["mean_slots"] or 0) / each[0]["slots"])
    mean = f" and {pool['mean_slots']:,.1f} on average" if pool["mean_slots"] and run.complete else ""
    yield (
        "Pool",
        f"of the fullest tree's {plural(tree['slots'], 'slot')}, {pool['peak_slots']:,} in use at most{mean}",
    )
    predicted = run.plan["predicted"]
    ring_s, own_s = predicted["ring_iteration_s"], predicted["iteration_s"]
    yield "Ring", f"predicted to take {show(ring_s)}, {ring_s / own_s:.2f} times the prediction for the trees"


def tables(run: Run) -> Iterator[Table]:
    """A row for each tree."""
    rows = [
        (
            *(str(tree["number"]), tree["kind"], tree["switches"][0], f"{len(tree['hosts']):,}"),
            *(f"{tree['slots']:,}", f"{pool['peak_slots']:,}", show(pool["mean_slots"], "{:,.1f}".format)),
        )
        for tree, pool in _pools(run)
    ]
    if rows:
        header = "Tree", "Collective", "Root", "Hosts", "Slots", "Most in use", "Mean in use"
        caption = (
            "A slot is in use while a host waits for its result. The mean is over the tree's collectives."
        )
        yield Table("Pools of in-network aggregation", header, rows, caption, text_columns=3)


def _pools(run: Run) -> list[tuple[Json, Json]]:
    return [(run.plan["trees"][pool["tree"] - 1], pool) for pool in run.summary.get("pools", ())]
