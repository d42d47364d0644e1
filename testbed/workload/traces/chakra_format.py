"""Chakra's messages on the wire: Protocol Buffers, each with its length before it (schema 0.0.4)."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import lru_cache

SCHEMA_VERSION = "0.0.4"
OWN = "testbed_"  # the prefix of attributes that only we write and read

Value = bool | int | float | str | tuple[int, ...] | tuple[float, ...]

_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5
# The fields of a node, and of an attribute. Each scalar type's list type has the next number.
_ID, _NAME, _TYPE, _CONTROL, _DATA, _DURATION, _INPUTS, _ATTRIBUTE = 1, 2, 3, 4, 5, 7, 8, 10
_DOUBLE, _FLOAT, _INT32, _INT64, _UINT64, _BOOL, _STRING = 3, 5, 7, 9, 13, 27, 29
_ZIGZAG, _SIGNED_FIXED = (15, 17), (23, 25)
# Chakra's feeder finds these only in the field of their own type. Other whole numbers are int64.
_INTEGER_FIELDS = {"comm_src": _INT32, "comm_dst": _INT32, "comm_tag": _INT32, "tensor_size": _UINT64}


class NodeType(IntEnum):
    """What a node does."""

    INVALID = 0
    METADATA = 1
    MEM_LOAD = 2
    MEM_STORE = 3
    COMPUTE = 4
    SEND = 5
    RECEIVE = 6
    COLLECTIVE = 7


# By the value of the attribute `comm_type`.
COLLECTIVES = (
    *("all_reduce", "reduce", "all_gather", "gather", "scatter", "broadcast", "all_to_all"),
    *("reduce_scatter", "reduce_scatter_block", "barrier"),
)


class MalformedError(ValueError):
    """The bytes are not such a message."""


@dataclass(frozen=True, eq=False)
class Node:
    """One operation of one rank."""

    id: int
    name: str
    type: int
    data_after: tuple[int, ...] = ()
    control_after: tuple[int, ...] = ()
    duration_us: int = 0
    attributes: Mapping[str, Value] = field(default_factory=dict)
    inputs: str = ""  # their values, kept only for metadata


def messages(data: bytes) -> Iterator[bytes]:
    """A file's messages: its metadata, then its nodes."""
    at = 0
    while at < len(data):
        length, at = _read_varint(data, at)
        if at + length > len(data):
            raise MalformedError("it ends in the middle of a message")
        yield data[at : at + length]
        at += length


def decode_metadata(message: bytes) -> dict[str, Value]:
    """The attributes of a file's first message."""
    return dict(_attribute(_expect_bytes(value)) for number, value in _fields(message) if number == 2)


def decode_node(message: bytes) -> Node:
    """A node, without its tensors."""
    numbers = dict.fromkeys((_ID, _TYPE, _DURATION), 0)
    after: dict[int, list[int]] = {_DATA: [], _CONTROL: []}
    name, attributes, inputs = "", {}, b""
    for number, value in _fields(message):
        if number == _ATTRIBUTE:
            key, found = _attribute(_expect_bytes(value))
            attributes[key] = found
        elif number in after:
            after[number] += _varints(value)
        elif number == _NAME:
            name = _expect_bytes(value).decode(errors="replace")
        elif number == _INPUTS:
            inputs = _expect_bytes(value)
        elif number in numbers:
            if not isinstance(value, int):
                raise MalformedError("a node has text where a number belongs")
            numbers[number] = value
    data, control = tuple(after[_DATA]), tuple(after[_CONTROL])
    listed = dict(_fields(inputs)).get(1, b"") if numbers[_TYPE] == NodeType.METADATA else b""
    values = _expect_bytes(listed).decode(errors="replace")
    return Node(numbers[_ID], name, numbers[_TYPE], data, control, numbers[_DURATION], attributes, values)


def encode_metadata(attributes: Mapping[str, Value]) -> bytes:
    """A file's first message, with its length."""
    body = b"".join(_field(2, _encode_attribute(*pair)) for pair in attributes.items())
    return _sized(_field(1, SCHEMA_VERSION.encode()) + body)


