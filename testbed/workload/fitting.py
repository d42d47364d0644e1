"""Chooses the parallel sizes that the user left open."""

from __future__ import annotations

import math
from dataclasses import replace

from testbed.base.errors import InputError
from testbed.workload import memory
from testbed.workload.gpus import GPUS
from testbed.workload.layout import Layout, check, divisors, tensor_sizes
from testbed.workload.operations import Cluster
from testbed.workload.options import CHEAP_MODULES, MAX_RANKS
from testbed.workload.training import Request, Training, settle

DEFAULT_SERVERS = 8


def choose(request: Request, cluster: Cluster | None) -> Training:
    """The job as given; or the least model parallelism that fits in memory, with the rest data parallel."""
    options = request.options
    if options.dp:
        training = settle(
            request, arrange(request, options.tp or 1, options.pp or 1, options.dp, options.ep or 1)
        )
        _check_room(training.layout, cluster)
        if (
            request.model.experts
            and training.recompute == "none" != options.recompute
            and not memory.fits(training)
        ):
            return replace(training, recompute=CHEAP_MODULES)
        return training
    if cluster:
        return _fill(request, cluster)
    per_server = GPUS[options.gpu].gpus_per_server
    least = (options.tp or 1) * (options.pp or 1) * (options.cp or 1) * (options.ep or 1)
    gpus = DEFAULT_SERVERS * per_server
    gpus = math.ceil(gpus / least) * least
    smallest = None
    for doublings in range(6):
        try:
            training = _fill(request, Cluster(gpus << doublings, gpus << doublings, per_server))
        except InputError:
            if smallest is None:
                raise
            break
        if memory.fits(training):
            return training
        smallest = smallest or training
        if gpus << doublings + 1 > MAX_RANKS:
            break
    assert smallest
    return smallest


def arrange(request: Request, tp: int, pp: int, dp: int, ep: int | None = None) -> Layout:
    """A layout of these sizes and the user's others. Without `ep`, experts spread as widely as they can."""
    options, experts = request.options, request.model.experts
    cp = options.cp or 1
    ep = ep or (math.gcd(experts.count, tp * cp * dp // (options.expert_tp or tp)) if experts else 1)
    expert_tp = options.expert_tp if experts else tp
    return Layout(
        tp=tp,
        pp=pp,
        dp=dp,
        cp=cp,
        ep=ep,
        expert_tp=expert_tp or math.gcd(tp, max(1, tp * cp * dp // ep)),
        chunks=options.chunks or (2 if options.schedule == "interleaved" else 1),
        order=options.rank_order,
    )


def splits(request: Request, cluster: Cluster) -> list[tuple[int, int, int]]:
    """Sizes (tp, pp, dp) for a cluster, from the least model parallelism up. A tp group stays in a server."""
    options, model = request.options, request.model
    cp = options.cp or 1
    tps = [options.tp] if options.tp else [n for n in tensor_sizes(model) if cluster.gpus_per_server % n == 0]
    found = []
    for tp in tps:
        room = cluster.gpus // (tp * cp)
        pps = [options.pp] if options.pp else [n for n in divisors(room) if n <= model.layers]
        found += [(tp, pp, _data_size(request, room // pp)) for pp in pps if pp <= room]
    return sorted(found, key=lambda sizes: (-math.prod(sizes), sizes[0] * sizes[1], sizes[1]))


def _data_size(request: Request, room: int) -> int:
    """All the room; but a DeepSpeed file's batch was written for some number of ranks that divides it."""
    options = request.options
    if not options.deepspeed or not options.global_batch:
        return room
    turns = options.global_batch // ((options.micro_batch or 1) * (request.accumulation or 1))
    return max((size for size in divisors(turns) if size <= room), default=room)


def _fill(request: Request, cluster: Cluster) -> Training:
    options = request.options
    valid: list[Training] = []
    refusal = None
    for tp, pp, dp in splits(request, cluster):
        try:
            valid.append(settle(request, arrange(request, tp, pp, dp, options.ep)))
        except InputError as error:
            refusal = refusal or error
            continue
        if memory.fits(valid[-1]):
            return valid[-1]
    if valid:
        return min(valid, key=lambda training: memory.estimate(training).total_bytes)
    if not refusal:
        least = arrange(request, options.tp or 1, options.pp or 1, 1, 1)
        check(least, request.model)
        _check_room(least, cluster)
    assert refusal
    raise refusal


def _check_room(layout: Layout, cluster: Cluster | None) -> None:
    if cluster and layout.ranks > cluster.gpus:
        raise InputError(
            f"{layout} is {layout.ranks:,} ranks, and the fabric has {cluster.gpus:,} GPUs. "
            "Use smaller sizes or a larger topology."
        )
