"""Writes a workload as a Chakra trace for ASTRA-sim. Attributes of our own let it read back exactly."""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from testbed.base.errors import InputError
from testbed.workload.gpus import Gpu
from testbed.workload.operations import Collective, Compute, Operation, Receive, Send, Workload
from testbed.workload.traces import chakra_format
from testbed.workload.traces.chakra import GROUP_PREFIX
from testbed.workload.traces.chakra_format import COLLECTIVES, OWN, Node, NodeType, Value
from testbed.workload.traces.replay import MAX_OPERATIONS

GROUPS_FILE = "comm_groups.json"

_Seats = Mapping[str, tuple[int, tuple[int, ...]]]  # for each kind of group, the rank's: its id and members


def write(workload: Workload, folder: Path) -> list[Path]:
    """`NAME.RANK.et` for each rank, then the process groups. No file is ever overwritten."""
    nodes = sum(len(workload.programs[program]) for program in workload.program_of)
    if nodes > MAX_OPERATIONS:
        raise InputError(
            f"{workload.name} is {nodes:,} nodes over all ranks, and the limit is {MAX_OPERATIONS:,}. "
            "Lower --dp or --global-batch."
        )
    name = re.sub(r"[^\w-]+", "_", workload.name, flags=re.ASCII).strip("-_")[:100] or "trace"
    paths = [*(folder / f"{name}.{rank}.et" for rank in range(workload.ranks)), folder / GROUPS_FILE]
    try:
        for path in paths:
            if path.exists():
                raise InputError("is there already. Export to another folder.", path)
        folder.mkdir(parents=True, exist_ok=True)
        for path, content in zip(paths, _contents(workload), strict=True):
            path.write_bytes(content)
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror}.", folder) from None
    return paths


def _contents(workload: Workload) -> Iterator[bytes]:
    ids: dict[tuple[int, ...], int] = {}  # from 1: ASTRA-sim keeps 0 for all ranks
    seats: list[dict[str, tuple[int, tuple[int, ...]]]] = [{} for _ in workload.program_of]
    for name, groups in workload.groups.items():
        for group in groups:
            seat = ids.setdefault(group, len(ids) + 1), group
            for rank in group:
                seats[rank][name] = seat
    encoded: dict[tuple[int, int, int], bytes] = {}  # a node is the same for all ranks of a group
    for rank, program in enumerate(workload.program_of):
        operations = workload.programs[program]
        metadata: dict[str, Value] = {
            OWN + "format": 1,
            OWN + "ranks": workload.ranks,
            OWN + "nodes": len(operations),
            OWN + "one_rank_per_host": workload.one_rank_per_host,
            **{GROUP_PREFIX + name: members for name, (_, members) in seats[rank].items()},
        }
        parts = [chakra_format.encode_metadata(metadata)]
        for index, op in enumerate(operations):
            who = 0 if isinstance(op, Compute) else rank
            if isinstance(op, Collective):
                who = seats[rank][op.group][0]
            if (program, index, who) not in encoded:
                encoded[program, index, who] = chakra_format.encode_node(
                    _node(index, op, rank, seats[rank], workload.gpu)
                )
            parts.append(encoded[program, index, who])
        yield b"".join(parts)
    yield json.dumps({number: members for members, number in ids.items()}).encode() + b"\n"


def _node(index: int, op: Operation, rank: int, seats: _Seats, gpu: Gpu) -> Node:
    attributes: dict[str, Value] = {"is_cpu_op": False, OWN + "phase": op.phase}
    if isinstance(op, Compute):
        attributes[OWN + "duration_s"] = float(op.duration_s)
        # With the GPU's own peak figures, a roofline gives the duration back.
        for key, per_s in (("num_ops", gpu.flops), ("tensor_size", gpu.memory_bps / 8)):
            attributes[key] = min(round(op.duration_s * per_s), 2**63 - 1)
        duration_us = min(round(op.duration_s * 1e6), 2**63 - 1)
        return Node(index, op.name, NodeType.COMPUTE, op.after, (), duration_us, attributes)
    if isinstance(op, Collective):
        return Node(
            index, op.name, NodeType.COLLECTIVE, op.after, attributes=attributes | _collective(op, seats)
        )
    assert isinstance(op, Send | Receive)
    members = seats[op.group][1]
    peer = members[(members.index(rank) + op.peer) % len(members) if op.relative else op.peer]
    source, destination = (rank, peer) if isinstance(op, Send) else (peer, rank)
    attributes |= {"comm_src": source, "comm_dst": destination, "comm_tag": op.tag, OWN + "group": op.group}
    attributes["comm_size"] = op.size_bytes
    if isinstance(op, Send):
        attributes[OWN + "axis"] = op.axis
    return Node(
        index,
        op.name,
        NodeType.SEND if isinstance(op, Send) else NodeType.RECEIVE,
        op.after,
        attributes=attributes,
    )


def _collective(op: Collective, seats: _Seats) -> dict[str, Value]:
    number, members = seats[op.group]
    parts = len(members) if op.kind == "all_gather" else 1
    input_bytes = -(-op.size_bytes // parts)
    optional: dict[str, Value] = {
        "size_bytes": op.size_bytes if input_bytes * parts != op.size_bytes else 0,
        "root": op.root,
        "shares": op.shares,
        "returning": op.returning,
        "routing": dataclasses.astuple(op.routing) if op.routing else (),
        "calls": op.calls if op.calls > 1 else 0,
    }
    return {
        "comm_type": COLLECTIVES.index(op.kind),
        "comm_size": input_bytes,
        "pg_name": str(number),
        OWN + "group": op.group,
        OWN + "axis": op.axis,
        **{OWN + key: value for key, value in optional.items() if value},
    }
