"""What the parts of the translator share while they write one C file: names, checks and trace events."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from testbed.p4.cgen.placement import SHARED, Usage
from testbed.p4.ir.document import Unsupported
from testbed.p4.ir.expressions import MAX_VALUE_BITS
from testbed.p4.ir.model import Program, Source, words_for

PARAMETERS = "struct state *state, struct phv *phv"
INNER_PARAMETERS = f"{PARAMETERS}, struct locals *locals"  # of actions and hashes


@dataclass(frozen=True)
class Check:
    """A place where a program can go wrong as it runs. The switch counts how often it does."""

    kind: str
    text: str
    place: str


@dataclass(frozen=True)
class Event:
    """A line of a trace. The values, each of so many words, go between the pieces of text."""

    kind: str
    pieces: tuple[str, ...]
    value_words: tuple[int, ...]
    place: str
    table: str = ""  # for a hit, whose value is the entry's handle
    fields: tuple[tuple[str, int], ...] = ()  # each value's name and width


class Node(Protocol):
    @property
    def successors(self) -> list[str | None]: ...


class Unit:
    def __init__(self, program: Program, tracing: bool, known: Usage) -> None:
        self.program = program
        self.tracing = tracing
        self.known = known
        self.usage = Usage()
        self.stage = SHARED  # or "parse", "ingress" or "egress"
        self.source = Source(program.source)  # of what is being written
        self.checks: list[Check] = []
        self.repeats: list[str] = []  # the places that send a packet round again
        self.drop_sites = [""]  # the places that mark a packet to be dropped, from 1
        self.events: list[Event] = []
        self.functions: list[str] = []  # each after those that it calls
        self.wide_words = 2
        self._names: dict[tuple[str, object], str] = {}
        self._taken: set[str] = set()

    def name(self, kind: str, p4_name: str, identity: object = None) -> str:
        """A C identifier that recalls the P4 name, and is always the same for the same thing."""
        key = kind, p4_name if identity is None else identity
        if key not in self._names:
            name = base = f"{kind}__{re.sub('[^A-Za-z0-9]+', '_', p4_name).strip('_')[-60:]}"
            if name in self._taken:
                name = f"{base}__{len(self._taken)}"
            self._taken.add(name)
            self._names[key] = name
        return self._names[key]

    def is_named(self, kind: str, identity: object) -> bool:
        return (kind, identity) in self._names

    def member(self, kind: str, p4_name: str) -> str:
        return f"state->{self.name(kind, p4_name)}"

    def check(self, kind: str, text: str) -> str:
        """A pointer to a new count of failures."""
        self.checks.append(Check(kind, text, self.source.place))
        return f"&state->anomalies[{len(self.checks) - 1}]"

    def need_wide(self, bits: int) -> None:
        if bits > MAX_VALUE_BITS + 2:
            raise Unsupported(f"values of over {MAX_VALUE_BITS:,} bits")
        self.wide_words = max(self.wide_words, words_for(bits))

    def event(
        self,
        kind: str,
        pieces: Sequence[str],
        value_words: Sequence[int] = (),
        table: str = "",
        fields: Sequence[tuple[str, int]] = (),
    ) -> int:
        place = self.source.place
        self.events.append(Event(kind, tuple(pieces), tuple(value_words), place, table, tuple(fields)))
        return len(self.events) - 1

    def trace(self, kind: str, text: str) -> list[str]:
        """A statement that records an event without values, if this is the tracing build."""
        return [f"trace_event(state->device, {self.event(kind, [text])}, 0);"] if self.tracing else []

    def define(self, signature: str, body: Iterable[str], source: Source | None = None) -> None:
        heading = [comment(source)] if source else []
        self.functions.append("\n".join([*heading, *block(signature, body)]))

    def define_stage(self, signature: str, body: Iterable[str]) -> None:
        """Ends the current stage with a function that has its own local metadata."""
        self.define(signature, ["struct locals locals[1] = {0};", *body])
        self.stage = SHARED


def comment(source: Source) -> str:
    """Only plain characters, and never two that could end the comment or join lines."""
    text = re.sub(r"[^ -~]|\\|\?(?=\?)", "_", f"{source.place} {source.text[:100]}".strip())
    return f"/* {text.replace('*/', '* /').replace('/*', '/ *')} */"


def block(opening: str, body: Iterable[str]) -> list[str]:
    return [f"{opening} {{".lstrip(), *(f"    {line}" for line in body), "}"]


def declaration(opening: str, body: Iterable[str], name: str = "") -> list[str]:
    """A struct, an enum or an initialised array."""
    return [*block(opening, body)[:-1], f"}} {name};" if name else "};\n"]


def enumeration(names: Iterable[str]) -> list[str]:
    return declaration("enum", (f"{name}," for name in names))


def word(value: int) -> str:
    """The low 64 bits, as a C constant."""
    value &= 2**64 - 1
    return f"{value}ull" if value < 1024 else f"{value:#x}ull"


def words(value: int, count: int) -> str:
    """As a C array, the least significant first."""
    return f"(const uint64_t[]){{{', '.join(word(value >> 64 * i) for i in range(count))}}}"


def in_flow_order(first: str | None, nodes: Mapping[str, Node]) -> dict[str, int]:
    """The position of each node that can be reached. Only an edge that closes a loop leads backwards."""
    finished: list[str] = []
    seen = {first}
    path = [(first, iter(nodes[first].successors[::-1]))] if first is not None else []
    while path:
        following = next((name for name in path[-1][1] if name is not None and name not in seen), None)
        if following is None:
            finished.append(path.pop()[0])
        else:
            seen.add(following)
            path.append((following, iter(nodes[following].successors[::-1])))
    return {name: position for position, name in enumerate(reversed(finished))}
