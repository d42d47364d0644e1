"""One embedded switch, as a control plane sees it: much as BMv2's own runtime API.

Objects go by their full names in the BMv2 JSON. Methods raise Refused for what BMv2 would refuse.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from testbed.base.errors import InputError
from testbed.engine import native
from testbed.engine.arrays import Count, Counter, Guard, Meter, Rate, Register
from testbed.engine.native import Refused
from testbed.engine.tables import Profile, Table
from testbed.engine.trace import TraceEvent, decode_trace
from testbed.p4.cgen import Program
from testbed.p4.ir.model import words_for

__all__ = ["Anomaly", "Count", "Digest", "Rate", "Refused", "Replica", "Switch", "TraceEvent"]

T = TypeVar("T")

# As in c/switch.h, c/switch/device.h and c/switch/pipeline.h.
_COUNTS = ("received", "copies", "transmitted", "dropped", "discarded")
_MIRROR_KEY = 1 << 32
_KEEPS_RID = 1 << 32
_IS_GROUP = 1 << 33
_WHOLE_WORD = 2**64 - 1


class Replica(NamedTuple):
    port: int
    instance: int = 0  # egress_rid


class Digest(NamedTuple):
    name: str
    values: tuple[int, ...]
    time_ns: int


@dataclass(frozen=True)
class Anomaly:
    """Something that the program did and should not have."""

    kind: str  # "bad index", "bad division", "endless loop", "assertion" or "lost digest"
    place: str
    count: int
    text: str

    def __str__(self) -> str:
        return f"{self.place}: {self.text} ({'once' if self.count == 1 else f'{self.count:,} times'})."


class Switch:
    """Without a program it drops everything. Switches with one program share its compiled code."""

    def __init__(self, program: Program | None = None, *, seed: int = 0, trace: bool = False) -> None:
        self.lock: AbstractContextManager[Any] = nullcontext()  # a driver with a packet thread replaces it
        self.program: Program | None = None
        self._c = native.control()
        self.address: int = self._c.device_new(seed % 2**64)  # of its struct p4switch, for its whole life
        self._tracing = trace
        self._generation = 0
        self._members: dict[tuple[str, str], int] = {}
        self._tables: dict[str, Table] = {}
        self._profiles: dict[str, Profile] = {}
        self._replicas: dict[int, int] = {}
        if program is not None:
            self.load(program)

    def load(self, program: Program) -> None:
        """Replaces the program and all its state. Multicast groups and mirror sessions stay."""
        compiled = native.compiled(program, self._tracing)
        state = self._c.state_new(compiled.address)
        if not state:
            raise InputError(
                f"{program.source}: no memory for its counters, meters and registers. Shrink them."
            )
        members = {member: state + offset for member, offset in compiled.offsets.items()}
        guard = functools.partial(self._guarded, self._generation + 1)
        profiles = {}
        for name, profile in program.profiles.items():
            users = [table for table in program.tables.values() if table.profile == name]
            profiles[name] = Profile(
                guard, profile, {n: a for table in users for n, a in table.actions.items()}
            )
        tables = {}
        for name, table in program.tables.items():
            addresses = (
                (members["table", name], members["default", name]) if ("table", name) in members else None
            )
            tables[name] = Table(guard, table, profiles.get(table.profile or ""), addresses)
        with self._guard():
            self._clear_tables()
            self._c.device_load(self.address, compiled.address, state)
            self.program, self._members, self._tables, self._profiles = program, members, tables, profiles
            self._generation += 1

    def close(self) -> None:
        """Frees the switch. The network that uses it must have ended."""
        if self.address:
            self._clear_tables()
            self._c.device_free(self.address)
            self.address, self.program = 0, None

    def _clear_tables(self) -> None:
        for (kind, _), address in self._members.items():
            if kind in ("table", "value_set"):
                self._c.table_clear(address)

    @contextmanager
    def _guarded(self, generation: int) -> Iterator[None]:
        with self.lock:
            if not self.address or generation < self._generation:
                raise Refused("NO_PROGRAM", "the program has been replaced, or the switch closed")
            yield

    @property
    def _guard(self) -> Guard:
        return functools.partial(self._guarded, self._generation)

    def _loaded(self) -> Program:
        if self.program is None:
            raise Refused("NO_PROGRAM")
        return self.program

    def table(self, name: str) -> Table:
        return _named(self._tables, name)

    def profile(self, name: str) -> Profile:
        return _named(self._profiles, name)

    def counter(self, name: str) -> Counter:
        size = _named(self._loaded().counters, name).size
        return Counter(self._guard, self._members["counter", name], size)

    def meter(self, name: str) -> Meter:
        size = _named(self._loaded().meters, name).size
        return Meter(self._guard, self._members["meter", name], size)

    def register(self, name: str) -> Register:
        declared = _named(self._loaded().registers, name)
        return Register(self._guard, self._members["register", name], declared.size, declared.bits)

    def set_value_set(self, name: str, values: Sequence[int]) -> None:
        """Each value is the fields of the select, joined."""
        bits = _named(self._loaded().value_sets, name).bits
        if any(value >> bits for value in values):
            raise Refused("BAD_MATCH_KEY", f"a value does not fit the {bits} bits of {name}")
        address, size = self._members["value_set", name], words_for(bits)
        with self._guard():
            self._c.table_clear(address)
            for value in values:
                words = native.to_words(value, size) + b"\xff" * 8 * size
                self._c.table_insert(address, size, 0, 0, words, len(words))

    def set_multicast_group(self, group: int, replicas: Sequence[Replica]) -> None:
        """Without replicas, the group is deleted."""
        self._set_replicas(_checked(group, 2**16), [_replica_word(replica) for replica in replicas])

    def set_mirror(
        self,
        session: int,
        replicas: Sequence[Replica] | None = None,
        *,
        port: int | None = None,
        group: int | None = None,
    ) -> None:
        """Clones go to replicas, as in P4Runtime, or to a group and a port. With none, it is deleted."""
        words = [_replica_word(replica) for replica in replicas or ()]
        words += [] if group is None else [_checked(group, 2**16) | _IS_GROUP]
        words += [] if port is None else [_checked(port, 2**16) | _KEEPS_RID]
        self._set_replicas(_MIRROR_KEY + _checked(session, 2**15), words)

    def _set_replicas(self, key: int, replicas: list[int]) -> None:
        words = b"".join(native.to_words(word, 1) for word in (key, _WHOLE_WORD, len(replicas), *replicas))
        with self._guard():
            table = self._c.device_replicas(self.address)
            if key in self._replicas:
                self._c.table_remove(table, 1, 0, self._replicas.pop(key))
            if replicas:
                self._replicas[key] = self._c.table_insert(table, 1, 0, 0, words, len(words))

    def take_digests(self) -> list[Digest]:
        """Every digest since the last call, repeated ones too."""
        if self.program is None or not self.program.digests:
            return []
        declared = {digest.number: (name, digest.bits) for name, digest in self.program.digests.items()}
        digests, words = [], iter(self._take(digests=True))
        for number in words:
            (name, widths), time_ns = declared[number], next(words)
            values = (native.join_words([next(words) for _ in range(words_for(n))]) % 2**n for n in widths)
            digests.append(Digest(name, tuple(values), time_ns))
        return digests

    def take_trace(self) -> list[TraceEvent]:
        """With trace=True, the events since the last call."""
        program = self._loaded()
        events = native.compiled(program, self._tracing).translation.events
        return decode_trace(self._take(digests=False), events, program, self._tables)

    def _take(self, digests: bool) -> list[int]:
        count = ctypes.c_uint64()
        with self._guard():
            return native.read_words(self._c.device_take(self.address, digests, count), count.value)

    def anomalies(self) -> list[Anomaly]:
        if self.program is None:
            return []
        checks = native.compiled(self.program, self._tracing).translation.checks
        with self._guard():
            counts = native.read_words(self._members["anomalies", ""], len(checks))
        totals = dict.fromkeys(checks, 0)
        for check, count in zip(checks, counts, strict=True):
            totals[check] += count
        return [Anomaly(check.kind, check.place, n, check.text) for check, n in totals.items() if n]

    def counts(self) -> dict[str, int]:
        """Packets: received + copies = transmitted + dropped + discarded + those now queued."""
        with self._guard():
            return dict(zip(_COUNTS, native.read_words(self._c.device_counts(self.address), 5), strict=True))

    def process(self, port: int, frame: bytes, now_ns: int = 0, zeros: int = 0) -> list[tuple[int, bytes]]:
        """What leaves, by port, when a frame meets idle queues. It may end in zeros that are not stored."""
        sent: list[tuple[int, bytes]] = []
        send = native.SEND(lambda out, data, length: sent.append((out, ctypes.string_at(data, length))))
        length = _checked(len(frame) + _checked(zeros, 2**20), 2**20)
        with self._guard():
            self._c.device_process(self.address, bytes(frame), len(frame), length, port, now_ns, send)
        return sent


def _named(known: Mapping[str, T], name: str) -> T:
    if name not in known:
        raise Refused("INVALID_NAME", name)
    return known[name]


def _checked(value: int, limit: int) -> int:
    if not 0 <= value < limit:
        raise Refused("INVALID_INDEX", f"{value} is not between 0 and {limit - 1}")
    return value


def _replica_word(replica: Replica) -> int:
    port, instance = replica
    return _checked(port, 2**16) | _checked(instance, 2**16) << 16
