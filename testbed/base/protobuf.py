"""Protocol Buffers for formats that come with no generated Python."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.internal import decoder, encoder

# Protobuf 3.20 has no public call for the length that stands before each message of a stream.
varint: Callable[[int], bytes] = encoder._VarintBytes
read_varint: Callable[[bytes, int], tuple[int, int]] = decoder._DecodeVarint

_Field = descriptor_pb2.FieldDescriptorProto
_POOL = descriptor_pool.DescriptorPool()
_FACTORY = message_factory.MessageFactory(_POOL)


def message_class(name: str, /, **fields: tuple[int, str]) -> Any:
    """Each field is a number and a type, such as "bytes", "repeated uint64" or an earlier message's name."""
    file = descriptor_pb2.FileDescriptorProto(name=name)
    message = file.message_type.add(name=name)
    for key, (number, declared) in fields.items():
        repeated, _, kind = declared.rpartition(" ")
        label = _Field.LABEL_REPEATED if repeated else _Field.LABEL_OPTIONAL
        field = message.field.add(name=key, number=number, label=label)
        if kind.islower():
            field.type = _Field.Type.Value(f"TYPE_{kind.upper()}")
            field.options.packed = bool(repeated) and kind != "bytes"
        else:
            field.type, field.type_name = _Field.TYPE_MESSAGE, f".{kind}"
            file.dependency[:] = sorted({*file.dependency, kind})
    _POOL.Add(file)
    return _FACTORY.GetPrototype(_POOL.FindMessageTypeByName(name))
