"""When a value may be used as another type: by itself, with a cast, or as a generic argument."""

from __future__ import annotations

from testbed.base.errors import quote, suggest
from testbed.p4.frontend.check import fold, tree
from testbed.p4.frontend.check import types as ty
from testbed.p4.frontend.check.tree import Aggregate, Expression, ObjectType
from testbed.p4.frontend.spans import CompileError, Span


def described(value: Expression) -> str:
    """The start of a sentence about a value of the wrong type."""
    return f"{value.at.text if value.type == ty.STRING else quote(value.at.text)} is {value.type}"


def plain(value: Expression) -> Expression:
    """A member of an enum with an underlying type may be used as that type."""
    if isinstance(value.type, ty.Enum) and value.type.underlying:
        return fold.cast(value.at, value.type.underlying, value)
    return value


def coerce(value: Expression, wanted: ty.Type) -> Expression:
    """The value as the wanted type, with no cast written."""
    if isinstance(value, Aggregate) and is_untyped(value) and ty.has_parts(wanted):
        return _initializer(value, wanted)
    if isinstance(value, tree.Conditional) and is_untyped(value):
        return fold.conditional(
            value.at, value.condition, coerce(value.if_true, wanted), coerce(value.if_false, wanted)
        )
    if wanted == ty.INTEGER and isinstance(value, tree.Literal) and isinstance(value.type, ty.Bits):
        return fold.integer(value.at, value.value)
    if value.type == wanted or _implements(value.type, wanted):
        return value
    if isinstance(wanted, ty.Bits) and plain(value).type in (ty.INTEGER, wanted):
        return fold.cast(value.at, wanted, value)
    if value.type == ty.INVALID and isinstance(wanted, ty.Header | ty.Union):
        return tree.Placeholder(value.at, wanted)
    if value.type == ty.DOTS:
        return _default(value.at, wanted)
    raise CompileError(value.at, f"{described(value)}, and {wanted} is needed here.{_way_out(value, wanted)}")


def assigned(value: Expression, wanted: ty.Type) -> Expression:
    """The value of an assignment or an initialiser. Only there p4c gives a bare number a `type`."""
    if value.type == ty.INTEGER and isinstance(wanted, ty.NewType) and _can_cast(value.type, wanted):
        return fold.cast(value.at, wanted, value)
    return coerce(value, wanted)


def is_untyped(value: Expression) -> bool:
    """Whether it is a list in braces, or a choice of them, that has not met a declared type yet."""
    if isinstance(value, tree.Conditional):
        return is_untyped(value.if_true) and is_untyped(value.if_false)
    return isinstance(value, Aggregate) and _is_anonymous(value.type)


def _is_anonymous(type_: ty.Type) -> bool:
    return isinstance(type_, ty.Tuple) or (isinstance(type_, ty.Struct) and not type_.name)


def _way_out(value: Expression, wanted: ty.Type) -> str:
    have = value.type
    if wanted == ty.BOOL:
        if isinstance(have, ty.Header | ty.Union):
            return " Did you mean its isValid()?"
        return " Compare it, as in x != 0." if isinstance(have, ty.Bits) or have == ty.INTEGER else ""
    if _can_cast(have, wanted):
        return f" Cast it, with ({wanted})."
    if isinstance(wanted, ty.Bits) and (isinstance(have, ty.Bits) or have == ty.BOOL):
        step = ty.Bits(wanted.width, have.signed) if isinstance(have, ty.Bits) else ty.Bits(1)
        return f" Cast it in two steps, with ({wanted})({step})."
    return ""


def _initializer(value: Aggregate, wanted: ty.Type) -> Expression:
    items, parts = list(value.items), wanted.parts
    dots = items.pop() if items and items[-1].type == ty.DOTS else None
    if isinstance(value.type, ty.Struct) and isinstance(wanted, ty.Struct | ty.Header):
        given = dict(zip(value.type.positions, items, strict=False))
        for field in value.type.fields[: len(items)]:
            if field.name not in wanted.positions:
                hint = suggest(field.name, wanted.positions)
                raise CompileError(field.at, f"{wanted} has no field {quote(field.name)}.{hint}")
        if not dots and (missing := [name for name in wanted.positions if name not in given]):
            raise CompileError(value.at, f"this gives no value to the field {missing[0]} of {wanted}.")
        items = [given.get(name, dots or value) for name in wanted.positions]
    elif isinstance(value.type, ty.Struct) or isinstance(wanted, ty.Union):
        raise CompileError(value.at, f"{described(value)}, and {wanted} is needed here.")
    elif dots:
        items += [dots] * (len(parts) - len(items))
    if len(items) != len(parts):
        raise CompileError(
            value.at, f"{wanted} needs one value for each part: {len(parts)}, not {len(items)}."
        )
    return Aggregate(value.at, wanted, tuple(map(coerce, items, parts)))


def _default(at: Span, type_: ty.Type) -> Expression:
    if isinstance(type_, ty.Header | ty.Union):
        return tree.Placeholder(at, type_)
    if ty.has_parts(type_):
        return Aggregate(at, type_, tuple(_default(at, part) for part in type_.parts))
    if not ty.representation(type_) and type_ != ty.INTEGER:
        raise CompileError(at, f"{type_} has no default value. Give it one.")
    return fold.literal(at, type_, 0)


