"""Expressions over unbounded signed integers, as in BMv2. Each knows the range of its values.

The ranges let the translator use machine words nearly everywhere. Booleans are 0 and 1.
"""

from __future__ import annotations

import operator
from dataclasses import dataclass

from testbed.p4.ir.headers import Field, Header, Stack

MAX_VALUE_BITS = 32_768
COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
ARITHMETIC = ("+", "-", "*", "/", "%", "<<", ">>", "&", "|", "^")


@dataclass(frozen=True)
class Expression:
    low: int
    high: int

    @property
    def bits(self) -> int:
        """The width that holds every value in two's complement."""
        return max(self.high.bit_length(), (~self.low).bit_length() if self.low < 0 else 0) + 1

    @property
    def fits_unsigned(self) -> bool:
        return self.low >= 0 and self.high < 2**64

    @property
    def fits_signed(self) -> bool:
        return self.low >= -(2**63) and self.high < 2**63


@dataclass(frozen=True)
class Element:
    """The header of a stack that an index picks as the packet passes."""

    choices: tuple[Header, ...]
    index: Expression


HeaderRef = Header | Element


@dataclass(frozen=True)
class Constant(Expression):
    """Its value is `low`."""


@dataclass(frozen=True)
class FieldValue(Expression):
    header: HeaderRef
    field: Field


@dataclass(frozen=True)
class Validity(Expression):
    header: HeaderRef


@dataclass(frozen=True)
class Argument(Expression):
    """A parameter of the action, by its place among the words of the call."""

    word: int


@dataclass(frozen=True)
class Lookahead(Expression):
    offset_bits: int
    width_bits: int


@dataclass(frozen=True)
class StackCount(Expression):
    stack: Stack


@dataclass(frozen=True)
class InValueSet(Expression):
    name: str
    value: Expression


@dataclass(frozen=True)
class Operation(Expression):
    """One of COMPARISONS or ARITHMETIC; "and", "or", "?"; "wrap" to a signed width; "clamp" to two bounds."""

    op: str
    operands: tuple[Expression, ...]


def ones(bits: int) -> int:
    return (1 << bits) - 1


def constant(value: int) -> Constant:
    return Constant(value, value)


def sample(header: HeaderRef) -> Header:
    """A header with the same fields."""
    return header.choices[0] if isinstance(header, Element) else header


def field_value(header: HeaderRef, field: Field) -> FieldValue:
    # BMv2 leaves 0xff in an int<8> as 255 when that is what was assigned, so `high` ignores the sign.
    return FieldValue(-(1 << field.bits - 1) if field.signed else 0, ones(field.bits), header, field)


def validity(header: HeaderRef) -> Expression:
    return constant(1) if sample(header).is_metadata else Validity(0, 1, header)


def operation(op: str, *values: Expression | int) -> Expression:
    """The operation, or something simpler with the same value."""
    operands = tuple(constant(value) if isinstance(value, int) else value for value in values)
    first, last = operands[0], operands[-1]
    if op == "?" and isinstance(first, Constant):
        return operands[1] if first.low else last
    if op == "and" and isinstance(first, Constant):
        return last if first.low else first
    is_mask = op == "&" and isinstance(last, Constant) and last.low & last.low + 1 == 0
    if is_mask and 0 <= first.low <= first.high <= last.low:
        return first
    low, high = _range(op, operands)
    if low == high and low.bit_length() <= MAX_VALUE_BITS:
        return constant(low)
    return Operation(low, high, op, operands)


def fold(op: str, values: list[Expression]) -> Expression:
    """ "and" or "or" of any number of conditions, as a shallow tree."""
    if len(values) < 2:
        return values[0] if values else constant(int(op == "and"))
    return operation(op, fold(op, values[: len(values) // 2]), fold(op, values[len(values) // 2 :]))


def _range(op: str, operands: tuple[Expression, ...]) -> tuple[int, int]:
    a, b = operands[0], operands[1]
    if op in COMPARISONS:
        decided = a.high < b.low or b.high < a.low or a.low == a.high == b.low == b.high
        return (int(COMPARISONS[op](a.low, b.low)),) * 2 if decided else (0, 1)
    if op in ("&", "|", "^"):
        return _bitwise_range(op, a, b)
    if op in ("<<", ">>"):
        # A longer shift makes a value too wide to be used whole, and leaves the same low bits.
        most = MAX_VALUE_BITS + 3 if op == "<<" else a.bits
        amounts = (0, most) if b.low < 0 else (min(b.low, most), min(b.high, most))
        corners = [x << n if op == "<<" else x >> n for x in (a.low, a.high) for n in amounts]
        return min(corners), max(corners)
    match op:
        case "+":
            return a.low + b.low, a.high + b.high
        case "-":
            return a.low - b.high, a.high - b.low
        case "*":
            corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
            return min(corners), max(corners)
        case "/" | "%":
            return 0, max(a.high, 1)
        case "?":
            return min(b.low, operands[2].low), max(b.high, operands[2].high)
        case "wrap":
            return -(1 << b.low - 1), ones(b.low - 1)
        case "clamp":
            return b.low, operands[2].low
    return 0, 1


def _bitwise_range(op: str, a: Expression, b: Expression) -> tuple[int, int]:
    if op == "&" and (a.low >= 0 or b.low >= 0):
        return 0, min(value.high for value in (a, b) if value.low >= 0)
    magnitude = max(a.bits, b.bits) - 1
    return (0 if a.low >= 0 and b.low >= 0 else -(1 << magnitude)), ones(magnitude)
