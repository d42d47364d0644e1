"""Runs a graph with traffic as a fluid: flows that meet on a link share it max-min fairly."""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from testbed.job import Calendar
from testbed.plan.iteration.graph import Graph
from testbed.plan.iteration.stages import Pattern, Stage
from testbed.plan.network import Members, Network, Spreading
from testbed.scaling import TRUE_SIZE, Scale

_SAME_TIME = 1 + 1e-9


@dataclass(frozen=True)
class Demand:
    """An exchange with the fabric to itself."""

    alone_s: float
    use: Mapping[int, float]  # the share of that time for which each link or drive is busy
    flow_rate: float  # of its fastest flow, in bytes a second


@dataclass(frozen=True)
class Timeline:
    """When each node ran in each iteration; None where an iteration does not have it."""

    start_s: list[list[float | None]]
    end_s: list[list[float]]


def latency_s(network: Network, stage: Stage, scale: Scale = TRUE_SIZE) -> float:
    """What one step of a stage waits for its last packet, in real time. A shrunk packet stands for many."""
    if not len(stage.pairs):
        return 0.0
    reach, wire = network.reach(stage.pairs, stage.repeat > 1), network.wire
    message_bytes = scale.emulated_bytes(float(stage.sizes_bytes.max()) / stage.repeat)
    fill = (min(message_bytes, wire.payload_bytes) + wire.header_bytes) / wire.frame_bytes
    stretch = scale.real_bytes(1) if network.topology.rates_are_emulated else 1.0
    return float(reach.delay_s * stretch + reach.forwarding_s * scale.real_bytes(fill))


def demands(
    network: Network, patterns: Iterable[Pattern], spreading: Spreading, scale: Scale = TRUE_SIZE
) -> dict[Pattern, Demand]:
    """Each pattern's demand. Of the links that every pattern uses alike, one stands for all."""
    found, uses = {}, {}
    patterns = dict.fromkeys(patterns)
    for stage in {stage.pairs: stage for pattern in patterns for stage in pattern.stages}.values():
        if len(stage.pairs):
            network.loads_s(stage.pairs, stage.sizes_bytes, spreading)  # which may add resources
    links = network.resources
    signature = np.zeros(links + len(network.names))
    random = np.random.default_rng(0)
    for pattern in patterns:
        busy_s = np.zeros(len(signature))
        alone_s = flow_bytes = return_s = 0.0
        for stage in pattern.stages:
            alone_s += stage.wait_s
            if len(stage.pairs):
                loads_s = network.loads_s(stage.pairs, stage.sizes_bytes, spreading)
                busy_s[:links] += loads_s
                alone_s += float(loads_s.max()) + stage.latencies * latency_s(network, stage, scale)
                flow_bytes += float((stage.sizes_bytes / stage.pairs.channels).max())
                # Of the last acknowledgement. A result is its own.
                return_s = 0.0 if isinstance(stage.pairs, Members) else network.reach(stage.pairs).delay_s
        for host, drive_s in pattern.drive_s.items():
            busy_s[links + host] = drive_s
        alone_s = max(alone_s + return_s, pattern.paced_s, *pattern.drive_s.values())
        used = np.flatnonzero(busy_s != 0)
        uses[pattern] = used, np.round(busy_s[used] / alone_s, 6)
        signature[used] += uses[pattern][1] * random.random()
        found[pattern] = Demand(alone_s, {}, flow_bytes / alone_s if alone_s else 0.0)
    distinct = np.zeros(len(signature), dtype=bool)
    distinct[np.unique(signature, return_index=True)[1]] = True
    for pattern, (used, shares) in uses.items():
        kept = distinct[used] & (shares > 0)
        use = dict(zip(used[kept].tolist(), shares[kept].tolist(), strict=True))
        found[pattern] = replace(found[pattern], use=use)
    return found


@dataclass(slots=True)
class _Stream:
    demand: Demand
    left_s: float  # at full speed
    since_s: float
    speed: float = 0.0
    due_s: float = math.inf


def fair_speeds(wanted: Mapping[int, Demand]) -> dict[int, float]:
    """Each demand's share of its full speed, when all flows' rates rise together until links fill."""
    room: dict[int, float] = defaultdict(lambda: 1.0)
    speeds: dict[int, float] = {}
    rising = dict(wanted)
    while rising:
        weight: dict[int, float] = defaultdict(float)
        for demand in rising.values():
            for link, share in demand.use.items():
                weight[link] += share / demand.flow_rate
        levels = {link: max(room[link], 1e-12) / total for link, total in weight.items()}
        level = min(levels.values())
        settled = [key for key, demand in rising.items() if demand.flow_rate <= level * _SAME_TIME]
        if not settled:
            full = {link for link, its in levels.items() if its <= level * _SAME_TIME}
            settled = [key for key, demand in rising.items() if not full.isdisjoint(demand.use)]
        for key in settled:
            demand = rising.pop(key)
            speed = speeds[key] = min(1.0, level / demand.flow_rate)
            for link, share in demand.use.items():
                room[link] -= share * speed
    return speeds


