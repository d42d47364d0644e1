"""BMv2 JSON, as plain data, to the typed form. The format is in behavioral-model's docs/JSON_format.md."""

from __future__ import annotations

from testbed.base.errors import quote
from testbed.p4.ir import expressions as ex
from testbed.p4.ir.document import Json, Unsupported, add_once, at, integer, items, next_node, source_of, text
from testbed.p4.ir.model import Checksum, Counter, Digest, Meter, Program, Register, Source, ValueSet
from testbed.p4.ir.read_controls import ControlReader
from testbed.p4.ir.read_parser import read_states
from testbed.p4.ir.scope import Scope

MAX_ARRAY_SIZE = 2**28
CORE_ERRORS = (
    *("NoError", "PacketTooShort", "NoMatch", "StackOutOfBounds"),
    *("HeaderTooShort", "ParserTimeout", "ParserInvalidArgument"),
)


def read_program(root: Json, name: str) -> Program:
    file = Source(name)
    with at(file, "the program"):
        if not isinstance(root, dict) or "pipelines" not in root:
            raise KeyError("pipelines")
        version = root.get("__meta__", {}).get("version", [2])
        if version[0] != 2:
            raise Unsupported(f"version {quote(version[0])} of the JSON format")
        scope = Scope(root, file)
        standard = scope.standard_fields()
        for item in items(root, "extern_instances"):
            with at(source_of(item, file), f"extern {quote(item['name'])}"):
                raise Unsupported(f"the extern type {quote(item['type'])}")
        _read_arrays(root, scope, file)
        value_sets = {
            text(item["name"]): ValueSet(
                integer(item.get("max_size", 2**16), 0, 2**32, "a value set's size"),
                integer(item["compressed_bitwidth"], 0, ex.MAX_VALUE_BITS, "a value set's width"),
            )
            for item in items(root, "parse_vsets")
        }
        parser, deparser = _named(root, "parsers", "parser"), _named(root, "deparsers", "deparser")
        states = read_states(parser, scope, value_sets, file)
        controls = ControlReader(root, scope, file)
        ingress, egress = (
            controls.control(_named(root, "pipelines", name)) for name in ("ingress", "egress")
        )
        emitted = tuple(scope.headers[name] for name in items(deparser, "order"))
        if items(deparser, "primitives") or any(header.is_metadata for header in emitted):
            raise Unsupported("a deparser that does more than emit headers")
        return Program(
            source=name,
            headers=tuple(scope.headers.values()),
            unions=tuple(scope.unions.values()),
            stacks=tuple(scope.stacks.values()),
            standard=standard,
            errors=_errors(root),
            first_state=next_node(parser["init_state"], states),
            states=states,
            verified=_checksums(root, scope, file, "verify"),
            ingress=ingress,
            egress=egress,
            updated=_checksums(root, scope, file, "update"),
            emitted=emitted,
            field_lists={_list_number(item): _fields(item, scope) for item in items(root, "field_lists")},
            tables=controls.tables,
            profiles=controls.profiles,
            counters=scope.counters,
            meters=scope.meters,
            registers=scope.registers,
            value_sets=value_sets,
            digests=_digests(root, scope, file),
        )


def _named(root: Json, kind: str, name: str) -> Json:
    return {item["name"]: item for item in items(root, kind)}[name]


def _read_arrays(root: Json, scope: Scope, file: Source) -> None:
    for kind in ("counter", "meter", "register"):
        for item in items(root, f"{kind}_arrays"):
            name = text(item["name"])
            with at(source_of(item, file), f"{kind} {quote(name)}"):
                table = text(item["binding"]) if item.get("is_direct") else None
                size = 0 if table is not None else integer(item["size"], 0, MAX_ARRAY_SIZE, "a size")
                if kind == "counter":
                    add_once(scope.counters, name, Counter(name, size, table))
                elif kind == "register":
                    bits = integer(item["bitwidth"], 0, ex.MAX_VALUE_BITS, "a width")
                    add_once(scope.registers, name, Register(name, size, bits))
                elif item["rate_count"] != 2:
                    raise Unsupported("meters that do not have two rates")
                else:
                    result = None if table is None else scope.field(item["result_target"])
                    add_once(scope.meters, name, Meter(name, size, item["type"] == "bytes", table, result))


def _errors(root: Json) -> dict[str, int]:
    errors = {text(name): integer(code, 0, 2**31, "an error code") for name, code in items(root, "errors")}
    for name in CORE_ERRORS:
        errors.setdefault(name, max(errors.values(), default=-1) + 1)
    return errors


def _checksums(root: Json, scope: Scope, file: Source, use: str) -> tuple[Checksum, ...]:
    checksums = []
    for item in items(root, "checksums"):
        source = source_of(item, file)
        with at(source, "a checksum"):
            if item["type"] != "generic":
                raise Unsupported(f"the checksum type {quote(item['type'])}")
            if item.get(use, True):
                condition = scope.value(item["if_cond"]) if item.get("if_cond") else ex.constant(1)
                calculation = scope.calculation({"value": item["calculation"]})
                checksums.append(Checksum(scope.field(item["target"]), calculation, condition, source))
    return tuple(checksums)


def _list_number(item: Json) -> int:
    return integer(item["id"], 0, 2**16 - 1, "a field list's number")


def _fields(item: Json, scope: Scope) -> tuple[ex.FieldValue, ...]:
    values = [scope.value(element) for element in items(item, "elements")]
    return tuple(value for value in values if isinstance(value, ex.FieldValue))


def _digests(root: Json, scope: Scope, file: Source) -> dict[str, Digest]:
    digests: dict[str, Digest] = {}
    for item in items(root, "learn_lists"):
        with at(source_of(item, file), f"digest {quote(item['name'])}"):
            fields = _fields(item, scope)
            if len(fields) != len(items(item, "elements")):
                raise Unsupported("a digest of anything but fields")
            # Two calls with one type share a name. The control plane can only ever ask for the first.
            name = text(item["name"])
            digests[name if name not in digests else f"{name} {item['id']}"] = Digest(
                _list_number(item), fields
            )
    if len({digest.number for digest in digests.values()}) < len(digests):
        raise ValueError("two digests have one id")
    return digests
