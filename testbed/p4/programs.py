"""Compiled programs and what each switch gets, as data that can be pickled."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Literal

from testbed.base.notes import Note
from testbed.p4.frontend.output import NAMES, Compiler
from testbed.p4.options import ProgramOptions
from testbed.p4.p4info import P4Info

DROP_PORT = 511
PRIORITY_QUEUES = 8  # all that v1model's three bits can name
CONTROL_PRIORITY = 7  # of ACKs and congestion notices; see include/testbed/priority.p4

Level = Literal[1, 2, 3]
TelemetryKind = Literal["counter", "direct_counter", "register", "digest"]

_parse_once = lru_cache(maxsize=32)(P4Info.parse)


@dataclass(frozen=True)
class Program:
    """A compiler's output for one program."""

    name: str  # for people: "fabric", "basic.p4"
    json_path: Path
    p4info_path: Path
    json: bytes = field(repr=False)
    p4info_text: str = field(repr=False)
    level: Level  # 1: our routing include; 2: the tutorials' ipv4_lpm; 3: anything else
    has_port_counters: bool  # without them, port figures must come from elsewhere
    has_known_paths: bool  # those of the bundled hash, or of single routes
    has_control_priority: bool  # without it, ACKs wait in the data queue
    compiler: Compiler
    notes: tuple[Note, ...] = field(default=(), repr=False)  # for the user; p4c's only if it ran just now
    is_default: bool = False  # the bundled `fabric`, as it comes

    @property
    def info(self) -> P4Info:
        """The indexed P4Info."""
        return _parse_once(self.p4info_text, str(self.p4info_path))

    def cells(self, watched: Watched) -> int:
        """The size of a register or a counter; 0 for what has no indices."""
        return int(getattr(getattr(self.info, f"{watched.kind}s").by_name[watched.name], "size", 0))

    @property
    def origin(self) -> str:
        """A sentence that says which compiler made it."""
        return f"The program {self.name} was compiled by {NAMES[self.compiler]}."

    @property
    def digest(self) -> str:
        """Names this exact program in results."""
        return hashlib.sha256(self.json).hexdigest()[:16]


@dataclass(frozen=True)
class Entry:
    """One write that a user's file asks for."""

    place: str
    update: bytes  # a serialised p4.v1.Update


@dataclass(frozen=True)
class RegisterWrite:
    """A `register_write` line, which P4Runtime on BMv2 cannot carry."""

    name: str
    index: int
    value: int


@dataclass(frozen=True)
class QueueSetting:
    """A `set_queue_rate` or `set_queue_depth` line: it has one of the two values. Later lines win."""

    port: int | None  # None: every port
    priority: int | None  # None: each of the port's queues
    rate_pps: int | None  # 0: unlimited
    depth_packets: int | None
    place: str


@dataclass(frozen=True)
class Watched:
    """An object of the program that the user named as telemetry."""

    kind: TelemetryKind
    name: str  # in full


@dataclass(frozen=True)
class SwitchProgram:
    """All that one switch is given."""

    program: Program
    entries: tuple[Entry, ...] = ()
    register_writes: tuple[RegisterWrite, ...] = ()
    generate_routes: bool = True
    watched: tuple[Watched, ...] = ()
    queue_settings: tuple[QueueSetting, ...] = ()
    finals: tuple[Watched, ...] = ()  # the registers and counters that a virtual run reads at its end


@dataclass(frozen=True)
class Programs:
    """The programs of a fabric."""

    switches: Mapping[str, SwitchProgram]
    options: ProgramOptions
    controller: Path | None = None
    notes: tuple[Note, ...] = ()  # what was assumed or skipped, and the compiler's warnings
    estimator: Path | None = None

    @property
    def distinct(self) -> tuple[Program, ...]:
        """Each program once."""
        return tuple({each.program.json_path: each.program for each in self.switches.values()}.values())

    @property
    def compilers(self) -> list[Compiler]:
        """Those that made the programs; nearly always one."""
        return sorted({program.compiler for program in self.distinct})

    @property
    def has_control_priority(self) -> bool:
        """Whether ACKs pass the data queues everywhere."""
        return all(program.has_control_priority for program in self.distinct)
