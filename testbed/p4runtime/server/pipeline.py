"""One loaded program as P4Runtime sees it: hands each entity to the part that serves it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from p4.config.v1 import p4info_pb2 as p4info
from p4.v1 import p4runtime_pb2 as pb

from testbed.base.protobuf import varint
from testbed.engine.switch import P4Switch, Refused
from testbed.p4runtime.server.counters import Counters
from testbed.p4runtime.server.digests import Digests
from testbed.p4runtime.server.meters import Meters
from testbed.p4runtime.server.packets import ControllerHeader
from testbed.p4runtime.server.profiles import ActionProfile
from testbed.p4runtime.server.replication import Replication
from testbed.p4runtime.server.status import Code, StatusError, by_id, by_id_or_all, from_switch, invalid
from testbed.p4runtime.server.tables import TableService
from testbed.p4runtime.server.values import Actions

_UPDATE_TYPES = (pb.Update.INSERT, pb.Update.MODIFY, pb.Update.DELETE)


@dataclass(frozen=True)
class _Cells:
    """Neighbouring entities of a read that name cells of one counter, or with None the whole of it."""

    counter_id: int
    indices: list[int] | None


Query = Sequence[pb.Entity | _Cells]


def to_query(entities: Iterable[pb.Entity]) -> Query:
    """The entities of a read, with those for one counter merged."""
    query: list[pb.Entity | _Cells] = []
    for entity in entities:
        if not entity.HasField("counter_entry"):
            query.append(entity)
            continue
        counter_id = entity.counter_entry.counter_id
        indices = [entity.counter_entry.index.index] if entity.counter_entry.HasField("index") else None
        last = query[-1] if query else None
        if (
            counter_id
            and indices
            and isinstance(last, _Cells)
            and last.counter_id == counter_id
            and last.indices
        ):
            last.indices.extend(indices)
        else:
            query.append(_Cells(counter_id, indices))
    return query


@lru_cache(maxsize=1024)
def parse_read(request: bytes) -> tuple[int, Query]:
    """The device id and the query of a ReadRequest. A poller sends the same bytes each time."""
    message = pb.ReadRequest.FromString(request)
    return message.device_id, to_query(message.entities)


class Pipeline:
    """The P4Runtime state of one program on one switch."""

    def __init__(self, info: p4info.P4Info, switch: P4Switch, clock: Callable[[], int]) -> None:
        actions = Actions(info)
        self._profiles = {}
        for profile in info.action_profiles:
            users = [table for table in info.tables if table.implementation_id == profile.preamble.id]
            allowed = {action.id for table in users for action in table.action_refs}
            self._profiles[profile.preamble.id] = ActionProfile(profile, allowed, actions, switch)
        self._tables = {
            table.preamble.id: TableService(
                table, info, actions, self._profiles.get(table.implementation_id), switch, clock
            )
            for table in info.tables
        }
        self._meters = Meters(info, switch)
        self.counters = Counters(info, switch)
        self.replication = Replication(switch)
        self.digests = Digests(info, switch)
        self.packet_in = ControllerHeader(info, "packet_in")
        self.packet_out = ControllerHeader(info, "packet_out")

    def write(self, updates: Iterable[pb.Update]) -> None:
        """Try every update, and raise with the result of each if any was refused (section 13.2)."""
        results: list[StatusError | None] = []
        for update in updates:
            try:
                self._write(update.type, update.entity)
                results.append(None)
            except StatusError as error:
                results.append(error)
            except Refused as refusal:
                results.append(from_switch(refusal))
        if refused := [result for result in results if result is not None]:
            message = (
                f"{len(refused)} of {len(results)} updates were refused; the first: {refused[0].details()}"
            )
            raise StatusError(Code.UNKNOWN, message, results)

    def read(self, query: Query) -> bytes:
        """A serialised ReadResponse."""
        entities: list[bytes] = []
        for item in query:
            if isinstance(item, _Cells):
                entities += self.counters.read(item.counter_id, item.indices)
            else:
                entities += (entity.SerializeToString() for entity in self._read(item))
        return b"".join([b"\x0a" + varint(len(entity)) + entity for entity in entities])

    def idle_entries(self) -> list[pb.TableEntry]:
        """The entries whose idle timeout has passed."""
        return [entry for table in self._tables.values() if table.ages for entry in table.idle_entries()]

    def state(self) -> list[pb.Update]:
        """The updates that give another pipeline this one's forwarding state."""
        inserted = self.replication.entries()
        for profile in self._profiles.values():
            inserted += profile.members_and_groups()
        for table in self._tables.values():
            inserted += table.written_entries()
        cells = to_query([pb.Entity(meter_entry=pb.MeterEntry()), pb.Entity(counter_entry=pb.CounterEntry())])
        modified = pb.ReadResponse.FromString(self.read(cells)).entities
        return [pb.Update(type=pb.Update.INSERT, entity=entity) for entity in inserted] + [
            pb.Update(type=pb.Update.MODIFY, entity=entity) for entity in modified
        ]

    def _write(self, update_type: int, entity: pb.Entity) -> None:
        kind = _served_kind(entity)
        message = getattr(entity, kind)
        if update_type not in _UPDATE_TYPES:
            raise invalid("the update needs a type: INSERT, MODIFY or DELETE")
        if kind == "table_entry":
            by_id(self._tables, message.table_id, "table").write(update_type, message)
        elif kind == "action_profile_member":
            by_id(self._profiles, message.action_profile_id, "action profile").write_member(
                update_type, message
            )
        elif kind == "action_profile_group":
            by_id(self._profiles, message.action_profile_id, "action profile").write_group(
                update_type, message
            )
        elif kind == "direct_counter_entry":
            by_id(self._tables, message.table_entry.table_id, "table").write_counter(update_type, message)
        elif kind == "direct_meter_entry":
            by_id(self._tables, message.table_entry.table_id, "table").write_meter(update_type, message)
        elif kind == "counter_entry":
            self.counters.write(update_type, message)
        elif kind == "meter_entry":
            self._meters.write(update_type, message)
        elif kind == "digest_entry":
            self.digests.write(update_type, message)
        else:
            self.replication.write(update_type, message)

    def _read(self, entity: pb.Entity) -> Iterator[pb.Entity]:
        kind = _served_kind(entity)
        wanted = getattr(entity, kind)
        if kind == "table_entry":
            for table in by_id_or_all(self._tables, wanted.table_id, "table"):
                yield from table.read(wanted)
        elif kind == "action_profile_member":
            for profile in by_id_or_all(self._profiles, wanted.action_profile_id, "action profile"):
                yield from profile.read_members(wanted.member_id)
        elif kind == "action_profile_group":
            for profile in by_id_or_all(self._profiles, wanted.action_profile_id, "action profile"):
                yield from profile.read_groups(wanted.group_id)
        elif kind == "direct_counter_entry":
            yield from self._owner(wanted).read_counters(wanted.table_entry)
        elif kind == "direct_meter_entry":
            yield from self._owner(wanted).read_meters(wanted.table_entry)
        elif kind == "meter_entry":
            yield from self._meters.read(wanted)
        elif kind == "digest_entry":
            yield from self.digests.read(wanted)
        else:
            yield from self.replication.read(wanted)

    def _owner(self, wanted: pb.DirectCounterEntry | pb.DirectMeterEntry) -> TableService:
        if wanted.HasField("table_entry") and wanted.table_entry.table_id == 0:
            raise StatusError(Code.UNIMPLEMENTED, "as on BMv2, direct resources are read one table at a time")
        return by_id(self._tables, wanted.table_entry.table_id, "table")


def _served_kind(entity: pb.Entity) -> str:
    kind: str | None = entity.WhichOneof("entity")
    if kind is None:
        raise invalid("the entity is empty")
    if kind in ("register_entry", "value_set_entry", "extern_entry"):
        raise StatusError(Code.UNIMPLEMENTED, f"as on BMv2, P4Runtime does not serve a {kind}")
    return kind
