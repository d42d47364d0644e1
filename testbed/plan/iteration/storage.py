"""What checkpoints, restores and data loading ask of the fabric and of the storage nodes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from testbed.base.errors import InputError
from testbed.plan.collectives.algorithms import even_edges
from testbed.plan.iteration.graph import Exchange
from testbed.plan.iteration.patterns import PatternMaker
from testbed.plan.iteration.stages import Pattern, Stage, Team
from testbed.plan.network import Pairs
from testbed.plan.options import StorageOptions
from testbed.topology.graph import Storage
from testbed.workload.operations import Workload

SNAPSHOT_BPS = 200e9  # from a GPU to its host's memory: what 16 lanes of PCIe 4.0 reach


@dataclass(frozen=True)
class Transfer:
    """One checkpoint, one restore, or one iteration's data."""

    kind: str  # "write" or "read"
    rank_bytes: tuple[int, ...]
    exchanges: dict[int, Exchange]  # by unit
    relay: Exchange | None = None  # to or from rank 0, where it alone touches storage

    @property
    def size_bytes(self) -> int:
        """All that is written or read."""
        return sum(self.rank_bytes)

    @property
    def requests(self) -> int:
        """How many requests that takes."""
        return sum(sum(exchange.requests.values()) for exchange in self.exchanges.values())


def request_s(node: Storage, kind: str, size_bytes: int) -> float:
    """How long a node's drives work on a request. They move whole blocks, and read a block to write part."""
    moved_bits = 8 * -(-size_bytes // node.block_bytes) * node.block_bytes
    if kind == "read":
        return moved_bits / node.read_bps
    partial_bits = 8 * node.block_bytes if size_bytes % node.block_bytes else 0
    return moved_bits / node.write_bps + partial_bits / node.read_bps


def occupancy_s(node: Storage, kind: str, size_bytes: int) -> float:
    """What a request takes of a busy node's time: it is bound by bandwidth, or else by its queue depth."""
    return max(request_s(node, kind, size_bytes), node.latency_s / node.queue_depth)


def state_bytes(workload: Workload, options: StorageOptions) -> tuple[Sequence[int], Sequence[int]]:
    """Each rank's shard of a checkpoint, and the state that it needs back."""
    if options.checkpoint_size:
        shards = np.diff(even_edges(options.checkpoint_size, workload.ranks)).tolist()
        return shards, shards
    if not workload.checkpoint_bytes:
        raise InputError(f"{workload.name} has no model state to save or restore. Give --checkpoint-size.")
    return workload.checkpoint_bytes, workload.restore_bytes or workload.checkpoint_bytes


def _batch_bytes(workload: Workload, options: StorageOptions) -> Sequence[int]:
    if not options.sample_size and not workload.sample_bytes:
        raise InputError(f"{workload.name} has no samples to load. Give --sample-size: each rank reads one.")
    if not options.sample_size:
        return workload.sample_bytes
    batch_bytes = math.ceil(options.sample_size * workload.samples)
    return [batch_bytes if reads else 0 for reads in workload.sample_bytes or [1] * workload.ranks]


def transfers(
    maker: PatternMaker, units: Sequence[Sequence[int]], options: StorageOptions
) -> dict[str, Transfer]:
    """The first job's storage traffic, by category. With checkpoints, a restore is ready for a failure."""
    planner, workload = _Planner(maker, units, options), maker.tenant.workload
    found = {}
    if options.data_loading:
        found["data"] = planner.transfer("data", "read", _batch_bytes(workload, options))
    if options.mode == "none" and not options.restore:
        return found
    shards, held = state_bytes(workload, options)
    for category, kind, rank_bytes in (("checkpoint", "write", shards), ("restore", "read", held)):
        if kind == "write" and options.mode == "none":
            continue
        if options.checkpoint_layout == "sharded":
            found[category] = planner.transfer(category, kind, rank_bytes)
            continue
        pairs = Team(tuple((rank, 0) if kind == "write" else (0, rank) for rank in range(workload.ranks)))
        pattern = maker.message(pairs, category, np.array(rank_bytes, dtype=np.int64))
        everyone = Team((tuple(range(workload.ranks)),))
        relay = Exchange(
            category, "gather" if kind == "write" else "scatter", everyone, pattern, sum(rank_bytes)
        )
        whole = [sum(shards)] + [0] * (workload.ranks - 1)
        found[category] = replace(planner.transfer(category, kind, whole), relay=relay)
    return found


class _Planner:
    def __init__(self, maker: PatternMaker, units: Sequence[Sequence[int]], options: StorageOptions) -> None:
        self._maker, self._units, self._options = maker, units, options
        self._nodes = [
            (index, replace(host.storage, block_bytes=options.block_size or host.storage.block_bytes))
            for index, host in enumerate(maker.network.topology.hosts)
            if host.storage
        ]

    def transfer(self, category: str, kind: str, rank_bytes: Sequence[int]) -> Transfer:
        """The ranks that have bytes to move take the storage nodes in turn."""
        busy = [rank for rank, size_bytes in enumerate(rank_bytes) if size_bytes]
        node_of = {rank: turn % len(self._nodes) for turn, rank in enumerate(busy)}
        exchanges = {}
        for unit, ranks in enumerate(self._units):
            shares = [(rank, rank_bytes[rank], node_of[rank]) for rank in ranks if rank in node_of]
            if shares:
                exchanges[unit] = self._exchange(category, kind, shares)
        return Transfer(kind, tuple(rank_bytes), exchanges)

    def _exchange(self, category: str, kind: str, shares: list[tuple[int, int, int]]) -> Exchange:
        network, full_bytes = self._maker.network, self._options.request_size
        pair_bytes: dict[tuple[int, int], int] = defaultdict(int)
        drive_s: dict[int, float] = defaultdict(float)
        requests, paced_s = {}, 0.0
        for rank, size_bytes, turn in shares:
            host, (index, node) = int(self._maker.host_of[rank]), self._nodes[turn]
            whole, rest = divmod(size_bytes, full_bytes)
            requests[rank] = whole + bool(rest)
            pair_bytes[(host, index) if kind == "write" else (index, host)] += size_bytes
            drive_s[index] += whole * occupancy_s(node, kind, full_bytes)
            drive_s[index] += occupancy_s(node, kind, rest) if rest else 0.0
            one_bytes = min(size_bytes, full_bytes)
            wire_s = network.packet_s(host) * one_bytes / network.wire.payload_bytes
            turnaround_s = max(node.latency_s, request_s(node, kind, one_bytes)) + wire_s
            paced_s = max(paced_s, turnaround_s * max(1.0, size_bytes / one_bytes / self._options.io_depth))
        source, destination = np.array(list(pair_bytes), dtype=np.int64).T
        pairs = Pairs(self._maker.lane(category), source, destination, np.ones_like(source))
        total = sum(pair_bytes.values())
        stage = Stage(pairs, np.array(list(pair_bytes.values()), dtype=np.int64))
        team = Team(tuple((rank,) for rank in requests))
        return Exchange(
            category, kind, team, Pattern((stage,), total, dict(drive_s), paced_s), total, 1, requests
        )
