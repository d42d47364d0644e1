"""Chakra's messages on the wire: Protocol Buffers, each with its length before it (schema 0.0.4)."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from functools import lru_cache
from typing import Any

from google.protobuf.message import DecodeError, Message

from testbed.base.protobuf import message_class, read_varint, varint

SCHEMA_VERSION = "0.0.4"
OWN = "testbed_"  # the prefix of attributes that only we write and read

Value = bool | int | float | str | tuple[int, ...] | tuple[float, ...]

# Only the fields that we use. Text is declared as bytes, so that a wrong letter does not refuse a trace.
# So are attributes, which recur and are cached: a real trace of 3,664 nodes then decodes in 0.30 s, not
# 0.43 s, and an export of 750,000 takes 3.8 s, not 6.2 s.
_Metadata = message_class("Metadata", version=(1, "bytes"), attributes=(2, "repeated bytes"))
_Inputs = message_class("Inputs", values=(1, "bytes"))
_Node = message_class(
    "Node",
    id=(1, "uint64"),
    name=(2, "bytes"),
    type=(3, "uint64"),
    control_after=(4, "repeated uint64"),
    data_after=(5, "repeated uint64"),
    duration_us=(7, "uint64"),
    inputs=(8, "Inputs"),
    attributes=(10, "repeated bytes"),
)
_Doubles = message_class("Doubles", values=(1, "repeated double"))
_Integers = message_class("Integers", values=(1, "repeated int64"))
_OTHER_INTEGERS = "uint32", "uint64", "sint32", "sint64", "fixed32", "fixed64", "sfixed32", "sfixed64"
_Attribute = message_class(
    "Attribute",
    name=(1, "bytes"),
    double=(3, "double"),
    doubles=(4, "Doubles"),
    float=(5, "float"),
    int32=(7, "int64"),  # the same on the wire, and it lets a trace's larger tags through
    int64=(9, "int64"),
    integers=(10, "Integers"),
    **{kind: (11 + 2 * place, kind) for place, kind in enumerate(_OTHER_INTEGERS)},  # every second field
    truth=(27, "int64"),
    truths=(28, "Integers"),
    text=(29, "bytes"),
)
# Chakra's feeder finds these only in the field of their own type. Other whole numbers are int64.
_INTEGER_FIELDS = {"comm_src": "int32", "comm_dst": "int32", "comm_tag": "int32", "tensor_size": "uint64"}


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
        length, at = read_varint(data, at)
        if at + length > len(data):
            raise DecodeError("a message is cut short")
        yield data[at : at + length]
        at += length


def _parsed(empty: Message, data: bytes) -> Any:
    """protobuf's C++ parser stops at a stray end of a group, with only a warning."""
    if empty.MergeFromString(data) != len(data):
        raise DecodeError("a stray end of a group")
    return empty


def decode_metadata(message: bytes) -> dict[str, Value]:
    """The attributes of a file's first message."""
    return dict(map(_decode_attribute, _parsed(_Metadata(), message).attributes))


def decode_node(message: bytes) -> Node:
    """A node, without its tensors."""
    node = _parsed(_Node(), message)
    return Node(
        node.id,
        _text(node.name),
        node.type,
        tuple(node.data_after),
        tuple(node.control_after),
        node.duration_us,
        dict(map(_decode_attribute, node.attributes)),
        _text(node.inputs.values) if node.type == NodeType.METADATA else "",
    )


def encode_metadata(attributes: Mapping[str, Value]) -> bytes:
    """A file's first message, with its length."""
    encoded = [_encode_attribute(*pair) for pair in attributes.items()]
    return _with_length(_Metadata(version=SCHEMA_VERSION.encode(), attributes=encoded))


def encode_node(node: Node) -> bytes:
    """A node, with its length."""
    message = _Node(
        id=node.id,
        name=node.name.encode(),
        type=node.type,
        control_after=node.control_after,
        data_after=node.data_after,
        duration_us=node.duration_us or None,
        inputs=_Inputs(values=node.inputs.encode()) if node.inputs else None,
        attributes=[_encode_attribute(*pair) for pair in node.attributes.items()],
    )
    return _with_length(message)


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def _with_length(message: Message) -> bytes:
    body: bytes = message.SerializeToString()
    return varint(len(body)) + body


@lru_cache(maxsize=4096)
def _decode_attribute(message: bytes) -> tuple[str, Value]:
    """A name and its value. Types that no attribute of use to us has are read as empty."""
    attribute = _parsed(_Attribute(), message)
    value = next((value for field, value in attribute.ListFields() if field.name != "name"), ())
    if isinstance(value, Message):
        value = tuple(value.values)
    return _text(attribute.name), _text(value) if isinstance(value, bytes) else value


@lru_cache(maxsize=4096, typed=True)
def _encode_attribute(name: str, value: Value) -> bytes:
    attribute = _Attribute(name=name.encode())
    if isinstance(value, str):
        attribute.text = value.encode()
    elif isinstance(value, float):
        attribute.double = value
    elif isinstance(value, int):
        kind = "truth" if isinstance(value, bool) else _INTEGER_FIELDS.get(name, "int64")
        setattr(attribute, kind, int(value))
    elif all(isinstance(item, int) for item in value):
        attribute.integers.values.extend(map(int, value))
    else:
        attribute.doubles.values.extend(value)
    return bytes(attribute.SerializeToString())
