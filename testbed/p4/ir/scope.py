"""Reads the expressions and the primitives of BMv2 JSON, resolving the names in them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from testbed.base.errors import quote
from testbed.p4.ir import expressions as ex
from testbed.p4.ir.document import Json, Unsupported, at, integer, items, number, source_of, text
from testbed.p4.ir.expressions import Expression, FieldValue, HeaderRef, constant, ones, operation
from testbed.p4.ir.headers import Header, Stack
from testbed.p4.ir.model import Calculation, Counter, Meter, Parameter, Register, Source, Statement, argument
from testbed.p4.ir.read_headers import MAX_HEADER_BYTES, Declarations

HASHES = {name: name for name in ("crc16", "crc32", "csum16", "xor16", "identity")}
HASHES |= {"crc16_custom": "crc16", "crc32_custom": "crc32"}  # with BMv2's default parameters

# The fields that simple_switch itself reads and writes, under the header name that it looks for.
STANDARD_FIELDS = {
    "standard_metadata": (
        *("ingress_port", "packet_length", "instance_type", "egress_spec", "egress_port"),
        *("parser_error", "checksum_error"),
    ),
    "intrinsic_metadata": (
        *("ingress_global_timestamp", "egress_global_timestamp", "mcast_grp", "egress_rid", "priority"),
    ),
    "queueing_metadata": ("enq_timestamp", "enq_qdepth", "deq_timedelta", "deq_qdepth", "qid"),
}

# Each primitive's operands, as the methods of Scope that read them.
SIGNATURES = {
    "assign": "target value",
    "assign_VL": "target target",
    "assign_header": "header header",
    "assign_union": "union union",
    "assign_header_stack": "stack stack",
    "assign_union_stack": "stack stack",
    "add_header": "header",
    "remove_header": "header",
    "push": "stack value",
    "pop": "stack value",
    "mark_to_drop": "header",
    "drop": "",
    "exit": "",
    "no_op": "",
    "_jump": "literal",
    "_jump_if_zero": "value literal",
    "assert": "value",
    "assume": "value",
    "log_msg": "string values",
    "count": "counter value",
    "execute_meter": "meter value target",
    "register_read": "target register value",
    "register_write": "register value value",
    "modify_field_rng_uniform": "target value value",
    "modify_field_with_hash_based_offset": "target value calculation value",
    "generate_digest": "value value",
    "clone_ingress_pkt_to_egress": "value value",
    "clone_egress_pkt_to_egress": "value value",
    "resubmit": "value",
    "recirculate": "value",
    "truncate": "value",
}
_OLDER_NAMES = {"modify_field": "assign", "copy_header": "assign_header"}


class Scope(Declarations):
    """What a program declares, and the parameters of the action that is being read."""

    def __init__(self, root: Json, file: Source) -> None:
        super().__init__(root, file)
        self.aliases = {text(alias): target for alias, target in items(root, "field_aliases")}
        self.counters: dict[str, Counter] = {}
        self.meters: dict[str, Meter] = {}
        self.registers: dict[str, Register] = {}
        self.calculations = {item["name"]: item for item in items(root, "calculations")}
        self.parameters: Sequence[Parameter] = ()
        self._file = file

    def standard_fields(self) -> dict[str, FieldValue]:
        found = {}
        for header, names in STANDARD_FIELDS.items():
            declared = [field.name for field in self.headers[header].fields] if header in self.headers else []
            for name in names:
                if name in declared or f"{header}.{name}" in self.aliases:
                    found[name] = self.field(self.aliases.get(f"{header}.{name}", (header, name)))
        if not found.keys() >= set(STANDARD_FIELDS["standard_metadata"][:5]):
            raise Unsupported("architectures other than v1model")
        return found

    def statement(self, item: Json, outer: Source) -> Statement:
        source = source_of(item, outer)
        op = _OLDER_NAMES.get(text(item["op"]), item["op"])
        with at(source, quote(source.text or op)):
            if op not in SIGNATURES:
                raise Unsupported(f"the primitive or extern {quote(op)}")
            readers: list[Callable[[Json], Any]] = [getattr(self, kind) for kind in SIGNATURES[op].split()]
            if len(items(item, "parameters")) != len(readers):
                raise ValueError(f"{op} takes {len(readers)} parameters")
            operands = (read(value) for read, value in zip(readers, items(item, "parameters"), strict=True))
            return Statement(op, tuple(operands), source)

    def field(self, path: Json) -> FieldValue:
        header, name = path
        return _field_of(self.headers[header], name)

    def field_or_validity(self, path: Json) -> tuple[Expression, int]:
        """With its width."""
        if path[1] == "$valid$":
            header = self.headers[path[0]]
            return constant(0) if header.is_metadata else ex.validity(header), 1
        value = self.field(path)
        return value, value.field.bits

    def target(self, item: Json) -> FieldValue:
        value = self._any(item)
        if not isinstance(value, FieldValue):
            raise Unsupported("writing to anything but a field")
        return value

    def value(self, item: Json) -> Expression:
        return _expect(self._any(item), Expression, "a number")

    def values(self, item: Json) -> tuple[Expression, ...]:
        return tuple(self.value(value) for value in items(item, "value"))

    def literal(self, item: Json) -> int:
        return _expect(self._any(item), ex.Constant, "a constant").low

    def string(self, item: Json) -> str:
        return _expect(item["value"], str, "a string")

    def header(self, item: Json) -> HeaderRef:
        return _expect(self._any(item), HeaderRef, "a header")

    def union(self, item: Json) -> tuple[HeaderRef, ...]:
        return _expect(self._any(item), tuple, "a header union")

    def stack(self, item: Json) -> Stack:
        return _expect(self._any(item), Stack, "a header stack")

    def counter(self, item: Json) -> Counter:
        return _indirect(self.counters[item["value"]])

    def meter(self, item: Json) -> Meter:
        return _indirect(self.meters[item["value"]])

    def register(self, item: Json) -> Register:
        return self.registers[item["value"]]

    def calculation(self, item: Json) -> Calculation:
        return self.hash_of(self.calculations[item["value"]], self._file)

    def hash_of(self, item: Json, outer: Source) -> Calculation:
        """A named calculation, or an action selector's."""
        if item["algo"] not in HASHES:
            raise Unsupported(f"the hash algorithm {quote(item['algo'])}")
        inputs: list[tuple[Expression, int]] = []
        for part in items(item, "input"):
            if part["type"] == "field":
                inputs.append(self.field_or_validity(part["value"]))
            elif part["type"] == "hexstr":
                bits = integer(part["bitwidth"], 0, ex.MAX_VALUE_BITS, "a constant's width")
                inputs.append((constant(number(part["value"]) & ones(bits)), bits))
            elif part["type"] == "header":
                header = self.headers[part["value"]]
                inputs += [(ex.field_value(header, field), field.bits) for field in header.fields]
            elif part["type"] != "payload":
                raise Unsupported(f"a hash input of type {quote(part['type'])}")
        integer(sum(bits for _, bits in inputs), 0, 8 * MAX_HEADER_BYTES, "a hash input's width")
        with_payload = any(part["type"] == "payload" for part in items(item, "input"))
        return Calculation(HASHES[item["algo"]], tuple(inputs), with_payload, source_of(item, outer))

    def _any(self, item: Json) -> Expression | HeaderRef | Stack | tuple[HeaderRef, ...]:
        if "op" in item:
            return self._operation(item)
        kind, value = item["type"], item["value"]
        match kind:
            case "expression":
                return self._any(value)
            case "hexstr":
                return constant(number(value))
            case "bool":
                return constant(int(bool(value)))
            case "field":
                return self.field_or_validity(value)[0]
            case "runtime_data" | "local":
                return argument(self.parameters, integer(value, 0, 2**16, "a parameter's position"))
            case "lookahead":
                offset, bits = (integer(n, 0, ex.MAX_VALUE_BITS, "a lookahead") for n in value)
                return ex.Lookahead(0, ones(bits), offset, bits)
            case "header":
                return self.headers[value]
            case "header_union":
                return self.unions[value]
            case "header_stack" | "header_union_stack":
                return self.stacks[value]
            case "stack_field" | "union_stack_field":
                stack = self.stacks[value[0]]
                member = stack.member_names.index(value[1]) if kind == "union_stack_field" else 0
                last = element(stack, operation("-", stack_count(stack), 1))[member]
                return ex.validity(last) if value[-1] == "$valid$" else _field_of(last, value[-1])
        raise Unsupported(f"an operand of type {quote(kind)}")

    def _operation(self, item: Json) -> Expression | HeaderRef | tuple[HeaderRef, ...]:
        op, left, right = item["op"], item.get("left"), item["right"]
        if op in ("==", "!="):
            equal = _equal(self._any(left), self._any(right))
            return equal if op == "==" else operation("==", equal, 0)
        if op in ex.COMPARISONS or op in ex.ARITHMETIC or op in ("and", "or"):
            return operation(op, 0 if left is None and op in "+-" else self.value(left), self.value(right))
        match op:
            case "?":
                return operation("?", self.value(item["cond"]), self.value(left), self.value(right))
            case "not" | "d2b" | "b2d":
                value = self.value(right)
                is_truth = op != "not" and value.low >= 0 and value.high <= 1
                return value if is_truth else operation("==" if op == "not" else "!=", value, 0)
            case "~":
                return operation("-", -1, self.value(right))
            case "two_comp_mod" | "sat_cast" | "usat_cast":
                bits = integer(self.literal(right), 1, ex.MAX_VALUE_BITS, "a cast's width")
                if op == "two_comp_mod":
                    return operation("wrap", self.value(left), bits)
                bounds = (0, ones(bits)) if op == "usat_cast" else (-(1 << bits - 1), ones(bits - 1))
                return operation("clamp", self.value(left), *bounds)
            case "valid":
                return ex.validity(self.header(right))
            case "valid_union":
                return ex.fold("or", [ex.validity(member) for member in self.union(right)])
            case "dereference_header_stack" | "dereference_stack":
                return element(self.stack(left), self.value(right))[0]
            case "dereference_union_stack":
                return element(self.stack(left), self.value(right))
            case "size_stack":
                return stack_count(self.stack(right))
            case "last_stack_index":  # BMv2 subtracts in a size_t
                return operation("&", operation("-", stack_count(self.stack(right)), 1), ones(64))
            case "access_field":
                header = self.header(left)
                fields = ex.sample(header).fields
                position = integer(right, 0, len(fields), "a field's position")
                return (
                    ex.field_value(header, fields[position])
                    if position < len(fields)
                    else ex.validity(header)
                )
            case "access_union_header":
                return self.union(left)[integer(right, 0, 2**16, "a member's position")]
        raise Unsupported(f"the operator {quote(op)}")


