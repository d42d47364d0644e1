"""Ingress and egress as BMv2's JSON writes them: a graph of tables and conditions."""

from __future__ import annotations

import re

from testbed.p4.frontend.check import types as ty
from testbed.p4.frontend.emit import operands
from testbed.p4.frontend.emit.operands import Json, hexadecimal, source_info
from testbed.p4.frontend.emit.primitives import Primitives
from testbed.p4.frontend.lower import flat

_ALGORITHMS = ("crc32", "crc32_custom", "crc16", "crc16_custom", "random", "identity", "csum16", "xor16")


class Pipelines:
    """Names and ids are unique across both."""

    def __init__(self, program: flat.Program, primitives: Primitives) -> None:
        self._primitives = primitives
        declared = [table for table in program.tables if table.declaration]
        self._names = flat.Names(*(table.name for table in declared))
        self._action_names = flat.Names(
            *(action.name for table in program.tables for action in table.actions)
        )
        self._table_names: dict[flat.Table, str] = {table: table.name for table in declared}
        self._counts = {"tables": 0, "conditionals": 0, "action_profiles": 0}

    def pipeline(self, name: str, position: int, blocks: list[flat.Block]) -> Json:
        nodes: dict[str, list[Json]] = {kind: [] for kind in self._counts}
        written = set[flat.Table | flat.Instance]()

        def add(kind: str, node: Json) -> None:
            nodes[kind].append(node | {"id": self._counts[kind]})
            self._counts[kind] += 1

        if not blocks[0].primitives and blocks[0].successors == [None]:
            return {"name": name, "id": position, "init_table": None, **nodes}
        ends = {block: self._name_of_end(block) for block in blocks}
        labels = {block: self._label(block) for block in blocks if block.primitives or not ends[block]}
        starts: dict[flat.Block | None, str | None] = {None: None}
        starts.update(ends.items())
        starts |= {block: self._names.fresh(f"tbl_{label}") for block, label in labels.items()}
        for block in blocks:
            after = [starts[each] for each in block.successors]
            if block in labels:  # plain statements run as a table with one action
                action_id = self._primitives.action(labels[block], (), [flat.Block(block.primitives)])
                table = _bare_table(starts[block], {labels[block]: action_id}, [ends[block] or after[0]] * 2)
                add("tables", table | {"default_entry": _default(action_id, (), True)})
            if isinstance(block.end, flat.Branch):
                node = {
                    "name": ends[block],
                    **source_info(block.end.at),
                    "expression": operands.truth(block.end.condition),
                }
                add("conditionals", node | {"true_next": after[0], "false_next": after[1]})
            elif isinstance(block.end, flat.Apply) and block.end.table not in written:
                written.add(block.end.table)
                add("tables", self._table(block.end, after))
                if (profile := block.end.table.externs.get("implementation")) and profile not in written:
                    written.add(profile)
                    add("action_profiles", _profile(profile, block.end.table))
        return {"name": name, "id": position, "init_table": starts[blocks[0]], **nodes}

    def _label(self, block: flat.Block) -> str:
        if not block.primitives:
            return self._action_names.fresh("nothing")
        info = source_info(block.primitives[0].at)["source_info"]
        stem = re.sub(r"\W", "_", info["filename"].rpartition("/")[2].removesuffix(".p4"), flags=re.ASCII)
        return self._action_names.fresh(f"{stem}{info['line']}")

    def _name_of_end(self, block: flat.Block) -> str | None:
        if isinstance(block.end, flat.Apply):
            if block.end.table not in self._table_names:
                self._table_names[block.end.table] = self._names.fresh(block.end.table.name)
            return self._table_names[block.end.table]
        return self._names.fresh("node") if isinstance(block.end, flat.Branch) else None

    def _table(self, apply: flat.Apply, after: list[str | None]) -> Json:
        table, declaration = apply.table, apply.table.declaration
        ids = {
            each.name: self._primitives.action(each.name, each.parameters, each.blocks)
            for each in table.actions
        }
        keys = [key for key in table.keys if key.declaration.match_kind != "selector"]
        kinds = [_kind(key) for key in keys]
        written = _bare_table(self._table_names[table], ids, after) | {
            **source_info(declaration.at if declaration else apply.at),
            "key": list(map(_key, keys)),
            "match_type": next((kind for kind in ("range", "ternary", "lpm") if kind in kinds), "exact"),
            "max_size": len(table.entries) or table.size,
            "with_counters": "counters" in table.externs,
            "support_timeout": table.supports_timeout,
            "direct_meters": table.externs["meters"].name if "meters" in table.externs else None,
        }
        if apply.by_hit:
            written |= {"next_tables": {"__HIT__": after[0], "__MISS__": after[1]}, "base_default_next": None}
        if profile := table.externs.get("implementation"):
            kind = "indirect_ws" if profile.kind == "action_selector" else "indirect"
            return written | {"type": kind, "action_profile": profile.name}
        is_const = not declaration or declaration.default_is_const
        written["default_entry"] = _default(ids[table.default.action.name], table.default.data, is_const)
        if declaration and declaration.entries is not None:
            written["entries"] = [
                {
                    **source_info(entry.at),
                    "match_key": list(map(_match, keys, entry.matches)),
                    "action_entry": _call(ids[entry.call.action.name], entry.call.data),
                    "priority": entry.priority,
                }
                for entry in table.entries
            ]
        return written


def _bare_table(name: str | None, actions: dict[str, int], after: list[str | None]) -> Json:
    return {
        **{"name": name, "key": [], "match_type": "exact", "type": "simple", "max_size": 1024},
        **{"with_counters": False, "support_timeout": False, "direct_meters": None},
        **{"action_ids": list(actions.values()), "actions": list(actions)},
        **{"base_default_next": after[-1], "next_tables": dict(zip(actions, after, strict=False))},
    }


def _call(action_id: int, data: tuple[int, ...]) -> Json:
    return {"action_id": action_id, "action_data": list(map(hexadecimal, data))}


def _default(action_id: int, data: tuple[int, ...], is_const: bool) -> Json:
    return _call(action_id, data) | {"action_const": is_const, "action_entry_const": is_const}


def _kind(key: flat.Key) -> str:
    return key.declaration.match_kind.replace("optional", "ternary")


def _key(key: flat.Key) -> Json:
    mask = None if key.mask is None else hexadecimal(key.mask, ty.bits_of(key.value.type).width)
    return {
        "match_type": _kind(key),
        "name": key.declaration.name,
        "target": operands.data(key.value)["value"],
        "mask": mask,
    }


def _match(key: flat.Key, match: tuple[int, int]) -> Json:
    first, second = (hexadecimal(each, ty.bits_of(key.value.type).width) for each in match)
    forms: dict[str, Json] = {
        "exact": {"key": first},
        "ternary": {"key": first, "mask": second},
        "lpm": {"key": first, "prefix_length": match[1].bit_count()},
        "range": {"start": first, "end": second},
    }
    return {"match_type": _kind(key), **forms[_kind(key)]}


def _profile(profile: flat.Instance, table: flat.Table) -> Json:
    written = {"name": profile.name, **source_info(profile.at), "max_size": profile.arguments["size"]}
    if profile.kind == "action_selector":
        inputs = [operands.data(key.value) for key in table.keys if key.declaration.match_kind == "selector"]
        written["selector"] = {"algo": _ALGORITHMS[profile.arguments["algorithm"]], "input": inputs}
    return written
