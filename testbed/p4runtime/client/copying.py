"""Copies one switch's entries to another that runs the same program."""

from __future__ import annotations

from p4.v1.p4runtime_pb2 import Entity, Update

from testbed.p4.p4info import P4Info
from testbed.p4runtime.client.client import Client


def copy_entries(info: P4Info, original: Client, copy: Client) -> None:
    """Groups, sessions, members, table entries and defaults, whoever wrote them. `copy` must have none."""
    inserted = [
        Entity(packet_replication_engine_entry={kind: {}})
        for kind in ("multicast_group_entry", "clone_session_entry")
    ]
    for profile in info.action_profiles.by_id:
        inserted.append(Entity(action_profile_member={"action_profile_id": profile}))
        inserted.append(Entity(action_profile_group={"action_profile_id": profile}))
    modified = []
    for number, table in info.tables.by_id.items():
        if table.match_fields and not table.is_const_table:
            inserted.append(Entity(table_entry={"table_id": number}))
        if not table.const_default_action_id and not table.implementation_id:
            modified.append(Entity(table_entry={"table_id": number, "is_default_action": True}))
    for kind, queries in (Update.INSERT, inserted), (Update.MODIFY, modified):
        for query in queries:
            copy.write([Update(type=kind, entity=entity) for entity in original.read([query])])
