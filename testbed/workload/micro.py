"""Micro-workloads: one pattern, one rank on each host, and no compute."""

from __future__ import annotations

import random
from collections.abc import Sequence

from testbed.base.errors import InputError
from testbed.workload.operations import (
    Axis,
    Cluster,
    Collective,
    CollectiveKind,
    Operation,
    Receive,
    Send,
    Workload,
)
from testbed.workload.options import WorkloadOptions

DEFAULT_SIZE_BYTES = 64 * 2**20
DEFAULT_HOSTS = 8

_COLLECTIVES: dict[str, tuple[CollectiveKind, Axis]] = {
    "allreduce": ("all_reduce", "dp"),
    "allgather": ("all_gather", "dp"),
    "reducescatter": ("reduce_scatter", "dp"),
    "broadcast": ("broadcast", "dp"),
    "alltoall": ("all_to_all", "ep"),
}
NAMES = (*_COLLECTIVES, "permutation", "incast")


def build(name: str, options: WorkloadOptions, cluster: Cluster | None, seed: int) -> Workload:
    """The pattern `name` at each size in turn, on `--dp` hosts or else on all."""
    ranks = options.dp or (cluster.hosts if cluster else DEFAULT_HOSTS)
    if cluster and ranks > cluster.hosts:
        raise InputError(
            f"{name} has one rank on each host, and dp={ranks} is more than the {cluster.hosts} hosts. "
            "Lower --dp, or use a larger topology."
        )
    sizes = options.size or (DEFAULT_SIZE_BYTES,)
    programs: tuple[tuple[Operation, ...], ...]
    if name in _COLLECTIVES:
        programs, program_of = (_collectives(name, sizes),), (0,) * ranks
    else:
        if ranks < 2:
            raise InputError(f"{name} needs at least 2 hosts, and has {ranks}.")
        pairs = _derangement(ranks, seed) if name == "permutation" else [(r, 0) for r in range(1, ranks)]
        programs, program_of = _messages(name, pairs, ranks, sizes), tuple(range(ranks))
    return Workload(
        name=name,
        programs=programs,
        program_of=program_of,
        groups={"dp": (tuple(range(ranks)),)},
        one_rank_per_host=True,
        summary=f"{ranks} hosts, one rank on each",
        sizes_bytes=sizes,
    )


def _collectives(name: str, sizes: Sequence[int]) -> tuple[Operation, ...]:
    kind, axis = _COLLECTIVES[name]
    return tuple(
        Collective(
            name=name,
            phase=name,
            after=(step - 1,) if step else (),
            kind=kind,
            group="dp",
            axis=axis,
            size_bytes=size_bytes,
        )
        for step, size_bytes in enumerate(sizes)
    )


def _derangement(ranks: int, seed: int) -> list[tuple[int, int]]:
    """Each rank sends to one other and receives from one other."""
    order = random.Random(seed).sample(range(ranks), ranks)
    return sorted(zip(order, order[1:] + order[:1], strict=True))


def _messages(
    name: str, pairs: Sequence[tuple[int, int]], ranks: int, sizes: Sequence[int]
) -> tuple[tuple[Operation, ...], ...]:
    """Each pair's message at each size. A barrier keeps the sizes apart, and the iterations."""
    programs: list[list[Operation]] = [[] for _ in range(ranks)]
    after: list[tuple[int, ...]] = [()] * ranks
    for size_bytes in sizes:
        for rank, program in enumerate(programs):
            waits = tuple(range(after[rank][0] if after[rank] else 0, len(program)))
            after[rank] = (len(program),)
            program.append(
                Collective(
                    name="barrier",
                    phase=name,
                    after=waits,
                    kind="all_reduce",
                    group="dp",
                    axis="dp",
                    size_bytes=0,
                )
            )
        for source, destination in pairs:
            programs[source].append(
                Send(
                    name=name,
                    phase=name,
                    after=after[source],
                    group="dp",
                    peer=destination,
                    axis="pp",
                    size_bytes=size_bytes,
                )
            )
            programs[destination].append(
                Receive(
                    name=name,
                    phase=name,
                    after=after[destination],
                    group="dp",
                    peer=source,
                    size_bytes=size_bytes,
                )
            )
    return tuple(map(tuple, programs))