def _apply_parameters(type_: ObjectType) -> list[tuple[str | None, ty.Type]]:
    parameters = type_.interface.methods[0].parameters
    return [(each.direction, each.type.substituted(type_.bindings)) for each in parameters]


def _are_blocks(have: ObjectType, wanted: ObjectType) -> bool:
    return have.interface.kind == wanted.interface.kind in ("parser", "control")


def _implements(have: ty.Type, wanted: ty.Type) -> bool:
    if not isinstance(have, ObjectType) or not isinstance(wanted, ObjectType):
        return False
    return _are_blocks(have, wanted) and _apply_parameters(have) == _apply_parameters(wanted)


def block_mismatch(value: Expression, wanted: ty.Type) -> CompileError | None:
    """The error for a parser or a control that has not the parameters of the type that it must have."""
    have = value.type
    if not isinstance(have, ObjectType) or not isinstance(wanted, ObjectType) or _implements(have, wanted):
        return None
    if wanted.interface.kind not in ("parser", "control"):
        return None
    ours, theirs = (
        ", ".join(f"{direction or ''} {type_}".strip() for direction, type_ in _apply_parameters(each))
        if each.interface.kind in ("parser", "control")
        else ""
        for each in (have, wanted)
    )
    return CompileError(
        value.at,
        f"the {have.interface.kind} {have} takes ({ours}), and this place is for the {wanted.interface.kind} "
        f"{wanted.name}, which takes ({theirs}). Check its parameters, and the order of the blocks.",
    )


def _can_cast(have: ty.Type, wanted: ty.Type) -> bool:
    """Section 8.11.1 of the specification."""
    if have == wanted:
        return True
    if isinstance(have, ty.NewType) or isinstance(wanted, ty.NewType):
        is_number = have == ty.INTEGER and isinstance(ty.original(wanted), ty.Bits)
        is_base = isinstance(wanted, ty.NewType) and wanted.base == have
        return is_number or is_base or (isinstance(have, ty.NewType) and have.base == wanted)
    if isinstance(have, ty.Enum):
        target = wanted.underlying if isinstance(wanted, ty.Enum) else wanted
        return have.underlying is not None and have.underlying == target
    if isinstance(wanted, ty.Enum):
        return wanted.underlying is not None and have in (wanted.underlying, ty.INTEGER)
    if isinstance(have, ty.Bits) and isinstance(wanted, ty.Bits):
        return have.width == wanted.width or have.signed == wanted.signed
    if have == ty.INTEGER:
        return isinstance(wanted, ty.Bits) or wanted == ty.BOOL
    return {have, wanted} == {ty.BOOL, ty.Bits(1)} or (isinstance(have, ty.Bits) and wanted == ty.INTEGER)


def cast(at: Span, wanted: ty.Type, value: Expression) -> Expression:
    """An explicit cast."""
    if ty.has_parts(wanted):
        return coerce(value, wanted)
    if not _can_cast(value.type, wanted) or not (ty.is_serializable(wanted) or wanted == ty.INTEGER):
        hint = _way_out(value, wanted) if value.type != wanted else " Remove the cast."
        raise CompileError(at, f"{described(value)}, which cannot be cast to {wanted}.{hint}")
    if wanted == ty.INTEGER and not tree.is_compile_time(value):
        raise CompileError(at, "only a constant can be cast to int. Give a width, as in int<32>.")
    if wanted == ty.BOOL and isinstance(value, tree.Literal) and value.value not in (0, 1):
        raise CompileError(at, "only 0 and 1 can be cast to bool. Compare it, as in x != 0.")
    return fold.cast(at, wanted, value)


def infer(pattern: ty.Type, have: ty.Type, bindings: dict[ty.TypeVariable, ty.Type | None]) -> None:
    """Binds the unbound variables of `bindings` that the pattern holds. A mismatch is left to `coerce`."""
    pairs: tuple[tuple[ty.Type, ...], tuple[ty.Type, ...]] = (), ()
    if isinstance(pattern, ty.TypeVariable):
        if pattern in bindings and bindings[pattern] is None and is_concrete(have):
            bindings[pattern] = have
    elif isinstance(pattern, ty.Generic) and isinstance(have, ty.Generic) and pattern.name == have.name:
        pairs = pattern.arguments, have.arguments
    elif isinstance(pattern, ObjectType) and isinstance(have, ObjectType) and _are_blocks(have, pattern):
        pairs = tuple(t for _, t in _apply_parameters(pattern)), tuple(t for _, t in _apply_parameters(have))
    elif isinstance(pattern, ty.Array) and isinstance(have, ty.Array):
        pairs = (pattern.element,), (have.element,)
    elif isinstance(pattern, ty.Composite) and isinstance(have, ty.Struct) and not have.name:
        shared = [each for each in have.fields if each.name in pattern.positions]
        pairs = tuple(pattern.parts[pattern.positions[f.name]] for f in shared), tuple(f.type for f in shared)
    elif isinstance(have, ty.Tuple):
        pairs = pattern.parts, have.parts
    for inner_pattern, inner in zip(*pairs, strict=False):
        infer(inner_pattern, inner, bindings)


def is_concrete(type_: ty.Type) -> bool:
    """Whether it says all about a value, as the type of `1` or of `{ 1, 2 }` does not."""
    if _is_anonymous(type_):
        return all(map(is_concrete, type_.parts))
    return type_ not in (ty.INTEGER, ty.DONT_CARE, ty.DOTS, ty.INVALID, ty.SET, ty.VOID)
