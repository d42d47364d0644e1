"""Makes the pattern of each operation, from its algorithm and the places of its ranks."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from testbed.base.errors import InputError
from testbed.plan.collectives import algorithms, expert_dispatch
from testbed.plan.collectives.algorithms import Ints, Layout, Round, Schedule
from testbed.plan.iteration.in_network import InNetwork
from testbed.plan.iteration.stages import SILENCE, Pattern, Stage, Team
from testbed.plan.network import Network, Pairs
from testbed.plan.place.tenants import Tenant
from testbed.workload.operations import Collective

NCCL_CHANNELS = 2  # the least between two GPUs: NCCL doubles each ring, and each channel has a queue pair
AUTO_CHANNELS = 4
MOST_MOVES = 2**22  # in one round of all groups


@dataclass(frozen=True, eq=False)
class _Shape:
    """Groups whose members share servers alike, on one of the `rings` that divide their buffer."""

    algorithm: str
    layout: Layout
    ranks: Ints  # a row for each group
    ring: int = 0
    rings: int = 1

    def part_bytes(self, size_bytes: int) -> int:
        return size_bytes * (self.ring + 1) // self.rings - size_bytes * self.ring // self.rings

    def ends(self, moves: Round) -> Ints:
        """Three rows: each move's sender, its receiver, and the rank whose interface it leaves by."""
        exits = np.arange(self.ranks.shape[1])
        if self.rings > 1:  # a ring leaves a server where it came in, and so keeps to its rail
            for server in self.layout:
                exits[list(server)] = server[0]
        columns = moves.source, moves.destination, exits[moves.source]
        return np.array([self.ranks[:, column].ravel() for column in columns])


