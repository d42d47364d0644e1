"""Makes fewer, longer messages out of many short ones, with the same bytes and the same timing."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from testbed.plan.iteration.graph import Exchange, Graph, Node, simplify
from testbed.plan.iteration.stages import Pattern, Stage
from testbed.plan.network import Network, Pairs
from testbed.plan.predict.fluid import latency_s

Target = Callable[[Pairs], float]  # how long a burst among these pairs should keep a host's link busy


def merge(training: Graph, network: Network, target_s: Target, spared: Collection[int]) -> Graph:
    """Merges runs of like exchanges, except in the `spared` jobs, and then the steps inside each exchange."""
    start_s, needed_s = _windows(training)
    runs = _runs(training, network, target_s, spared, start_s, needed_s)
    nodes = simplify(_rebuild(training.nodes, runs, start_s, needed_s)) if runs else training.nodes
    coarse: dict[Pattern, Pattern] = {}
    result = []
    for node in nodes:
        if node.exchange and sum(stage.repeat for stage in node.exchange.pattern.stages) > 1:
            pattern = node.exchange.pattern
            if pattern not in coarse:
                coarse[pattern] = replace(pattern, stages=_bursts(pattern.stages, network, target_s))
            node = replace(node, exchange=replace(node.exchange, pattern=coarse[pattern]))
        result.append(node)
    return Graph(training.units, tuple(result))


def _alone_s(network: Network, stage: Stage) -> float:
    return (
        stage.wait_s
        + network.host_s(stage.pairs, stage.sizes_bytes)
        + stage.latencies * latency_s(network, stage)
    )


def _bursts(stages: Sequence[Stage], network: Network, target_s: Target) -> tuple[Stage, ...]:
    """Stages whose steps each reach the target, as far as the bytes allow."""
    bursts: list[Stage] = []
    short: list[Stage] = []
    filled = 0.0
    for stage in stages:
        goal_s = target_s(stage.pairs)
        fits = network.host_s(stage.pairs, stage.sizes_bytes) / goal_s if goal_s else math.inf
        if short and (fits >= 1 or filled >= 1):
            bursts.append(_fuse(short, network, 1))
            short, filled = [], 0.0
        if fits < 1:
            short.append(stage)
            filled += fits
        elif not len(stage.pairs):
            bursts.append(replace(stage, repeat=1))
        else:
            bursts.append(stage if fits >= stage.repeat else _fuse([stage], network, int(fits)))
    return (*bursts, _fuse(short, network, 1)) if short else tuple(bursts)


def _fuse(stages: Sequence[Stage], network: Network, repeat: int) -> Stage:
    """The stages' bytes in `repeat` steps. The latency and the imbalance that this hides become a wait."""
    pairs, sizes_bytes = network.union([(stage.pairs, stage.sizes_bytes) for stage in stages])
    fused = Stage(pairs, sizes_bytes, repeat, min(repeat, sum(stage.latencies for stage in stages)))
    hidden_s = sum(_alone_s(network, stage) for stage in stages) - _alone_s(network, fused)
    return replace(fused, wait_s=max(0.0, hidden_s))


def _windows(graph: Graph) -> tuple[list[float], list[float]]:
    """For each node, when its unit could start it and when that unit needs it, if only gaps took time."""
    done_s: dict[tuple[int, int], float] = {}
    total_s: dict[int, float] = defaultdict(float)
    for index, node in enumerate(graph.nodes):
        for unit in node.units:
            ready_s = max((done_s[earlier, unit] for earlier in node.after.get(unit, ())), default=0.0)
            done_s[index, unit] = ready_s + node.duration_s
            total_s[unit] = max(total_s[unit], done_s[index, unit])
    wanted_s: dict[tuple[int, int], float] = {}
    start_s, needed_s = [0.0] * len(graph.nodes), [0.0] * len(graph.nodes)
    for index, node in reversed(list(enumerate(graph.nodes))):
        for unit, edges in node.after.items():
            start_s[index] = done_s[index, unit] - node.duration_s
            needed_s[index] = wanted_s.get((index, unit), total_s[unit])
            by_s = needed_s[index] if node.exchange else start_s[index]
            for earlier in edges:
                wanted_s[earlier, unit] = min(by_s, wanted_s.get((earlier, unit), by_s))
    return start_s, needed_s


