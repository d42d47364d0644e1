"""Values as BMv2's JSON writes them. BMv2 computes with unbounded integers, so results are cut to width."""

from __future__ import annotations

from typing import Any

from testbed.p4.frontend.check import tree
from testbed.p4.frontend.check import types as ty
from testbed.p4.frontend.check.tree import Expression
from testbed.p4.frontend.lower import flat
from testbed.p4.frontend.spans import Span, unsupported

Json = dict[str, Any]

_MAX_FRAGMENT = 200
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")


def typed(kind: str, value: object) -> Json:
    return {"type": kind, "value": value}


def hexadecimal(value: int, bits: int = 0) -> str:
    """In whole bytes."""
    return f"{'-' * (value < 0)}0x{abs(value):0{(bits + 7) // 8 * 2}x}"


def number(value: int) -> Json:
    return typed("hexstr", hexadecimal(value))


def source_info(at: Span) -> Json:
    file, line, column = at.listing.locate(at.start)
    fragment = at._replace(end=min(at.end, at.start + 10 * _MAX_FRAGMENT)).text[:_MAX_FRAGMENT]
    return {
        "source_info": {
            "filename": file.short_name,
            "line": line,
            "column": column,
            "source_fragment": fragment,
        }
    }


def _operation(op: str, left: object, right: object, **more: Json) -> Json:
    return typed("expression", {"op": op, "left": left, "right": right, **more})


def parameter(value: Expression) -> Json:
    """A primitive's operand."""
    if isinstance(value, flat.ActionData):
        return typed("runtime_data", value.position)
    written = data(value)
    return typed("expression", written) if written["type"] in ("expression", "stack_field") else written


def select_key(value: Expression) -> Json:
    match value:
        case flat.Field(header=flat.Cursor(member=str(member), stack=stack)):
            return typed("union_stack_field", [stack.name, member, value.name])
    return data(value)


def truth(value: Expression) -> Json:
    """BMv2 keeps truth values apart from numbers."""
    match value:
        case tree.Literal():
            return typed("bool", bool(value.value))
        case tree.Unary(operator="!"):
            return _operation("not", None, truth(value.operand))
        case tree.Binary(operator="&&" | "||"):
            return _operation(
                "and" if value.operator == "&&" else "or", truth(value.left), truth(value.right)
            )
        case tree.Binary(operator=op) if op in _COMPARISONS:
            return _operation(op, data(value.left), data(value.right))
        case tree.IsValid(header=flat.Union()):
            return _operation("valid_union", None, data(value.header))
        case tree.IsValid(header=flat.Cursor() | tree.Index()):
            return _operation("valid", None, data(value.header))
    return _operation("d2b", None, data(value))


def data(value: Expression) -> Json:
    match value:
        case tree.Literal():
            return number(value.value)
        case tree.Text():
            return typed("string", value.value)
        case flat.Field(header=flat.Header(name=header)):
            return typed("field", [header, value.name])
        case flat.Field(header=flat.Cursor(name="last", member=None, stack=stack)):
            return typed("stack_field", [stack.name, value.name])
        case flat.Field():
            return _operation("access_field", data(value.header), value.position)
        case tree.IsValid(header=flat.Header(name=header)):
            return typed("field", [header, "$valid$"])
        case tree.IsValid() | tree.Unary(operator="!"):
            return _operation("b2d", None, truth(value))
        case tree.Binary(operator=op) if op in (*_COMPARISONS, "&&", "||"):
            return _operation("b2d", None, truth(value))
        case flat.ActionData():
            return typed("local", value.position)
        case flat.Lookahead():
            return typed("lookahead", [0, ty.bits_of(value.type).width])
        case tree.Conditional():
            return _operation("?", data(value.if_true), data(value.if_false), cond=truth(value.condition))
        case tree.Unary() | tree.Binary() | tree.Cast() | tree.Slice():
            return _arithmetic(value, ty.bits_of(value.type))
    return _storage(value)


def _storage(value: Expression) -> Json:
    match value:
        case flat.Header():
            return typed("header", value.name)
        case flat.Union():
            return typed("header_union", value.name)
        case flat.Stack(type=ty.Array(element=element)):
            return typed(
                "header_union_stack" if isinstance(element, ty.Union) else "header_stack", value.name
            )
        case tree.Index():
            return _operation("dereference_header_stack", data(value.base), data(value.index))
        case flat.Cursor(name="lastIndex"):
            return _wrapped(_operation("last_stack_index", None, data(value.stack)), ty.Bits(32))
        case flat.Cursor(name="last", member=None, type=ty.Header()):
            last = _operation("last_stack_index", None, data(value.stack))
            return _operation("dereference_header_stack", data(value.stack), last)
    raise unsupported(value.at, "this use of a stack's next or last", "Use an index.")


def _wrapped(value: Json, bits: ty.Bits) -> Json:
    if bits.signed:
        return _operation("two_comp_mod", value, number(bits.width))
    return _operation("&", value, number(bits.mask))


def _arithmetic(value: Expression, bits: ty.Bits) -> Json:
    match value:
        case tree.Unary(operator=op):
            return _wrapped(_operation(op, number(0) if op == "-" else None, data(value.operand)), bits)
        case tree.Cast():
            have = ty.bits_of(value.operand.type)
            fits = not have.signed and have.most <= bits.most
            return data(value.operand) if fits else _wrapped(data(value.operand), bits)
        case tree.Slice(low=tree.Literal(value=0)):
            return _wrapped(data(value.base), bits)
        case tree.Slice():
            return _wrapped(_operation(">>", data(value.base), data(value.low)), bits)
    assert isinstance(value, tree.Binary)
    op, left, right = value.operator, data(value.left), data(value.right)
    if op == "++":
        low = ty.bits_of(value.right.type)
        right = _wrapped(right, ty.Bits(low.width)) if low.signed else right
        joined = _operation("|", _operation("<<", left, number(low.width)), right)
        return _wrapped(joined, bits) if bits.signed else joined
    if op in ("|+|", "|-|"):
        return _operation(
            "sat_cast" if bits.signed else "usat_cast", _operation(op[1], left, right), number(bits.width)
        )
    fits = op in ("&", "|", "^") or (op == ">>" and not bits.signed)
    return _operation(op, left, right) if fits else _wrapped(_operation(op, left, right), bits)
