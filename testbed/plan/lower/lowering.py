"""Turns a plan into a job: merges short messages, spells out each host's steps, and judges the grain."""

from __future__ import annotations

import functools
import math
from dataclasses import replace

import numpy as np

from testbed.base.errors import InputError
from testbed.base.notes import Note
from testbed.job import Calendar, Grain, Job
from testbed.plan.iteration.framing import frame
from testbed.plan.iteration.graph import Graph
from testbed.plan.iteration.patterns import AUTO_CHANNELS
from testbed.plan.lower import arrivals, merging
from testbed.plan.lower.steps import StepBuilder
from testbed.plan.network import Network, Pairs
from testbed.plan.planning import Plan
from testbed.plan.predict import fluid, prediction
from testbed.scaling import TRUE_SIZE, Scale, Shrinker

MESSAGE_PACKETS = 60  # the aim: over three switches, store-and-forward then adds 5% to a lone message
FEWEST_MESSAGE_PACKETS = 8  # when a host sends on many flows at once
SHORT_BURST_PACKETS = 20
GOOD_ENOUGH_ERROR = 0.02
USUAL_STEPS = 400_000  # in an iteration; beyond them, messages are merged further
MOST_STEPS = 4_000_000


def lower(plan: Plan, scale: Scale) -> Job:
    """The job that runs a plan at a scale. At true size, messages are merged only if there are too many."""
    problem = plan.problem
    training, packet_worth = _few_enough(plan, scale.real_bytes(1) - 1)
    grain, notes = Grain(), []
    if scale.shrunk:
        training, grain = _truest(plan, training, packet_worth, scale)
    elif packet_worth:
        notes.append(Note(f"Messages were merged, to keep an iteration to about {USUAL_STEPS:,} steps."))
    shrinker = Shrinker(scale, plan.wire.payload_bytes)
    built = StepBuilder(
        frame(training, problem.storage, problem.options), problem.network, plan.tenants, shrinker
    )
    for index, step in reversed(list(enumerate(built.steps))):
        if step.flow is not None and (owed := shrinker.settle((step.flow, step.when))):
            built.steps[index] = replace(step, size_bytes=max(1, step.size_bytes + owed))
    return Job(
        scale=scale,
        iterations=plan.iterations,
        flows=tuple(built.flows),
        activities=tuple(built.activities),
        steps=tuple(built.steps),
        wire=plan.wire,
        checkpoint_every=problem.calendar.checkpoint_every,
        restore=problem.calendar.restore,
        saved_step=built.saved_step,
        grain=grain,
        notes=tuple(notes),
        placement={tenant.name: tenant.host_of for tenant in plan.tenants},
        arrivals=arrivals.of(plan, scale, built.flows),
        trees=tuple(built.trees()),
    )


def _few_enough(plan: Plan, packet_worth: float) -> tuple[Graph, float]:
    """The merged graph, in longer bursts for as long as it has too many steps and merging more can help."""
    training = _merged(plan, packet_worth)
    steps = _count_steps(plan, training)
    if steps > USUAL_STEPS:
        fewest = _count_steps(plan, _merged(plan, math.inf))
        while steps > max(USUAL_STEPS, 1.5 * fewest):
            packet_worth = max(4 * packet_worth, 1.0)
            training = _merged(plan, packet_worth)
            steps = _count_steps(plan, training)
    if steps > MOST_STEPS:
        raise InputError(
            f"an iteration of this job has about {steps:,} steps, and a run can hold {MOST_STEPS:,}. "
            "Use fewer hosts, micro-batches or --channels; `testbed plan` still predicts it."
        )
    return training, packet_worth


def _truest(plan: Plan, merged: Graph, packet_worth: float, scale: Scale) -> tuple[Graph, Grain]:
    """Long bursts blur how exchanges interleave. Where that costs accuracy, shorter ones are tried."""
    real_s = _iteration_s(plan, plan.problem.training, TRUE_SIZE)
    best = merged, _grain(plan, merged, scale, real_s)
    for share in (0.5, 0.25):
        if best[1].time_error <= GOOD_ENOUGH_ERROR:
            break
        finer = _merged(plan, packet_worth * share)
        if not 1.1 * _count_steps(plan, merged) < _count_steps(plan, finer) <= USUAL_STEPS:
            break
        best = min(best, (finer, _grain(plan, finer, scale, real_s)), key=lambda tried: tried[1].time_error)
    return best


def _merged(plan: Plan, packet_worth: float) -> Graph:
    """The training graph in bursts of the aimed length, when a packet is worth so many real ones."""
    network = plan.problem.network
    # Each size of a sweep is timed on its own.
    spared = {job for job, tenant in enumerate(plan.tenants) if tenant.workload.sizes_bytes}
    target_s = functools.cache(lambda pairs: _burst_s(network, pairs) * packet_worth)
    return merging.merge(plan.problem.training, network, target_s, spared)


def _burst_s(network: Network, pairs: Pairs) -> float:
    if not len(pairs):
        return MESSAGE_PACKETS * network.packet_s(0)
    flows = np.bincount(pairs.source, pairs.channels)
    packets = max(MESSAGE_PACKETS * min(flows.max(), AUTO_CHANNELS), FEWEST_MESSAGE_PACKETS * flows.max())
    return float(packets) * network.packet_s(int(flows.argmax()))


def _count_steps(plan: Plan, graph: Graph) -> int:
    """About how many steps a graph spells out to."""
    host = plan.topology.host
    servers = [
        len({host[plan.tenants[u.tenant].host_of[rank]].server for rank in u.ranks}) for u in graph.units
    ]
    steps = 0
    for node in graph.nodes:
        gaps = sum(servers[unit] for unit in node.after)
        stages = node.exchange.pattern.stages if node.exchange else ()
        steps += sum(stage.repeat * (gaps + int(stage.pairs.channels.sum())) for stage in stages) or gaps
    return steps


def _iteration_s(plan: Plan, training: Graph, scale: Scale) -> list[float]:
    """Each job's first iteration, with any checkpoint."""
    problem = plan.problem
    graph = frame(training, problem.storage, problem.options)
    calendar = Calendar(1, min(1, problem.calendar.count("checkpoint")), problem.calendar.restore)
    demand_of = fluid.demands(problem.network, prediction.patterns_of(graph), plan.spreading, scale)
    return [own[0] for own in prediction.iteration_ends_s(graph, fluid.simulate(graph, demand_of, calendar))]


def _grain(plan: Plan, merged: Graph, scale: Scale, real_s: list[float]) -> Grain:
    shortest_bytes = scale.real_bytes(SHORT_BURST_PACKETS * plan.wire.payload_bytes)
    short_bytes = all_bytes = 0.0
    for pattern in prediction.patterns_of(merged):
        for stage in pattern.stages:
            sent = np.bincount(stage.pairs.source, stage.sizes_bytes)
            short_bytes += float(sent[sent < shortest_bytes * stage.repeat].sum())
            all_bytes += float(sent.sum())
    pairs = zip(real_s, _iteration_s(plan, merged, scale), strict=True)
    time_error = max((abs(shrunk / real - 1) for real, shrunk in pairs if real), default=0.0)
    return Grain(short_bytes / all_bytes if all_bytes else 0.0, time_error)
