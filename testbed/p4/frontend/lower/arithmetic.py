"""Operators on flat values, within what BMv2 can compute."""

from __future__ import annotations

from testbed.p4.frontend.check import fold, tree
from testbed.p4.frontend.check import types as ty
from testbed.p4.frontend.check.tree import Expression, Literal
from testbed.p4.frontend.lower import storage
from testbed.p4.frontend.spans import CompileError, Span

_SHIFT_BITS = 8


def binary(at: Span, type_: ty.Type, operator: str, left: Expression, right: Expression) -> Expression:
    if operator in ("==", "!=") and ty.has_parts(left.type):
        same = storage.equal(at, left, right)
        return same if operator == "==" else fold.unary(at, "!", same)
    result = fold.binary(at, type_, operator, left, right)
    if not isinstance(result, tree.Binary):
        return result
    if operator in ("/", "%", "<<", ">>") and isinstance(left, Literal) and left.value == 0:
        return left
    if operator in ("/", "%"):
        if not isinstance(right, Literal) or right.value & right.value - 1:
            way = "Use hash() with HashAlgorithm.identity." if operator == "%" else "Use a table."
            raise CompileError(at, f"BMv2 has {operator} only by a constant power of two. {way}")
        if operator == "/":
            return fold.binary(at, type_, ">>", left, fold.integer(at, right.value.bit_length() - 1))
        return fold.binary(at, type_, "&", left, fold.literal(at, type_, right.value - 1))
    if operator == "++" and any(_has_other_sign(side, type_) for side in (left, right)):
        raise CompileError(at, "p4c cannot join a signed and an unsigned value for BMv2. Cast one.")
    if operator in ("<<", ">>"):
        if isinstance(right, Literal) and right.value == 0:
            return left
        _check_shift(right)
    return result


def _has_other_sign(value: Expression, type_: ty.Type) -> bool:
    return not isinstance(value, Literal) and ty.bits_of(value.type).signed != ty.bits_of(type_).signed


def _check_shift(amount: Expression) -> None:
    bits = ty.representation(amount.type)
    if bits.width > _SHIFT_BITS if bits else number(amount) > 2**_SHIFT_BITS:
        raise CompileError(
            amount.at, f"on BMv2 a shift's amount has at most {_SHIFT_BITS} bits. Cast it to bit<8>."
        )


def cast(at: Span, type_: ty.Type, operand: Expression) -> Expression:
    """A field stays a field if the cast changes only the name of its type."""
    is_bool = [ty.original(each) == ty.BOOL for each in (type_, operand.type)]
    if ty.representation(type_) == ty.representation(operand.type) and is_bool[0] == is_bool[1]:
        return operand
    return fold.cast(at, type_, operand)


def number(value: Expression) -> int:
    """The value of what must by now be a constant."""
    if not isinstance(value, Literal):
        raise CompileError(value.at, "BMv2 needs a constant here.")
    return value.value
