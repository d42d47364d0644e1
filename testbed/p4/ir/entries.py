"""Table entries, as a program's constant ones and a control plane's both are. All values are unsigned."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Exact:
    """Also for the `valid` kind, with 0 or 1."""

    value: int


@dataclass(frozen=True)
class Lpm:
    value: int
    prefix_length: int


@dataclass(frozen=True)
class Ternary:
    """Also for the `optional` kind, with a mask of all or nothing."""

    value: int
    mask: int


@dataclass(frozen=True)
class Range:
    low: int
    high: int


Match = Exact | Lpm | Ternary | Range


@dataclass(frozen=True)
class Call:
    """An action by its full name, with its arguments in order."""

    action: str
    arguments: tuple[int, ...] = ()


@dataclass(frozen=True)
class Member:
    """A member of the table's action profile, by its handle."""

    handle: int


@dataclass(frozen=True)
class Group:
    """A group of the table's action selector, by its handle."""

    handle: int


Target = Call | Member | Group


@dataclass(frozen=True)
class Entry:
    """One match for each key field, in order. The lowest priority wins, in tables that have priorities."""

    key: tuple[Match, ...]
    target: Target
    priority: int = 0