def encode_node(node: Node) -> bytes:
    """A node, with its length."""
    parts = [_field(_ID, node.id), _field(_NAME, node.name.encode()), _field(_TYPE, node.type)]
    for number, ids in ((_CONTROL, node.control_after), (_DATA, node.data_after)):
        parts += [_field(number, b"".join(map(_varint, ids)))] if ids else []
    parts += [_field(_DURATION, node.duration_us)] if node.duration_us else []
    parts += [_field(_INPUTS, _field(1, node.inputs.encode()))] if node.inputs else []
    parts += [_field(_ATTRIBUTE, _encode_attribute(*pair)) for pair in node.attributes.items()]
    return _sized(b"".join(parts))


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        if at >= len(data):
            raise MalformedError("it ends in the middle of a number")
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value & (2**64 - 1), at
    raise MalformedError("a number is too long")


def _fields(message: bytes) -> Iterator[tuple[int, int | bytes]]:
    at = 0
    while at < len(message):
        key, at = _read_varint(message, at)
        if key & 7 == _VARINT:
            value, at = _read_varint(message, at)
            yield key >> 3, value
            continue
        if key & 7 == _BYTES:
            length, at = _read_varint(message, at)
        elif key & 7 in (_FIXED64, _FIXED32):
            length = 8 if key & 7 == _FIXED64 else 4
        else:
            raise MalformedError("a field has an unknown wire type")
        if at + length > len(message):
            raise MalformedError("a field runs past its message")
        yield key >> 3, message[at : at + length]
        at += length


def _expect_bytes(value: int | bytes) -> bytes:
    if isinstance(value, int):
        raise MalformedError("a message has a number where text belongs")
    return value


def _varints(value: int | bytes) -> list[int]:
    """A repeated field, packed or not."""
    if isinstance(value, int):
        return [value]
    found, at = [], 0
    while at < len(value):
        number, at = _read_varint(value, at)
        found.append(number)
    return found


def _floats(value: int | bytes, code: str) -> tuple[float, ...]:
    try:
        return tuple(number for (number,) in struct.iter_unpack(f"<{code}", _expect_bytes(value)))
    except struct.error:
        raise MalformedError("a real number has the wrong length") from None


@lru_cache(maxsize=4096)
def _attribute(message: bytes) -> tuple[str, Value]:
    """A name and its value. Types that no attribute of use to us has are read as empty."""
    name = ""
    found: Value = ()
    for number, value in _fields(message):
        if number == 1:
            name = _expect_bytes(value).decode(errors="replace")
        elif number == _STRING:
            found = _expect_bytes(value).decode(errors="replace")
        elif number in (_DOUBLE, _FLOAT):
            found = sum(_floats(value, "d" if number == _DOUBLE else "f"))
        elif number == _DOUBLE + 1:
            found = tuple(x for _, packed in _fields(_expect_bytes(value)) for x in _floats(packed, "d"))
        elif number in (_INT64 + 1, _BOOL + 1):
            found = tuple(n for _, packed in _fields(_expect_bytes(value)) for n in _varints(packed))
        elif _INT32 <= number <= _BOOL and number % 2:
            found = _integer(number, value)
    return name, found


def _integer(number: int, value: int | bytes) -> int:
    if isinstance(value, bytes):
        return int.from_bytes(value[:8], "little", signed=number in _SIGNED_FIXED)
    if number in _ZIGZAG:
        return (value >> 1) ^ -(value & 1)
    return value - 2**64 if number in (_INT32, _INT64) and value >= 2**63 else value


def _varint(value: int) -> bytes:
    value &= 2**64 - 1
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes(encoded) + bytes([value])


def _sized(body: bytes) -> bytes:
    return _varint(len(body)) + body


def _field(number: int, value: int | bytes) -> bytes:
    if isinstance(value, bytes):
        return _varint(number << 3 | _BYTES) + _sized(value)
    return _varint(number << 3 | _VARINT) + _varint(value)


def _doubles(values: Sequence[float]) -> bytes:
    return struct.pack(f"<{len(values)}d", *values)


@lru_cache(maxsize=4096, typed=True)
def _encode_attribute(name: str, value: Value) -> bytes:
    if isinstance(value, str):
        encoded = _field(_STRING, value.encode())
    elif isinstance(value, float):
        encoded = _varint(_DOUBLE << 3 | _FIXED64) + _doubles([value])
    elif isinstance(value, int):
        encoded = _field(_BOOL if isinstance(value, bool) else _INTEGER_FIELDS.get(name, _INT64), value)
    elif all(isinstance(item, int) for item in value):
        encoded = _field(_INT64 + 1, _field(1, b"".join(_varint(int(item)) for item in value)))
    else:
        encoded = _field(_DOUBLE + 1, _field(1, _doubles(value)))
    return _field(1, name.encode()) + encoded