class _Links:
    """The running exchanges. A change is settled only among those that share links with it."""

    def __init__(self, events: list[tuple[float, int]]) -> None:
        self.streams: dict[int, _Stream] = {}
        self._events = events
        self._users: dict[int, set[int]] = defaultdict(set)
        self._changed: set[int] = set()

    def add(self, key: int, demand: Demand, now_s: float) -> None:
        self.streams[key] = _Stream(demand, demand.alone_s, now_s)
        self._changed.update(demand.use)
        for link in demand.use:
            self._users[link].add(key)

    def remove(self, key: int) -> None:
        use = self.streams.pop(key).demand.use
        self._changed.update(use)
        for link in use:
            self._users[link].remove(key)

    def settle(self, now_s: float) -> None:
        touched: dict[int, Demand] = {}
        seen, self._changed = self._changed, set()
        front = list(seen)
        while front:
            for key in self._users[front.pop()].difference(touched):
                demand = touched[key] = self.streams[key].demand
                front += demand.use.keys() - seen
                seen.update(demand.use)
        for key, speed in (fair_speeds(touched) if len(touched) > 1 else dict.fromkeys(touched, 1.0)).items():
            stream = self.streams[key]
            if speed != stream.speed:
                stream.left_s = max(0.0, stream.left_s - (now_s - stream.since_s) * stream.speed)
                stream.since_s, stream.speed, stream.due_s = now_s, speed, now_s + stream.left_s / speed
                heapq.heappush(self._events, (stream.due_s, key))


def simulate(graph: Graph, demand_of: Mapping[Pattern, Demand], calendar: Calendar) -> Timeline:
    """Every iteration of the calendar. An exchange ends for all its units at once."""
    count = len(graph.nodes)
    followers, waiting = _unroll(graph, calendar)
    start_s: list[float | None] = [None] * len(waiting)
    end_s = [0.0] * len(waiting)
    events: list[tuple[float, int]] = []
    links = _Links(events)
    running: set[int] = set()

    def begin(key: int, now_s: float) -> None:
        node = graph.nodes[key % count]
        demand = demand_of[node.exchange.pattern] if node.exchange else None
        start_s[key] = now_s
        running.add(key)
        if demand and demand.use:
            links.add(key, demand, now_s)
        else:
            heapq.heappush(events, (now_s + (demand.alone_s if demand else node.duration_s), key))

    for key in [key for key, left in enumerate(waiting) if left == 0]:
        begin(key, 0.0)
    links.settle(0.0)
    while events:
        batch_s = events[0][0] * _SAME_TIME
        while events and events[0][0] <= batch_s:
            now_s, key = heapq.heappop(events)
            if key not in running or (key in links.streams and links.streams[key].due_s != now_s):
                continue
            if key in links.streams:
                links.remove(key)
            running.remove(key)
            end_s[key] = now_s
            for follower in followers[key]:
                waiting[follower] -= 1
                if not waiting[follower]:
                    begin(follower, now_s)
        links.settle(now_s)
    rows = range(0, len(waiting), count)
    return Timeline([start_s[row : row + count] for row in rows], [end_s[row : row + count] for row in rows])


def _unroll(graph: Graph, calendar: Calendar) -> tuple[list[list[int]], list[int]]:
    """For each node of each iteration, its followers and how many it waits for; -1 if it is absent."""
    count = len(graph.nodes)
    lags = [
        [earlier - index for edges in node.after.values() for earlier in edges]
        + [earlier - index - count for edges in node.after_previous.values() for earlier in edges]
        for index, node in enumerate(graph.nodes)
    ]
    followers: list[list[int]] = [[] for _ in range(count * calendar.iterations)]
    waiting = [-1] * len(followers)
    for iteration in range(calendar.iterations):
        occasions = calendar.occasions(iteration)
        for key, (node, offsets) in enumerate(zip(graph.nodes, lags, strict=True), iteration * count):
            if node.when in occasions:
                waiting[key] = 0
                for offset in offsets:
                    if key + offset >= 0 and waiting[key + offset] >= 0:
                        followers[key + offset].append(key)
                        waiting[key] += 1
    return followers, waiting
