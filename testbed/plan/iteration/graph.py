"""One iteration as a graph of gaps and exchanges. Ranks that share a program are one unit, in lockstep."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from testbed.job import When
from testbed.plan.iteration.stages import Pattern, Team

Edges = Mapping[int, tuple[int, ...]]  # for each unit, the earlier nodes that it waits for


@dataclass(frozen=True)
class Unit:
    """The ranks of one job that run the same program."""

    tenant: int
    ranks: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Exchange:
    """A collective, a message or a transfer to or from storage, in real units."""

    category: str
    kind: str
    team: Team
    pattern: Pattern
    size_bytes: int = 0
    merged: int = 1
    requests: Mapping[int, int] = field(default_factory=dict)  # to storage, by rank

    @property
    def is_collective(self) -> bool:
        """Whether it waits until all members of a group have reached it."""
        return self.kind not in ("send", "read", "write")


@dataclass(slots=True)
class Node:
    """An exchange among the units in `after`, or else a gap of its one unit. A receiver waits for nothing."""

    name: str
    phase: str
    after: Edges
    seconds: Mapping[str, float] = field(default_factory=dict)  # of a gap, by category
    exchange: Exchange | None = None
    receivers: tuple[int, ...] = ()  # the unit at the far end of a message
    after_previous: Edges = field(default_factory=dict)
    when: When = "always"
    background: bool = False

    def following(self, after: Edges) -> Node:
        """A copy of a training node that waits for other nodes. `replace` would be several times slower."""
        return Node(self.name, self.phase, after, self.seconds, self.exchange, self.receivers)

    @property
    def units(self) -> tuple[int, ...]:
        """All units that take part."""
        units = tuple(self.after)
        return units + self.receivers if self.receivers and self.receivers[0] not in self.after else units

    @property
    def duration_s(self) -> float:
        """The length of a gap."""
        return sum(self.seconds.values())


@dataclass(frozen=True)
class Graph:
    """Nodes in an order in which each follows those that it waits for."""

    units: tuple[Unit, ...]
    nodes: tuple[Node, ...]


def simplify(nodes: Sequence[Node]) -> list[Node]:
    """The same graph without empty gaps or implied edges, and with each run of gaps in a phase as one."""
    return _join_gaps(_prune(nodes))


def _is_gap(node: Node) -> bool:
    return node.exchange is None


class _Ancestry:
    """Which of one unit's nodes are known to precede which, from a vector clock over a few lanes.

    A lane is the compute, or one category of exchanges. Its nodes form chains: a node that follows the lane's
    last one extends that chain, and any other starts a new one.
    """

    def __init__(self) -> None:
        self._clock: dict[int, dict[str, int]] = {}
        self._lane: dict[int, str] = {}
        self._chain: dict[int, int] = {}
        self._last: dict[str, int] = {}

    def reduce(self, earlier: Sequence[int]) -> tuple[int, ...]:
        """`earlier`, less the nodes that others among them follow."""
        kept: list[int] = []
        known: dict[str, int] = {}
        for node in sorted(set(earlier), reverse=True):
            latest = known.get(self._lane[node], -1)
            if latest < node or self._chain[latest] != self._chain[node]:
                kept.append(node)
                _advance(known, self._clock[node])
        return tuple(reversed(kept))

    def add(self, node: int, lane: str, earlier: Sequence[int]) -> None:
        clock = dict(self._clock[earlier[-1]]) if earlier else {}
        for other in earlier[:-1]:
            _advance(clock, self._clock[other])
        extends = lane in clock and clock[lane] == self._last[lane]
        self._chain[node] = self._chain[clock[lane]] if extends else node
        self._lane[node] = lane
        self._last[lane] = clock[lane] = node
        self._clock[node] = clock


def _advance(clock: dict[str, int], other: dict[str, int]) -> None:
    for lane, node in other.items():
        if node > clock.get(lane, -1):
            clock[lane] = node


def _prune(nodes: Sequence[Node]) -> list[Node]:
    kept: list[Node] = []
    ancestries: dict[int, _Ancestry] = {}
    stands_for: list[tuple[int, ...]] = []
    for node in nodes:
        after = {}
        for unit in node.units:
            ancestry = ancestries.get(unit) or ancestries.setdefault(unit, _Ancestry())
            earlier = node.after.get(unit, ())
            if len(earlier) == 1:
                after[unit] = stands_for[earlier[0]]
            else:
                after[unit] = ancestry.reduce([new for old in earlier for new in stands_for[old]])
        if _is_gap(node) and not node.duration_s:
            stands_for.append(after[unit])
            continue
        lane = node.exchange.category if node.exchange else next(iter(node.seconds), "")
        for unit, earlier in after.items():
            ancestries[unit].add(len(kept), lane, earlier)
        stands_for.append((len(kept),))
        kept.append(node.following({unit: after[unit] for unit in node.after}))
    return kept


def _join_gaps(nodes: list[Node]) -> list[Node]:
    followers = Counter(earlier for node in nodes for edges in node.after.values() for earlier in edges)
    joined: list[Node] = []
    new_index: list[int] = []
    for node in nodes:
        earlier = next(iter(node.after.values()))
        if _is_gap(node) and len(earlier) == 1 and followers[earlier[0]] == 1:
            before = joined[new_index[earlier[0]]]
            if _is_gap(before) and before.phase == node.phase:
                seconds = dict(before.seconds)
                for category, duration_s in node.seconds.items():
                    seconds[category] = seconds.get(category, 0.0) + duration_s
                before.seconds, before.name = seconds, before.name if before.name == node.name else node.phase
                new_index.append(new_index[earlier[0]])
                continue
        node.after = {unit: tuple(new_index[old] for old in edges) for unit, edges in node.after.items()}
        new_index.append(len(joined))
        joined.append(node)
    return joined