def _runs(
    graph: Graph,
    network: Network,
    target_s: Target,
    spared: Collection[int],
    start_s: Sequence[float],
    needed_s: Sequence[float],
) -> list[list[int]]:
    """Like exchanges in order, as many as fill the target. Merging its messages would stall a pipeline."""
    runs: list[list[int]] = []
    unfilled: dict[tuple[object, ...], tuple[list[int], float]] = {}
    fills: dict[Pattern, float] = {}
    for index, node in enumerate(graph.nodes):
        exchange = node.exchange
        if not exchange or not exchange.pattern.stages or graph.units[node.units[0]].tenant in spared:
            continue
        if exchange.kind == "send" and (exchange.category == "pp" or len(node.units) > 1):
            continue
        if exchange.pattern not in fills:
            goal_s = max(target_s(stage.pairs) for stage in exchange.pattern.stages)
            alone_s = sum(_alone_s(network, stage) for stage in exchange.pattern.stages)
            fills[exchange.pattern] = alone_s / goal_s if goal_s else math.inf
        if fills[exchange.pattern] >= 1:
            continue
        overlapped = needed_s[index] > start_s[index] * (1 + 1e-9)
        key = exchange.team, exchange.category, exchange.kind, overlapped
        run, filled = unfilled.pop(key, ([], 0.0))
        run.append(index)
        if len(run) == 2:
            runs.append(run)
        if filled + fills[exchange.pattern] < 1:
            unfilled[key] = run, filled + fills[exchange.pattern]
    return runs


def _rebuild(
    nodes: Sequence[Node], runs: Sequence[Sequence[int]], start_s: Sequence[float], needed_s: Sequence[float]
) -> list[Node]:
    """Each run as one exchange that overlaps as much compute as its members did, and ends where they did.

    So blocking exchanges become one in the place of the last, and gradient buckets one that starts with the
    first. The members stay as empty gaps, which keep the order of everything else. Exchanges of one category
    that took turns still do.
    """
    starts: dict[int, tuple[Sequence[int], float]] = {}
    for run in runs:
        overlap_s = sum(needed_s[index] - start_s[index] for index in run)
        latest_s = needed_s[run[-1]] - overlap_s
        first = next((index for index in reversed(run) if start_s[index] <= latest_s * (1 + 1e-9)), run[0])
        starts[first] = run, max(0.0, latest_s - start_s[first])
    members = {index for run in runs for index in run}
    merged_before: dict[int, int] = {}  # by a run's last member
    queued: dict[tuple[int, int], tuple[int, ...]] = {}  # merged ones that a member's like followers wait for
    result: list[Node] = []
    new_index: dict[tuple[int, int], int] = {}

    def add(node: Node) -> int:
        result.append(node)
        return len(result) - 1

    for index, node in enumerate(nodes):
        after = {unit: tuple(new_index[old, unit] for old in edges) for unit, edges in node.after.items()}
        ahead = {
            unit: tuple(
                merged
                for old in edges
                if _category(nodes[old]) == _category(node)
                for merged in queued.get((old, unit), ())
            )
            for unit, edges in node.after.items()
        }
        in_turn = {unit: edges + ahead[unit] for unit, edges in after.items()}
        if index not in members:
            new_index |= dict.fromkeys([(index, unit) for unit in node.units], add(node.following(in_turn)))
            continue
        if index in starts:
            run, delay_s = starts[index]
            exchange = _sum([exchange for member in run if (exchange := nodes[member].exchange)], delay_s)
            merged_before[run[-1]] = add(replace(node, after=in_turn, exchange=exchange))
            ahead = dict.fromkeys(ahead, (merged_before[run[-1]],))
        awaited = (merged_before[index],) if index in merged_before else ()
        for unit, edges in after.items():
            new_index[index, unit] = add(Node(node.name, node.phase, {unit: edges + awaited}))
            queued[index, unit] = tuple(set(ahead[unit]))
    return result


def _category(node: Node) -> str | None:
    return node.exchange.category if node.exchange else None


def _sum(exchanges: Sequence[Exchange], delay_s: float) -> Exchange:
    stages: dict[tuple[int, Pairs], Stage] = {}
    for exchange in exchanges:
        for place, stage in enumerate(exchange.pattern.stages):
            before = stages.get((place, stage.pairs)) or Stage(
                stage.pairs, 0 * stage.sizes_bytes, 0, 0, delay_s
            )
            stages[place, stage.pairs] = Stage(
                stage.pairs,
                before.sizes_bytes + stage.sizes_bytes,
                before.repeat + stage.repeat,
                before.latencies + stage.latencies,
                before.wait_s + stage.wait_s,
            )
            delay_s = 0.0
    return replace(
        exchanges[0],
        pattern=Pattern(tuple(stages.values()), sum(exchange.pattern.sent_bytes for exchange in exchanges)),
        size_bytes=sum(exchange.size_bytes for exchange in exchanges),
        merged=sum(exchange.merged for exchange in exchanges),
    )
