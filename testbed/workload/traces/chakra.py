"""Replays Chakra execution traces: one graph of nodes for each rank."""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, cast, get_args

from google.protobuf.message import DecodeError

from testbed.base import reading
from testbed.base.errors import InputError, quote
from testbed.base.notes import Note, warning
from testbed.workload.gpus import GPUS, Gpu
from testbed.workload.layout import Groups, Layout
from testbed.workload.model import MAX_EXPERTS
from testbed.workload.operations import (
    Axis,
    Cluster,
    Collective,
    CollectiveKind,
    Compute,
    Operation,
    Receive,
    Routing,
    Send,
    Workload,
)
from testbed.workload.options import MAX_SIZE_BYTES, WorkloadOptions
from testbed.workload.traces import chakra_files, chakra_format, chakra_json, chakra_order, replay
from testbed.workload.traces.chakra_format import COLLECTIVES, OWN, Node, NodeType, Value

GROUP_PREFIX = OWN + "group_"
_WORLD = "all"
_SYNONYMS = {"reduce_scatter_block": "reduce_scatter", "barrier": "all_reduce"}
_ROOFLINE = ("num_ops", "tensor_size")
_LONGEST_NAME = 80


@dataclass(frozen=True)
class _File:
    """One rank's trace."""

    place: str
    metadata: Mapping[str, Value]
    nodes: Sequence[Node]

    def fail(self, node: Node, problem: str) -> NoReturn:
        raise InputError(f"node {node.id} ({quote(node.name)}) {problem}", self.place)


def read(path: Path, options: WorkloadOptions, cluster: Cluster | None) -> Workload:
    """Every rank's file; or one file, which every rank then replays."""
    name, contents = chakra_files.read(path)
    decoded: dict[bytes, Node] = {}  # ranks repeat each other's nodes
    files: list[_File] = []
    room = replay.MAX_OPERATIONS
    for place, data in contents:
        files.append(_decode(place, data, decoded, room))
        room -= len(files[-1].nodes)
    written = files[0].metadata.get(OWN + "ranks")
    named = written or (len(files) > 1 and max(len(files), *map(_ranks_named, files)))
    if named and named != len(files):
        raise InputError(f"the trace has {named} ranks, and there are files for {len(files)}.", path)
    shared = len(files) == 1 and not written
    notes: list[Note] = []
    if shared:
        ranks, groups, notes = _replicate(path, files[0], options, cluster)
    else:
        ranks, groups = len(files), _groups(files)
        if options.dp not in (None, ranks):
            notes.append(warning(f"--dp is not used: the trace has a file for each of its {ranks} ranks."))
    if any(
        0 in dims
        for node in decoded.values()
        if isinstance(dims := node.attributes.get("involved_dim"), tuple)
    ):
        notes.append(warning("involved_dim is not used: a collective without a process group has all ranks."))
    groups = {_WORLD: (tuple(range(ranks)),)} | groups
    reader = _Reader(groups, shared, GPUS[options.gpu])
    distinct: dict[tuple[Operation, ...], int] = {}
    program_of = [distinct.setdefault(program, len(distinct)) for program in reader.programs(files)]
    if reader.sizes_differ:
        notes.append(
            warning("ranks give different sizes for one collective. The lowest rank's size is used.")
        )
    spread = files[0].metadata.get(OWN + "one_rank_per_host")
    return replay.assemble(
        name,
        "Chakra",
        list(distinct),
        program_of * ranks if shared else program_of,
        groups,
        cluster,
        notes,
        reader.unsupported,
        None if spread is None else bool(spread),
    )


