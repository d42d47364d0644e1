"""As much of Thrift's binary protocol as BMv2 speaks, so that its Python modules are not needed."""

from __future__ import annotations

import socket
import struct
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

from testbed.base.errors import RunError

_STOP, BOOL, BYTE, DOUBLE, I16, I32, I64 = 0, 2, 3, 4, 6, 8, 10
BINARY, STRUCT, _MAP, LIST = 11, 12, 13, 15
_FIXED = {BOOL: "!?", BYTE: "!b", DOUBLE: "!d", I16: "!h", I32: "!i", I64: "!q"}
_CALL, _EXCEPTION = 0x80010001, 3


class Value(NamedTuple):
    """An argument and its type on the wire."""

    kind: int
    encoded: bytes


def number(kind: int, value: float) -> Value:
    """A BOOL, BYTE, DOUBLE, I16, I32 or I64."""
    return Value(kind, struct.pack(_FIXED[kind], value))


def i32(value: int) -> Value:
    """The commonest number."""
    return number(I32, value)


def binary(value: bytes | str) -> Value:
    """Bytes or text."""
    data = value.encode() if isinstance(value, str) else value
    return Value(BINARY, struct.pack("!i", len(data)) + data)


def list_of(kind: int, items: Sequence[Value]) -> Value:
    """A list of values of one kind."""
    return Value(LIST, struct.pack("!bi", kind, len(items)) + b"".join(item.encoded for item in items))


def record(*fields: Value | None) -> Value:
    """A struct whose fields are numbered from 1. None leaves a field out."""
    parts = [
        struct.pack("!bh", f.kind, index) + f.encoded for index, f in enumerate(fields, 1) if f is not None
    ]
    return Value(STRUCT, b"".join(parts) + bytes([_STOP]))


class RefusedError(RunError):
    """The server answered with an exception, whose fields are in `details`."""

    details: dict[int, Any]


class Client:
    """Calls over one connection. In a reply, a struct is a dict by field number and text is bytes."""

    def __init__(self, connected: socket.socket) -> None:
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket = connected
        self._replies = connected.makefile("rb")
        self._lock = threading.Lock()

    def close(self) -> None:
        """Close the connection."""
        self._replies.close()
        self._socket.close()

    def call(self, service: str, method: str, *arguments: Value | None) -> Any:
        """A method's result. BMv2's services are `standard`, `simple_switch` and `simple_pre_lag`."""
        name = binary(f"{service}:{method}").encoded
        try:
            with self._lock:
                self._socket.sendall(struct.pack("!I", _CALL) + name + bytes(4) + record(*arguments).encoded)
                kind = self._read(I32) & 0xFF
                _name, _sequence, fields = self._read(BINARY), self._read(I32), self._read(STRUCT)
        except (OSError, struct.error) as error:
            raise RunError(f"BMv2 did not answer {method} over Thrift: {error}.") from None
        if kind == _EXCEPTION or fields.keys() - {0}:
            details = fields if kind == _EXCEPTION else next(iter(fields.values()))
            refusal = RefusedError(f"BMv2 refused {method} over Thrift: {details}.")
            refusal.details = details
            raise refusal
        return fields.get(0)

    def _read(self, kind: int) -> Any:
        if kind in _FIXED:
            return struct.unpack(_FIXED[kind], self._replies.read(struct.calcsize(_FIXED[kind])))[0]
        if kind == BINARY:
            return self._replies.read(self._read(I32))
        if kind == STRUCT:
            fields = {}
            while (field_kind := self._read(BYTE)) != _STOP:
                index = self._read(I16)
                fields[index] = self._read(field_kind)
            return fields
        if kind == _MAP:
            key_kind, value_kind = self._read(BYTE), self._read(BYTE)
            return {self._read(key_kind): self._read(value_kind) for _ in range(self._read(I32))}
        item_kind = self._read(BYTE)
        return [self._read(item_kind) for _ in range(self._read(I32))]