class _Wiring:
    """Moves between ranks, sorted once into those inside a server and those between pairs of hosts."""

    def __init__(self, maker: PatternMaker, lane: str, ends: Ints, each: int) -> None:
        source, destination, exits = ends
        hosts, count = maker.host_of, len(maker.network.names)
        self._maker = maker
        self._inside = maker.server_of[source] == maker.server_of[destination]
        self._senders = np.unique(source[self._inside], return_inverse=True)[1]
        self._receivers = np.unique(destination[self._inside], return_inverse=True)[1]
        source, destination = exits[~self._inside], destination[~self._inside]
        keys, self._pair = np.unique(hosts[source] * count + hosts[destination], return_inverse=True)
        distinct = np.unique(source * len(hosts) + destination, return_index=True)[1]
        channels = np.minimum(each * np.bincount(self._pair[distinct], minlength=len(keys)), AUTO_CHANNELS)
        channels[:] = maker.tenant.options.channels or np.maximum(
            channels, maker.network.links_of[keys // count]
        )
        self._pairs = maker.network.shared(Pairs(maker.lane(lane), keys // count, keys % count, channels))

    def stage(self, sizes_bytes: Ints, repeat: int, latencies: int) -> Stage:
        crossing = np.bincount(self._pair, sizes_bytes[~self._inside], len(self._pairs)).astype(np.int64)
        wait_s = 0.0
        if len(self._senders):
            inside = sizes_bytes[self._inside]
            busiest = max(np.bincount(ranks, inside).max() for ranks in (self._senders, self._receivers))
            scale_up_s = 8 * float(busiest) / self._maker.scale_up_bps
            wait_s = max(0.0, scale_up_s - self._maker.network.host_s(self._pairs, crossing))
            if not len(self._pairs):
                wait_s += latencies * self._maker.tenant.workload.gpu.scale_up_latency_s
        return Stage(self._pairs, crossing, repeat, latencies, wait_s)


class PatternMaker:
    """Makes the patterns of one job, each only once."""

    def __init__(self, tenant: Tenant, network: Network) -> None:
        self.tenant = tenant
        self.network = network
        self.host_of = np.array([network.index[host] for host in tenant.host_of], dtype=np.int64)
        self.server_of = network.server[self.host_of]
        self.scale_up_bps = network.topology.scale_up_bps or tenant.workload.gpu.scale_up_bps
        asked = tenant.options.algorithm
        self._in_network = InNetwork(tenant, network, self.scale_up_bps) if asked == "in-network" else None
        self._algorithm = "auto" if self._in_network else asked
        self._shapes: dict[tuple[Team, bool], list[_Shape]] = {}
        self._wirings: dict[tuple[object, ...], list[_Wiring]] = {}
        self._patterns: dict[tuple[object, ...], Pattern] = {}

    def lane(self, category: str) -> str:
        """The name under which this job's flows of one category are kept apart from others."""
        return f"{self.tenant.name}/{category}" if self.tenant.name else category

    def message(self, team: Team, category: str, size_bytes: int | Ints) -> Pattern:
        """The first rank of each group sends to the second."""
        key = team, category, size_bytes if isinstance(size_bytes, int) else size_bytes.tobytes()
        if key not in self._patterns:
            source, destination = np.array(team.groups, dtype=np.int64).T
            if key[:2] not in self._wirings:
                self._wirings[key[:2]] = [
                    self._wiring(category, np.array([source, destination, source]), True)
                ]
            sizes = np.where(source == destination, 0, size_bytes)
            self._patterns[key] = Pattern(
                (self._wirings[key[:2]][0].stage(sizes, 1, 1),), sum(sizes.tolist())
            )
        return self._patterns[key]

    def collective(self, team: Team, op: Collective) -> Pattern:
        """Each group runs the collective."""
        key = team, op.axis, op.kind, op.size_bytes, op.root, op.shares, op.returning, op.calls, op.routing
        if key not in self._patterns:
            self._patterns[key] = self._collective(team, op) if op.size_bytes else SILENCE
        return self._patterns[key]

    def _wiring(self, lane: str, ends: Ints, point_to_point: bool) -> _Wiring:
        # Of the micro-workloads, incast, permutation and all-to-all are patterns of single flows.
        single = point_to_point and self.tenant.workload.one_rank_per_host
        as_nccl = self._algorithm in ("auto", "ring") and not single
        return _Wiring(self, lane, ends, NCCL_CHANNELS if as_nccl else 1)

    def _collective(self, team: Team, op: Collective) -> Pattern:
        if self._in_network and (added := self._in_network.pattern(team, op, self.lane(op.axis))):
            return added
        personal = op.kind == "all_to_all"
        if (team, personal) not in self._shapes:
            self._shapes[team, personal] = self._shapes_of(team.groups, personal)
        shapes = self._shapes[team, personal]
        schedules, edges = zip(*(self._schedule(op, shape) for shape in shapes), strict=True)
        wirings = self._wirings.setdefault((team, op.axis, schedules), [])
        stages, sent_bytes = [], 0
        for index, rounds in enumerate(itertools.zip_longest(*(schedule.rounds for schedule in schedules))):
            parts = [part for part in zip(rounds, shapes, edges, strict=True) if part[0]]
            if index == len(wirings):
                ends = np.concatenate([shape.ends(moves) for moves, shape, _ in parts], axis=1)
                wirings.append(self._wiring(op.axis, ends, personal))
            sizes = [(moves.sizes_bytes(offsets), len(shape.ranks)) for moves, shape, offsets in parts]
            sent_bytes += sum(int(one.sum()) * groups for one, groups in sizes)
            longest = max((moves for moves, _, _ in parts), key=lambda moves: moves.repeat)
            everyone = np.concatenate([np.tile(one, groups) for one, groups in sizes])
            stages.append(
                wirings[index].stage(everyone, longest.repeat * op.calls, longest.latencies * op.calls)
            )
        return Pattern(tuple(stages), sent_bytes)

    def _schedule(self, op: Collective, shape: _Shape) -> tuple[Schedule, Ints]:
        """The moves, and the boundaries of the blocks that they carry."""
        algorithm, layout, ranks = shape.algorithm, shape.layout, shape.ranks
        count, size_bytes = ranks.shape[1], shape.part_bytes(op.size_bytes)
        if (op.kind == "all_to_all" or algorithm == "direct") and ranks.size * count > MOST_MOVES:
            raise InputError(
                f'"{op.name}" among {count:,} ranks needs {ranks.size * count:,} messages at once, over the '
                f"limit of {MOST_MOVES:,}. Use smaller groups."
            )
        if op.root >= count or len(op.shares) not in (0, count):
            raise InputError(f'"{op.name}" has a root or shares that do not fit its group of {count} ranks.')
        if op.routing and self._algorithm not in ("direct", "hierarchical"):
            edges = expert_dispatch.edges(layout, op.routing, op.shares, size_bytes)
            return expert_dispatch.schedule(layout, op.returning), edges
        if op.kind == "all_to_all":
            edges = algorithms.all_to_all_edges(size_bytes, count, op.shares, op.returning)
            return algorithms.schedule(op.kind, algorithm, layout), edges
        pipelined = op.kind in ("broadcast", "reduce") or (op.kind, algorithm) == ("all_reduce", "tree")
        chunks = (
            algorithms.pipeline_chunks(op.size_bytes // shape.rings // op.calls, len(layout))
            if pipelined
            else 1
        )
        schedule = algorithms.schedule(op.kind, algorithm, layout, op.root, chunks)
        return schedule, algorithms.even_edges(size_bytes, schedule.blocks)

    def _shapes_of(self, groups: Sequence[Sequence[int]], personal: bool) -> list[_Shape]:
        """The groups, gathered by their algorithm and by how their members share servers."""
        found: dict[tuple[str, Layout, int, int], list[Sequence[int]]] = defaultdict(list)
        for group in groups:
            ranks = np.array(group)
            servers: dict[int, list[int]] = defaultdict(list)
            for position, server in enumerate(self.server_of[ranks].tolist()):
                servers[server].append(position)
            layout, hosts = tuple(map(tuple, servers.values())), self.host_of[ranks].tolist()
            algorithm = self._algorithm if len(layout) > 1 else "ring"
            if algorithm == "auto":
                # NCCL's PXN: a message for another rail first crosses to that rail inside its server.
                rails = len(set(hosts)) > len(layout) and not self.tenant.workload.one_rank_per_host
                algorithm = "hierarchical" if personal and rails else "ring"
            spreads = algorithm == "ring" and len(layout) > 1 and not personal
            layouts = algorithms.ring_orders(layout, hosts) if spreads else [layout]
            for ring, order in enumerate(layouts):
                found[algorithm, order, ring, len(layouts)].append(group)
        return [
            _Shape(algorithm, layout, np.array(alike, dtype=np.int64), ring, rings)
            for (algorithm, layout, ring, rings), alike in found.items()
        ]
