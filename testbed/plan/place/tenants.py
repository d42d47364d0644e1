"""The jobs on a fabric: each one's workload, and the hosts that it gets."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from testbed import topology as topologies
from testbed import workload as workloads
from testbed.base import inputs, reading
from testbed.base.errors import InputError
from testbed.base.options import options_of
from testbed.plan.options import PlanOptions
from testbed.plan.place import placement
from testbed.topology.graph import Host, Topology
from testbed.workload.flows import loading as flows
from testbed.workload.offer import Ends
from testbed.workload.operations import Cluster, Workload
from testbed.workload.options import WorkloadOptions


@dataclass(frozen=True)
class Tenant:
    """One job, placed. A job that has the fabric to itself has no name."""

    name: str
    workload: Workload
    options: PlanOptions
    host_of: tuple[str, ...]  # for each rank
    flow_hosts: tuple[str, ...] = ()  # of open-loop flows, which take no host from another job


@dataclass(frozen=True)
class _Request:
    name: str
    workload: WorkloadOptions
    options: PlanOptions
    place: str = ""  # the file that asked for it


def admit(
    workload: WorkloadOptions, options: PlanOptions, topology: Topology | None, seed: int
) -> tuple[tuple[Tenant, ...], Topology]:
    """Every job, placed, and the fabric: a non-blocking one if none is given."""
    requests = [_Request("main" if options.job else "", workload, options)]
    for file in options.job:
        requests.append(_read_job(Path(os.path.expanduser(file)), [request.name for request in requests]))
    if topology is None and len(requests) > 1:
        raise InputError("several jobs need a fabric to share. Name one with --topo.")
    makers = {request.name: maker for request in requests if (maker := flows.maker(request.workload))}
    if topology is None and makers:
        topology = topologies.load("leafspine")
    if topology is None:
        alone = workloads.load(workload, None, seed)
        topology = usual_fabric(alone)
        return (Tenant("", alone, options, placement.place(alone, topology, options.placement)),), topology
    tenants: dict[str, Tenant] = {}
    taken: set[str] = set()
    # Jobs that name their hosts go first, so that a rule does not take those hosts for another.
    for request in sorted(requests, key=lambda request: not placement.is_file(request.options.placement)):
        try:
            if request.name in makers:
                random = np.random.default_rng([seed, requests.index(request)])
                tenant = _admit_flows(request, makers.pop(request.name), topology, random)
            else:
                tenant = _admit_one(
                    request, topology, taken, len(requests) - len(tenants) - len(makers), seed
                )
        except InputError as error:
            raise InputError(str(error), request.place) from None
        tenants[request.name] = tenant
        servers = {topology.host[host].server for host in tenant.host_of}
        taken |= {host.name for host in topology.gpu_hosts if host.server in servers}
    return tuple(tenants[request.name] for request in requests), topology


def usual_fabric(workload: Workload) -> Topology:
    """A non-blocking fabric of the GPU's usual servers, just large enough for a workload."""
    gpus = 1 if workload.one_rank_per_host else workload.gpu.gpus_per_server
    return topologies.nonblocking(-(-workload.ranks // gpus), gpus, workload.gpu.nic_bps * gpus)


def cluster_of(hosts: Sequence[Host]) -> Cluster:
    """What a workload may know of some hosts."""
    gpus: Counter[str] = Counter()
    for host in hosts:
        gpus[host.server] += host.gpus
    return Cluster(len(hosts), sum(gpus.values()), min(gpus.values()))


def _admit_one(request: _Request, topology: Topology, taken: set[str], jobs_left: int, seed: int) -> Tenant:
    """A job fits itself to the hosts that it names, or else to an even share of the free servers."""
    free = [host for host in topology.gpu_hosts if host.name not in taken]
    if not free:
        raise InputError(
            f"the other jobs leave no server of {topology.name} free. Give them smaller layouts."
        )
    rule = request.options.placement
    if placement.is_file(rule) and os.path.isfile(os.path.expanduser(rule)):
        share = placement.in_order(topology, rule)
    else:
        servers = list(dict.fromkeys(host.server for host in free))
        ours = set(servers[: max(1, len(servers) // jobs_left)])
        share = [host for host in free if host.server in ours]
    try:
        workload = workloads.load(request.workload, cluster_of(share), seed)
    except InputError:
        if len(share) >= len(free):
            raise
        workload = workloads.load(request.workload, cluster_of(free), seed)
    return Tenant(request.name, workload, request.options, placement.place(workload, topology, rule, taken))


def _admit_flows(
    request: _Request, make: flows.Maker, topology: Topology, random: np.random.Generator
) -> Tenant:
    """Flows join all hosts that have GPUs, unless a placement or `dp` says which."""
    hosts = placement.in_order(topology, request.options.placement)
    if (count := request.workload.dp or len(hosts)) > len(hosts):
        raise InputError(f"dp={count} is more than the {len(hosts):,} hosts that the flows can have.")
    hosts = hosts[:count]
    ends = Ends(
        names := tuple(host.name for host in hosts),
        tuple(sum(port.link.rate_bps for port in topology.ports[name].values()) for name in names),
        {key: place for place, host in enumerate(hosts) for key in (host.name.lower(), host.ip)},
        tuple(at if host.node_number is None else host.node_number for at, host in enumerate(hosts)),
    )
    return Tenant(request.name, make(ends, random), request.options, (), names)


def _read_job(path: Path, names: Sequence[str]) -> _Request:
    """A file with the workload and placement keys of an experiment file, and perhaps a `name`."""
    groups = [options_of(WorkloadOptions), options_of(PlanOptions)]
    del groups[1]["job"]
    fields = reading.read_yaml(path).fields(("format", "name", *groups[0], *groups[1]))
    fields.check_format(1)
    name = stem = fields.get("name", str, path.stem)
    while name in names:
        name = f"{stem}-{len(names) + 1}" if name == stem else name + "+"
    values: list[dict[str, Any]] = [{"model": fields["model"].text()}, {}]
    for group, given in zip(groups, values, strict=True):
        for key in group.keys() & fields.found.keys():
            given[key] = fields[key].parse(group[key].parse)
            if group[key].path:
                given[key] = _file_named(given[key], path)
    return _Request(name, WorkloadOptions(**values[0]), PlanOptions(**values[1]), str(path))


def _file_named(text: str, job: Path) -> str:
    """A job's files are beside it, or else count from the working folder. A bundled name stays as it is."""
    beside = inputs.seen_from(job, job.parent / os.path.expanduser(text))
    if os.path.isfile(beside):
        return str(beside)
    run = inputs.run_of(job)
    return str(run and inputs.copy_in(run, inputs.from_cwd(job, text)) or text)
