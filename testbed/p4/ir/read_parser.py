"""Reads a parser's states. Each case of a select becomes a condition."""

from __future__ import annotations

from collections.abc import Mapping

from testbed.base.errors import quote
from testbed.p4.ir import expressions as ex
from testbed.p4.ir.document import Json, Unsupported, add_once, at, integer, items, number, source_of, text
from testbed.p4.ir.expressions import Expression, constant, ones, operation
from testbed.p4.ir.model import ParseState, Source, Statement, ValueSet
from testbed.p4.ir.scope import Scope, element, stack_count


def read_states(
    parser: Json, scope: Scope, value_sets: Mapping[str, ValueSet], file: Source
) -> dict[str, ParseState]:
    states: dict[str, ParseState] = {}
    names = {text(item["name"]) for item in items(parser, "parse_states")}
    for item in items(parser, "parse_states"):
        source = source_of(item, source_of(parser, file))
        with at(source, f"parser state {quote(item['name'])}"):
            body = tuple(_operation(op, scope, source) for op in items(item, "parser_ops"))
            key = [_key_part(part, scope) for part in items(item, "transition_key")]
            cases, default = [], None
            for case in items(item, "transitions"):
                after = case["next_state"] if case["next_state"] in names else None
                if case.get("type") == "default" or case["value"] == "default":
                    default = after
                elif key:
                    cases.append((_condition(case, key, value_sets), after))
            add_once(
                states, item["name"], ParseState(item["name"], body, (*cases, (constant(1), default)), source)
            )
    return states


def _operation(item: Json, scope: Scope, outer: Source) -> Statement:
    op, parameters, source = item["op"], item["parameters"], source_of(item, outer)
    match op:
        case "primitive":
            return scope.statement(parameters[0], source)
        case "set":
            return Statement("assign", (scope.target(parameters[0]), scope.value(parameters[1])), source)
        case "verify":
            condition, error = parameters
            code = constant(error) if type(error) is int else scope.value(error)
            return Statement("verify", (scope.value(condition), code), source)
        case "advance":
            return Statement("advance", (scope.value(parameters[0]),), source)
        case "shift":
            return Statement("advance", (constant(8 * integer(parameters[0], 0, 2**31, "a shift")),), source)
        case "extract" | "extract_VL":
            kind, name = parameters[0]["type"], parameters[0]["value"]
            header: ex.HeaderRef
            if kind == "regular":
                header, stack = scope.headers[name], None
            elif kind in ("stack", "union_stack"):
                stack = scope.stacks[name if kind == "stack" else name[0]]
                member = 0 if kind == "stack" else stack.member_names.index(name[1])
                header = element(stack, stack_count(stack))[member]
            else:
                raise Unsupported(f"extracting into {quote(kind)}")
            if ex.sample(header).is_metadata:
                raise Unsupported("extracting into metadata")
            if (ex.sample(header).varbit is None) != (op == "extract"):
                raise Unsupported("a varbit header whose length the parser does not give")
            bits = constant(0) if op == "extract" else scope.value(parameters[1])
            return Statement("extract", (header, bits, stack), source)
    raise Unsupported(f"the parser operation {quote(op)}")


def _key_part(item: Json, scope: Scope) -> tuple[Expression, int]:
    value = scope.value(item)
    if isinstance(value, ex.FieldValue) and value.field.is_varbit:
        raise Unsupported("a varbit field in a select")
    if item["type"] not in ("field", "stack_field", "union_stack_field", "lookahead"):
        raise Unsupported(f"selecting on {quote(item['type'])}")
    bits = 1 if isinstance(value, ex.Constant) else value.high.bit_length()
    return operation("&", value, ones(bits)), bits


def _condition(
    case: Json, key: list[tuple[Expression, int]], value_sets: Mapping[str, ValueSet]
) -> Expression:
    mask = -1 if case.get("mask") is None else number(case["mask"])
    if case.get("type") == "parse_vset":
        total = sum(bits for _, bits in key)
        if value_sets[case["value"]].bits != total or ~mask & ones(total):
            raise Unsupported(f"matching only a part of the value set {quote(case['value'])}")
        joined = key[0][0]
        for part, bits in key[1:]:
            joined = operation("|", operation("<<", joined, bits), part)
        return ex.InValueSet(0, 1, case["value"], joined)
    wanted = number(case["value"]) & mask
    tests = []
    for part, bits in reversed(key):
        padded = (bits + 7) // 8 * 8
        tests.append(operation("==", operation("&", part, mask & ones(padded)), wanted & ones(padded)))
        wanted, mask = wanted >> padded, mask >> padded
    return ex.fold("and", tests[::-1])