def _decode(place: str, data: bytes, decoded: dict[bytes, Node], room: int) -> _File:
    nodes: list[Node] = []
    if chakra_json.recognises(reading.decode(data[: chakra_files.HEAD_BYTES]), place):
        nodes = chakra_json.nodes(data, place)
        _check_count(place, nodes, room)
        return _File(place, {}, nodes)
    try:
        messages = chakra_format.messages(data)
        metadata = chakra_format.decode_metadata(next(messages, b""))
        for message in messages:
            if message not in decoded:
                decoded[message] = chakra_format.decode_node(message)
            nodes.append(decoded[message])
            _check_count(place, nodes, room)
    except (DecodeError, IndexError, RecursionError):
        raise InputError(
            f"is unreadable after {len(nodes):,} nodes. It is cut short, or is not a Chakra trace.", place
        ) from None
    expected = metadata.get(OWN + "nodes")
    if len(nodes) != expected if expected is not None else not nodes:
        raise InputError(f"ends after {len(nodes):,} nodes. The file seems cut short.", place)
    return _File(place, metadata, nodes)


def _check_count(place: str, nodes: Sequence[Node], room: int) -> None:
    if len(nodes) > room:
        raise InputError(f"the trace has over the limit of {replay.MAX_OPERATIONS:,} nodes.", place)


def _listed_groups(file: _File) -> list[tuple[str, list[int], int]]:
    return [group for node in file.nodes if node.inputs for group in chakra_json.process_groups(node)]


def _ranks_named(file: _File) -> int:
    """How many ranks there were at least, by PyTorch's metadata."""
    return max(
        (max(size, 1 + max(members, default=0)) for _, members, size in _listed_groups(file)), default=0
    )


def _replicate(
    path: Path, file: _File, options: WorkloadOptions, cluster: Cluster | None
) -> tuple[int, dict[str, Groups], list[Note]]:
    """How many ranks replay one rank's file, their groups, and notes. Its metadata may give the first two."""
    listed = _listed_groups(file)
    world = max((len(members) or size for name, members, size in listed if name == "0"), default=0)
    layout, notes = replay.fit(path, Layout(dp=world or 1), options, cluster, sized=bool(world))
    groups = {
        f"process group {name}": tiles
        for name, members, _ in listed
        if (tiles := _tiled(members or range(layout.ranks), layout.ranks))
    }
    used = {_group_name(node) for node in file.nodes if node.type == NodeType.COLLECTIVE} - {_WORLD}
    if used - groups.keys() and (len(used) > 1 or listed):
        notes.append(warning("one rank's file cannot tell its process groups apart, so each is all ranks."))
    return layout.ranks, {name: groups[name] for name in sorted(used & groups.keys())}, notes


def _tiled(members: Sequence[int], ranks: int) -> Groups:
    """Every rank's group, if all have the shape of this one. Ranks beyond the last are left out."""
    first = min(members)
    offsets = sorted({member - first for member in members})
    taken: set[int] = set()
    groups = []
    for start in (rank for rank in range(ranks) if rank not in taken):
        groups.append(tuple(start + offset for offset in offsets if start + offset < ranks))
        if taken.intersection(groups[-1]) or len(groups[-1]) != len(groups[0]):
            return ()
        taken.update(groups[-1])
    return tuple(groups)


def _stream(node: Node) -> Hashable | None:
    """What runs its nodes in the order of their launch: a CPU thread, a GPU stream, or a process group."""
    on_cpu = bool(node.attributes.get("is_cpu_op"))
    # Older converters give a kernel's stream as its thread.
    number = (
        node.attributes.get("tid") if on_cpu else node.attributes.get("stream", node.attributes.get("tid"))
    )
    if number is not None:
        return on_cpu, number
    return _group_name(node) if node.type == NodeType.COLLECTIVE and not on_cpu else None


def _processor(node: Node, operation: Operation) -> Hashable | None:
    """For computations that name no stream, ASTRA-sim has one CPU and one GPU."""
    if node.type == NodeType.COMPUTE and _stream(node) is None and cast(Compute, operation).duration_s:
        return "cpu" if node.attributes.get("is_cpu_op") else "gpu"
    return None


def _group_name(node: Node) -> str:
    """Our own exports name the kind of group; others name each process group, and "0" is all ranks."""
    process_group = node.attributes.get("pg_name", "")
    foreign = _WORLD if process_group in ("", "0", 0) else f"process group {process_group}"
    return str(node.attributes.get(OWN + "group", foreign))


