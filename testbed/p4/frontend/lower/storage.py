"""Gives values their places in BMv2's headers, and copies and compares values of any type."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import replace

from testbed.p4.frontend.check import fold, tree
from testbed.p4.frontend.check import types as ty
from testbed.p4.frontend.check.tree import Aggregate, Expression, Literal, Placeholder
from testbed.p4.frontend.lower import flat
from testbed.p4.frontend.lower.flow import Flow
from testbed.p4.frontend.spans import CompileError, Span, unsupported

_METADATA = ty.Struct("scalars", (), ())


class Storage:
    """Scalars share one header of metadata, and every other header has its own."""

    def __init__(self, flow: Flow, at: Span) -> None:
        self._flow = flow
        self._scalars = flat.Header(at, _METADATA, "scalars")
        self._names, self._scalar_names = flat.Names("scalars"), flat.Names()
        self.layouts: dict[flat.Header, list[flat.Field]] = {self._scalars: []}
        self.groups: list[flat.Union | flat.Stack] = []

    def allocate(self, at: Span, type_: ty.Type, name: str = "tmp") -> Expression:
        self._flow.spend(at)
        if isinstance(type_, ty.Header):
            return self.header(at, type_, name)
        if isinstance(type_, ty.Union) or (isinstance(type_, ty.Array) and type_.is_stack):
            return self._group(at, type_, self._names.fresh(name))
        if ty.has_parts(type_):
            names = (f"{name}{suffix}".removeprefix(".") for suffix in _suffixes(type_))
            return Aggregate(at, type_, tuple(map(functools.partial(self.allocate, at), type_.parts, names)))
        if isinstance(type_, ty.Varbit):
            return parts(self.header(at, ty.Struct(name, (), (ty.Field("value", type_, at),)), name))[0]
        if not ty.representation(type_):
            raise unsupported(at, f"storing a value of the type {type_}", "Give it a type with a width.")
        scalars = self.layouts[self._scalars]
        scalars.append(flat.Field(at, type_, self._scalars, self._scalar_names.fresh(name), len(scalars)))
        return scalars[-1]

    def header(self, at: Span, type_: ty.Composite, name: str) -> flat.Header:
        if isinstance(type_, ty.Header) and ty.size_in_bits(type_, most=False) is None:
            raise CompileError(at, f"the header {type_} holds a type that has no form on the wire.")
        header = flat.Header(at, type_, self._names.fresh(name))
        self.layouts[header] = [each for each in scalars(header) if isinstance(each, flat.Field)]
        bits = ty.size_in_bits(type_, most=False) or 0
        if isinstance(type_, ty.Header) and bits % 8:
            raise CompileError(
                type_.fields[-1].at,
                f"the header {type_} has {bits} bits, and BMv2 needs whole bytes. Add {-bits % 8} more.",
            )
        return header

    def _group(self, at: Span, type_: ty.Type, name: str) -> Expression:
        members = [
            self.allocate(at, part, name + end)
            for part, end in zip(type_.parts, _suffixes(type_), strict=True)
        ]
        if isinstance(type_, ty.Union):
            self.groups.append(
                flat.Union(at, type_, name, tuple(m for m in members if isinstance(m, flat.Header)))
            )
        elif members:
            elements = tuple(each for each in members if isinstance(each, flat.Header | flat.Union))
            self.groups.append(flat.Stack(at, type_, name, elements))
        else:
            return Aggregate(at, type_, ())
        return self.groups[-1]

    def snapshot(self, value: Expression) -> Expression:
        """The value as it is now, whatever is written later."""
        if not any(footprint(value)) and not isinstance(value, flat.Lookahead):
            return value
        if isinstance(value, Aggregate):
            return replace(value, items=tuple(map(self.snapshot, value.items)))
        return self.copy(value)

    def copy(self, value: Expression) -> Expression:
        temporary = self.allocate(value.at, value.type)
        self.assign(value.at, temporary, value)
        return temporary

    def in_field(self, value: Expression) -> Expression:
        """For where BMv2 takes no expression."""
        return value if is_plain_field(value) else self.copy(value)

    def assign(self, at: Span, target: Expression, value: Expression) -> None:
        if target == value:
            return
        if isinstance(value, Aggregate) and overlap(target, value):
            value = self.snapshot(value)
        add = functools.partial(self._flow.add, at)
        match target:
            case tree.Slice(base=Expression(type=ty.Bits(signed=True))):
                raise CompileError(
                    at, "p4c cannot write to a slice of a signed value. Use a variable of bit<>."
                )
            case tree.Slice():
                self.assign(at, target.base, _with_slice(at, target, value))
            case flat.Field(type=ty.Varbit()):
                add("assign_VL", target, value)
            case flat.Field():
                add("assign", target, value)
            case _ if isinstance(value, Placeholder):
                self.invalidate(at, target)
            case _ if isinstance(target, Aggregate) or isinstance(value, Aggregate):
                if isinstance(target.type, ty.Header):
                    add("add_header", target)
                for inner_target, inner in zip(parts(target), parts(value), strict=True):
                    self.assign(at, inner_target, inner)
            case Expression(type=ty.Header()):
                add("assign_header", target, value)
            case flat.Union():
                add("assign_union", target, value)
            case flat.Stack(type=ty.Array(element=element)):
                add(
                    "assign_union_stack" if isinstance(element, ty.Union) else "assign_header_stack",
                    target,
                    value,
                )
            case _:
                raise unsupported(at, "assigning to this")

    def invalidate(self, at: Span, target: Expression) -> None:
        """Every header in it."""
        if isinstance(target.type, ty.Header):
            self._flow.add(at, "remove_header", target)
        elif ty.has_parts(target.type):
            for part in parts(target):
                self.invalidate(at, part)


def _suffixes(type_: ty.Type) -> list[str]:
    if isinstance(type_, ty.Composite):
        return [f".{each.control_plane_name.removeprefix('.')}" for each in type_.fields]
    return [f"[{position}]" for position in range(len(type_.parts))]


def _with_slice(at: Span, target: tree.Slice, value: Expression) -> Expression:
    """The new value of the whole."""
    bits = ty.Bits(ty.bits_of(target.base.type).width)
    mask = fold.binary(at, bits, "<<", fold.literal(at, bits, ty.bits_of(target.type).mask), target.low)
    kept = fold.binary(at, bits, "&", fold.cast(at, bits, target.base), fold.unary(at, "~", mask))
    placed = fold.binary(at, bits, "<<", fold.cast(at, bits, value), target.low)
    return fold.cast(at, target.base.type, fold.binary(at, bits, "|", kept, placed))


def parts(value: Expression) -> tuple[Expression, ...]:
    """The fields or the elements of a value."""
    match value:
        case Aggregate():
            return value.items
        case flat.Union():
            return value.members
        case flat.Stack():
            return value.elements
        case Placeholder():
            types = value.type.parts
            return tuple(
                Placeholder(value.at, t) if ty.has_parts(t) else Literal(value.at, t, 0) for t in types
            )
        case flat.Cursor(type=ty.Union(fields=fields)):
            return tuple(replace(value, type=each.type, member=each.name) for each in fields)
    return _fields(value, value.type, "", iter(range(1 << 30)))


def _fields(
    header: Expression, type_: ty.Type, prefix: str, positions: Iterator[int]
) -> tuple[Expression, ...]:
    """BMv2's headers are flat, so a struct in one is spread out."""
    return tuple(
        Aggregate(header.at, part, _fields(header, part, prefix + suffix, positions))
        if ty.has_parts(part)
        else flat.Field(header.at, part, header, (prefix + suffix)[1:], next(positions))
        for part, suffix in zip(type_.parts, _suffixes(type_), strict=True)
    )


