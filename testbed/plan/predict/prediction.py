"""How long an iteration takes, and where the time goes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from testbed.job import Calendar, When
from testbed.plan.iteration.framing import frame
from testbed.plan.iteration.graph import Graph, Node
from testbed.plan.iteration.matching import AXES
from testbed.plan.iteration.stages import Pattern
from testbed.plan.iteration.storage import Transfer
from testbed.plan.network import Network, Spreading
from testbed.plan.options import StorageOptions
from testbed.plan.place.tenants import Tenant
from testbed.plan.predict import fluid

SIMULATED_NODES = 20_000  # a longer run is extrapolated from its first iterations
MOST_SIMULATED_NODES = 300_000
_BLAME = ("compute", "tp", "ep", "cp", "pp", "dp")  # of what runs at once, the first gets the time


@dataclass(frozen=True)
class StorageCost:
    """What one kind of storage traffic costs."""

    duration_s: float  # of one checkpoint, restore or batch
    lost_s: float  # of training time, over the whole run


@dataclass(frozen=True)
class Prediction:
    """One job's mean iteration, in real seconds."""

    iteration_s: float
    breakdown_s: Mapping[str, float]  # compute, each kind of exposed communication, bubble, and storage
    run_s: float  # to the end of all its traffic
    storage: Mapping[str, StorageCost]
    size_s: Mapping[int, float]  # a micro-workload's time for each buffer size


@dataclass(frozen=True)
class Problem:
    """Everything that a prediction depends on."""

    network: Network
    tenants: tuple[Tenant, ...]
    training: Graph
    storage: Mapping[str, Transfer]
    options: StorageOptions
    calendar: Calendar

    def occurrences(self, category: str) -> int:
        """How many checkpoints, restores or batches a whole run has."""
        when: dict[str, When] = {"checkpoint": "checkpoint", "restore": "restore", "data": "always"}
        return self.calendar.count(when[category])


@dataclass(frozen=True)
class _Run:
    graph: Graph
    timeline: fluid.Timeline
    total_s: list[float]  # for each job, to the end of its last iteration
    tail_s: float  # of background traffic after the first job's


def patterns_of(graph: Graph) -> list[Pattern]:
    """The pattern of each exchange."""
    return [node.exchange.pattern for node in graph.nodes if node.exchange]


def predict(problem: Problem, spreading: Spreading) -> tuple[Prediction, ...]:
    """Each job's prediction. Each kind of storage traffic is added in turn, and charged what it adds."""
    calendar = problem.calendar
    used = [kind for kind in problem.storage if kind != "restore" or calendar.restore]
    graphs = [
        frame(problem.training, {kind: problem.storage[kind] for kind in used[:count]}, problem.options)
        for count in range(len(used) + 1)
    ]
    demand_of = fluid.demands(problem.network, patterns_of(graphs[-1]), spreading)
    runs = [_run(graphs[0], demand_of, replace(calendar, checkpoint_every=0))]
    quiet = runs[0]
    for kind, graph in zip(used, graphs[1:], strict=True):
        saving = kind != "data" and calendar.count("checkpoint")
        if saving:
            runs.append(_run_with_checkpoints(graph, demand_of, problem, quiet))
        else:
            runs.append(_run(graph, demand_of, replace(calendar, checkpoint_every=0)))
        quiet = runs[-1] if kind == "data" else quiet
    predictions = []
    for job, tenant in enumerate(problem.tenants):
        costs = {
            kind: StorageCost(_duration_s(run, kind), max(0.0, run.total_s[job] - before.total_s[job]))
            for kind, before, run in zip(used, runs, runs[1:], strict=False)
        }
        shares = _shares(runs[0], job, len(tenant.workload.groups.get("pp", ((),))[0]) > 1)
        breakdown_s = {name: share * runs[0].total_s[job] for name, share in shares.items()}
        breakdown_s |= {kind: cost.lost_s for kind, cost in costs.items()}
        breakdown_s = {name: total_s / calendar.iterations for name, total_s in breakdown_s.items()}
        run_s = runs[-1].total_s[job] + (0.0 if job else runs[-1].tail_s)
        size_s = _size_s(runs[0], job, tenant.workload.sizes_bytes)
        predictions.append(
            Prediction(runs[-1].total_s[job] / calendar.iterations, breakdown_s, run_s, costs, size_s)
        )
    return tuple(predictions)


def job_of(graph: Graph, node: Node) -> int:
    """The job that a node belongs to."""
    return graph.units[next(iter(node.after))].tenant


def iteration_ends_s(graph: Graph, timeline: fluid.Timeline) -> list[list[float]]:
    """For each job, when each of its iterations ended."""
    nodes: list[list[int]] = [[] for _ in range(graph.units[-1].tenant + 1)]
    for index, node in enumerate(graph.nodes):
        if not node.background:
            nodes[job_of(graph, node)].append(index)
    return [[max(row[index] for index in own) for row in timeline.end_s] for own in nodes]


