"""One embedded switch, as a control plane sees it: much as BMv2's own runtime API.

Objects go by their full names in the BMv2 JSON. Methods raise Refused for what BMv2 would refuse.
"""

from __future__ import annotations

import functools
import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from testbed.base.errors import InputError
from testbed.engine.core import binding, build
from testbed.engine.core.binding import CData
from testbed.engine.switch.arrays import CounterArray, Guard, MeterArray, Refused, RegisterArray, to_words
from testbed.engine.switch.tables import ActionProfile, MatchTable
from testbed.engine.switch.trace import TraceEvent, decode_trace
from testbed.p4.cgen import Program
from testbed.p4.cgen.translate import Translation, counting_only, translate
from testbed.p4.ir.model import words_for

T = TypeVar("T")

_COUNTS = ("received", "copies", "transmitted", "dropped", "discarded")
_WHOLE_WORD = 2**64 - 1


class Replica(NamedTuple):
    port: int
    instance: int = 0  # egress_rid


class SentDigest(NamedTuple):
    name: str
    values: tuple[int, ...]
    time_ns: int


class Drop(NamedTuple):
    """A frame that a program dropped, as it arrived."""

    time_ns: int
    port: int
    frame: bytes
    stage: str  # "ingress" or "egress"
    place: str  # of the line that last set its egress_spec, or empty


@dataclass(frozen=True)
class Anomaly:
    """Something that the program did and should not have."""

    kind: str  # "bad index", "bad division", "endless loop", "assertion" or "lost digest"
    place: str
    count: int
    text: str

    def __str__(self) -> str:
        return f"{self.place}: {self.text} ({'once' if self.count == 1 else f'{self.count:,} times'})."


