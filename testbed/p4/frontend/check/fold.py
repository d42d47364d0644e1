"""Builds expressions from operands that are known to be well typed, and works out those that are constant."""

from __future__ import annotations

import operator
from collections.abc import Callable

from testbed.p4.frontend.check import tree
from testbed.p4.frontend.check import types as ty
from testbed.p4.frontend.check.tree import Expression, Literal
from testbed.p4.frontend.spans import CompileError, Span

MAX_WIDTH = 2048  # of a constant shift, as in p4c
_MAX_INTEGER_BITS = 12_000
_OPERATIONS: dict[str, Callable[[int, int], int]] = {
    **{"+": operator.add, "-": operator.sub, "|+|": operator.add, "|-|": operator.sub, "*": operator.mul},
    **{"/": operator.floordiv, "%": operator.mod, "<<": operator.lshift, ">>": operator.rshift},
    **{"&": operator.and_, "|": operator.or_, "^": operator.xor},
    **{"==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le},
    **{">": operator.gt, ">=": operator.ge},
}


def literal(at: Span, type_: ty.Type, value: int) -> Literal:
    """The value, wrapped into the type."""
    bits = ty.representation(type_)
    value = bits.wrap(int(value)) if bits else value
    if value.bit_length() > _MAX_INTEGER_BITS:
        raise CompileError(at, f"this number has over {_MAX_INTEGER_BITS:,} bits. Use a smaller one.")
    return Literal(at, type_, value)


def integer(at: Span, value: int) -> Literal:
    return literal(at, ty.INTEGER, value)


def cast(at: Span, type_: ty.Type, operand: Expression) -> Expression:
    if not isinstance(operand, Literal):
        return operand if operand.type == type_ else tree.Cast(at, type_, operand)
    result = literal(at, type_, operand.value)
    is_lost = operand.type == ty.INTEGER and result.value != operand.value >= 0
    return Literal(at, type_, result.value, operand.value) if is_lost else result


def unary(at: Span, op: str, operand: Expression) -> Expression:
    if op == "+":
        return operand
    if isinstance(operand, Literal):
        return literal(at, operand.type, -operand.value if op == "-" else ~operand.value)
    return tree.Unary(at, operand.type, op, operand)


def binary(at: Span, type_: ty.Type, op: str, left: Expression, right: Expression) -> Expression:
    if op in ("&&", "||"):
        return _logical(at, op, left, right)
    if isinstance(right, Literal):
        _check_right_operand(op, left, right)
    if isinstance(left, tree.Text) and isinstance(right, tree.Text):
        if op == "++":
            return tree.Text(at, type_, left.value + right.value)
        return literal(at, type_, (left.value == right.value) == (op == "=="))
    if not isinstance(left, Literal) or not isinstance(right, Literal) or type_ == ty.SET:
        return tree.Binary(at, type_, op, left, right)
    if op == "++":
        low = ty.bits_of(right.type)
        return literal(at, type_, left.value << low.width | right.value & low.mask)
    value = _OPERATIONS[op](left.value, right.value)
    if op in ("|+|", "|-|"):
        value = min(max(value, ty.bits_of(type_).least), ty.bits_of(type_).most)
    return literal(at, type_, value)


def _check_right_operand(op: str, left: Expression, right: Literal) -> None:
    if op in ("/", "%"):
        if right.value == 0:
            raise CompileError(right.at, "this divides by zero.")
        if right.value < 0 or (isinstance(left, Literal) and left.value < 0):
            raise CompileError(right.at, f"{op} is not defined for negative numbers.")
    elif op in ("<<", ">>"):
        if right.value < 0:
            raise CompileError(right.at, "a shift cannot be negative. Shift the other way.")
        if right.value > MAX_WIDTH and isinstance(left, Literal):
            raise CompileError(right.at, f"a constant can be shifted by at most {MAX_WIDTH} bits.")


def _logical(at: Span, op: str, left: Expression, right: Expression) -> Expression:
    deciding = op == "||"
    if isinstance(left, Literal):
        return left if left.value == deciding else right
    if isinstance(right, Literal) and (right.value != deciding or not left.has_effects):
        return right if right.value == deciding else left
    return tree.Binary(at, ty.BOOL, op, left, right)


def conditional(at: Span, condition: Expression, if_true: Expression, if_false: Expression) -> Expression:
    if isinstance(condition, Literal):
        return if_true if condition.value else if_false
    return tree.Conditional(at, if_true.type, condition, if_true, if_false)


def slice_(at: Span, width: int, base: Expression, low: Expression) -> Expression:
    if isinstance(base, Literal) and isinstance(low, Literal):
        return literal(at, ty.Bits(width), base.value >> low.value)
    return tree.Slice(at, ty.Bits(width), base, low)


def part(at: Span, base: Expression, position: int) -> Expression:
    if isinstance(base, tree.Aggregate) and not base.has_effects:
        return base.items[position]
    type_ = base.type.element if isinstance(base.type, ty.Array) else base.type.parts[position]
    return tree.Part(at, type_, base, position)