def _groups(files: Sequence[_File]) -> dict[str, Groups]:
    """The groups that the metadata lists. Any other is made of the ranks that use it."""
    listed: dict[str, dict[tuple[int, ...], list[int]]] = defaultdict(lambda: defaultdict(list))
    users: dict[str, list[int]] = defaultdict(list)
    for rank, file in enumerate(files):
        for key, members in file.metadata.items():
            if key.startswith(GROUP_PREFIX) and isinstance(members, tuple):
                listed[key.removeprefix(GROUP_PREFIX)][cast(tuple[int, ...], members)].append(rank)
        for name in {_group_name(node) for node in file.nodes if node.type == NodeType.COLLECTIVE} - {_WORLD}:
            users[name].append(rank)
    for name, found in listed.items():
        for members, ranks in found.items():
            if sorted(members) != ranks:
                raise InputError(f"its group {quote(name)} differs on other ranks.", files[ranks[0]].place)
    inferred = {name: (tuple(ranks),) for name, ranks in sorted(users.items())}
    return {**inferred, **{name: tuple(found) for name, found in listed.items()}}


def _in_order(file: _File) -> list[tuple[Node, tuple[int, ...]]]:
    """The nodes after those that they need, as near the file's order as may be, with those nodes' places."""
    index_of: dict[int, int] = {}
    for index, node in enumerate(file.nodes):
        if index_of.setdefault(node.id, index) != index:
            file.fail(node, "has the id of an earlier node.")
    for node in file.nodes:
        for absent in (other for other in node.data_after if other not in index_of):
            file.fail(node, f"needs node {absent}, which is not there. The file seems cut short.")
    # PyTorch's control dependencies name each call's caller, which may be absent, or may end after it.
    for with_control in (True, False):
        needs = [
            {
                index_of[other]
                for other in node.data_after + node.control_after * with_control
                if other in index_of
            }
            for node in file.nodes
        ]
        place_of = _sorted(needs)
        if len(place_of) == len(needs):
            return [(file.nodes[i], tuple(sorted(place_of[other] for other in needs[i]))) for i in place_of]
    stuck = next(node for index, node in enumerate(file.nodes) if index not in place_of)
    file.fail(stuck, "can never start: nodes depend on one another in a circle.")


def _sorted(needs: Sequence[set[int]]) -> dict[int, int]:
    """The place of each node that can run, in order."""
    if all(not earlier or max(earlier) < index for index, earlier in enumerate(needs)):
        return {index: index for index in range(len(needs))}
    followers: list[list[int]] = [[] for _ in needs]
    for index, earlier in enumerate(needs):
        for other in earlier:
            followers[other].append(index)
    waiting = [len(earlier) for earlier in needs]
    ready = [index for index, count in enumerate(waiting) if not count]
    place_of: dict[int, int] = {}
    while ready:
        index = heapq.heappop(ready)
        place_of[index] = len(place_of)
        for follower in followers[index]:
            waiting[follower] -= 1
            if not waiting[follower]:
                heapq.heappush(ready, follower)
    return place_of


