"""A program's own counters, registers and digests, as telemetry."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from p4.v1 import p4runtime_pb2

from testbed.p4.entries.entities import describe_match
from testbed.p4.p4info import Message, P4Info
from testbed.p4.programs import SwitchProgram, Watched
from testbed.p4runtime.client.cells import CellQuery
from testbed.p4runtime.client.client import Client
from testbed.runfolder.records import UserSample

RawValues = dict[Watched, Any]

_CELLS_PER_POLL = 512  # a larger object is read less often, so that polling stays cheap
_COUNTS = ("packets", "bytes")


class Registers(Protocol):
    """The side channel to registers, which P4Runtime on BMv2 cannot reach. Names are full P4 names."""

    def read_register(self, switch: str, name: str) -> Sequence[int]:
        """Every cell of a register array."""

    def write_register(self, switch: str, name: str, index: int, value: int) -> None:
        """Set one cell."""


def digest_subscription(digest: Message) -> Message:
    """The update that makes a switch send each digest at once."""
    update = p4runtime_pb2.Update(type=p4runtime_pb2.Update.INSERT)
    update.entity.digest_entry.digest_id = digest.preamble.id
    update.entity.digest_entry.config.max_list_size = 1
    return update


def digest_fields(info: P4Info, digest: Message, data: Message) -> dict[str, int]:
    """One digest's values by field name."""
    if data.HasField("bitstring"):
        return {"value": int.from_bytes(data.bitstring, "big")}
    members = data.struct.members or data.tuple.members
    names = [str(position) for position in range(len(members))]
    if digest.type_spec.HasField("struct"):
        names = [each.name for each in info.message.type_info.structs[digest.type_spec.struct.name].members]
    return {
        name: int.from_bytes(member.bitstring, "big") or int(member.bool)
        for name, member in zip(names, members, strict=True)
    }


class Watcher:
    """Reads what the user named on one switch."""

    def __init__(self, client: Client, given: SwitchProgram, registers: Registers) -> None:
        self.switch = client.name
        self.info = given.program.info
        self.objects = {
            watched: getattr(self.info, f"{watched.kind}s").by_name[watched.name] for watched in given.watched
        }
        self.queries = {
            watched: CellQuery({counter.preamble.id: range(counter.size)}, whole=True)
            for watched, counter in self.objects.items()
            if watched.kind == "counter"
        }
        self._client = client
        self._registers = registers
        self._polls = 0
        self._due = dict.fromkeys(given.watched, 0)

    def read(self, messages: Sequence[Message], final: bool) -> RawValues:
        """The objects that are due, and the digests among the stream's `messages`."""
        values = {}
        for watched, found in self.objects.items():
            if final or self._polls >= self._due[watched]:
                values[watched], cells = self._read(watched, found, messages)
                self._due[watched] = self._polls + math.ceil(cells / _CELLS_PER_POLL)
        self._polls += 1
        return values

    def _read(self, watched: Watched, found: Message, messages: Sequence[Message]) -> tuple[Any, int]:
        if watched.kind == "counter":
            return self._client.start_read(self.queries[watched])(), found.size
        if watched.kind == "register":
            return list(self._registers.read_register(self.switch, watched.name)), found.size
        if watched.kind == "digest":
            lists = [each.digest for each in messages if each.digest.digest_id == found.preamble.id]
            return [data for each in lists for data in each.data], 0
        wanted = p4runtime_pb2.Entity(table_entry={"table_id": found.direct_table_id, "counter_data": {}})
        entries = [entity.table_entry for entity in self._client.read([wanted])]
        return entries, 8 * len(entries)  # an entry costs as much to decode as several cells


class UserSeries:
    """Successive readings of one switch. Counters start from the baseline; only changes become records."""

    def __init__(self, watcher: Watcher, baseline: RawValues | None) -> None:
        self._watcher = watcher
        self._digests = 0
        self._last: dict[tuple[Watched, str, str], int] = {}
        self._baseline = {
            (watched, key, field): value
            for watched, raw in (baseline or {}).items()
            if watched.kind.endswith("counter")
            for key, field, value in self._values(watched, raw)
        }

    def advance(self, time_s: float, values: RawValues) -> Iterator[UserSample]:
        """The records of the next reading."""
        for watched, raw in values.items():
            for key, field, total in self._values(watched, raw):
                cell = watched, key, field
                value = total - self._baseline.get(cell, 0)
                if watched.kind != "digest":
                    if value == self._last.get(cell, 0):
                        continue
                    self._last[cell] = value
                yield UserSample(time_s, self._watcher.switch, watched.kind, watched.name, key, field, value)

    def _values(self, watched: Watched, raw: Any) -> Iterator[tuple[str, str, int]]:
        info, found = self._watcher.info, self._watcher.objects[watched]
        if watched.kind == "register":
            yield from ((str(index), "value", int(value)) for index, value in enumerate(raw))
        elif watched.kind == "digest":
            for data in raw:
                self._digests += 1
                yield from ((str(self._digests), *item) for item in digest_fields(info, found, data).items())
        else:
            unit = found.spec.unit
            fields = {found.spec.PACKETS: _COUNTS[:1], found.spec.BYTES: _COUNTS[1:]}.get(unit, _COUNTS)
            for key, counts in self._counts(watched, raw):
                yield from ((key, field, counts[_COUNTS.index(field)]) for field in fields)

    def _counts(self, watched: Watched, raw: Any) -> Iterator[tuple[str, Sequence[int]]]:
        if watched.kind == "counter":
            cells = self._watcher.queries[watched].decode(raw).tolist()
            yield from ((str(index), counts) for index, counts in enumerate(cells))
            return
        for entry in raw:
            key = describe_match(self._watcher.info.tables.by_id[entry.table_id], entry)
            yield key, (entry.counter_data.packet_count, entry.counter_data.byte_count)
