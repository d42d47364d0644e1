"""The typed form of a v1model program: every name resolved and every number checked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from testbed.p4.ir.entries import Call, Entry
from testbed.p4.ir.expressions import Argument, Expression, FieldValue, ones
from testbed.p4.ir.headers import Header, Stack


def words_for(bits: int) -> int:
    return max(1, (bits + 63) // 64)


@dataclass(frozen=True)
class Source:
    """Where something is in the P4 program, or else the JSON file's name."""

    place: str
    text: str = ""


@dataclass(frozen=True)
class Statement:
    """A primitive or a parser operation. scope.SIGNATURES gives the types of the operands."""

    op: str
    operands: tuple[Any, ...]
    source: Source


@dataclass(frozen=True)
class Parameter:
    name: str
    bits: int
    may_be_negative: bool = False  # only the program's own entries can make it so

    @property
    def words(self) -> int:
        return words_for(self.bits + self.may_be_negative)


def argument(parameters: Sequence[Parameter], position: int) -> Argument:
    parameter = parameters[position]
    low = -(1 << parameter.bits) if parameter.may_be_negative else 0
    return Argument(low, ones(parameter.bits), sum(earlier.words for earlier in parameters[:position]))


@dataclass(frozen=True, eq=False)
class Action:
    """p4c copies an action for each table that uses it. The copies share their name and their number."""

    name: str
    number: int  # from 1
    parameters: tuple[Parameter, ...]
    body: tuple[Statement, ...]
    source: Source


@dataclass(frozen=True)
class Calculation:
    algorithm: str
    inputs: tuple[tuple[Expression, int], ...]  # a field or a constant, and its width
    with_payload: bool
    source: Source


@dataclass(frozen=True)
class Checksum:
    target: FieldValue
    calculation: Calculation
    condition: Expression
    source: Source


@dataclass(frozen=True)
class ParseState:
    name: str
    body: tuple[Statement, ...]
    transitions: tuple[tuple[Expression, str | None], ...]  # the first that holds; the last always does
    source: Source

    @property
    def successors(self) -> list[str | None]:
        return [state for _, state in self.transitions]


@dataclass(frozen=True)
class Key:
    name: str
    kind: str  # "exact", "lpm", "ternary", "range" or "valid"
    bits: int
    mask: int
    value: Expression


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    keys: tuple[Key, ...]
    actions: Mapping[str, Action]
    size: int
    entries: tuple[Entry, ...]
    entries_are_const: bool
    default: Call | None
    default_is_const: bool
    profile: str | None
    has_counters: bool
    has_timeouts: bool
    meter: str | None
    after_action: Mapping[str, str | None]  # the next node; empty if it depends on hit or miss instead
    after_hit: str | None
    after_miss: str | None  # also when there is no action to run
    source: Source

    @property
    def has_priorities(self) -> bool:
        return any(key.kind in ("ternary", "range") for key in self.keys)

    @property
    def successors(self) -> list[str | None]:
        return [*self.after_action.values(), self.after_hit, self.after_miss]


@dataclass(frozen=True)
class Conditional:
    name: str
    condition: Expression
    if_true: str | None
    if_false: str | None
    source: Source

    @property
    def successors(self) -> list[str | None]:
        return [self.if_true, self.if_false]


@dataclass(frozen=True)
class Control:
    first: str | None
    nodes: Mapping[str, Table | Conditional]


@dataclass(frozen=True)
class Profile:
    size: int
    selector: Calculation | None

    @property
    def has_selector(self) -> bool:
        return self.selector is not None


@dataclass(frozen=True)
class Counter:
    name: str
    size: int
    table: str | None  # for a direct one


@dataclass(frozen=True)
class Meter:
    name: str
    size: int
    counts_bytes: bool
    table: str | None  # for a direct one
    result: FieldValue | None


@dataclass(frozen=True)
class Register:
    name: str
    size: int
    bits: int


@dataclass(frozen=True)
class ValueSet:
    size: int
    bits: int


@dataclass(frozen=True)
class Digest:
    number: int
    fields: tuple[FieldValue, ...]

    @property
    def bits(self) -> tuple[int, ...]:
        return tuple(value.field.bits for value in self.fields)


@dataclass(frozen=True, eq=False)
class Program:
    source: str
    headers: tuple[Header, ...]
    unions: tuple[tuple[Header, ...], ...]
    stacks: tuple[Stack, ...]
    standard: Mapping[str, FieldValue]  # those of scope.STANDARD_FIELDS that it has
    errors: Mapping[str, int]
    first_state: str | None
    states: Mapping[str, ParseState]
    verified: tuple[Checksum, ...]
    ingress: Control
    egress: Control
    updated: tuple[Checksum, ...]
    emitted: tuple[Header, ...]
    field_lists: Mapping[int, tuple[FieldValue, ...]]
    tables: Mapping[str, Table]
    profiles: Mapping[str, Profile]
    counters: Mapping[str, Counter]
    meters: Mapping[str, Meter]
    registers: Mapping[str, Register]
    value_sets: Mapping[str, ValueSet]
    digests: Mapping[str, Digest]
    uncounted: frozenset[str] = frozenset()  # counters that nobody will read
