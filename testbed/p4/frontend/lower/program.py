"""Lowers the six blocks of V1Switch, and checks what BMv2 demands of the whole."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeVar

from testbed.base.errors import quote
from testbed.p4.frontend.check import tree
from testbed.p4.frontend.check import types as ty
from testbed.p4.frontend.check.tree import Expression
from testbed.p4.frontend.lower import flat
from testbed.p4.frontend.lower.externs import DEPARSER, EGRESS, INGRESS, PARSER, UPDATE, VERIFY
from testbed.p4.frontend.lower.flow import Flow
from testbed.p4.frontend.lower.frames import BlockReference
from testbed.p4.frontend.lower.inline import Inliner
from testbed.p4.frontend.lower.storage import Storage, parts
from testbed.p4.frontend.spans import CompileError, unsupported

T = TypeVar("T")

_EXTERNS = (
    "counter",
    "meter",
    "register",
    "direct_counter",
    "direct_meter",
    "action_profile",
    "action_selector",
)
_STAGES = (PARSER, VERIFY, INGRESS, EGRESS, UPDATE, DEPARSER)


def lower(source: tree.Program) -> flat.Program:
    at, main = source.main.at, source.main.value
    if (
        not isinstance(main, tree.Construction)
        or main.type.name != "V1Switch"
        or len(main.arguments) != len(_STAGES)
    ):
        raise unsupported(at, "any main but V1Switch", "The switches run v1model.")
    flow = Flow()
    storage = Storage(flow, at)
    inliner = Inliner(flow, storage)
    for instance in source.instances:
        if isinstance(instance.value, tree.Construction) and instance.value.type.interface.kind == "extern":
            inliner.declare_instance(instance)
    order = main.type.interface.constructors[0].parameters
    blocks = [
        _top_block(each.value, inliner)
        for each in sorted(main.arguments, key=lambda a: order.index(a.parameter))
    ]
    if [len(block.frame.parameters) for block in blocks] != [4, 2, 3, 3, 2, 2]:
        raise unsupported(at, "this form of V1Switch", "Include <v1model.p4>.")
    packet, headers, metadata, standard = _shared_values(blocks[0], storage)
    usual = [headers, metadata, standard]
    arguments = {PARSER: [packet, *usual], DEPARSER: [packet, headers]}
    code = {}
    for stage, block in zip(_STAGES, blocks, strict=True):
        inliner.externs.stage = stage
        values = dict(zip(block.frame.parameters, arguments.get(stage, usual), strict=False))
        with flow.apart() as code[stage]:
            inliner.apply(block.at, block.frame, values, is_top=True)
    rule = "can only call {}_checksum, whose first argument is a condition"
    checksums = _only(code[VERIFY], flat.Checksum, f"{VERIFY} {rule.format('verify')}")
    checksums += _only(code[UPDATE], flat.Checksum, f"{UPDATE} {rule.format('update')}")
    emitted = _only(
        code[DEPARSER], flat.Header, "a deparser can only call emit, which skips an invalid header"
    )
    field_lists: dict[int, list[flat.Field]] = {}
    for index, field in _preserved(metadata, ()):
        field_lists.setdefault(index, []).append(field)
    program = flat.Program(
        source,
        list(dict.fromkeys(inliner.blocks)),
        storage.layouts,
        storage.groups,
        headers,
        field_lists,
        inliner.instances,
        code[PARSER],
        code[INGRESS],
        code[EGRESS],
        checksums,
        emitted,
    )
    _check_tables(program)
    for each in program.instances:
        _check_instance(each)
    return program


def _top_block(node: Expression, inliner: Inliner) -> BlockReference:
    if not isinstance(node, tree.Construction) or not isinstance(node.type.interface, tree.Block):
        raise CompileError(node.at, "V1Switch takes a parser and five controls, each written as Name().")
    block = inliner.construct(node, node.type.name, ty.Annotations())
    assert isinstance(block, BlockReference)
    return block


def _shared_values(parser: BlockReference, storage: Storage) -> list[Expression]:
    """The packet, its headers, the program's metadata and the standard metadata."""
    packet, headers, metadata, standard = parser.frame.parameters
    for parameter in (headers, metadata, standard):
        if not isinstance(parameter.type, ty.Struct):
            raise CompileError(parameter.at, f"BMv2 needs a struct here, and {parameter.type} is not one.")
    assert isinstance(headers.type, ty.Struct) and isinstance(standard.type, ty.Struct)
    for field in headers.type.fields:
        for leaf in _not_headers(field.type):
            raise CompileError(
                field.at, f"{headers.type} can hold only headers, and not {leaf}. Put it in {metadata.type}."
            )
    header = storage.header(standard.at, standard.type, "standard_metadata")
    return [
        tree.Placeholder(packet.at, packet.type),
        storage.allocate(headers.at, headers.type, ""),
        storage.allocate(metadata.at, metadata.type, "userMetadata"),
        tree.Aggregate(standard.at, standard.type, parts(header)),
    ]


