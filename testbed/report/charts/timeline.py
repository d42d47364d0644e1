"""The time line of each host's ranks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from testbed.analysis import intervals
from testbed.report import wording
from testbed.report.blocks import Span, TimeAxis, Timeline
from testbed.report.charts.timing import dominant, name_of
from testbed.report.wording import category_color, show
from testbed.runfolder import tables
from testbed.runfolder.files import Json
from testbed.runfolder.outline import STORAGE
from testbed.runfolder.run import Run
from testbed.runfolder.tables import Array, Columns

_MOST_HOSTS = 128
_MOST_HOSTS_IN_LANES = 32
_MOST_SPANS = 24_000


def _rank_ranges(ranks: Sequence[int]) -> str:
    if len(ranks) == 1:
        return f"rank {ranks[0]}"
    whole = ranks[-1] - ranks[0] == len(ranks) - 1
    return f"ranks {ranks[0]}–{ranks[-1]}" if whole else f"ranks {ranks[0]}, {ranks[1]}, …"


def host_labels(run: Run) -> dict[str, str]:
    """Each host that has ranks or stores data, with the ranks that it holds."""
    ranks: dict[str, list[int]] = {}
    for job in _jobs(run):
        for rank, host in enumerate(job["placement"]):
            ranks.setdefault(host, []).append(rank)
    stores = [host.name for host in run.topology.storage_hosts if run.summary["storage"]]
    names = [name for name in run.topology.host if name in ranks or name in stores]
    return {name: f"{name}: {_rank_ranges(ranks[name])}" if name in ranks else name for name in names}


def _leaders(run: Run) -> set[str]:
    """The first host of each server, whose row has the server's compute."""
    placed = (host for job in _jobs(run) for host in reversed(job["placement"]))
    return set({run.topology.host[host].server: host for host in placed}.values())


def _jobs(run: Run) -> list[Json]:
    return list(run.plan["jobs"].values()) if "jobs" in run.plan else [run.plan]


def awaited_hosts(run: Run, category: str | None = None) -> list[str]:
    """The hosts on the critical path, in one category or in all, the longest there first."""
    waited_s: dict[str, float] = defaultdict(float)
    for path in tables.chunks(run.folder, tables.CRITICAL_PATH, ("host", "category", "start_s", "end_s")):
        for stretch in tables.rows(path):
            if category in (None, stretch["category"]):
                waited_s[stretch["host"]] += stretch["end_s"] - stretch["start_s"]
    return sorted(waited_s, key=lambda host: -waited_s[host])


def _shown_hosts(run: Run, hosts: list[str]) -> list[str]:
    """All hosts, or an even sample together with those that the job waited for most."""
    if len(hosts) <= _MOST_HOSTS:
        return hosts
    chosen = {*hosts[:: -(-len(hosts) // (_MOST_HOSTS - 16))], *awaited_hosts(run)[:16]}
    return [host for host in hosts if host in chosen]


def chart(run: Run, axis: TimeAxis) -> Timeline:
    """What each host did, and when."""
    labels = host_labels(run)
    hosts = _shown_hosts(run, list(labels))
    computes = "bandwidth" not in run.plan
    lanes = (
        [["compute"]] * computes
        + [list(wording.FABRIC_CATEGORIES)]
        + [list(STORAGE)] * bool(run.summary["storage"])
    )
    leaders = _leaders(run)
    apart = len(hosts) <= _MOST_HOSTS_IN_LANES
    height = 0.84 / len(lanes) if apart else 1.0

    def span(row: int, category: str, start: float, end: float, label: str = "") -> Span:
        lane = next((i for i, lane in enumerate(lanes) if category in lane), 0)
        low = row - 0.42 + height * lane if apart else row - 0.5
        return Span(start, end, name_of(run, category), label, low, low + height)

    spans = [
        span(row, "stall", 0, axis.end) for row, host in enumerate(hosts) if computes and host in leaders
    ]
    exact = _exact_spans(run, hosts)
    if exact is None:
        spans += [span(*stretch) for stretch in _binned_spans(run, hosts, lanes, axis)]
    for item in tables.rows(exact) if exact else ():
        start, end = item["start_s"] * axis.per_second, item["end_s"] * axis.per_second
        label = f"{item['name']}\n{item['host']}, {item['phase']}, {show(item['end_s'] - item['start_s'])}"
        spans.append(span(hosts.index(item["host"]), item["category"], start, end, label))
    caption = "The ranks of a host work in step, so they share a row."
    if computes and apart:
        caption += " Above: compute, or a stall. Below: what it sends."
    elif computes:
        caption += " Compute covers the sending that it overlaps."
    if len(hosts) < len(labels):
        caption += f" {len(hosts)} of {len(labels):,} hosts are shown."
    if len(leaders) < sum(not run.topology.host[host].storage for host in labels):
        caption += " A server's compute is in its first host's row."
    if exact is None or len(hosts) < len(labels):
        caption += " The Perfetto export has every detail."
    return Timeline(
        name="timeline",
        title="Time line of each rank",
        caption=caption,
        x=axis,
        rows=[labels[host] for host in hosts],
        spans=spans,
        colors={
            name_of(run, c): category_color(c)
            for c in ("stall", *STORAGE, *wording.FABRIC_CATEGORIES, "compute")
        },
    )


def _own_spans(run: Run, hosts: list[str]) -> Iterator[Columns]:
    shown = set(hosts)
    for chunk in tables.chunks(run.folder, tables.TIMELINE):
        yield tables.select(chunk, np.array([host in shown for host in chunk["host"]]))


def _exact_spans(run: Run, hosts: list[str]) -> Columns | None:
    """The hosts' spans, or None if they are too many to draw one by one."""
    parts, count = [], 0
    for part in _own_spans(run, hosts):
        parts.append(part)
        count += len(part["host"])
        if count > _MOST_SPANS:
            return None
    return tables.join(parts) if parts else {}


def _binned_spans(
    run: Run, hosts: list[str], lanes: list[list[str]], axis: TimeAxis
) -> Iterator[tuple[int, str, float, float]]:
    """What filled most of each short stretch of time."""
    edges = np.linspace(0, axis.end, min(2000, 4 * _MOST_SPANS // (len(hosts) * len(lanes))) + 1)
    shares: dict[tuple[str, str], Array] = {}
    for part in _own_spans(run, hosts):
        for host, category in set(zip(part["host"], part["category"], strict=True)):
            own = (part["host"] == host) & (part["category"] == category)
            starts, ends = part["start_s"][own] * axis.per_second, part["end_s"][own] * axis.per_second
            filled = intervals.spread(starts, ends, ends - starts, edges)
            shares[host, category] = shares.get((host, category), 0) + filled
    for row, host in enumerate(hosts):
        for lane in lanes:
            busy = {category: shares[host, category] for category in lane if (host, category) in shares}
            idle = {"": np.diff(edges) - sum(busy.values())} if "compute" in lane else {}
            yield from ((row, *stretch) for stretch in dominant({**busy, **idle}, edges) if stretch[0])