def _run(graph: Graph, demand_of: Mapping[Pattern, fluid.Demand], calendar: Calendar) -> _Run:
    simulated = min(calendar.iterations, max(3, SIMULATED_NODES // len(graph.nodes)))
    timeline = fluid.simulate(graph, demand_of, replace(calendar, iterations=simulated))
    ends_s, skipped = iteration_ends_s(graph, timeline), calendar.iterations - simulated
    total_s = [own[-1] + (skipped and skipped * (own[-1] - own[0]) / (simulated - 1)) for own in ends_s]
    return _Run(graph, timeline, total_s, 0.0)


def _run_with_checkpoints(
    graph: Graph, demand_of: Mapping[Pattern, fluid.Demand], problem: Problem, quiet: _Run
) -> _Run:
    """A long run is simulated with a few checkpoints, only as far apart as their writing reaches."""
    calendar = short = problem.calendar
    quiet_s = [total_s / calendar.iterations for total_s in quiet.total_s]
    saves, rest = divmod(calendar.iterations, calendar.checkpoint_every)
    reach = 2
    if problem.options.mode == "async":
        writes = problem.storage["checkpoint"].exchanges.values()
        reach += math.ceil(
            2 * sum(demand_of[write.pattern].alone_s for write in writes) / (quiet_s[0] or 1.0)
        )
    if calendar.iterations * len(graph.nodes) > SIMULATED_NODES:
        every = min(calendar.checkpoint_every, reach, max(2, MOST_SIMULATED_NODES // 4 // len(graph.nodes)))
        short = Calendar(min(saves, 3) * every + min(rest, every - 1), every, calendar.restore)
    timeline = fluid.simulate(graph, demand_of, short)
    ends_s = iteration_ends_s(graph, timeline)
    every, periods = short.checkpoint_every, saves - short.count("checkpoint")
    skipped = calendar.iterations - short.iterations - periods * every
    total_s = []
    for own, one_s in zip(ends_s, quiet_s, strict=True):
        period_s = own[3 * every - 1] - own[2 * every - 1] if periods else 0.0
        total = own[-1] + periods * period_s + skipped * one_s
        if every < min(reach, calendar.checkpoint_every) and problem.options.mode == "async":
            # The writing outlasted even the longest interval that we simulate; skipped iterations overlap it.
            total = max(own[-1] + periods * period_s, calendar.iterations * one_s)
        total_s.append(total)
    own_nodes = [index for index, node in enumerate(graph.nodes) if job_of(graph, node) == 0]
    last_s = max(row[index] for row in timeline.end_s for index in own_nodes)
    return _Run(graph, timeline, total_s, last_s - ends_s[0][-1])


def _span_s(timeline: fluid.Timeline, nodes: Sequence[int]) -> float:
    """From the first start to the last end of some nodes, in the first iteration that has any."""
    for starts_s, ends_s in zip(timeline.start_s, timeline.end_s, strict=True):
        ran = [(start_s, ends_s[index]) for index in nodes if (start_s := starts_s[index]) is not None]
        if ran:
            return max(end_s for _, end_s in ran) - min(ran)[0]
    return 0.0


def _duration_s(run: _Run, category: str) -> float:
    nodes = enumerate(run.graph.nodes)
    return _span_s(
        run.timeline, [i for i, node in nodes if node.phase == category and node.when != "not_last"]
    )


def _size_s(run: _Run, job: int, sizes_bytes: Sequence[int]) -> dict[int, float]:
    nodes: dict[int, list[int]] = defaultdict(list)
    for index, node in enumerate(run.graph.nodes if sizes_bytes else ()):
        if node.exchange and job_of(run.graph, node) == job:
            nodes[node.exchange.size_bytes].append(index)
    return {size_bytes: _span_s(run.timeline, nodes[size_bytes]) for size_bytes in sizes_bytes}


def _shares(run: _Run, job: int, pipelined: bool) -> dict[str, float]:
    """How the mean rank spends its time. Waiting with nothing under way is the bubble, in a pipeline."""
    graph, total_s = run.graph, iteration_ends_s(run.graph, run.timeline)[job][-1]
    changes: dict[int, list[tuple[float, int]]] = defaultdict(list)
    for starts_s, ends_s in zip(run.timeline.start_s, run.timeline.end_s, strict=True):
        for index, (node, start_s, end_s) in enumerate(zip(graph.nodes, starts_s, ends_s, strict=True)):
            if start_s is not None and end_s > start_s and job_of(graph, node) == job:
                for unit in node.units:
                    changes[unit] += (start_s, index), (end_s, ~index)
    parts = [{node.exchange.category: 1.0} if node.exchange else node.seconds for node in graph.nodes]
    blame = [min(map(_BLAME.index, part), default=0) for part in parts]
    ranks = sum(len(unit.ranks) for unit in graph.units if unit.tenant == job)
    shares = dict.fromkeys(("compute", *AXES, "bubble"), 0.0)
    for unit, events in changes.items():
        weight = len(graph.units[unit].ranks) / ranks / total_s
        running: set[int] = set()
        last_s = 0.0
        for now_s, index in sorted(events):
            if running:
                part = parts[min(running, key=blame.__getitem__)]
                share = weight * (now_s - last_s) / sum(part.values())
                for category, amount in part.items():
                    shares[category] += share * amount
            running ^= {max(index, ~index)}
            last_s = now_s
    busiest = max(AXES, key=shares.__getitem__)
    shares["bubble" if pipelined or not shares[busiest] else busiest] += max(0.0, 1 - sum(shares.values()))
    return {name: share if share > 1e-9 else 0.0 for name, share in shares.items()}
