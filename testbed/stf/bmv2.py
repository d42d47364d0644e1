"""Real BMv2 as the target of a packet test. It makes the Thrift calls that BMv2's own CLI makes."""

from __future__ import annotations

import fcntl
import socket
import struct
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import grpc

from testbed.base.errors import RunError
from testbed.engine.switch import Anomaly, Count, Rate, Refused, Replica
from testbed.live.fabric import thrift
from testbed.live.fabric.bmv2 import PROGRAM, connect
from testbed.live.fabric.children import Child
from testbed.live.fabric.thrift import (
    BINARY,
    BOOL,
    DOUBLE,
    I64,
    STRUCT,
    Value,
    binary,
    i32,
    list_of,
    number,
    record,
)
from testbed.p4.ir.entries import Call, Entry, Exact, Lpm, Match, Ternary
from testbed.p4.programs import PRIORITY_QUEUES
from testbed.stf.dataplane import DEADLINE_S, Dataplane
from testbed.stf.names import Array, Field, NamedTable
from testbed.stf.target import Frame

_THRIFT_PORT, _DATAPLANE = 9090, "127.0.0.1:50052"  # in a network namespace of our own
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1
_MAIN_CONTEXT = i32(0)
_TABLE_REFUSALS = {  # of standard.thrift's TableOperationErrorCode
    1: "TABLE_FULL",
    2: "INVALID_HANDLE",
    17: "DUPLICATE_ENTRY",
    18: "BAD_MATCH_KEY",
    20: "DEFAULT_ACTION_IS_CONST",
    21: "DEFAULT_ENTRY_IS_CONST",
    25: "IMMUTABLE_TABLE_ENTRIES",
    27: "NO_TABLE_KEY",
}


@contextmanager
def started(program: bytes) -> Iterator[Bmv2]:
    """simple_switch_grpc running a program. Call it in a sandbox: Thrift listens on every interface."""
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    with tempfile.TemporaryDirectory(prefix="testbed-stf-") as folder, ExitStack() as stack:
        path = Path(folder, "program.json")
        path.write_bytes(program)
        command = [PROGRAM, str(path), "--", "--dp-grpc-server-addr", _DATAPLANE]
        command += ["--priority-queues", str(PRIORITY_QUEUES)]
        child = stack.enter_context(closing(Child("BMv2", command, Path(folder, "bmv2.log"))))
        client = stack.enter_context(closing(connect(child, _THRIFT_PORT)))
        yield Bmv2(child, client, stack.enter_context(closing(Dataplane(_DATAPLANE, 0))))


