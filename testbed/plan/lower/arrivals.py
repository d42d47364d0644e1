"""A plan's open-loop flows as a job's: columns for the engine, or steps for agents."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from testbed.base.errors import InputError
from testbed.job import ARRIVAL, Activity, Arrivals, Flow, Job, Step
from testbed.plan.network import FIRST_PORT
from testbed.plan.open_loop import CATEGORY
from testbed.plan.planning import Plan
from testbed.scaling import Scale

MOST_AS_STEPS = 20_000
_PORTS = np.arange(FIRST_PORT, 2**16)


def of(plan: Plan, scale: Scale, others: Iterable[Flow]) -> Arrivals | None:
    """All jobs' flows, with source ports that the `others` of their hosts do not have."""
    parts, network = [], plan.problem.network
    for job, each in enumerate(plan.open_loops.values()):
        offer = each.offer
        rows: NDArray[Any] = np.zeros(len(each.source), ARRIVAL)
        rows["job"], rows["source"], rows["destination"] = job, each.source, each.destination
        rows["start_s"], rows["ideal_s"], rows["is_incast"] = offer.start_s, each.ideal_s, offer.is_incast
        rows["size_bytes"], rows["planned_bytes"] = offer.size_bytes, offer.size_bytes
        if scale.shrunk:
            rows["planned_bytes"] = np.maximum(1, np.rint(scale.emulated_bytes(offer.size_bytes)))
        parts.append(rows)
    if not parts:
        return None
    joined = np.concatenate(parts)
    rows = joined[np.argsort(joined["start_s"], kind="stable")]
    taken = defaultdict(list)
    for flow in others:
        taken[network.index[flow.source]].append(flow.source_port)
    random, order = np.random.default_rng(network.seed), np.argsort(rows["source"], kind="stable")
    for source, own in enumerate(np.split(order, np.bincount(rows["source"]).cumsum())):
        # The two directions between hosts have ports of their own, so that no flow looks like another's ACKs.
        upward = rows["destination"][own] > source
        for flows, ports in zip((own[upward], own[~upward]), np.split(_PORTS, 2), strict=True):
            if len(flows):
                free = np.setdiff1d(ports, taken[source], assume_unique=True)
                rows["source_port"][flows] = np.resize(random.permutation(free), len(flows))
    return Arrivals(tuple(network.names), tuple(each.job for each in plan.open_loops.values()), rows)


def as_steps(job: Job) -> Job:
    """The same job for agents, which know only steps. The arrivals keep their numbers."""
    if not (arrivals := job.arrivals):
        return job
    if len(arrivals.rows) > MOST_AS_STEPS:
        raise InputError(
            f"the wall clock takes {MOST_AS_STEPS:,} flows, and these are {len(arrivals.rows):,}. "
            "Use --clock virtual, or a shorter --duration."
        )
    flows, steps = list(job.flows), list(job.steps)
    for row in arrivals.rows:
        flow, activity = job.flow(len(flows)), len(job.activities) + int(row["job"])
        wait_s, size_bytes = job.scale.emulated_s(float(row["start_s"])), int(row["planned_bytes"])
        steps.append(Step(flow.source, activity, duration_s=wait_s, fixed_s=wait_s, when="start"))
        steps.append(
            Step(flow.source, activity, (len(steps) - 1,), (), 0.0, len(flows), size_bytes, when="start")
        )
        flows.append(flow)
    activities = (
        *job.activities,
        *(Activity(CATEGORY, CATEGORY, CATEGORY, job=name) for name in arrivals.jobs),
    )
    return replace(job, flows=tuple(flows), steps=tuple(steps), activities=activities, arrivals=None)
