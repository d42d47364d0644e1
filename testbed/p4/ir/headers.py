"""A program's headers and metadata, and where each field is stored.

A header is kept as its bytes on the wire, so that parsing and deparsing are copies. After them come one flag
for each signed field, and then the varbit field's length and bytes. Plain metadata is native integers.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

VARBIT_LENGTH_BYTES = 2


@dataclass(frozen=True)
class Field:
    name: str
    bits: int  # the most, for a varbit
    offset_bits: int | None  # among the fixed fields; None for a native integer
    signed: bool = False
    is_varbit: bool = False


@dataclass(frozen=True, eq=False)
class Header:
    index: int
    name: str
    fields: tuple[Field, ...]
    is_metadata: bool

    @cached_property
    def varbit(self) -> Field | None:
        return next((field for field in self.fields if field.is_varbit), None)

    @cached_property
    def fixed_bytes(self) -> int:
        packed = (field for field in self.fields if field.offset_bits is not None and not field.is_varbit)
        return (sum(field.bits for field in packed) + 7) // 8

    def flag_offset(self, field: Field) -> int:
        """Where a signed field notes that BMv2 would hold it as a large positive number."""
        return self.fixed_bytes + [other for other in self.fields if other.signed].index(field)

    @cached_property
    def varbit_offset(self) -> int:
        return self.fixed_bytes + sum(field.signed for field in self.fields)

    @cached_property
    def stored_bytes(self) -> int:
        return self.varbit_offset + (VARBIT_LENGTH_BYTES + self.varbit.bits // 8 if self.varbit else 0)

    @cached_property
    def shape(self) -> tuple[tuple[int, bool, bool], ...]:
        """Equal for headers that can be copied to each other."""
        return tuple((field.bits, field.signed, field.is_varbit) for field in self.fields)


@dataclass(frozen=True, eq=False)
class Stack:
    """A stack of headers, or of unions. An element lists its members, and a plain header is its own."""

    index: int
    name: str
    elements: tuple[tuple[Header, ...], ...]
    member_names: tuple[str, ...] = ()  # only unions have them
