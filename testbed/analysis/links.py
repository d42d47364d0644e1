"""What the links carried, how evenly, and which of them the job waited for."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np

from testbed.analysis.traffic import Traffic
from testbed.job import Flow
from testbed.runfolder import tables
from testbed.runfolder.files import Json
from testbed.runfolder.outline import Outline, ecmp_paths
from testbed.runfolder.tables import Array, Columns
from testbed.topology.graph import Topology
from testbed.topology.routes import Routes

_MOST_BOTTLENECKS = 5
_MOST_NAMED_FLOWS = 8
_ECMP_TOLERANCE = 0.08  # acknowledgements and headers, which the plan's bytes leave out
_STANDING_QUEUE_PACKETS = 16


def table(traffic: Traffic, ecmp_bytes: Counter[tuple[str, int]]) -> Columns:
    """The columns of links.csv."""
    return {
        **traffic.totals,
        "node": np.array([port.node for port in traffic.ports], dtype=object),
        "port": np.array([port.number for port in traffic.ports]),
        "peer": np.array([port.peer for port in traffic.ports], dtype=object),
        "rate_bps": traffic.rates_bps,
        "ecmp_bytes": np.array([ecmp_bytes[port.node, port.number] for port in traffic.ports]),
        "mean_load": traffic.mean_load,
        "peak_load": traffic.load.max(axis=1),
        "queue_max": np.fmax.reduce(traffic.series["queue_max"], axis=1),
    }


def measured(links: Columns, topology: Topology, port_source: str) -> Columns:
    """Without the links between switches that gave no counters."""
    if port_source != "hosts":
        return links
    at_host = np.isin(links["node"], list(topology.host)) | np.isin(links["peer"], list(topology.host))
    return tables.select(links, at_host | (links["tx_bytes"] > 0))


def imbalance(traffic: Traffic, topology: Topology) -> float | None:
    """The busiest uplink of a switch over the mean of its uplinks, weighted by traffic. 1 is even."""
    uplinks = defaultdict(list)
    for port, load in zip(traffic.ports, traffic.mean_load.tolist(), strict=True):
        ends = topology.switch.get(port.node), topology.switch.get(port.peer)
        if ends[0] and ends[1] and ends[1].tier > ends[0].tier:
            uplinks[port.node].append(load)
    choices = [loads for loads in uplinks.values() if len(loads) > 1]
    mean = sum(sum(loads) / len(loads) for loads in choices)
    return sum(map(max, choices)) / mean if mean else None


def follow_ecmp(links: Columns, topology: Topology, expected: bool) -> bool:
    """Whether the counters bear out the paths of the bundled hash. A user's program may pick others."""
    if not expected:
        return len(topology.links) < len(topology.ports)  # a tree has no other paths
    trunk = [
        a in topology.switch and b in topology.switch
        for a, b in zip(links["node"], links["peer"], strict=True)
    ]
    planned, sent = links["ecmp_bytes"][trunk], links["tx_bytes"][trunk]
    if not planned.sum() or not sent.sum():
        return not planned.sum()
    return bool(np.abs(sent / sent.sum() - planned / planned.sum()).sum() <= _ECMP_TOLERANCE)


@dataclass
class _Blame:
    by_phase_s: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    load_s: float = 0.0  # the integral of its load over the waits
    longest: tuple[float, float, float] = (0.0, 0.0, 0.0)  # the longest wait's length, start and end

    @property
    def waited_s(self) -> float:
        return sum(self.by_phase_s.values())


def bottlenecks(
    folder: Path, outline: Outline, flows: Columns, traffic: Traffic, topology: Topology, ecmp: bool
) -> list[Json]:
    """Charges each message on the main job's critical path to the fullest link on its way at the time."""
    routes = Routes(topology)

    @cache
    def way(flow: int) -> list[int]:
        ends = Flow._make(flows[name][flow] for name in Flow._fields)
        if not ecmp and not ends.is_member:
            return _any_way(routes, traffic, ends.source, ends.destination)
        (path,) = outline.paths[flow : flow + 1] or ecmp_paths([ends], topology, outline.wire)
        return [traffic.row[hop] for hop in path]

    queued = np.minimum(1, np.nan_to_num(traffic.series["queue_mean"]) / _STANDING_QUEUE_PACKETS)
    blames: dict[int, _Blame] = defaultdict(_Blame)
    for chunk in tables.chunks(folder, tables.CRITICAL_PATH):
        waits = tables.select(chunk, np.isfinite(chunk["flow"]) & (chunk["job"] == outline.jobs[0]))
        for wait in tables.rows(waits):
            rows, bins = way(int(wait["flow"])), traffic.bins(wait["start_s"], wait["end_s"])
            load = traffic.load[rows, bins].mean(axis=1)
            # A queue gives away a link that runs below its rate. A near tie goes to the sender's own link.
            score = load + queued[rows, bins].mean(axis=1) / 2
            score[0] *= 1.05
            blame, length_s = blames[rows[score.argmax()]], wait["end_s"] - wait["start_s"]
            blame.by_phase_s[wait["phase"]] += length_s
            blame.load_s += length_s * load[score.argmax()]
            blame.longest = max(blame.longest, (length_s, wait["start_s"], wait["end_s"]))
    worst = sorted(blames.items(), key=lambda item: -item[1].waited_s)[:_MOST_BOTTLENECKS]
    active = _active_flows(folder, flows, [(blame.longest[1] + blame.longest[2]) / 2 for _, blame in worst])
    return [
        {
            "node": traffic.ports[row].node,
            "port": traffic.ports[row].number,
            "peer": traffic.ports[row].peer,
            "waited_s": blame.waited_s,
            "phase": max(blame.by_phase_s, key=blame.by_phase_s.__getitem__),
            "load": blame.load_s / (blame.waited_s or 1),
            **_sharers(flows, [flow for flow in numbers.tolist() if row in way(flow)]),
        }
        for (row, blame), numbers in zip(worst, active, strict=True)
    ]


def _any_way(routes: Routes, traffic: Traffic, source: str, destination: str) -> list[int]:
    """The rows of every port on a shortest path, the sender's first."""
    ports = list(routes.next_hops(source, destination))
    seen = {destination}
    for port in ports:
        if port.peer not in seen:
            seen.add(port.peer)
            ports += routes.next_hops(port.peer, destination)
    return [traffic.row[port.node, port.number] for port in ports]


def _active_flows(folder: Path, every: Columns, times_s: list[float]) -> list[Array]:
    """For each time, the flows that had a message under way."""
    start_s = np.where(np.isfinite(every["size_bytes"]), every["start_s"], np.inf)  # of open-loop flows
    found = [set(np.flatnonzero((start_s <= at_s) & ~(every["end_s"] < at_s)).tolist()) for at_s in times_s]
    for chunk in tables.chunks(folder, tables.STEPS, ("flow", "start_s", "end_s")) if times_s else ():
        for flows, time_s in zip(found, times_s, strict=True):
            under_way = (chunk["start_s"] <= time_s) & (time_s <= chunk["end_s"]) & np.isfinite(chunk["flow"])
            flows.update(chunk["flow"][under_way].tolist())
    return [np.array(sorted(flows), dtype=int) for flows in found]


def _sharers(every: Columns, flows: list[int]) -> Json:
    pairs = Counter((every["source"][flow], every["destination"][flow]) for flow in flows)
    named = [
        {"source": source, "destination": None if destination == source else destination, "flows": count}
        for (source, destination), count in pairs.most_common(_MOST_NAMED_FLOWS)
    ]
    return {"flows": len(flows), "pairs": named}