class Bmv2:
    """See `target.Target`."""

    def __init__(self, child: Child, client: thrift.Client, dataplane: Dataplane) -> None:
        self._child = child
        self._client = client
        self._dataplane = dataplane
        self._nodes: dict[int, list[Value]] = {}  # by group

    def send(self, port: int, frame: bytes) -> list[Frame]:
        deadline = time.monotonic() + DEADLINE_S
        while True:
            try:
                return self._dataplane.exchange(port, frame)
            except grpc.RpcError as error:
                if error.details() == "not ready" and time.monotonic() < deadline:
                    self._child.check(wait_s=0.005)
                    continue
                raise RunError(
                    f"BMv2 ended or hung on a packet ({error.details()}). A failed assert, a bad index or an "
                    "endless loop does that, and --switch embedded names it."
                ) from None

    def trace(self) -> list[str]:
        return []

    def anomalies(self) -> list[Anomaly]:
        return []

    def add(self, table: NamedTable, entry: Entry) -> int:
        assert isinstance(entry.target, Call)
        key = list_of(
            STRUCT, [_match(field, match) for field, match in zip(table.keys, entry.key, strict=True)]
        )
        method = "bm_mt_indirect_add_entry" if table.profile else "bm_mt_add_entry"
        return int(
            self._call(
                method, table.name, key, *self._action(table, entry.target), record(i32(entry.priority))
            )
        )

    def delete(self, table: NamedTable, handle: int) -> None:
        self._call(
            "bm_mt_indirect_delete_entry" if table.profile else "bm_mt_delete_entry", table.name, i32(handle)
        )

    def set_default(self, table: NamedTable, call: Call) -> None:
        method = "bm_mt_indirect_set_default_member" if table.profile else "bm_mt_set_default_action"
        self._call(method, table.name, *self._action(table, call))

    def set_group(self, group: int, replicas: Sequence[Replica]) -> None:
        def call(method: str, *arguments: Value) -> Any:
            return self._client.call("simple_pre_lag", method, _MAIN_CONTEXT, *arguments)

        if group not in self._nodes:
            call("bm_mc_mgrp_create", i32(group))
        for node in self._nodes.get(group, ()):
            call("bm_mc_node_dissociate", i32(group), node)
            call("bm_mc_node_destroy", node)
        self._nodes[group] = [
            i32(call("bm_mc_node_create", i32(instance), binary(f"{1 << port:b}"), binary("")))
            for port, instance in replicas
        ]
        for node in self._nodes[group]:
            call("bm_mc_node_associate", i32(group), node)

    def set_mirror(self, session: int, port: int | None, group: int | None) -> None:
        config = record(*(None if value is None else i32(value) for value in (port, group)))
        self._client.call("simple_switch", "mirroring_session_add", i32(session), config)

    def count(self, counter: Array, index: int) -> Count:
        value = self._cell(counter, "bm_counter_read", "bm_mt_read_counter", i32(index))
        return Count(packets=value[2], bytes=value[1])

    def set_count(self, counter: Array, index: int, count: Count) -> None:
        value = record(number(I64, count.bytes), number(I64, count.packets))
        self._cell(counter, "bm_counter_write", "bm_mt_write_counter", i32(index), value)

    def rates(self, meter: Array, index: int) -> tuple[Rate, ...]:
        rates = self._cell(meter, "bm_meter_get_rates", "bm_mt_get_meter_rates", i32(index))
        return tuple(Rate(rate[1] * 1e6, rate[2]) for rate in rates)

    def set_rates(self, meter: Array, index: int, rates: Sequence[Rate]) -> None:
        value = list_of(
            STRUCT, [record(number(DOUBLE, rate.per_second / 1e6), i32(rate.burst)) for rate in rates]
        )
        self._cell(meter, "bm_meter_set_rates", "bm_mt_set_meter_rates", i32(index), value)

    def register(self, register: Array, index: int) -> int:
        return int(self._call("bm_register_read", register.name, i32(index))) % 2 ** min(register.bits, 64)

    def set_registers(self, register: Array, indices: range, value: int) -> None:
        if value == 0 and len(indices) == register.size:
            self._call("bm_register_reset", register.name)
            return
        for index in indices:
            self._call("bm_register_write", register.name, i32(index), Value(I64, value.to_bytes(8, "big")))

    def _action(self, table: NamedTable, call: Call) -> list[Value]:
        fields = zip(table.actions[call.action], call.arguments, strict=True)
        action = [binary(call.action), list_of(BINARY, [_bytes(field, value) for field, value in fields])]
        return (
            [i32(self._call("bm_mt_act_prof_add_member", table.profile, *action))]
            if table.profile
            else action
        )

    def _cell(self, array: Array, method: str, direct_method: str, *arguments: Value) -> Any:
        return self._call(direct_method if array.table else method, array.table or array.name, *arguments)

    def _call(self, method: str, name: str, *arguments: Value) -> Any:
        try:
            return self._client.call("standard", method, _MAIN_CONTEXT, binary(name), *arguments)
        except thrift.RefusedError as error:
            code = _TABLE_REFUSALS.get(error.details[1], "ERROR") if method.startswith("bm_mt") else "ERROR"
            raise Refused(code, f"{name}: {code}") from None


def _bytes(field: Field, value: int) -> Value:
    return binary(value.to_bytes((field.bits + 7) // 8, "big"))


def _match(field: Field, match: Match) -> Value:
    """A BmMatchParam: the kind's number, and the one field that goes with it."""
    if isinstance(match, Exact) and field.kind == "valid":
        kind, parts = 3, [number(BOOL, match.value)]
    elif isinstance(match, Exact):
        kind, parts = 0, [_bytes(field, match.value)]
    elif isinstance(match, Lpm):
        kind, parts = 1, [_bytes(field, match.value), i32(match.prefix_length)]
    elif isinstance(match, Ternary):
        kind, parts = 2, [_bytes(field, match.value), _bytes(field, match.mask)]
    else:
        kind, parts = 4, [_bytes(field, match.low), _bytes(field, match.high)]
    return record(i32(kind), *[None] * kind, record(*parts))