def stack_count(stack: Stack) -> Expression:
    return ex.StackCount(0, len(stack.elements), stack)


def element(stack: Stack, index: Expression) -> tuple[HeaderRef, ...]:
    """The members of one element of a stack."""
    return tuple(ex.Element(choices, index) for choices in zip(*stack.elements, strict=True))


def _field_of(header: HeaderRef, name: Json) -> FieldValue:
    for field in ex.sample(header).fields:
        if field.name == name:
            return ex.field_value(header, field)
    raise KeyError(f"{ex.sample(header).name}.{name}")


def _expect(value: object, kind: Any, what: str) -> Any:
    if not isinstance(value, kind):
        raise ValueError(f"an operand is not {what}")
    return value


def _indirect(resource: Any) -> Any:
    if resource.table is not None:
        raise ValueError(f"{quote(resource.name)} is direct, and has no index")
    return resource


def _equal(a: object, b: object) -> Expression:
    """In BMv2 two invalid headers are not equal."""
    if isinstance(a, Expression) and isinstance(b, Expression):
        return operation("==", a, b)
    if isinstance(a, tuple) and isinstance(b, tuple):
        return ex.fold("or", [_equal(x, y) for x, y in zip(a, b, strict=True)])
    if not isinstance(a, Header | ex.Element) or not isinstance(b, Header | ex.Element):
        raise ValueError("the two sides of a comparison differ in type")
    pairs = zip(ex.sample(a).fields, ex.sample(b).fields, strict=True)
    same = [operation("==", ex.field_value(a, x), ex.field_value(b, y)) for x, y in pairs]
    return ex.fold("and", [ex.validity(a), ex.validity(b), *same])
