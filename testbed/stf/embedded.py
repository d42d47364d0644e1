"""The embedded switch as the target of a packet test: in this process, with no privileges."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from testbed.engine.switch import Anomaly, Count, P4Switch, Rate, Replica
from testbed.p4.ir.entries import Call, Entry, Member
from testbed.stf.names import Array, NamedTable
from testbed.stf.target import Frame

_GAP_NS = 10_000  # between frames, on the clock that timestamps and meters see


class Embedded:
    """See `target.Target`."""

    def __init__(self, switch: P4Switch) -> None:
        self._switch = switch
        self._now_ns = 1_000_000_000

    def send(self, port: int, frame: bytes) -> list[Frame]:
        self._now_ns += _GAP_NS
        sent = self._switch.process(port, frame, self._now_ns)
        self._switch.take_digests()
        return [Frame(*each) for each in sent]

    def trace(self) -> list[str]:
        return [str(event) for event in self._switch.take_trace()]

    def anomalies(self) -> list[Anomaly]:
        return self._switch.anomalies()

    def add(self, table: NamedTable, entry: Entry) -> int:
        assert isinstance(entry.target, Call)
        return self._switch.table(table.name).add(replace(entry, target=self._target(table, entry.target)))

    def delete(self, table: NamedTable, handle: int) -> None:
        self._switch.table(table.name).delete(handle)

    def set_default(self, table: NamedTable, call: Call) -> None:
        self._switch.table(table.name).set_default(self._target(table, call))

    def set_group(self, group: int, replicas: Sequence[Replica]) -> None:
        self._switch.set_multicast_group(group, replicas)

    def set_mirror(self, session: int, port: int | None, group: int | None) -> None:
        self._switch.set_mirror(session, port=port, group=group)

    def count(self, counter: Array, index: int) -> Count:
        if counter.table:
            return self._switch.table(counter.table).count(index)
        return self._switch.counter(counter.name).read(index, 1)[0]

    def set_count(self, counter: Array, index: int, count: Count) -> None:
        if counter.table:
            self._switch.table(counter.table).set_count(index, count)
        else:
            self._switch.counter(counter.name).write(index, count)

    def rates(self, meter: Array, index: int) -> tuple[Rate, ...]:
        return (self._switch.table(meter.table) if meter.table else self._switch.meter(meter.name)).rates(
            index
        )

    def set_rates(self, meter: Array, index: int, rates: Sequence[Rate]) -> None:
        cells = self._switch.table(meter.table) if meter.table else self._switch.meter(meter.name)
        cells.set_rates(index, rates)

    def register(self, register: Array, index: int) -> int:
        return self._switch.register(register.name).read(index, 1)[0]

    def set_registers(self, register: Array, indices: range, value: int) -> None:
        cells = self._switch.register(register.name)
        for index in indices:
            cells.write(index, value)

    def _target(self, table: NamedTable, call: Call) -> Call | Member:
        return Member(self._switch.profile(table.profile).add_member(call)) if table.profile else call