def scalars(value: Expression) -> list[Expression]:
    return [leaf for part in parts(value) for leaf in scalars(part)] if ty.has_parts(value.type) else [value]


def is_plain_field(value: Expression) -> bool:
    """Whether it is one that the JSON can name."""
    match value:
        case flat.Field(header=flat.Header()) | tree.IsValid(header=flat.Header()):
            return True
    return False


def footprint(value: tree.Node) -> Iterator[tuple[str, str | None]]:
    """The storage in a value: a header's name, with a field's name or with None for all of it."""
    if isinstance(value, flat.Field) and isinstance(value.header, flat.Header):
        yield value.header.name, value.name
    elif isinstance(value, flat.Header):
        yield value.name, None
    else:
        if isinstance(value, flat.Union):  # making one member valid changes the others
            yield value.name, None
        for child in value.children:
            yield from footprint(child)


def overlap(first: Expression, second: Expression) -> bool:
    ours, theirs = set(footprint(first)), set(footprint(second))
    return bool(ours & theirs) or any(
        (header, None) in b for a, b in ((ours, theirs), (theirs, ours)) for header, _ in a
    )


def is_valid(at: Span, header: Expression) -> Expression:
    if isinstance(header, Aggregate | Placeholder):
        return Literal(at, ty.BOOL, isinstance(header, Aggregate))
    return tree.IsValid(at, ty.BOOL, header)


def equal(at: Span, left: Expression, right: Expression) -> Expression:
    """Two invalid headers are equal, whatever their fields hold."""
    if not ty.has_parts(left.type):
        return fold.binary(at, ty.BOOL, "==", left, right)
    same = _all(at, [equal(at, a, b) for a, b in zip(parts(left), parts(right), strict=True)])
    if not isinstance(left.type, ty.Header):
        return same
    valid = [is_valid(at, left), is_valid(at, right)]
    neither = _all(at, [fold.unary(at, "!", each) for each in valid])
    return fold.binary(at, ty.BOOL, "||", neither, _all(at, [*valid, same]))


def _all(at: Span, conditions: list[Expression]) -> Expression:
    if len(conditions) < 2:
        return conditions[0] if conditions else Literal(at, ty.BOOL, 1)
    half = len(conditions) // 2
    return fold.binary(at, ty.BOOL, "&&", _all(at, conditions[:half]), _all(at, conditions[half:]))
