"""Reads the actions, the tables and the conditions between them."""

from __future__ import annotations

from collections.abc import Mapping

from testbed.base.errors import quote
from testbed.p4.ir import expressions as ex
from testbed.p4.ir import packing
from testbed.p4.ir.document import (
    Json,
    Unsupported,
    add_once,
    at,
    integer,
    items,
    next_node,
    number,
    source_of,
    text,
)
from testbed.p4.ir.entries import Call, Entry, Exact, Lpm, Match, Range, Ternary
from testbed.p4.ir.model import Action, Conditional, Control, Key, Parameter, Profile, Source, Table
from testbed.p4.ir.scope import Scope


class ControlReader:
    """Collects the tables and the action profiles of the controls that it reads."""

    def __init__(self, root: Json, scope: Scope, file: Source) -> None:
        self.tables: dict[str, Table] = {}
        self.profiles: dict[str, Profile] = {}
        self._scope = scope
        self._file = file
        self._actions: dict[int, Action] = {}
        self._by_name: dict[str, Action] = {}
        self._numbers: dict[tuple[str, tuple[Parameter, ...]], int] = {}
        negative = _negative_arguments(root)
        for item in items(root, "actions"):
            add_once(self._actions, item["id"], self._action(item, negative))

    def _action(self, item: Json, negative: set[tuple[str, int]]) -> Action:
        name, source = text(item["name"]), source_of(item, self._file)
        with at(source, f"action {quote(name)}"):
            parameters = self._scope.parameters = tuple(
                Parameter(
                    text(data["name"]),
                    integer(data["bitwidth"], 0, ex.MAX_VALUE_BITS, "a parameter's width"),
                    (name, position) in negative,
                )
                for position, data in enumerate(items(item, "runtime_data"))
            )
            body = tuple(self._scope.statement(primitive, source) for primitive in items(item, "primitives"))
            self._scope.parameters = ()
        action_number = self._numbers.setdefault((name, parameters), len(self._numbers) + 1)
        action = Action(name, action_number, parameters, body, source)
        self._by_name.setdefault(name, action)
        return action

    def control(self, pipeline: Json) -> Control:
        outer = source_of(pipeline, self._file)
        if items(pipeline, "action_calls"):
            raise Unsupported("actions called without a table")
        for item in items(pipeline, "action_profiles"):
            source = source_of(item, outer)
            with at(source, f"action profile {quote(item['name'])}"):
                selector = self._scope.hash_of(item["selector"], source) if "selector" in item else None
                size = integer(item["max_size"], 0, 2**32, "a size")
                add_once(self.profiles, text(item["name"]), Profile(size, selector))
        names = {item["name"]: item for key in ("tables", "conditionals") for item in items(pipeline, key)}
        nodes: dict[str, Table | Conditional] = {}
        for item in items(pipeline, "tables"):
            source = source_of(item, outer)
            with at(source, f"table {quote(item['name'])}"):
                table = nodes[item["name"]] = self._table(item, names, source)
                add_once(self.tables, table.name, table)
        for item in items(pipeline, "conditionals"):
            source = source_of(item, outer)
            with at(source, f"condition {quote(source.text or item['name'])}"):
                branches = [next_node(item.get(key), names) for key in ("true_next", "false_next")]
                condition = self._scope.value(item["expression"])
                node = Conditional(text(item["name"]), condition, branches[0], branches[1], source)
                add_once(nodes, node.name, node)
        return Control(next_node(pipeline["init_table"], names), nodes)

    def _table(self, item: Json, nodes: Mapping[str, Json], source: Source) -> Table:
        if "action_ids" in item:
            actions = {self._actions[n].name: self._actions[n] for n in item["action_ids"]}
        else:
            actions = {name: self._by_name[name] for name in item["actions"]}
        keys = tuple(self._key(key) for key in items(item, "key"))
        if sum(key.kind == "lpm" for key in keys) > 1:
            raise ValueError("it has more than one lpm key")
        after = {name: next_node(node, nodes) for name, node in item["next_tables"].items()}
        by_hit = "__HIT__" in after
        default = item.get("default_entry")
        profile = None if item["type"] == "simple" else text(item["action_profile"])
        if profile is not None and profile not in self.profiles:
            raise KeyError(profile)
        meter = item.get("direct_meters")
        if meter is not None and self._scope.meters[meter].result is None:
            raise ValueError(f"the meter {quote(meter)} is not direct")
        entries = tuple(self._entry(entry, keys, actions) for entry in items(item, "entries"))
        table = Table(
            name=text(item["name"]),
            keys=keys,
            actions=actions,
            size=len(entries) if "entries" in item else integer(item["max_size"], 0, 2**32, "a size"),
            entries=entries,
            entries_are_const="entries" in item,
            default=self._call(default, actions) if default else None,
            default_is_const=bool(default and default.get("action_entry_const")),
            profile=profile,
            has_counters=bool(item.get("with_counters")),
            has_timeouts=bool(item.get("support_timeout")),
            meter=meter,
            after_action={} if by_hit else {name: after[name] for name in actions},
            after_hit=after.get("__HIT__"),
            after_miss=after["__MISS__"] if by_hit else next_node(item.get("base_default_next"), nodes),
            source=source,
        )
        layout = packing.KeyLayout(table)
        if len({layout.pack(entry.key, entry.priority) for entry in entries}) < len(entries):
            raise ValueError("two of its entries have the same key")
        if entries and (profile or not keys):
            raise Unsupported("constant entries in a table with an action profile or without a key")
        return table

    def _key(self, item: Json) -> Key:
        kind, target = item["match_type"], item["target"]
        if kind not in ("exact", "lpm", "ternary", "range", "valid"):
            raise Unsupported(f"the match kind {quote(kind)}")
        path = [target, "$valid$"] if kind == "valid" else target
        value, bits = self._scope.field_or_validity(path)
        if isinstance(value, ex.FieldValue) and value.field.is_varbit:
            raise Unsupported("a varbit field in a key")
        integer(bits, 0, ex.MAX_VALUE_BITS, "a key's width")
        mask = ex.ones(bits) & (-1 if item.get("mask") is None else number(item["mask"]))
        masked = ex.operation("&", value, mask)
        if isinstance(value, ex.FieldValue):
            masked = ex.operation("?", ex.validity(value.header), masked, 0)
        return Key(text(item.get("name", ".".join(path))), kind, bits, mask, masked)

    def _call(self, item: Json, actions: Mapping[str, Action]) -> Call:
        action = actions[self._actions[item["action_id"]].name]
        call = Call(action.name, tuple(number(value) for value in items(item, "action_data")))
        packing.pack_call(action, call.arguments)
        return call

    def _entry(self, item: Json, keys: tuple[Key, ...], actions: Mapping[str, Action]) -> Entry:
        key = tuple(_match(match, key) for match, key in zip(item["match_key"], keys, strict=True))
        priority = integer(item.get("priority", 0), -(2**31), 2**31 - 1, "a priority")
        return Entry(key, self._call(item["action_entry"], actions), priority)


def _match(item: Json, key: Key) -> Match:
    def read(name: str) -> int:
        return number(item[name]) & ex.ones(key.bits)

    match key.kind:
        case "lpm":
            return Lpm(read("key"), integer(item["prefix_length"], 0, key.bits + 7, "a prefix length"))
        case "ternary":
            return Ternary(read("key"), read("mask"))
        case "range":
            return Range(read("start"), read("end"))
    return Exact(int(bool(item["key"])) if key.kind == "valid" else read("key"))


def _negative_arguments(root: Json) -> set[tuple[str, int]]:
    """The parameters, by action and position, to which the program's own entries pass a negative number."""
    names = {item["id"]: item["name"] for item in items(root, "actions")}
    tables = [table for pipeline in items(root, "pipelines") for table in items(pipeline, "tables")]
    calls = [entry["action_entry"] for table in tables for entry in items(table, "entries")]
    calls += [table["default_entry"] for table in tables if table.get("default_entry")]
    return {
        (names[call["action_id"]], position)
        for call in calls
        for position, value in enumerate(items(call, "action_data"))
        if str(value).startswith("-")
    }
