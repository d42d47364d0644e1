"""Types and annotations as P4Info describes them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from testbed.p4.frontend.check import types as ty
from testbed.p4.frontend.spans import CompileError, Span

Message = Any

_HAVE_THEIR_OWN_FIELDS = {
    *("name", "id", "brief", "description", "match", "pkginfo", "platform_property", "p4runtime_translation"),
    *("max_group_size", "selector_size_semantics", "max_member_weight"),
}


def annotate(message: Message, annotations: ty.Annotations) -> None:
    for each in annotations:
        if each.is_structured:
            _structured(message.structured_annotations.add(name=each.name), each)
        elif each.name not in _HAVE_THEIR_OWN_FIELDS:
            message.annotations.append(each.text)
        elif each.name in ("brief", "description") and hasattr(message, "doc"):
            setattr(message.doc, each.name, each.values[0])


def _structured(message: Message, annotation: ty.Annotation) -> None:
    for position, value in enumerate(annotation.values):
        if annotation.keys:
            item = message.kv_pair_list.kv_pairs.add(key=annotation.keys[position]).value
        else:
            item = message.expression_list.expressions.add()
        setattr(item, {str: "string_value", bool: "bool_value", int: "int64_value"}[type(value)], value)


def as_bytes(value: int, type_: ty.Type) -> bytes:
    bits = ty.bits_of(type_)
    return (value & bits.mask).to_bytes((bits.width + 7) // 8, "big")


def flattened(type_: ty.Composite) -> Iterator[ty.Field]:
    """A header's fields, with those of any struct in it."""
    for field in type_.fields:
        if isinstance(field.type, ty.Struct):
            for inner in flattened(field.type):
                notes = (each for each in (*inner.annotations, *field.annotations) if each.name != "name")
                yield replace(inner, name=f"{field.name}.{inner.name}", annotations=ty.Annotations(notes))
        else:
            yield field


class TypeInfo:
    """Fills P4Info's `type_info` with each named type that is described."""

    def __init__(self, message: Message, errors: tuple[str, ...]) -> None:
        self._info, self._errors = message, errors

    def scalar(self, message: Message, type_: ty.Type, at: Span) -> None:
        """Gives a key, a parameter or a field its width and its type's name."""
        self._declare(type_, at)
        translation = (
            type_.annotations.get("p4runtime_translation") if isinstance(type_, ty.NewType) else None
        )
        if translation:
            message.bitwidth = translation.values[1]
        elif ty.is_serializable(type_):
            message.bitwidth = ty.bits_of(type_).width
        if isinstance(type_, ty.NewType):
            message.type_name.name = type_.name

    def describe(self, spec: Message, type_: ty.Type, at: Span) -> None:
        """Fills a P4DataTypeSpec."""
        self._declare(type_, at)
        match type_:
            case ty.Bits() | ty.Varbit():
                _bitstring(spec.bitstring, type_)
            case ty.Base(name="bool" | "error"):
                getattr(spec, type_.name).SetInParent()
            case ty.Tuple() | ty.Struct(name=""):
                spec.tuple.SetInParent()
                for part in type_.parts:
                    self.describe(spec.tuple.members.add(), part, at)
            case ty.Array(element=ty.Header() | ty.Union() as element):
                self._declare(element, at)
                stack = getattr(spec, f"{_kind(element)}_stack")
                getattr(stack, _kind(element)).name, stack.size = element.control_plane_name, type_.size
            case ty.Composite() | ty.Enum() | ty.NewType():
                getattr(spec, _kind(type_)).name = type_.control_plane_name
            case _:
                raise CompileError(at, f"P4Runtime cannot describe the type {type_}.")

    def _declare(self, type_: ty.Type, at: Span) -> None:
        if type_ == ty.ERROR and not self._info.error.members:
            self._info.error.members.extend(self._errors)
        if not isinstance(type_, ty.Composite | ty.Enum | ty.NewType) or not type_.name:
            return
        known = getattr(self._info, f"{_kind(type_)}s")
        if type_.control_plane_name in known:
            return
        spec = known[type_.control_plane_name]
        match type_:
            case ty.Struct():
                for field in type_.fields:
                    self.describe(spec.members.add(name=field.control_plane_name).type_spec, field.type, at)
            case ty.Header():
                for field in flattened(type_):
                    if not isinstance(field.type, ty.Bits | ty.Varbit):
                        raise CompileError(
                            field.at, "P4Runtime can describe only headers of bit<> and int<>."
                        )
                    _bitstring(spec.members.add(name=field.control_plane_name).type_spec, field.type)
            case ty.Union():
                for field in type_.fields:
                    self._declare(field.type, at)
                    spec.members.add(name=field.control_plane_name).header.name = str(field.type)
            case ty.Enum(underlying=None):
                for name in type_.members:
                    spec.members.add(name=name)
            case ty.Enum():
                spec.underlying_type.bitwidth = ty.bits_of(type_).width
                for name, value in type_.members.items():
                    spec.members.add(name=name, value=as_bytes(value, type_))
            case ty.NewType():
                self._new_type(spec, type_, at)

    def _new_type(self, spec: Message, type_: ty.NewType, at: Span) -> None:
        annotate(spec, type_.annotations)
        translation = type_.annotations.get("p4runtime_translation")
        if not translation:
            self.describe(spec.original_type, ty.original(type_), at)
            return
        if not isinstance(ty.original(type_), ty.Bits):
            raise CompileError(translation.at, "only a type of bit<> can be translated.")
        spec.translated_type.uri, width = translation.values
        if width:
            spec.translated_type.sdn_bitwidth = width
        else:
            spec.translated_type.sdn_string.SetInParent()


def _kind(type_: ty.Type) -> str:
    if isinstance(type_, ty.Enum):
        return "serializable_enum" if type_.underlying else "enum"
    return {ty.Struct: "struct", ty.Header: "header", ty.Union: "header_union", ty.NewType: "new_type"}[
        type(type_)
    ]


def _bitstring(spec: Message, type_: ty.Bits | ty.Varbit) -> None:
    if isinstance(type_, ty.Varbit):
        spec.varbit.max_bitwidth = type_.width
    else:
        (spec.int if type_.signed else spec.bit).bitwidth = type_.width
