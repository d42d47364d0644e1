"""P4Info's ids and aliases. They follow from the names alone, so they are the same as p4c's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from testbed.base.errors import quote
from testbed.p4.frontend.check import types as ty
from testbed.p4.frontend.spans import CompileError, Span

# The top byte of an id, by section 6.3 of the P4Runtime specification.
_PREFIXES = {
    **{"actions": 0x01, "tables": 0x02, "value_sets": 0x03, "controller_packet_metadata": 0x04},
    **{"action_profiles": 0x11, "counters": 0x12, "direct_counters": 0x13, "meters": 0x14},
    **{"direct_meters": 0x15, "registers": 0x16, "digests": 0x17},
}
_LOW_BITS = 2**24 - 1
_WORD = 2**32 - 1


@dataclass(eq=False)
class Symbol:
    """An object of the control plane."""

    kind: str  # P4Info's field for its kind
    name: str
    annotations: ty.Annotations
    at: Span
    subject: Any
    id: int = 0
    alias: str = ""


def assign_ids(symbols: Sequence[Symbol]) -> None:
    """An @id stands. Any other id is a hash of the name, or the next that is free."""
    taken, names = set(), set()
    for symbol in symbols:
        if (symbol.kind, symbol.name) in names:
            raise CompileError(
                symbol.at,
                f"two {symbol.kind} have the name {quote(symbol.name)} in the control plane. Rename one.",
            )
        names.add((symbol.kind, symbol.name))
        if (given := symbol.annotations.number("id")) is not None:
            prefix = _PREFIXES[symbol.kind]
            symbol.id = prefix << 24 | given
            if given >> 24 not in (0, prefix):
                raise CompileError(
                    symbol.at, f"this @id must be below 2^24, or have {prefix:#04x} as its top byte."
                )
            if symbol.id in taken:
                raise CompileError(symbol.at, f"the @id {given} is given twice. Change one.")
            taken.add(symbol.id)
    for symbol in sorted((each for each in symbols if not each.id), key=lambda each: each.name):
        number = _one_at_a_time(symbol.name.encode())
        while (candidate := _PREFIXES[symbol.kind] << 24 | number & _LOW_BITS) in taken:
            number += 1
        symbol.id = candidate
        taken.add(candidate)
    sharing = Counter(suffix for name in {name for _, name in names} for suffix in _suffixes(name))
    for symbol in symbols:
        symbol.alias = next((each for each in _suffixes(symbol.name) if sharing[each] == 1), symbol.name)


def _suffixes(name: str) -> list[str]:
    words = name.split(".")
    return [".".join(words[-count:]) for count in range(1, len(words) + 1)]


def _one_at_a_time(data: bytes) -> int:
    """Bob Jenkins's hash."""
    value = 0
    for byte in data:
        value = (value + byte) * 1025 & _WORD
        value ^= value >> 6
    value = value * 9 & _WORD
    return (value ^ value >> 11) * 32769 & _WORD


def member_ids(members: Sequence[ty.Annotations]) -> list[int]:
    """The ids of keys, parameters or fields: an @id, or else the position, or the next that is free."""
    taken = set[int]()
    for mark in filter(None, (each.get("id") for each in members)):
        if mark.values[0] in taken or not 0 < int(mark.values[0]) <= _WORD:
            raise CompileError(mark.at, "an @id here must be above 0, and differ from its neighbours'.")
        taken.add(int(mark.values[0]))
    ids, position = [], 1
    for member in members:
        if given := member.number("id"):
            position += 1
        else:
            while position in taken:
                position += 1
            taken.add(position)
        ids.append(given or position)
    return ids
