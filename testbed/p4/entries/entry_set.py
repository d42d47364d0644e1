"""What a switch's files leave in it, gathered and checked as a whole."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from p4.v1 import p4runtime_pb2

from testbed.base.errors import InputError
from testbed.base.notes import Note
from testbed.p4.entries.entities import Update, entry_key, update_of
from testbed.p4.entries.handles import Handles
from testbed.p4.entries.replication import Replication
from testbed.p4.p4info import Message, P4Info
from testbed.p4.programs import Entry, QueueSetting, RegisterWrite


@dataclass
class Written:
    """A P4Runtime message or its fields, and the place that last set it."""

    place: str
    message: Message


@dataclass
class Row(Written):
    """A table entry, with the values of its direct meter and counter by their field of `p4.v1.Entity`."""

    direct: dict[str, Written] = field(default_factory=dict)


class EntrySet:
    """The state of a switch that starts empty. Only its final state is written."""

    def __init__(self, info: P4Info) -> None:
        self.info = info
        self.notes: list[Note] = []
        self.queue_settings: list[QueueSetting] = []
        self.replication = Replication()
        self.reset()

    def reset(self) -> None:
        """Forget all but the queues' settings and the mirroring sessions, as `reset_state` does."""
        self.register_writes: list[RegisterWrite] = []
        self.cells: list[Written] = []  # entities of indexed meters and counters
        # These three are by the id of a table or an action profile.
        self.rows: dict[int, Handles[Row]] = defaultdict(lambda: Handles("entry", versioned=True))
        self.members: dict[int, Handles[Written]] = defaultdict(lambda: Handles("member"))
        self.groups: dict[int, Handles[Written]] = defaultdict(lambda: Handles("group"))
        self._by_key: dict[Hashable, Row] = {}
        self.replication.reset()

    def rival_of(self, entry: Message) -> str | None:
        """The place of an earlier entry with the same match and another action."""
        earlier = None if entry.is_default_action else self._by_key.get(entry_key(entry))
        return earlier.place if earlier and earlier.message != entry else None

    def add_entry(self, place: str, entry: Message) -> None:
        """A table entry. A later default action replaces an earlier one."""
        if rival := self.rival_of(entry):
            raise InputError(f"has the same match as {rival}. Keep one.")
        key, row = entry_key(entry), Row(place, entry)
        if not entry.is_default_action:
            if key in self._by_key:
                return
            table, rows = self.info.tables.by_id[entry.table_id], self.rows[entry.table_id]
            if 0 < table.size <= len(rows):
                raise InputError(f"{table.preamble.name} is full at {table.size:,} entries. Raise its size.")
            rows.add(row)
        self._by_key[key] = row

    def remove_entry(self, table: Message, handle: int) -> None:
        """One entry, with its meter and counter."""
        del self._by_key[entry_key(self.rows[table.preamble.id].remove(handle).message)]

    def clear(self, table: Message) -> None:
        """Remove a table's entries, but not its default. Its handles start again."""
        for row in self.rows.pop(table.preamble.id, ()):
            del self._by_key[entry_key(row.message)]

    def reset_default(self, table: Message) -> None:
        """Go back to the program's default action."""
        default = p4runtime_pb2.TableEntry(table_id=table.preamble.id, is_default_action=True)
        self._by_key.pop(entry_key(default), None)

    def entries_of(self, table: Message) -> list[Message]:
        """A table's entries so far, without its default."""
        return [row.message for row in self.rows[table.preamble.id]]

    def updates(self) -> tuple[Entry, ...]:
        """Everything, in an order that a switch accepts: what entries refer to, the entries, then cells."""
        return tuple(Entry(place, update.SerializeToString()) for place, update in self._updates())

    def _updates(self) -> Iterator[tuple[str, Message]]:
        for member in (each for members in self.members.values() for each in members):
            yield member.place, Update(type=Update.INSERT, entity={"action_profile_member": member.message})
        for place, entity in self.replication.entities():
            yield place, Update(type=Update.INSERT, entity=entity)
        for group in (each for groups in self.groups.values() for each in groups):
            yield group.place, Update(type=Update.INSERT, entity={"action_profile_group": group.message})
        for row in self._by_key.values():
            yield row.place, update_of(row.message)
        for cell in self.cells:
            yield cell.place, Update(type=Update.MODIFY, entity=cell.message)
        for row in self._by_key.values():
            key = {name: getattr(row.message, name) for name in ("table_id", "match", "priority")}
            for kind, value in row.direct.items():
                entity = {kind: {"table_entry": key, **value.message}}
                yield value.place, Update(type=Update.MODIFY, entity=entity)
