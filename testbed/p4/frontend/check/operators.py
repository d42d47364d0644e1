"""The typing rules of the operators, after section 8 of the specification."""

from __future__ import annotations

from testbed.base.errors import quote
from testbed.p4.frontend.check import fold, tree
from testbed.p4.frontend.check import types as ty
from testbed.p4.frontend.check.conversions import coerce, described, is_concrete, is_untyped, plain
from testbed.p4.frontend.check.tree import Expression, Literal
from testbed.p4.frontend.spans import CompileError, Span


def _number(value: Expression, operator: str, *, sized: bool = False) -> Expression:
    value = plain(value)
    if value.type == ty.INTEGER and sized:
        raise CompileError(value.at, f"{operator} needs to know this number's width. Write it like 8w1.")
    if not isinstance(value.type, ty.Bits) and value.type != ty.INTEGER:
        hint = ""
        if value.type == ty.BOOL and operator in ("&", "|", "~"):
            hint = f" Did you mean {quote('!' if operator == '~' else operator * 2)}?"
        elif isinstance(value.type, ty.NewType):
            hint = f" Cast it, with ({value.type.base})."
        raise CompileError(value.at, f"{described(value)}, and {operator} needs a number.{hint}")
    return value


def _alike(at: Span, operator: str, left: Expression, right: Expression) -> tuple[Expression, Expression]:
    """Both as one type."""
    if left.type != right.type or not is_concrete(left.type):
        left, right = plain(left), plain(right)
        if isinstance(left.type, ty.Bits) and isinstance(right.type, ty.Bits) and left.type != right.type:
            raise CompileError(
                at,
                f"{operator} needs one type on both sides, and has {left.type} and {right.type}. Cast one.",
            )
        if not is_concrete(left.type) or (is_untyped(left) and isinstance(right.type, ty.Named)):
            return coerce(left, right.type), right
    return left, coerce(right, left.type)


def unary(at: Span, operator: str, operand: Expression) -> Expression:
    if operator == "!":
        return fold.unary(at, operator, coerce(operand, ty.BOOL))
    return fold.unary(at, operator, _number(operand, operator, sized=operator == "~"))


def binary(at: Span, operator: str, left: Expression, right: Expression) -> Expression:
    type_: ty.Type = ty.BOOL
    if operator in ("&&", "||"):
        left, right = coerce(left, ty.BOOL), coerce(right, ty.BOOL)
    elif operator in ("==", "!="):
        left, right = _comparable(at, operator, left, right)
    elif operator in ("<<", ">>"):
        left, right = _number(left, operator, sized=not tree.is_compile_time(right)), _shift(right, operator)
        type_ = left.type
    elif operator == "++" and left.type == right.type == ty.STRING:
        type_ = ty.STRING
    elif operator == "++":
        left, right = _number(left, operator, sized=True), _number(right, operator, sized=True)
        high = ty.bits_of(left.type)
        type_ = ty.Bits(high.width + ty.bits_of(right.type).width, high.signed)
    else:
        left, right = _alike(at, operator, _number(left, operator), _number(right, operator))
        if operator in ("|+|", "|-|"):
            _number(left, operator, sized=True)
        if operator in ("/", "%") and isinstance(left.type, ty.Bits) and left.type.signed:
            raise CompileError(at, f"{operator} is not defined for signed values. Cast them to bit<>.")
        type_ = ty.SET if operator in ("&&&", "..") else ty.BOOL if operator[0] in "<>" else left.type
    return fold.binary(at, type_, operator, left, right)


def _comparable(
    at: Span, operator: str, left: Expression, right: Expression
) -> tuple[Expression, Expression]:
    for side, other in ((left, right), (right, left)):
        is_data = not isinstance(side.type, tree.ObjectType | tree.ValueSetType | ty.TypeVariable)
        is_unknown = side.type == other.type and (side.type == ty.INVALID or str(side.type)[0] == "{")
        if not is_data or is_unknown or side.type in (ty.VOID, ty.DONT_CARE, ty.DOTS, ty.SET):
            raise CompileError(side.at, f"{described(side)}, which cannot be compared.")
    return _alike(at, operator, left, right)


