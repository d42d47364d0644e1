"""P4Info: what the control plane sees of a program."""

from __future__ import annotations

from collections.abc import Iterator

from p4.config.v1 import p4info_pb2

from testbed.p4.frontend.check import tree
from testbed.p4.frontend.check import types as ty
from testbed.p4.frontend.emit.p4info_ids import Symbol, assign_ids, member_ids
from testbed.p4.frontend.emit.p4info_types import Message, TypeInfo, annotate, as_bytes, flattened
from testbed.p4.frontend.lower import flat
from testbed.p4.frontend.spans import CompileError

_UNITS = ("PACKETS", "BYTES", "BOTH")  # in the order of CounterType and MeterType


def p4info(program: flat.Program) -> Message:
    info = p4info_pb2.P4Info()
    _package(info.pkg_info, program.source.main.variable.annotations)
    symbols = list(_symbols(program))
    assign_ids(symbols)
    writer = _Writer(program, symbols, TypeInfo(info.type_info, program.source.errors))
    for symbol in symbols:
        if not symbol.annotations.get("hidden"):
            message = getattr(info, symbol.kind).add()
            message.preamble.id, message.preamble.name, message.preamble.alias = (
                symbol.id,
                symbol.name,
                symbol.alias,
            )
            annotate(message.preamble, symbol.annotations)
            writer.fill(message, symbol)
    return info


def _package(message: Message, annotations: ty.Annotations) -> None:
    message.arch = "v1model"
    annotate(message, annotations)
    for name, target, kind in (
        ("pkginfo", message, str),
        ("platform_property", message.platform_properties, int),
    ):
        mark = annotations.get(name)
        for key, value in zip(mark.keys, mark.values, strict=True) if mark else ():
            if mark and type(getattr(target, key, None)) is kind:
                if type(value) is not kind or (isinstance(value, int) and abs(value) >= 2**31):
                    raise CompileError(
                        mark.at, f"{key} must be {'a string' if kind is str else 'a small number'}."
                    )
                setattr(target, key, value)


def _symbols(program: flat.Program) -> Iterator[Symbol]:
    tables = sorted(program.tables, key=lambda each: not each.declaration)
    actions: dict[str, flat.Action] = {}
    for table in tables:
        if table.declaration:
            yield Symbol("tables", table.name, table.declaration.annotations, table.declaration.at, table)
        for action in table.actions:
            actions.setdefault(action.name, action)
    for name, action in actions.items():
        yield Symbol("actions", name, action.declaration.annotations, action.declaration.at, action)
    for each in program.instances:
        if each.kind != "Checksum16" and (each.table or not each.kind.startswith("direct_")):
            yield Symbol(
                each.kind.replace("selector", "profile") + "s", each.name, each.annotations, each.at, each
            )
    for type_ in program.source.types:
        if isinstance(type_, ty.Header) and (mark := type_.annotations.get("controller_header")):
            yield Symbol(
                "controller_packet_metadata", type_.control_plane_name, type_.annotations, mark.at, type_
            )
    digests = {
        operand.name: (each.at, operand)
        for each in program.primitives
        for operand in each.operands
        if isinstance(operand, flat.Digest)
    }
    for name, (at, digest) in digests.items():
        yield Symbol("digests", name, ty.Annotations(), at, digest)


