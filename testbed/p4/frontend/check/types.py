"""P4's types of data. A typedef is only a second name, so it has no class."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from testbed.p4.frontend.spans import Span


@dataclass(frozen=True)
class Annotation:
    """Its body is read only if the compiler knows the annotation, or if it is structured."""

    name: str
    text: str  # as P4Info shows it
    at: Span
    values: tuple[int | bool | str, ...] = ()
    keys: tuple[str, ...] = ()  # one for each value, or none
    is_structured: bool = False


class Annotations(tuple[Annotation, ...]):
    """Those of one declaration."""

    def get(self, name: str) -> Annotation | None:
        return next((each for each in self if each.name == name), None)

    def string(self, name: str, default: str = "") -> str:
        found = self.get(name)
        return str(found.values[0]) if found else default

    def number(self, name: str) -> int | None:
        found = self.get(name)
        return int(found.values[0]) if found else None


@dataclass(frozen=True)
class Type:
    def substituted(self, bindings: Bindings) -> Type:
        """With its type variables replaced."""
        return self

    @property
    def parts(self) -> tuple[Type, ...]:
        """The types of its fields or elements."""
        return ()


@dataclass(frozen=True)
class Base(Type):
    name: str

    def __str__(self) -> str:
        return self.name


BOOL, INTEGER, STRING, VOID = Base("bool"), Base("int"), Base("string"), Base("void")
ERROR, MATCH_KIND, DONT_CARE = Base("error"), Base("match_kind"), Base("_")
DOTS, INVALID, SET = Base("..."), Base("{#}"), Base("a range or a mask")


@dataclass(frozen=True)
class Bits(Type):
    width: int
    signed: bool = False

    def __str__(self) -> str:
        return f"{'int' if self.signed else 'bit'}<{self.width}>"

    @property
    def mask(self) -> int:
        return (1 << self.width) - 1

    @property
    def least(self) -> int:
        return -(1 << self.width - 1) if self.signed else 0

    @property
    def most(self) -> int:
        return self.least + self.mask

    def wrap(self, value: int) -> int:
        return (value - self.least & self.mask) + self.least


@dataclass(frozen=True)
class Varbit(Type):
    width: int  # the most

    def __str__(self) -> str:
        return f"varbit<{self.width}>"


@dataclass(frozen=True)
class Named(Type):
    """A declared type. Types are declared only at the top level, so a name identifies one."""

    name: str
    annotations: Annotations = field(default=Annotations(), compare=False, kw_only=True)

    def __str__(self) -> str:
        return self.name

    @property
    def control_plane_name(self) -> str:
        return self.annotations.string("name", self.name).removeprefix(".")


@dataclass(frozen=True)
class TypeVariable(Named):
    declared_at: int  # tells apart two of one name

    def substituted(self, bindings: Bindings) -> Type:
        return bindings.get(self) or self


Bindings = Mapping[TypeVariable, Type | None]


@dataclass(frozen=True)
class Enum(Named):
    members: Mapping[str, int] = field(compare=False)
    underlying: Bits | None = None


@dataclass(frozen=True)
class NewType(Named):
    base: Type


@dataclass(frozen=True)
class Generic(Named):
    """A declared type that may have type arguments. Until it gets them, they are its own variables."""

    arguments: tuple[Type, ...]

    def __str__(self) -> str:
        return f"{self.name}<{', '.join(map(str, self.arguments))}>" if self.arguments else self.name

    def substituted(self, bindings: Bindings) -> Generic:
        return replace(self, arguments=tuple(each.substituted(bindings) for each in self.arguments))


@dataclass(frozen=True)
class Field:
    name: str
    type: Type
    at: Span
    annotations: Annotations = Annotations()

    @property
    def control_plane_name(self) -> str:
        return self.annotations.string("name", self.name)


@dataclass(frozen=True)
class Composite(Generic):
    fields: tuple[Field, ...] = field(compare=False)

    def substituted(self, bindings: Bindings) -> Composite:
        if not self.arguments:
            return self
        return replace(
            self,
            arguments=tuple(each.substituted(bindings) for each in self.arguments),
            fields=tuple(replace(each, type=each.type.substituted(bindings)) for each in self.fields),
        )

    @cached_property
    def parts(self) -> tuple[Type, ...]:
        return tuple(each.type for each in self.fields)

    @cached_property
    def positions(self) -> dict[str, int]:
        return {each.name: position for position, each in enumerate(self.fields)}


class Struct(Composite):
    """Without a name, it is the type of a literal such as `{ a = 1 }`."""

    def __str__(self) -> str:
        return super().__str__() or f"{{ {', '.join(f'{each.name} = ...' for each in self.fields)} }}"


class Header(Composite):
    pass


class Union(Composite):
    pass


@dataclass(frozen=True)
class Tuple(Type):
    elements: tuple[Type, ...]

    def __str__(self) -> str:
        return f"tuple<{', '.join(map(str, self.elements))}>"

    def substituted(self, bindings: Bindings) -> Type:
        return Tuple(tuple(each.substituted(bindings) for each in self.elements))

    @property
    def parts(self) -> tuple[Type, ...]:
        return self.elements


@dataclass(frozen=True)
class Array(Type):
    element: Type
    size: int

    def __str__(self) -> str:
        return f"{self.element}[{self.size}]"

    def substituted(self, bindings: Bindings) -> Type:
        return Array(self.element.substituted(bindings), self.size)

    @property
    def parts(self) -> tuple[Type, ...]:
        return (self.element,) * self.size

    @property
    def is_stack(self) -> bool:
        return isinstance(self.element, Header | Union)


def has_parts(type_: Type) -> bool:
    return isinstance(type_, Composite | Tuple | Array)


def original(type_: Type) -> Type:
    """Without its `type` declarations."""
    return original(type_.base) if isinstance(type_, NewType) else type_


def representation(type_: Type) -> Bits | None:
    """How BMv2 stores a scalar."""
    match original(type_):
        case Bits() as bits:
            return bits
        case Enum(underlying=underlying):
            return underlying or Bits(32)
        case other:
            return Bits(1) if other == BOOL else Bits(32) if other == ERROR else None


def bits_of(type_: Type) -> Bits:
    """The representation of what is known to be a scalar."""
    bits = representation(type_)
    assert bits, type_
    return bits


def is_serializable(type_: Type) -> bool:
    """Whether it is a scalar that has a form on the wire."""
    type_ = original(type_)
    return isinstance(type_, Bits) or type_ == BOOL or (isinstance(type_, Enum) and bool(type_.underlying))


def leaves(type_: Type) -> list[Type]:
    """The scalars and varbits in it, in order."""
    return [leaf for part in type_.parts for leaf in leaves(part)] if has_parts(type_) else [type_]


def size_in_bits(type_: Type, *, most: bool) -> int | None:
    """Its least or greatest size on the wire, if it has one."""
    if isinstance(type_, Varbit):
        return type_.width if most else 0
    if not has_parts(type_):
        return bits_of(type_).width if is_serializable(type_) else None
    sizes = [size_in_bits(part, most=most) for part in type_.parts]
    known = [size for size in sizes if size is not None]
    if len(known) < len(sizes):
        return None
    return max(known, default=0) if isinstance(type_, Union) else sum(known)