def _shift(amount: Expression, operator: str) -> Expression:
    amount = _number(amount, operator)
    if isinstance(amount.type, ty.Bits) and amount.type.signed and not isinstance(amount, Literal):
        raise CompileError(amount.at, f"{described(amount)}, and a shift must be unsigned. Cast it to bit<>.")
    return amount


def conditional(at: Span, condition: Expression, if_true: Expression, if_false: Expression) -> Expression:
    condition = coerce(condition, ty.BOOL)
    if is_untyped(if_true) and is_untyped(if_false):
        pass  # two lists, which get their type from where they are used
    elif not isinstance(condition, Literal):
        if if_true.type == if_false.type == ty.INTEGER:
            raise CompileError(at, "neither choice of this ?: has a width. Give one, as in c ? 8w1 : 0.")
        if_true, if_false = _alike(at, "?:", if_true, if_false)
        if not is_concrete(if_true.type) or not all(map(_is_stored, ty.leaves(if_true.type))):
            raise CompileError(at, f"?: cannot choose between values of the type {if_true.type}. Use if.")
    elif is_concrete(if_true.type) and is_concrete(if_false.type):
        if_true, if_false = _alike(at, "?:", if_true, if_false)
    return fold.conditional(at, condition, if_true, if_false)


def _is_stored(type_: ty.Type) -> bool:
    return bool(ty.representation(type_)) or isinstance(type_, ty.Varbit | ty.TypeVariable)


def slice_(at: Span, base: Expression, low: Expression, width: int) -> Expression:
    if isinstance(base, Literal) and isinstance(base.type, ty.Enum):
        raise CompileError(at, "p4c cannot slice a member of an enum. Cast it to bit<> first.")
    if base.type != ty.INTEGER or not isinstance(base, Literal):
        base = _number(base, "a slice", sized=True)
    low = _number(low, "a slice")
    first = low.value if isinstance(low, Literal) else 0
    if first < 0 or width < 1:
        raise CompileError(at, "a slice is written [high:low], with high >= low >= 0.")
    most = base.type.width if isinstance(base.type, ty.Bits) else fold.MAX_WIDTH
    if first + width > most:
        raise CompileError(
            at, f"{described(base)}, and has no bit {first + width - 1}. Its last is {most - 1}."
        )
    return fold.slice_(at, width, base, low)


def index(at: Span, base: Expression, position: Expression) -> Expression:
    if not isinstance(base.type, ty.Array | ty.Tuple):
        hint = " For one bit, write [n:n]." if isinstance(base.type, ty.Bits) else ""
        raise CompileError(at, f"{described(base)}, which has no elements.{hint}")
    position, size = _number(position, "an index"), len(base.type.parts)
    if isinstance(position, Literal):
        if not 0 <= position.value < size:
            raise CompileError(position.at, f"the index {position.value} is outside 0 to {size - 1}.")
        return fold.part(at, base, position.value)
    if isinstance(base.type, ty.Tuple):
        raise CompileError(position.at, "a tuple's index must be a constant.")
    return tree.Index(at, base.type.element, base, position)


def keyset(value: Expression, key: ty.Type) -> Expression:
    """One set of a select's case or of a table's entry."""
    if not tree.is_compile_time(value):
        raise CompileError(value.at, f"{quote(value.at.text)} must be a constant, to be matched against.")
    if value.type == ty.DONT_CARE:
        return value
    if isinstance(value, tree.Binary) and value.type == ty.SET:
        key = key.underlying or key if isinstance(key, ty.Enum) else key
        return tree.Binary(
            value.at, ty.SET, value.operator, coerce(value.left, key), coerce(value.right, key)
        )
    return coerce(value, key)
