"""The whole of BMv2's JSON. The format is in behavioral-model's docs/JSON_format.md."""

from __future__ import annotations

from collections.abc import Iterable

from testbed.p4.frontend.check import tree
from testbed.p4.frontend.check import types as ty
from testbed.p4.frontend.emit import operands
from testbed.p4.frontend.emit.operands import Json, source_info
from testbed.p4.frontend.emit.parser import parser
from testbed.p4.frontend.emit.pipelines import Pipelines
from testbed.p4.frontend.emit.primitives import Primitives
from testbed.p4.frontend.lower import flat
from testbed.p4.frontend.output import EMBEDDED_MARK

_FORMAT = [2, 23]


def bmv2_json(program: flat.Program, name: str) -> Json:
    primitives = Primitives(program)
    pipelines = Pipelines(program, primitives)
    enums = (each for each in program.source.types if isinstance(each, ty.Enum) and not each.underlying)
    return {
        **_headers(program),
        "errors": [[error, code] for code, error in enumerate(program.source.errors)],
        "enums": [{"name": each.name, "entries": list(each.members.items())} for each in enums],
        "parsers": [parser(program.parser, primitives)],
        "deparsers": [
            {"name": "deparser", "id": 0, "order": [each.name for each in program.emitted], "primitives": []}
        ],
        **_instances(program.instances),
        "pipelines": [
            pipelines.pipeline("ingress", 0, program.ingress),
            pipelines.pipeline("egress", 1, program.egress),
        ],
        "checksums": _with_ids(_checksum(each, n, primitives) for n, each in enumerate(program.checksums)),
        "actions": primitives.actions,
        "calculations": primitives.calculations,
        "field_lists": primitives.field_lists,
        "learn_lists": primitives.learn_lists,
        "force_arith": [],
        "extern_instances": [],
        "program": name,
        "__meta__": {"version": _FORMAT, "compiler": EMBEDDED_MARK},
    }


def _with_ids(items: Iterable[Json]) -> list[Json]:
    return [item | {"id": position} for position, item in enumerate(items)]


def _header_type(name: str, fields: list[flat.Field]) -> Json:
    written: list[list[object]] = []
    fixed_bits = variable_bits = 0
    for field in fields:
        if isinstance(field.type, ty.Varbit):
            written.append([field.name, "*"])
            variable_bits = field.type.width
        else:
            bits = ty.bits_of(field.type)
            written.append([field.name, bits.width, bits.signed])
            fixed_bits += bits.width
    if fixed_bits % 8:
        written.append(["_padding", -fixed_bits % 8, False])
    has_varbit = any(isinstance(field.type, ty.Varbit) for field in fields)
    return {"name": name, "fields": written} | (
        {"max_length": (fixed_bits + variable_bits + 7) // 8} if has_varbit else {}
    )


def _headers(program: flat.Program) -> Json:
    fresh, names, types, headers, aliases = flat.Names(), dict[object, str](), [], [], []
    for header, fields in program.layouts.items():
        assert isinstance(header.type, ty.Composite)
        is_metadata = not isinstance(header.type, ty.Header)
        key = header if is_metadata else header.type
        if key not in names:
            names[key] = fresh.fresh(header.name if is_metadata else header.type.name)
            types.append(_header_type(names[key], fields))
        headers.append(
            {"name": header.name, "header_type": names[key], "metadata": is_metadata, "pi_omit": True}
        )
        marked = (each for each in header.type.fields if is_metadata and each.annotations.get("alias"))
        aliases += [[each.annotations.string("alias"), [header.name, each.name]] for each in marked]
    unions = [each for each in program.groups if isinstance(each, flat.Union)]
    ids = {each.name: position for position, each in enumerate(program.layouts)}
    ids |= {each.name: position for position, each in enumerate(unions)}
    union_types: dict[str, Json] = {}
    for union in unions:
        assert isinstance(union.type, ty.Union)
        members = [[each.name, names[each.type]] for each in union.type.fields]
        union_types[str(union.type)] = {"name": str(union.type), "headers": members}
    stacks, union_stacks = [], []
    for stack in (each for each in program.groups if isinstance(each, flat.Stack)):
        element, numbers = stack.elements[0].type, [ids[each.name] for each in stack.elements]
        common = {"name": stack.name, "size": len(numbers)}
        if isinstance(element, ty.Union):
            union_stacks.append(common | {"union_type": str(element), "header_union_ids": numbers})
        else:
            stacks.append(common | {"header_type": names[element], "header_ids": numbers})
    return {
        "header_types": _with_ids(types),
        "headers": _with_ids(headers),
        "header_stacks": _with_ids(stacks),
        "header_union_types": _with_ids(union_types.values()),
        "header_unions": _with_ids(
            {
                "name": each.name,
                "union_type": str(each.type),
                "header_ids": [ids[m.name] for m in each.members],
                "pi_omit": True,
            }
            for each in unions
        ),
        "header_union_stacks": _with_ids(union_stacks),
        "field_aliases": aliases,
    }


def _instances(instances: list[flat.Instance]) -> Json:
    lists: dict[str, list[Json]] = {
        "counter_arrays": [],
        "meter_arrays": [],
        "register_arrays": [],
        "parse_vsets": [],
    }
    for each in instances:
        kind, size = each.kind.removeprefix("direct_"), each.arguments.get("size")
        item = {"name": each.name, **source_info(each.at), "size": size, "is_direct": kind != each.kind}
        if kind != each.kind:
            if not each.table:
                continue
            item |= {"binding": each.table.name, "size": len(each.table.entries) or each.table.size}
        if kind == "meter":
            item |= {"rate_count": 2, "type": ("packets", "bytes")[each.arguments["type"]]}
            item |= {"result_target": operands.data(each.result)["value"]} if each.result else {}
        elif kind == "register" and isinstance(each.type, tree.ObjectType):
            item["bitwidth"] = ty.bits_of(each.type.arguments[0]).width
        elif isinstance(each.type, tree.ValueSetType):
            width = ty.size_in_bits(each.type.element, most=True)
            lists["parse_vsets"].append({"name": each.name, "compressed_bitwidth": width, "max_size": size})
        lists.get(f"{kind}_arrays", []).append(item)
    return {key: _with_ids(items) for key, items in lists.items()}


def _checksum(checksum: flat.Checksum, position: int, primitives: Primitives) -> Json:
    return {
        "name": f"cksum_{position}",
        **source_info(checksum.at),
        "target": operands.data(checksum.target)["value"],
        "type": "generic",
        "calculation": primitives.calculation(checksum.calculation),
        "verify": not checksum.is_update,
        "update": checksum.is_update,
        "if_cond": operands.truth(checksum.condition),
    }
