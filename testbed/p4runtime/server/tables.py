"""Table entries, with their direct counters, direct meters and idle timeouts (specification, section 9.1)."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from p4.config.v1 import p4info_pb2 as p4info
from p4.v1 import p4runtime_pb2 as pb

from testbed.engine import switch as engine
from testbed.p4.ir.entries import Call, Entry, Target
from testbed.p4runtime.server.counters import written_count
from testbed.p4runtime.server.meters import to_config, to_rates, written_rates
from testbed.p4runtime.server.profiles import ActionProfile
from testbed.p4runtime.server.status import Code, StatusError, check_presence, invalid
from testbed.p4runtime.server.values import Actions, KeyFormat


@dataclass(frozen=True)
class _Row:
    """What a controller wrote, with the parts that the switch does not keep."""

    entry: Entry
    metadata: bytes
    controller_metadata: int
    idle_timeout_ns: int
    written_ns: int


class TableService:
    """One table of a loaded program."""

    def __init__(
        self,
        table: p4info.Table,
        info: p4info.P4Info,
        actions: Actions,
        profile: ActionProfile | None,
        switch: engine.P4Switch,
        clock: Callable[[], int],
    ) -> None:
        self._info = table
        self._id, self._name = table.preamble.id, table.preamble.name
        self._key = KeyFormat(table)
        self._scopes = {action.id: action.scope for action in table.action_refs}
        self._counter = next((c for c in info.direct_counters if c.direct_table_id == self._id), None)
        self._has_meter = any(meter.direct_table_id == self._id for meter in info.direct_meters)
        self._actions = actions
        self._profile = profile
        self._switch = switch
        self._clock = clock
        self._rows: dict[int, _Row] = {}  # by handle; the program's own entries have none
        self._default = pb.TableEntry()  # its metadata
        self.ages = table.idle_timeout_behavior == p4info.Table.NOTIFY_CONTROL

    @property
    def _table(self) -> engine.MatchTable:
        return self._switch.table(self._name)

    def write(self, update_type: int, message: pb.TableEntry) -> None:
        """Insert, modify or delete an entry, or modify the default one."""
        if message.HasField("time_since_last_hit"):
            raise invalid("time_since_last_hit can only be read")
        if message.is_default_action:
            self._write_default(update_type, message)
            return
        key, priority = self._key.decode(message)
        if self._info.is_const_table:
            raise StatusError(Code.PERMISSION_DENIED, f"the entries of {self._name} are constant")
        handle = self._table.find(key, priority)
        if update_type == pb.Update.DELETE:
            check_presence(update_type, handle in self._rows, "the entry")
            assert handle is not None
            self._table.delete(handle)
            self._release(self._rows.pop(handle).entry.target)
            return
        self._check_extras(message)
        entry = Entry(key, self._target(message), priority)
        try:
            check_presence(update_type, handle in self._rows, "the entry")
            if update_type == pb.Update.MODIFY and handle is not None:
                self._table.modify(handle, entry.target)
                self._release(self._rows[handle].entry.target)
            else:
                handle = self._table.add(entry)
        except (StatusError, engine.Refused):
            self._release(entry.target)
            raise
        self._keep(handle, entry, message)

    def read(self, wanted: pb.TableEntry) -> Iterator[pb.Entity]:
        """The default entry, the entry with a key, or all but the default one."""
        with_age = wanted.HasField("time_since_last_hit")
        if with_age and (wanted.is_default_action or not self.ages):
            raise invalid(f"these entries of {self._name} have no idle timeout, so no time_since_last_hit")
        if wanted.is_default_action:
            yield pb.Entity(table_entry=self._read_default())
            return
        for handle, entry in self._select(wanted):
            message = self._identify(entry)
            self._encode_target(entry.target, message.action)
            if self._counter is not None and wanted.HasField("counter_data"):
                message.counter_data.CopyFrom(self._count(handle))
            if self._has_meter and wanted.HasField("meter_config"):
                message.MergeFrom(pb.TableEntry(meter_config=to_config(self._table.rates(handle))))
            if row := self._rows.get(handle):
                message.MergeFrom(_extras(row))
                if with_age:
                    message.time_since_last_hit.SetInParent()
                    message.time_since_last_hit.elapsed_ns = (
                        self._idle_ns(handle) if row.idle_timeout_ns else 0
                    )
            yield pb.Entity(table_entry=message)

    def written_entries(self) -> list[pb.Entity]:
        """The entries that controllers wrote."""
        return list(self.read(pb.TableEntry())) if self._rows else []

    def write_counter(self, update_type: int, message: pb.DirectCounterEntry) -> None:
        """Set or clear an entry's counter."""
        self._set_count(update_type, self._direct_handle(message.table_entry, "counter"), message.data)

    def read_counters(self, wanted: pb.TableEntry) -> Iterator[pb.Entity]:
        """The counter of one entry, or of all."""
        for handle, message in self._select_direct(wanted, "counter"):
            entry = pb.DirectCounterEntry(table_entry=message, data=self._count(handle))
            yield pb.Entity(direct_counter_entry=entry)

    def write_meter(self, update_type: int, message: pb.DirectMeterEntry) -> None:
        """Configure or reset an entry's meter."""
        handle = self._direct_handle(message.table_entry, "meter")
        self._table.set_rates(handle, written_rates(update_type, message))

    def read_meters(self, wanted: pb.TableEntry) -> Iterator[pb.Entity]:
        """The meter of one entry, or of all."""
        for handle, message in self._select_direct(wanted, "meter"):
            entry = pb.DirectMeterEntry(table_entry=message, config=to_config(self._table.rates(handle)))
            yield pb.Entity(direct_meter_entry=entry)

    def idle_entries(self) -> Iterator[pb.TableEntry]:
        """The entries that no packet has hit for their whole timeout."""
        for handle, row in self._rows.items():
            if 0 < row.idle_timeout_ns <= self._idle_ns(handle):
                message = self._identify(row.entry)
                message.MergeFrom(_extras(row))
                yield message

    def _target(self, message: pb.TableEntry) -> Target:
        if not message.HasField("action"):
            raise invalid("the entry has no action")
        if self._profile:
            return self._profile.acquire(message.action)
        if not message.action.HasField("action"):
            raise invalid(f"{self._name} has no action profile, so its entries need a plain action")
        call = self._actions.decode(message.action.action)
        scope = self._scopes.get(message.action.action.action_id)
        if scope is None:
            raise invalid(f"{call.action} is not an action of {self._name}")
        if scope == p4info.ActionRef.TABLE_ONLY and message.is_default_action:
            raise StatusError(Code.PERMISSION_DENIED, f"{call.action} cannot be the default action")
        if scope == p4info.ActionRef.DEFAULT_ONLY and not message.is_default_action:
            raise StatusError(Code.PERMISSION_DENIED, f"{call.action} can only be the default action")
        return call

    def _release(self, target: Target) -> None:
        if self._profile:
            self._profile.release(target)

    def _check_extras(self, message: pb.TableEntry) -> None:
        if message.HasField("counter_data"):
            self._require("counter")
        if message.HasField("meter_config"):
            self._require("meter")
            to_rates(message.meter_config)
        if message.idle_timeout_ns < 0:
            raise invalid("idle_timeout_ns cannot be negative")
        if message.idle_timeout_ns and not self.ages:
            raise invalid(f"{self._name} has no idle timeouts; set support_timeout in the program")

    def _keep(self, handle: int, entry: Entry, message: pb.TableEntry) -> None:
        self._rows[handle] = _Row(
            entry, message.metadata, message.controller_metadata, message.idle_timeout_ns, self._clock()
        )
        if message.HasField("counter_data"):
            self._table.set_count(handle, engine.Count(0, 0))
            self._set_count(pb.Update.MODIFY, handle, message.counter_data)
        if message.HasField("meter_config"):
            self._table.set_rates(handle, to_rates(message.meter_config))

    def _write_default(self, update_type: int, message: pb.TableEntry) -> None:
        if update_type != pb.Update.MODIFY:
            raise invalid("the default entry always exists; use MODIFY, with no action to reset it")
        if message.match or message.priority:
            raise invalid("the default entry has no match key and no priority")
        if self._profile:
            raise invalid(f"{self._name} has an action profile, so its default entry cannot change")
        if self._info.const_default_action_id:
            raise StatusError(Code.PERMISSION_DENIED, f"the default action of {self._name} is constant")
        self._check_extras(message)
        self._default.Clear()
        self._table.set_default(self._target(message) if message.HasField("action") else None)
        if message.HasField("action"):
            self._default.metadata = message.metadata
            self._default.controller_metadata = message.controller_metadata

    def _read_default(self) -> pb.TableEntry:
        message = pb.TableEntry(table_id=self._id, is_default_action=True)
        message.MergeFrom(self._default)
        if target := self._table.default():
            self._encode_target(target, message.action)
        return message

    def _select(self, wanted: pb.TableEntry) -> list[tuple[int, Entry]]:
        if not wanted.match:
            return list(self._table.entries().items())
        handle = self._table.find(*self._key.decode(wanted))
        if handle is None:
            return []
        return [(handle, self._rows[handle].entry if handle in self._rows else self._table.entries()[handle])]

    def _identify(self, entry: Entry) -> pb.TableEntry:
        message = pb.TableEntry(table_id=self._id)
        self._key.encode(entry.key, entry.priority, message)
        return message

    def _encode_target(self, target: Target, action: pb.TableAction) -> None:
        if isinstance(target, Call):
            self._actions.encode(target, action.action)
        elif self._profile:
            self._profile.encode(target, action)

    def _idle_ns(self, handle: int) -> int:
        return self._clock() - max(self._rows[handle].written_ns, self._table.last_hit_ns(handle) or 0)

    def _require(self, resource: str) -> None:
        if not (self._has_meter if resource == "meter" else self._counter is not None):
            raise invalid(f"{self._name} has no direct {resource}")

    def _direct_handle(self, message: pb.TableEntry, resource: str) -> int:
        self._require(resource)
        if message.is_default_action:
            raise StatusError(Code.UNIMPLEMENTED, f"as on BMv2, the default entry has no direct {resource}")
        handle = self._table.find(*self._key.decode(message))
        if handle is None or handle not in self._rows:
            raise invalid(f"no controller has written an entry with this key to {self._name}")
        return handle

    def _select_direct(self, wanted: pb.TableEntry, resource: str) -> list[tuple[int, pb.TableEntry]]:
        if wanted.match or wanted.is_default_action:
            return [(self._direct_handle(wanted, resource), wanted)]
        self._require(resource)
        return [(handle, self._identify(entry)) for handle, entry in self._table.entries().items()]

    def _count(self, handle: int) -> pb.CounterData:
        packets, size_bytes = (value - (value >> 63 << 64) for value in self._table.count(handle))  # as int64
        return pb.CounterData(packet_count=packets, byte_count=size_bytes)

    def _set_count(self, update_type: int, handle: int, data: pb.CounterData) -> None:
        assert self._counter is not None
        old = self._table.count(handle)
        self._table.set_count(handle, written_count(update_type, data, self._counter.spec.unit, old))


def _extras(row: _Row) -> pb.TableEntry:
    return pb.TableEntry(
        metadata=row.metadata,
        controller_metadata=row.controller_metadata,
        idle_timeout_ns=row.idle_timeout_ns,
    )
