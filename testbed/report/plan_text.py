"""A plan for the terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence

from testbed.base.terminal import columns, printable
from testbed.base.units import format_size
from testbed.report import trees, wording
from testbed.report.wording import percent, plural, show
from testbed.runfolder.files import Json

_WIDTH = 100
_LARGEST_MATRIX = 8
_LISTED = 4
_STORAGE = {"checkpoint": "checkpoint", "restore": "restore", "data": "data loading"}


def describe(plan: Json) -> str:
    """Each job's layout, time and bytes; then the traffic matrix, the busiest links, storage and notes."""
    jobs = plan.get("jobs") or {"": plan}
    blocks = [block for name, job in jobs.items() for block in _job(name, job, plan["topology"])]
    blocks += (textwrap.fill(text, _WIDTH) for text in trees.of_plan(plan))
    blocks += _matrix(plan["traffic_matrix"]), _links(plan["links"]), _storage(plan)
    blocks.append("\n".join(textwrap.fill(note, _WIDTH, subsequent_indent="  ") for note in plan["notes"]))
    return printable("\n\n".join(block for block in blocks if block))


def _table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the heading, and the others are indented under it."""
    return columns([rows[0], *((f"  {row[0]}", *row[1:]) for row in rows[1:])], right=range(1, len(rows[0])))


def _job(name: str, job: Json, topology: Json) -> Iterator[str]:
    model, predicted = job["model"], job["predicted"]
    size = f" ({model['parameters']:,} parameters)" if model["parameters"] else ""
    flows = job.get("flows")
    hosts = plural(flows["hosts"] if flows else len(set(job["placement"])), "host")
    who = plural(flows["count"], "flow") if flows else plural(job["ranks"], "rank")
    title = f"{model['name']}{size} on {topology['name']}: {who} on {hosts}"
    yield "\n".join([f"Job {name}: {title}" if name else title, *textwrap.wrap(job["summary"], _WIDTH)])
    if flows:
        sent = format_size(job["bytes_sent"]["flows"])
        yield f"They send {sent}, and the last ends after {show(predicted['iteration_s'])} at the earliest."
        return
    if "bandwidth" in job:
        yield wording.aligned(wording.bandwidth_table(job))
    both = predicted["breakdown_s"], predicted["ideal_breakdown_s"]
    rows = [
        [
            wording.category_name(category),
            *(show(times_s[category]) for times_s in both),
            show(job["bytes_sent"].get(category) or None, format_size),
        ]
        for category in both[0]
        if both[0][category] or both[1][category] or job["bytes_sent"].get(category)
    ]
    totals = [show(predicted["iteration_s"]), show(predicted["ideal_iteration_s"])]
    total = ["iteration", *totals, format_size(sum(job["bytes_sent"].values()))]
    yield _table([["Predicted, exposed time", "paths taken", "ideal spreading", "bytes sent"], *rows, total])


def _matrix(matrix: Json) -> str:
    pairs = [(size_bytes, a, b) for a, row in matrix.items() for b, size_bytes in row.items()]
    if not pairs:
        return ""
    title = f"Across the fabric: {format_size(sum(size for size, _, _ in pairs))} an iteration"
    hosts = sorted({host for _, *ends in pairs for host in ends}, key=lambda host: (len(host), host))
    if len(hosts) <= _LARGEST_MATRIX:
        rows = [[a, *(show(matrix.get(a, {}).get(b), format_size) for b in hosts)] for a in hosts]
        return f"{title}\n" + _table([["  from \\ to", *hosts], *rows])
    largest = sorted(pairs, key=lambda pair: -pair[0])[:_LISTED]
    rows = [[f"{a} -> {b}", format_size(size_bytes)] for size_bytes, a, b in largest]
    return f"{title}, in {plural(len(pairs), 'pair')} of hosts (--json has all)\n" + _table(
        [["Largest", ""], *rows]
    )


def _links(links: Sequence[Json]) -> str:
    busiest = sorted(links, key=lambda link: -link["load"])[:_LISTED]
    rows = [[f"{link['node']} -> {link['peer']}", percent(link["load"])] for link in busiest]
    return _table([["Busiest links", "mean load"], *rows]) if rows else ""


def _storage(plan: Json) -> str:
    rows = [
        [
            f"{label} ({kind['mode']}, {kind['layout']})" if "layout" in kind else label,
            f"{kind['count']:,}",
            format_size(kind["bytes"]),
            f"{kind['requests']:,}",
            show(kind["duration_s"]),
            f"{format_size(kind['bytes_per_s'])}/s",
            show(kind["lost_s"]),
        ]
        for key, label in _STORAGE.items()
        if (kind := plan.get(key)) and kind["count"]
    ]
    heading = ["Storage", "times", "each", "requests", "takes", "bandwidth", "training lost"]
    return _table([heading, *rows]) if rows else ""