class _Reader:
    """Turns nodes into operations."""

    def __init__(self, groups: Mapping[str, Groups], shared: bool, gpu: Gpu) -> None:
        self.unsupported = replay.Unsupported()
        self.sizes_differ = False
        self._shared, self._gpu = shared, gpu
        self._seats = {
            name: {rank: group for group in lists for rank in group} for name, lists in groups.items()
        }
        self._sizes: dict[tuple[str, int], list[int]] = {}
        self._done: dict[tuple[Node, tuple[int, ...]], Operation] = {}

    def programs(self, files: Sequence[_File]) -> list[tuple[Operation, ...]]:
        """Each rank's operations."""
        if OWN + "format" in files[0].metadata:  # our own exports have all of their order as dependencies
            return [self._program(file, rank, _in_order(file)) for rank, file in enumerate(files)]
        programs, lanes = [], []
        for rank, file in enumerate(files):
            pairs = _in_order(file)
            nodes = [node for node, _ in pairs]
            after = chakra_order.chained([earlier for _, earlier in pairs], list(map(_stream, nodes)))
            programs.append(self._program(file, rank, list(zip(nodes, after, strict=True))))
            lanes.append(list(map(_processor, nodes, programs[-1])))
        if all(map(chakra_order.is_serial, programs, lanes)):
            return programs
        return chakra_order.serialised(programs, lanes, self._seats, self._rough_time_s)

    def _rough_time_s(self, operation: Operation) -> float:
        if isinstance(operation, Collective | Send | Receive):
            return 8 * operation.size_bytes / self._gpu.nic_bps
        return cast(Compute, operation).duration_s

    def _program(
        self, file: _File, rank: int, pairs: Sequence[tuple[Node, tuple[int, ...]]]
    ) -> tuple[Operation, ...]:
        program = tuple(self._done.get(pair) or self._operation(file, rank, *pair) for pair in pairs)
        sizes: dict[str, list[int]] = defaultdict(list)
        for operation in program:
            if isinstance(operation, Collective):
                sizes[operation.group].append(operation.size_bytes)
        for group, own in sizes.items():
            if rank not in self._seats[group]:
                raise InputError(f"uses the group {quote(group)}, which its rank is not in.", file.place)
            self.sizes_differ |= self._sizes.setdefault((group, self._seats[group][rank][0]), own) != own
        return program

    def _operation(self, file: _File, rank: int, node: Node, after: tuple[int, ...]) -> Operation:
        attributes = node.attributes
        name, phase = node.name[:_LONGEST_NAME], str(attributes.get(OWN + "phase", "trace"))
        tensor_bytes = 0 if node.type == NodeType.COMPUTE else _whole(file, node, "tensor_size", 0)
        size_bytes = _whole(file, node, "comm_size", tensor_bytes)
        communicates = node.type in (NodeType.SEND, NodeType.RECEIVE, NodeType.COLLECTIVE)
        # A call on the CPU only launches the GPU's node, which has the size.
        launches = communicates and attributes.get("is_cpu_op") and "comm_size" not in attributes
        if communicates and not launches:
            make = self._collective if node.type == NodeType.COLLECTIVE else self._message
            operation = make(file, rank, node, Operation(name=name, phase=phase, after=after), size_bytes)
            if isinstance(operation, Collective):
                self._done[node, after] = operation
            if not isinstance(operation, str):
                return operation
            self.unsupported.add(operation, size_bytes)
        elif node.type not in (NodeType.INVALID, NodeType.METADATA, NodeType.COMPUTE) and not launches:
            moves_memory = node.type in (NodeType.MEM_LOAD, NodeType.MEM_STORE)
            self.unsupported.add(
                "remote memory access" if moves_memory else f"node type {node.type}", size_bytes
            )
        else:
            self._done[node, after] = Compute(
                name=name, phase=phase, after=after, duration_s=self._time_s(file, node)
            )
            return self._done[node, after]
        return Compute(name=name, phase=phase, after=after, duration_s=self._time_s(file, node))

    def _time_s(self, file: _File, node: Node) -> float:
        exact = node.attributes.get(OWN + "duration_s")
        if isinstance(exact, float) and 0 <= exact < math.inf:
            return exact
        if node.duration_us or node.type != NodeType.COMPUTE:
            return node.duration_us * 1e-6
        gpu, (flops, size_bytes) = self._gpu, (_whole(file, node, key, 0, 2**64) for key in _ROOFLINE)
        return max(flops / (gpu.flops * gpu.matmul_efficiency), 8 * size_bytes / gpu.memory_bps)

    def _group(self, file: _File, rank: int, node: Node, name: str) -> tuple[int, ...]:
        if rank not in self._seats.get(name, ()):
            file.fail(node, f"uses the group {quote(name)}, which its rank is not in.")
        return self._seats[name][rank]

    def _collective(
        self, file: _File, rank: int, node: Node, base: Operation, size_bytes: int
    ) -> Operation | str:
        """The operation, or what to call it if it is unsupported."""
        attributes = node.attributes
        if "comm_type" not in attributes:
            return "collective of no type"
        code = _whole(file, node, "comm_type", 0)
        written = COLLECTIVES[code] if code < len(COLLECTIVES) else f"collective type {code}"
        kind = _SYNONYMS.get(written, written)
        if kind not in get_args(CollectiveKind):
            return written
        if "comm_size" not in attributes and written != "barrier":
            return f"{written} of no size"
        name = _WORLD if self._shared and _group_name(node) not in self._seats else _group_name(node)
        members = len(self._group(file, rank, node, name))
        # Chakra records the input, and an all-gather's input is one rank's part.
        size_bytes *= members if kind == "all_gather" else written != "barrier"
        shares = attributes.get(OWN + "shares", ())
        if not isinstance(shares, tuple) or (shares and not _are_shares(shares, members)):
            file.fail(node, "has shares that do not suit its group.")
        return Collective(
            name=base.name,
            phase=base.phase,
            after=base.after,
            kind=cast(CollectiveKind, kind),
            group=name,
            axis=_axis(node, "ep" if kind == "all_to_all" else "dp"),
            size_bytes=_whole(file, node, OWN + "size_bytes", size_bytes),
            root=_whole(file, node, OWN + "root", 0, members - 1),
            shares=shares,
            returning=bool(attributes.get(OWN + "returning")),
            calls=max(1, _whole(file, node, OWN + "calls", 1)),
            routing=_routing(file, node, members),
        )

    def _message(
        self, file: _File, rank: int, node: Node, base: Operation, size_bytes: int
    ) -> Operation | str:
        sends = node.type == NodeType.SEND
        key = "comm_dst" if sends else "comm_src"
        if self._shared or key not in node.attributes:
            return f"{'send to' if sends else 'receive from'} an unknown rank"
        group = str(node.attributes.get(OWN + "group", _WORLD))
        members, other = self._group(file, rank, node, group), _whole(file, node, key, 0)
        if other not in members or other == rank:
            file.fail(node, f"has {key}={other}, and the trace has no such other rank. Is a file missing?")
        name, phase, after = base.name, base.phase, base.after
        peer, tag = members.index(other), _whole(file, node, "comm_tag", 0)
        if not sends:
            return Receive(
                name=name, phase=phase, after=after, group=group, peer=peer, tag=tag, size_bytes=size_bytes
            )
        axis = _axis(node, "pp")
        return Send(
            name=name,
            phase=phase,
            after=after,
            group=group,
            peer=peer,
            tag=tag,
            axis=axis,
            size_bytes=size_bytes,
        )


def _whole(file: _File, node: Node, key: str, default: int, most: int = MAX_SIZE_BYTES) -> int:
    value = node.attributes.get(key, default)
    if not isinstance(value, int | float) or not 0 <= value <= most:
        file.fail(node, f"has {key}={quote(value)}, which is not a number from 0 to {most:,}.")
    return int(value)


def _routing(file: _File, node: Node, members: int) -> Routing | None:
    match node.attributes.get(OWN + "routing"):
        case None:
            return None
        case (int(experts), int(active), int(groups), int(active_groups)) if (
            0 < active_groups <= groups <= experts <= MAX_EXPERTS
            and 0 < active <= experts // groups * active_groups
            and not experts % members
            and not experts % groups
        ):
            return Routing(experts, active, groups, active_groups)
    file.fail(node, "has a routing that does not suit its group.")


def _are_shares(shares: Sequence[float], members: int) -> bool:
    return len(shares) == members and all(share >= 0 for share in shares) and 0 < sum(shares) < math.inf


def _axis(node: Node, default: Axis) -> Axis:
    written = node.attributes.get(OWN + "axis")
    return cast(Axis, written) if written in get_args(Axis) else default