def _not_headers(type_: ty.Type) -> Iterator[ty.Type]:
    if not ty.has_parts(type_):
        yield type_
    elif not isinstance(type_, ty.Header):
        for part in type_.parts:
            yield from _not_headers(part)


def _preserved(value: Expression, indices: tuple[int, ...]) -> Iterator[tuple[int, flat.Field]]:
    if isinstance(value, flat.Field):
        yield from ((index, value) for index in indices)
    elif isinstance(value.type, ty.Struct):
        for field, part in zip(value.type.fields, parts(value), strict=True):
            mark = field.annotations.get("field_list")
            yield from _preserved(part, tuple(map(int, mark.values)) if mark else indices)


def _only(blocks: list[flat.Block], kind: type[T], rule: str) -> list[T]:
    """The operands of code that BMv2 takes as a plain list: of checksums, or of headers to emit."""
    primitives = [each for block in blocks for each in block.primitives]
    places = [block.end.at for block in blocks if not isinstance(block.end, flat.Goto)]
    places += [each.at for each in primitives if each.op not in ("checksum", "emit")]
    if places:
        raise CompileError(places[0], f"on BMv2 {rule}. Move this to ingress or egress, or remove it.")
    return [operand for each in primitives for operand in each.operands if isinstance(operand, kind)]


def _check_tables(program: flat.Program) -> None:
    successors: dict[flat.Table, list[flat.Block | None]] = {}
    for block in program.ingress + program.egress:
        end = block.end
        if (
            isinstance(end, flat.Apply)
            and successors.setdefault(end.table, block.successors) != block.successors
        ):
            raise CompileError(
                end.at,
                "BMv2 can apply a table in two places only if the same thing follows both. "
                "Apply it in one place, or declare a second table.",
            )
    selectors: dict[flat.Instance, list[Expression]] = {}
    actions: dict[str, tree.Action] = {}
    for table in program.tables:
        inputs = [key.value for key in table.keys if key.declaration.match_kind == "selector"]
        profile = table.externs.get("implementation")
        if profile and profile.kind == "action_selector" and selectors.setdefault(profile, inputs) != inputs:
            raise CompileError(
                profile.at, "the tables that share a selector must have the same selector keys."
            )
        for action in table.actions:
            if actions.setdefault(action.name, action.declaration) is not action.declaration:
                raise CompileError(
                    action.declaration.at, f"two actions have the name {quote(action.name)}. Rename one."
                )


def _check_instance(instance: flat.Instance) -> None:
    at, kind = instance.at, instance.kind
    if kind not in (*_EXTERNS, "value_set", "Checksum16"):
        raise unsupported(at, f"the extern {quote(kind)}", "BMv2 runs only those of v1model.")
    if not 0 <= instance.arguments.get("size", 0) < 2**31:
        raise CompileError(at, "a size must be from 0 to 2^31 - 1.")
    if kind == "register" and isinstance(instance.type, tree.ObjectType):
        element = ty.original(instance.type.arguments[0])
        if not isinstance(element, ty.Bits | ty.Enum) or not ty.bits_of(element).width:
            raise CompileError(
                at, f"on BMv2 a register holds bit<> or int<>, not {element}. Use one for each field."
            )
        if not instance.arguments["size"]:
            raise CompileError(at, "a register needs at least one cell.")
    if kind == "direct_meter" and bool(instance.table) != bool(instance.result):
        problem = (
            "is never read. Call its read() in an action"
            if instance.table
            else "has no table. Name it in one's meters"
        )
        raise CompileError(at, f"this direct meter {problem}.")