class _Writer:
    def __init__(self, program: flat.Program, symbols: list[Symbol], types: TypeInfo) -> None:
        self._tables, self._types = program.tables, types
        self._ids = {id(each.subject): each.id for each in symbols}
        self._action_ids = {each.name: each.id for each in symbols if each.kind == "actions"}

    def fill(self, message: Message, symbol: Symbol) -> None:
        match symbol.subject:
            case flat.Table(declaration=tree.Table() as declaration) as table:
                self._table(message, table, declaration)
            case flat.Action(parameters=parameters):
                for number, each in zip(
                    member_ids([p.annotations for p in parameters]), parameters, strict=True
                ):
                    parameter = message.params.add(id=number, name=each.control_plane_name(""))
                    annotate(parameter, each.annotations)
                    self._types.scalar(parameter, each.type, each.at)
                    if isinstance(each.type, ty.Enum) and not each.type.underlying:
                        parameter.type_name.name = each.type.control_plane_name
            case flat.Instance(type=tree.ValueSetType(element=element)) as instance:
                message.size = instance.arguments["size"]
                _value_set(message, element)
            case flat.Instance(kind="action_profile" | "action_selector") as profile:
                self._profile(message, profile)
            case flat.Instance(type=tree.ObjectType() as type_) as instance:
                self._array(message, instance, type_)
            case flat.Digest(type=type_):
                self._types.describe(message.type_spec, type_, symbol.at)
            case ty.Header() as header:
                message.preamble.name = message.preamble.alias = header.annotations.string(
                    "controller_header"
                )
                fields = list(flattened(header))
                for number, field in zip(member_ids([f.annotations for f in fields]), fields, strict=True):
                    if not ty.is_serializable(field.type) or field.type == ty.BOOL:
                        raise CompileError(
                            field.at, f"a controller's header cannot hold {field.type}. Use bit<>."
                        )
                    if not field.annotations.get("hidden"):
                        metadata = message.metadata.add(id=number, name=field.control_plane_name)
                        annotate(metadata, field.annotations)
                        self._types.scalar(metadata, field.type, field.at)

    def _table(self, message: Message, table: flat.Table, declaration: tree.Table) -> None:
        for number, key in zip(
            member_ids([k.annotations for k in declaration.keys]), declaration.keys, strict=True
        ):
            if key.match_kind != "selector":
                field = message.match_fields.add(id=number, name=key.name, match_type=key.match_kind.upper())
                annotate(field, key.annotations)
                self._types.scalar(field, key.value.type, key.value.at)
        for listed, action in zip(declaration.actions, table.actions, strict=True):
            reference = message.action_refs.add(id=self._action_ids[action.name])
            annotate(reference, listed.annotations)
            if listed.annotations.get("tableonly") or listed.annotations.get("defaultonly"):
                reference.scope = (
                    reference.TABLE_ONLY if listed.annotations.get("tableonly") else reference.DEFAULT_ONLY
                )
        default, action = message.initial_default_action, table.default.action
        default.action_id = self._action_ids[action.name]
        numbers = member_ids([each.annotations for each in action.parameters])
        for number, parameter, value in zip(numbers, action.parameters, table.default.data, strict=True):
            default.arguments.add(param_id=number, value=as_bytes(value, parameter.type))
        message.const_default_action_id = default.action_id if declaration.default_is_const else 0
        for name, instance in table.externs.items():
            if name == "implementation":
                message.implementation_id = self._ids[id(instance)]
            else:
                message.direct_resource_ids.append(self._ids[id(instance)])
        message.size = table.size
        message.idle_timeout_behavior = (
            message.NOTIFY_CONTROL if table.supports_timeout else message.NO_TIMEOUT
        )
        message.is_const_table, message.has_initial_entries = (
            declaration.entries_are_const,
            bool(table.entries),
        )

    def _profile(self, message: Message, profile: flat.Instance) -> None:
        users = (table for table in self._tables if profile in table.externs.values())
        message.table_ids.extend(self._ids[id(table)] for table in sorted(users, key=lambda each: each.name))
        message.size, message.with_selector = profile.arguments["size"], profile.kind == "action_selector"
        if not message.with_selector:
            return
        message.max_group_size = profile.annotations.number("max_group_size") or 0
        if semantics := profile.annotations.string("selector_size_semantics").lower():
            if semantics not in ("sum_of_weights", "sum_of_members"):
                raise CompileError(
                    profile.at, '@selector_size_semantics is "sum_of_weights" or "sum_of_members".'
                )
            getattr(message, semantics).SetInParent()
            if semantics == "sum_of_members" and (weight := profile.annotations.number("max_member_weight")):
                message.sum_of_members.max_member_weight = weight

    def _array(self, message: Message, instance: flat.Instance, type_: tree.ObjectType) -> None:
        arguments = list(type_.arguments)
        if instance.kind == "register":
            self._types.describe(message.type_spec, arguments.pop(0), instance.at)
        else:
            message.spec.unit = getattr(message.spec, _UNITS[instance.arguments["type"]])
        if instance.table:
            message.direct_table_id = self._ids.get(id(instance.table), 0)
            return
        message.size = instance.arguments["size"]
        if arguments and isinstance(arguments[0], ty.NewType):
            message.index_type_name.name = arguments[0].name
            self._types.scalar(p4info_pb2.MatchField(), arguments[0], instance.at)


def _value_set(message: Message, element: ty.Type) -> None:
    if not isinstance(element, ty.Struct):
        for number, name in enumerate(element.members if isinstance(element, ty.Enum) else [""], 1):
            message.match.add(id=number, name=name, bitwidth=ty.bits_of(element).width, match_type="EXACT")
        return
    for number, field in zip(
        member_ids([each.annotations for each in element.fields]), element.fields, strict=True
    ):
        match = message.match.add(
            id=number, name=field.control_plane_name, bitwidth=ty.bits_of(field.type).width
        )
        kind = field.annotations.string("match", "exact")
        if kind in ("exact", "lpm", "ternary", "range", "optional"):
            match.match_type = getattr(match, kind.upper())
        else:
            match.other_match_type = kind
        annotate(match, field.annotations)