class P4Switch:
    """Without a program it drops everything. Switches with one program share its compiled code."""

    def __init__(self, program: Program | None = None, *, seed: int = 0, trace: bool = False) -> None:
        self.lock: AbstractContextManager[Any] = nullcontext()  # a driver with a packet thread replaces it
        self.program: Program | None = None
        self.counted: frozenset[str] | None = None  # set before `load`: the only counters that will be read
        self._c = binding.core()
        self.address: CData = self._c.device_new(seed % 2**64)  # of its struct p4switch, for its whole life
        self._tracing = trace
        self._generation = 0
        self._members: dict[tuple[str, str], CData] = {}
        self._tables: dict[str, MatchTable] = {}
        self._profiles: dict[str, ActionProfile] = {}
        self._replicas: dict[int, CData] = {}
        if program is not None:
            self.load(program)

    def load(self, program: Program) -> None:
        """Replaces the program and all its state. Multicast groups and mirror sessions stay."""
        program = program if self.counted is None else counting_only(program, self.counted)
        translation, compiled = _compiled(program, self._tracing)
        state = self._c.state_new(compiled)
        if not state:
            raise InputError("no memory for its counters, meters and registers. Shrink them.", program.source)
        members = {member: state + compiled.offsets[n] for n, member in enumerate(translation.members)}
        guard = functools.partial(self._guarded, self._generation + 1)
        profiles = {}
        for name, profile in program.profiles.items():
            users = [table for table in program.tables.values() if table.profile == name]
            profiles[name] = ActionProfile(
                guard, profile, {n: a for table in users for n, a in table.actions.items()}
            )
        tables = {}
        for name, table in program.tables.items():
            addresses = (
                (members["table", name], members["default", name]) if ("table", name) in members else None
            )
            tables[name] = MatchTable(guard, table, profiles.get(table.profile or ""), addresses)
        with self._guard():
            self._clear_tables()
            self._c.device_load(self.address, compiled, state)
            self.program, self._members, self._tables, self._profiles = program, members, tables, profiles
            self._translation = translation
            self._generation += 1

    def close(self) -> None:
        """Frees the switch. The network that uses it must have ended."""
        if self.address:
            self._clear_tables()
            self._c.device_free(self.address)
            self.address, self.program = None, None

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

    def table(self, name: str) -> MatchTable:
        return _named(self._tables, name)

    def profile(self, name: str) -> ActionProfile:
        return _named(self._profiles, name)

    def counter(self, name: str) -> CounterArray:
        size = _named(self._loaded().counters, name).size
        return CounterArray(self._guard, self._cells("counter", name, "struct count *"), size)

    def meter(self, name: str) -> MeterArray:
        size = _named(self._loaded().meters, name).size
        return MeterArray(self._guard, self._cells("meter", name, "struct meter *"), size)

    def register(self, name: str) -> RegisterArray:
        declared = _named(self._loaded().registers, name)
        cells = self._cells("register", name, f"char(*)[{8 * words_for(declared.bits)}]")
        return RegisterArray(self._guard, cells, declared.size, declared.bits)

    def _cells(self, kind: str, name: str, pointer: str) -> CData:
        return build.ffi().cast(pointer, self._members[kind, name])

    def set_value_set(self, name: str, values: Sequence[int]) -> None:
        """Each value is the fields of the select, joined."""
        bits = _named(self._loaded().value_sets, name).bits
        if any(value >> bits for value in values):
            raise Refused("BAD_MATCH_KEY", f"a value does not fit the {bits} bits of {name}")
        address, size = self._members["value_set", name], words_for(bits)
        with self._guard():
            self._c.table_clear(address)
            for value in values:
                words = to_words(value, size) + b"\xff" * 8 * size
                self._c.table_insert(address, size, 0, 0, words, len(words))

    def set_multicast_group(self, group: int, replicas: Sequence[Replica] | None) -> None:
        """None deletes the group. An empty one absorbs packets, which is no drop."""
        words = None if replicas is None else [_replica_word(replica) for replica in replicas]
        self._set_replicas(_checked(group, 2**16), words)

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
        words += [] if group is None else [_checked(group, 2**16) | self._c.REPLICA_IS_GROUP]
        words += [] if port is None else [_checked(port, 2**16) | self._c.REPLICA_KEEPS_RID]
        self._set_replicas(self._c.MIRROR_KEY + _checked(session, 2**15), words or None)

    def _set_replicas(self, key: int, replicas: list[int] | None) -> None:
        with self._guard():
            table = self._c.device_replicas(self.address)
            if key in self._replicas:
                self._c.table_remove(table, 1, 0, self._replicas.pop(key))
            if replicas is not None:
                words = b"".join(to_words(word, 1) for word in (key, _WHOLE_WORD, len(replicas), *replicas))
                self._replicas[key] = self._c.table_insert(table, 1, 0, 0, words, len(words))

    def take_digests(self) -> list[SentDigest]:
        """Every digest since the last call, repeated ones too."""
        if self.program is None or not self.program.digests:
            return []
        declared = {digest.number: (name, digest.bits) for name, digest in self.program.digests.items()}
        digests, words = [], io.BytesIO(self._take(digests=True))

        def read(bits: int) -> int:
            return int.from_bytes(words.read(8 * words_for(bits)), "little") % 2**bits

        while number := words.read(8):
            (name, widths), time_ns = declared[int.from_bytes(number, "little")], read(64)
            digests.append(SentDigest(name, tuple(map(read, widths)), time_ns))
        return digests

    def take_trace(self) -> list[TraceEvent]:
        """The events since the last call. Without trace=True, they are only the first of log_msg's."""
        program = self._loaded()
        return decode_trace(self._take(digests=False), self._translation.events, program, self._tables)

    def take_first_drop(self) -> Drop | None:
        """The first since the last call, leaving out copies and packets that went round again."""
        with self._guard():
            taken = binding.take(self._c.device_first_drop(self.address))
        for record, frame in binding.records(taken):
            stage, place = "egress" if record.kind else "ingress", self._translation.drop_sites[record.value]
            return Drop(record.time // 1000, record.index, frame, stage, place)
        return None

    def _take(self, digests: bool) -> bytes:
        with self._guard():
            return binding.take(self._c.device_log(self.address, digests))

    def anomalies(self) -> list[Anomaly]:
        if self.program is None:
            return []
        checks = self._translation.checks
        with self._guard():
            counts = list(self._cells("anomalies", "", "uint64_t *")[0 : len(checks)])
        totals = dict.fromkeys(checks, 0)
        for check, count in zip(checks, counts, strict=True):
            totals[check] += count
        return [Anomaly(check.kind, check.place, n, check.text) for check, n in totals.items() if n]

    def counts(self) -> dict[str, int]:
        """Packets: received + copies = transmitted + dropped + discarded + those now queued."""
        with self._guard():
            return {name: getattr(self._c.device_counts(self.address), name) for name in _COUNTS}

    def process(self, port: int, frame: bytes, now_ns: int = 0, zeros: int = 0) -> list[tuple[int, bytes]]:
        """What leaves, by port, when a frame meets idle queues. It may end in zeros that are not stored."""
        length = _checked(len(frame) + _checked(zeros, 2**20), 2**20)
        with self._guard():
            log = self._c.device_process(self.address, bytes(frame), len(frame), length, port, now_ns)
            return [(record.index, sent) for record, sent in binding.records(binding.take(log))]


@functools.lru_cache(maxsize=64)
def _compiled(program: Program, tracing: bool) -> tuple[Translation, CData]:
    translation = translate(program, tracing)
    library = build.load(build.library("program", text=translation.text))
    return translation, build.ffi().addressof(library, "program")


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
