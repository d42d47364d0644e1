"""A plan as plain data: the format of `testbed plan --json`."""

from __future__ import annotations

from typing import Any, cast

from testbed.plan.collectives.algorithms import bus_factor
from testbed.plan.planning import Plan
from testbed.workload.operations import Collective

FORMAT = 1


def describe(plan: Plan) -> dict[str, Any]:
    """The top level is the first job's, but for the traffic matrix, which has every job's traffic."""
    topology = plan.topology
    document: dict[str, Any] = {
        "format": FORMAT,
        **_job(plan, 0),
        "topology": {
            "name": topology.name,
            "hosts": len(topology.gpu_hosts),
            "gpus": topology.gpus,
            "switches": len(topology.switches),
            "storage_nodes": [host.name for host in topology.storage_hosts],
        },
        "iterations": plan.iterations,
        "traffic_matrix": plan.traffic_matrix(),
        "links": [
            {"node": node, "port": port, "peer": topology.ports[node][port].peer, "load": load}
            for (node, port), load in plan.link_loads().items()
            if load
        ],
        "checkpoint": {
            "bytes": plan.problem.options.checkpoint_size or sum(plan.workload.checkpoint_bytes),
            "mode": "none",
            "count": 0,
        },
        **{category: _storage(plan, category) for category in plan.predicted.storage},
        "notes": list(map(str, plan.notes)),
    }
    if trees := plan.problem.network.trees:
        document["predicted"]["ring_iteration_s"] = plan.with_rings().predicted.iteration_s
        document["trees"] = [
            {
                **{
                    name: getattr(tree, name)
                    for name in ("number", "kind", "hosts", "slots", "least_slots", "values")
                },
                "switches": [branch.switch for branch in tree.branches],
            }
            for tree in trees
        ]
    if len(plan.tenants) > 1:
        document["jobs"] = {
            tenant.name: {**_job(plan, job), "traffic_matrix": plan.traffic_matrix(job)}
            for job, tenant in enumerate(plan.tenants)
        }
    return document


def _job(plan: Plan, job: int) -> dict[str, Any]:
    tenant, predicted, ideal = plan.tenants[job], plan.predictions[job], plan.ideals[job]
    workload = tenant.workload
    groups = dict.fromkeys(("tp", "pp", "dp"), [(rank,) for rank in range(workload.ranks)]) | dict(
        workload.groups
    )
    model: dict[str, Any] = {"name": workload.name, "parameters": 0}
    model.update(cast("dict[str, Any]", workload.description.get("model", {})))
    model.update({"sizes_bytes": list(workload.sizes_bytes)} if workload.sizes_bytes else {})
    described: dict[str, Any] = {
        **workload.description,
        "model": model,
        "summary": workload.summary,
        "ranks": workload.ranks,
        "groups": {name: [list(group) for group in some] for name, some in groups.items()},
        "placement": list(tenant.host_of),
        "bytes_sent": dict(plan.bytes_sent[job]),
        "predicted": {
            "iteration_s": predicted.iteration_s,
            "breakdown_s": dict(predicted.breakdown_s),
            "ideal_iteration_s": ideal.iteration_s,
            "ideal_breakdown_s": dict(ideal.breakdown_s),
            "run_s": predicted.run_s,
        },
    }
    if offer := workload.offer:
        described["flows"] = {
            "count": len(offer.start_s),
            "hosts": len(tenant.flow_hosts),
            "load": offer.load,
        }
        described["bytes_sent"]["flows"] = int(offer.size_bytes.sum())
    if predicted.size_s:
        kinds = (op.kind for op in workload.programs[0] if isinstance(op, Collective) and op.size_bytes)
        kind = next(kinds, "send")
        factor = bus_factor(kind, workload.ranks)
        described["bandwidth"] = [
            {
                "kind": kind,
                "size_bytes": size_bytes,
                "time_s": time_s,
                "algbw_bytes_per_s": size_bytes / time_s if time_s else 0.0,
                "busbw_bytes_per_s": size_bytes / time_s * factor if time_s else 0.0,
            }
            for size_bytes, time_s in predicted.size_s.items()
        ]
    return described


def _storage(plan: Plan, category: str) -> dict[str, Any]:
    problem = plan.problem
    transfer, cost = problem.storage[category], plan.predicted.storage[category]
    described = {
        "bytes": transfer.size_bytes,
        "requests": transfer.requests,
        "count": problem.occurrences(category),
        "duration_s": cost.duration_s,
        "bytes_per_s": transfer.size_bytes / cost.duration_s if cost.duration_s else 0.0,
        "lost_s": cost.lost_s,
        "rank_bytes": list(transfer.rank_bytes),
    }
    if category != "checkpoint":
        return described
    options = problem.options
    return described | {
        "mode": options.mode,
        "layout": options.checkpoint_layout,
        "every": problem.calendar.checkpoint_every,
    }
