"""An in-band header that a user declares: senders add it, switches rewrite it and receivers echo it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from testbed.base.errors import InputError, quote, suggest

MAX_HEADER_BYTES = 64
MAX_FIELD_BITS = 64

_FIELD = re.compile(r"([A-Za-z_]\w{0,63})\s*:\s*(\d{1,4})(?:\s*=\s*(0x[\da-f]{1,16}|\d{1,20}))?", re.A | re.I)


@dataclass(frozen=True)
class InBandField:
    """An unsigned field, and the value that senders write in it."""

    name: str
    bits: int
    initial: int = 0


@dataclass(frozen=True)
class InBandHeader:
    """Fields in the order of the P4 header's declaration."""

    fields: tuple[InBandField, ...]

    @cached_property
    def size_bytes(self) -> int:
        """Its size on the wire."""
        return sum(field.bits for field in self.fields) // 8

    def pack(self, values: Mapping[str, int]) -> bytes:
        """The header with these values, and the initial ones elsewhere. A wrong one is a ValueError."""
        names = [field.name for field in self.fields]
        for name in values:
            if name not in names:
                raise ValueError(f"the header has no field {quote(name)}.{suggest(name, names)}")
        number = 0
        for field in self.fields:
            value = int(values.get(field.name, field.initial))
            if not 0 <= value < 1 << field.bits:
                raise ValueError(f"{value} does not fit the {field.bits} bits of {field.name}.")
            number = number << field.bits | value
        return number.to_bytes(self.size_bytes, "big")

    def unpack(self, data: bytes) -> dict[str, int]:
        """The fields of the header that `data` starts with."""
        number, left = int.from_bytes(data[: self.size_bytes], "big"), 8 * self.size_bytes
        values = {}
        for field in self.fields:
            left -= field.bits
            values[field.name] = number >> left & (1 << field.bits) - 1
        return values


def _parse_field(text: str) -> InBandField:
    match = _FIELD.fullmatch(text.strip())
    if not match:
        raise InputError(f"{quote(text.strip())} is not a field such as max_queue:16 or min_rate:16=0xffff.")
    name, bits, initial = match[1], int(match[2]), (match[3] or "0").lower()
    field = InBandField(name, bits, int(initial, 16 if initial.startswith("0x") else 10))
    if not 1 <= bits <= MAX_FIELD_BITS:
        raise InputError(f"the field {quote(name)} has {bits} bits. Use 1 to {MAX_FIELD_BITS}.")
    if field.initial >> bits:
        raise InputError(f"{match[3]} does not fit the {bits} bits of {quote(name)}. Widen the field.")
    return field


def parse_header(text: str) -> InBandHeader:
    """A header from `max_queue:16,min_rate:16=0xffff`."""
    fields = tuple(_parse_field(part) for part in text.split(","))
    bits = sum(field.bits for field in fields)
    if bits > 8 * MAX_HEADER_BYTES:
        raise InputError(f"the header has {bits} bits. Use at most {8 * MAX_HEADER_BYTES}.")
    if bits % 8:
        raise InputError(f"the header has {bits} bits, which is not whole bytes. Add pad:{-bits % 8}.")
    names = [field.name for field in fields]
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"the field {quote(name)} is given twice. Keep one.")
    return InBandHeader(fields)
