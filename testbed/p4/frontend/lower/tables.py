"""Works out a table's keys, entries and properties, within what BMv2 offers."""

from __future__ import annotations

from testbed.base.errors import quote, suggest
from testbed.p4.frontend.check import tree
from testbed.p4.frontend.check import types as ty
from testbed.p4.frontend.check.tree import Expression
from testbed.p4.frontend.lower import flat, matches
from testbed.p4.frontend.lower.arithmetic import number
from testbed.p4.frontend.lower.externs import Object
from testbed.p4.frontend.lower.storage import is_plain_field
from testbed.p4.frontend.lower.values import Evaluator
from testbed.p4.frontend.spans import CompileError


def table(
    name: str,
    declaration: tree.Table,
    keys: list[Expression],
    actions: list[flat.Action],
    externs: dict[str, Expression],
    evaluator: Evaluator,
) -> flat.Table:
    """A key that is not a field gets one, which the caller must fill."""
    by_declaration = {action.declaration: action for action in actions}

    def call(written: tree.ActionCall) -> flat.ActionCall:
        data = (number(_not_negative(evaluator.value(each.value))) for each in written.arguments)
        return flat.ActionCall(by_declaration.get(written.action) or actions[-1], tuple(data))

    def setting(key: str) -> int:
        return (
            number(evaluator.value(declaration.properties[key].value)) if key in declaration.properties else 0
        )

    for parameter in (each for action in actions for each in action.parameters):
        if not isinstance(ty.original(parameter.type), ty.Bits | ty.Enum):
            raise CompileError(
                parameter.at, f"on BMv2 an entry cannot give an action a {parameter.type}. Use bit<>."
            )
    result = flat.Table(name, declaration, actions, call(declaration.default))
    result.keys = [_key(key, value, evaluator) for key, value in zip(declaration.keys, keys, strict=True)]
    if len(prefixes := [key for key in declaration.keys if key.match_kind == "lpm"]) > 1:
        raise CompileError(prefixes[1].value.at, "a table can have only one lpm key. Make this one ternary.")
    if not 0 <= setting("size") < 2**31:
        raise CompileError(
            declaration.properties["size"].value.at, "a table's size must be from 0 to 2^31 - 1."
        )
    result.size, result.supports_timeout = setting("size") or result.size, bool(setting("support_timeout"))
    for position, entry in enumerate(declaration.entries or ()):
        if any(keyset.type == ty.ERROR for keyset in entry.sets):
            raise CompileError(entry.at, "on BMv2 a constant entry cannot match an error. Use if and else.")
        found = tuple(
            matches.table_match(
                _not_negative(evaluator.value(keyset)), key.match_kind, ty.bits_of(key.value.type)
            )
            for keyset, key in zip(entry.sets, declaration.keys, strict=True)
        )
        priority = entry.call.annotations.number("priority")
        result.entries.append(
            flat.Entry(found, call(entry.call), position + 1 if priority is None else priority, entry.at)
        )
    if result.entries and "implementation" in externs:
        raise CompileError(
            result.entries[0].at, "BMv2 ignores the entries of a table with an implementation."
        )
    _require_distinct(result.entries, declaration)
    for key, value in externs.items():
        assert isinstance(value, Object)
        instance = result.externs[key] = value.instance
        if key != "implementation" and instance.table:
            raise CompileError(
                value.at, f"this already belongs to {instance.table.name}. Give each table its own."
            )
        instance.table = result
    return result


def _not_negative(constant: Expression) -> Expression:
    for node in tree.walk(constant):
        if isinstance(node, tree.Literal) and node.value < 0:
            raise CompileError(node.at, "p4c takes no negative number in a table. Use bit<>, and a cast.")
    return constant


def _require_distinct(entries: list[flat.Entry], declaration: tree.Table) -> None:
    """p4c lets this pass, and then BMv2 cannot load the program."""
    seen, has_priorities = set(), any(key.match_kind not in ("exact", "lpm") for key in declaration.keys)
    for entry in entries:
        if (identity := (entry.matches, has_priorities and entry.priority)) in seen:
            raise CompileError(entry.at, "an earlier entry has the same key. Remove one.")
        seen.add(identity)


def _key(declaration: tree.Key, value: Expression, evaluator: Evaluator) -> flat.Key:
    kind = declaration.match_kind
    if kind not in matches.MATCH_KINDS:
        raise CompileError(
            value.at, f"BMv2 has no match kind {quote(kind)}.{suggest(kind, matches.MATCH_KINDS)}"
        )
    if isinstance(value, tree.Binary) and value.operator == "&" and kind != "selector":
        for field, mask in ((value.left, value.right), (value.right, value.left)):
            if is_plain_field(field) and isinstance(mask, tree.Literal) and mask.value > 0:
                return flat.Key(declaration, field, mask.value)
    field = value if is_plain_field(value) else evaluator.storage.allocate(value.at, value.type, "key")
    return flat.Key(declaration, field, None)
