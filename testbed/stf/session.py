"""Carries out the statements of a packet test on a switch, and records what happened."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from dataclasses import dataclass, field

from testbed.base.errors import Error, InputError, RunError, quote, suggest
from testbed.engine.switch import Count, Rate, Refused, Replica
from testbed.stf.names import Array, NamedTable, Names
from testbed.stf.script import Add, CheckCounter, Command, Line, Packet, SetDefault
from testbed.stf.target import Frame, Target

MAX_ID = 2**15 - 1  # of a multicast group or a mirroring session
_FATAL = ("assertion", "endless loop")  # these end or hang BMv2, so they fail a test on either switch
_RELATIONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


@dataclass(frozen=True)
class Exchange:
    """One `packet` statement, and all that the switch sent for it, port by port."""

    place: str
    packet: Packet
    sent: tuple[Frame, ...]
    trace: tuple[str, ...]


@dataclass
class Record:
    """What a switch did. Each text starts with its place in the file."""

    exchanges: list[Exchange] = field(default_factory=list)
    readings: list[str] = field(default_factory=list)  # of counter_read, register_read and the like
    failures: list[str] = field(default_factory=list)  # of check_counter and no_packet
    warnings: list[str] = field(default_factory=list)


def play(lines: Iterable[Line], names: Names, target: Target) -> Record:
    """Run the statements in order. Each packet is done with before the next statement."""
    session = _Session(names, target)
    for line in lines:
        try:
            session.execute(line)
        except Refused as refusal:  # p4c's runner goes on too, and tests exist that count on it
            session.record.warnings.append(f"{line.place}: the switch refused this line: {refusal}")
        except Error as error:
            kind = InputError if isinstance(error, InputError) else RunError
            raise kind(str(error), line.place) from None
    record = session.record
    for anomaly in target.anomalies():
        (record.failures if anomaly.kind in _FATAL else record.warnings).append(str(anomaly))
    return record


def _within(what: str, value: int, most: int) -> int:
    if value > most:
        raise InputError(f"the {what} {quote(hex(value) if value >> 64 else value)} is not from 0 to {most}.")
    return value


class _Session:
    def __init__(self, names: Names, target: Target) -> None:
        self.record = Record()
        self._names = names
        self._target = target
        self._place = ""
        self._added: list[tuple[NamedTable, int]] = []
        self._labels: dict[str, tuple[NamedTable, int]] = {}
        self._nodes: list[list[Replica]] = []
        self._groups: dict[int, list[int]] = {}  # each one's nodes
        self._mirrors: dict[int, str] = {}

    def execute(self, line: Line) -> None:
        statement, self._place = line.statement, line.place
        if isinstance(statement, Packet):
            sent = tuple(
                sorted(self._target.send(statement.port, statement.frame), key=lambda each: each.port)
            )
            self.record.exchanges.append(Exchange(line.place, statement, sent, tuple(self._target.trace())))
        elif isinstance(statement, Add):
            table = self._names.table(statement.table)
            self._added.append((table, self._target.add(table, table.entry(statement))))
            if statement.label:
                self._labels[statement.label] = self._added[-1]
        elif isinstance(statement, SetDefault):
            table = self._names.table(statement.table)
            self._target.set_default(table, table.call(statement.call))
        elif isinstance(statement, CheckCounter):
            self._check_counter(statement)
        elif isinstance(statement, Command) and statement.verb != "wait":
            family = statement.verb.partition("_")[0]
            handlers = {
                "counter": self._counter,
                "mc": self._multicast,
                "meter": self._meter,
                "mirroring": self._mirroring,
                "no": self._no_packet,
                "register": self._register,
                "remove": self._remove_all,
            }
            handlers[family](statement)

    def _show(self, text: str) -> None:
        self.record.readings.append(f"{self._place}: {text}")

    def _index(self, array: Array, index: int) -> int:
        return _within("index", index, 2**31 - 1 if array.table else array.size - 1)

    def _count(self, counter: Array, index: int, label: object) -> tuple[Count, str]:
        count = self._target.count(counter, self._index(counter, index))
        return count, f"{counter.name}[{label}] has {count.packets} packets and {count.bytes} bytes"

    def _check_counter(self, check: CheckCounter) -> None:
        counter, index = self._names.array("counter", check.counter), check.index
        if isinstance(index, str):
            labels = {
                label: entry[1] for label, entry in self._labels.items() if entry[0].name == counter.table
            }
            if index not in labels:
                raise InputError(
                    f"no entry of {counter.name} has the label {quote(index)}.{suggest(index, labels)}"
                )
            index = labels[index]
        count, text = self._count(counter, index, check.index)
        if check.unit is None:
            self._show(text)
        elif not _RELATIONS[check.relation](getattr(count, check.unit), check.value):
            self.record.failures.append(
                f"{self._place}: expected {check.unit} {check.relation} {check.value}, but {text}"
            )

    def _counter(self, command: Command) -> None:
        counter = self._names.array("counter", command.name)
        index, *values = command.numbers
        if values:
            count = Count(*(_within("count", value, 2**63 - 1) for value in values))
            self._target.set_count(counter, self._index(counter, index), count)
        else:
            self._show(self._count(counter, index, index)[1])

    def _register(self, command: Command) -> None:
        register = self._names.array("register", command.name)
        if command.verb == "register_reset":
            self._target.set_registers(register, range(register.size), 0)
            return
        index = self._index(register, command.numbers[0])
        if command.verb == "register_write":
            value = _within("value", command.numbers[1], 2 ** min(register.bits, 64) - 1)
            self._target.set_registers(register, range(index, index + 1), value)
        else:
            self._show(f"{register.name}[{index}] is {self._target.register(register, index)}")

    def _meter(self, command: Command) -> None:
        meter = self._names.array("meter", command.name)
        indices = [self._index(meter, index) for index in command.numbers] or range(meter.size)
        if command.verb == "meter_get_rates":
            rates = self._target.rates(meter, indices[0])
            text = " ".join(f"{rate.per_second / 1e6:g}:{rate.burst}" for rate in rates)
            self._show(f"{meter.name}[{indices[0]}] is {text or 'not configured'}")
            return
        if len(command.rates) != 2 or command.rates[0][0] > command.rates[1][0]:
            raise InputError(
                "a meter takes two RATE:BURST pairs: the committed one, then a peak one no slower."
            )
        wanted = [Rate(per_us * 1e6, _within("burst", burst, 2**31 - 1)) for per_us, burst in command.rates]
        for index in indices:
            self._target.set_rates(meter, index, wanted)

    def _multicast(self, command: Command) -> None:
        first, *rest = command.numbers
        changed = []
        if command.verb == "mc_mgrp_create":
            self._groups.setdefault(_within("group", first, MAX_ID), [])
        elif command.verb == "mc_node_create":
            self._nodes.append(
                [Replica(port, _within("RID", first, 2**16 - 1)) for port in sorted(set(rest))]
            )
        elif command.verb == "mc_node_update":
            instance = self._nodes[self._node(first)][0].instance
            self._nodes[first] = [Replica(port, instance) for port in sorted(set(rest))]
            changed = [group for group, nodes in self._groups.items() if first in nodes]
        elif first in self._groups:
            self._groups[first].append(self._node(rest[0]))
            changed = [first]
        else:
            raise InputError(f"there is no multicast group {quote(first)}. Make it with mc_mgrp_create.")
        for group in changed:
            self._target.set_group(
                group, [each for node in self._groups[group] for each in self._nodes[node]]
            )

    def _node(self, node: int) -> int:
        if node >= len(self._nodes):
            raise InputError(f"there is no node {quote(node)}. mc_node_create numbers its nodes from 0.")
        return node

    def _mirroring(self, command: Command) -> None:
        session = _within("session", command.numbers[0], MAX_ID)
        if command.verb == "mirroring_get":
            self._show(f"session {session} goes {self._mirrors.get(session, 'nowhere')}")
            return
        port = command.numbers[1] if command.verb == "mirroring_add" else None
        group = _within("group", command.numbers[1], MAX_ID) if command.verb == "mirroring_add_mc" else None
        self._target.set_mirror(session, port, group)
        self._mirrors[session] = (
            f"to port {port}" if port is not None else f"to group {group}" if group is not None else "nowhere"
        )

    def _no_packet(self, command: Command) -> None:
        if not self.record.exchanges:
            raise InputError("no_packet says that the packet before it is dropped, and there is none.")
        if sent := self.record.exchanges[-1].sent:
            ports = ", ".join(str(frame.port) for frame in sent)
            self.record.failures.append(
                f"{self._place}: expected no packet, but the switch sent one on port {ports}"
            )

    def _remove_all(self, command: Command) -> None:
        self._labels.clear()
        while self._added:
            self._target.delete(*self._added.pop())
