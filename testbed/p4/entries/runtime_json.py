"""Reads the P4 tutorials' `sN-runtime.json`."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from testbed.base import extra_keys, reading, units
from testbed.base.errors import InputError
from testbed.base.reading import Fields, Node
from testbed.p4.entries import entities
from testbed.p4.entries.entry_set import EntrySet
from testbed.p4.entries.replication import Mirror, MulticastGroup, MulticastNode

_PROGRAM_KEYS = ("target", "p4info", "bmv2_json")  # they name the tutorials' build, and --p4 replaces that
_number = units.integer(0, 2**31 - 1)


def read_runtime_json(path: Path, into: EntrySet) -> None:
    """Add a file's table entries, multicast groups and clone sessions."""
    root = reading.wrap(reading.read_json(path), str(path))
    top = extra_keys.fields(root, (*_PROGRAM_KEYS, *_SECTIONS), into.notes)
    if root.value and not top.found:
        root.fields(_SECTIONS)  # another kind of file altogether: name its first key
    for section, (keys, add) in _SECTIONS.items():
        for item in top[section].items() if section in top else ():
            fields = extra_keys.fields(item, keys, into.notes)
            try:
                add(fields, into)
            except InputError as error:
                raise InputError(error.message, error.place or item.place) from None


def _add_table_entry(fields: Fields, into: EntrySet) -> None:
    table = into.info.tables.named(fields["table"].text())
    action, params = fields["action_name"].text(), _values(fields, "action_params")
    match = _values(fields, "match")
    if fields.get("default_action", units.parse_bool, False):
        if match:
            raise InputError('is a default action, so it cannot have a "match". Remove one of the two.')
        entry = entities.default_entry(into.info, table, action, params)
    else:
        entry = entities.table_entry(
            into.info, table, match, action, params, fields.get("priority", _number, 0)
        )
    into.add_entry(fields.node.place, entry)


def _add_multicast_group(fields: Fields, into: EntrySet) -> None:
    number, groups = fields["multicast_group_id"].parse(_number), into.replication.groups
    if number in groups:
        raise InputError(f"multicast group {number} was already made at {groups[number].place}. Keep one.")
    groups[number] = MulticastGroup(fields.node.place, _replicas(fields, into))


def _add_clone_session(fields: Fields, into: EntrySet) -> None:
    number, mirrors = fields["clone_session_id"].parse(_number), into.replication.mirrors
    if number in mirrors:
        raise InputError(f"mirroring session {number} was already made at {mirrors[number].place}. Keep one.")
    length_bytes = fields.get("packet_length_bytes", _number, 0)
    mirrors[number] = Mirror(fields.node.place, _replicas(fields, into), length_bytes=length_bytes)


def _replicas(fields: Fields, into: EntrySet) -> list[MulticastNode]:
    items = fields["replicas"].items()
    return [
        MulticastNode(each.get("instance", _number, 0), [each["egress_port"].parse(_number)])
        for each in (extra_keys.fields(item, ("egress_port", "instance"), into.notes) for item in items)
    ]


def _values(fields: Fields, key: str) -> dict[str, Any]:
    return {
        name.text(): [_scalar(item) for item in value.items()] if value.is_list else _scalar(value)
        for name, value in (fields[key].pairs() if key in fields else ())
    }


def _scalar(node: Node) -> str | int:
    return {"true": 1, "false": 0}.get(node.text().lower(), node.text())


_SECTIONS: dict[str, tuple[tuple[str, ...], Callable[[Fields, EntrySet], None]]] = {
    "table_entries": (
        ("table", "match", "default_action", "action_name", "action_params", "priority"),
        _add_table_entry,
    ),
    "multicast_group_entries": (("multicast_group_id", "replicas"), _add_multicast_group),
    "clone_session_entries": (("clone_session_id", "replicas", "packet_length_bytes"), _add_clone_session),
}
