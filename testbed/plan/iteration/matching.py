"""Joins a workload's programs into one graph, by matching their collectives and messages."""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

from testbed.base.errors import InputError, quote
from testbed.plan.iteration.graph import Exchange, Node, simplify
from testbed.plan.iteration.patterns import PatternMaker
from testbed.plan.iteration.stages import Groups, Team
from testbed.workload.operations import Collective, Compute, Operation, Receive, Send, Workload

MOST_UNSHARED_OPERATIONS = 2_000_000
AXES = ("tp", "pp", "dp", "cp", "ep")


@dataclass(frozen=True)
class Matched:
    """One job's part of the graph."""

    units: tuple[tuple[int, ...], ...]  # the ranks of each
    nodes: list[Node]
    bytes_sent: dict[str, int]


def match(maker: PatternMaker, first_unit: int) -> Matched:
    """A job's nodes, for units numbered from `first_unit`. A job that would deadlock is refused."""
    workload = maker.tenant.workload
    try:
        return _Matcher(maker, workload, first_unit).run()
    except InputError:
        programs = tuple(workload.programs[program] for program in workload.program_of)
        if (
            len(set(workload.program_of)) == workload.ranks
            or sum(map(len, programs)) > MOST_UNSHARED_OPERATIONS
        ):
            raise
    # Ranks with one program need not be able to run it in lockstep.
    apart = replace(workload, programs=programs, program_of=tuple(range(workload.ranks)))
    return _Matcher(maker, apart, first_unit).run()


def components(sets: Iterable[Iterable[int]]) -> dict[int, int]:
    """Joins the sets that share a member: for each member, one member that names its component."""
    parent: dict[int, int] = {}

    def root(member: int) -> int:
        while (above := parent.setdefault(member, member)) != member:
            parent[member] = parent[above]
            member = parent[member]
        return member

    for members in sets:
        roots = [root(member) for member in members]
        parent.update(dict.fromkeys(roots, roots[0]))
    return {member: root(member) for member in list(parent)}


@dataclass(frozen=True, eq=False)
class _Circle:
    """The groups of one name that some units link together."""

    team: Team
    units: frozenset[int]
    local: bool  # one unit, and no group leaves its server: its collectives are mere gaps


class _Matcher:
    def __init__(self, maker: PatternMaker, workload: Workload, first_unit: int) -> None:
        self._maker, self._workload = maker, workload
        used = {
            program: first_unit + index for index, program in enumerate(dict.fromkeys(workload.program_of))
        }
        self._programs = {unit: workload.programs[program] for program, unit in used.items()}
        self._unit_of = [used[program] for program in workload.program_of]
        self._ranks: dict[int, list[int]] = defaultdict(list)
        for rank, unit in enumerate(self._unit_of):
            self._ranks[unit].append(rank)
        self._nodes: list[Node] = []
        self._position: list[int] = []  # of each node, in its program
        self._bytes_sent = dict.fromkeys(AXES, 0)
        self._circles: dict[str, dict[int, _Circle]] = {}
        self._seats: dict[str, dict[int, tuple[tuple[int, ...], int]]] = {}
        self._routes: dict[Hashable, list[Team]] = {}
        self._teams: dict[Groups, Team] = {}
        self._calls: Counter[Hashable] = Counter()
        self._meetings: dict[Hashable, int] = {}
        self._expected: dict[int, frozenset[int]] = {}

    def run(self) -> Matched:
        for unit, program in self._programs.items():
            done: list[int] = []
            for position, op in enumerate(program):
                done.append(self._add(unit, position, op, tuple(done[earlier] for earlier in op.after)))
        self._check_meetings()
        units = tuple(tuple(ranks) for ranks in self._ranks.values())
        return Matched(units, simplify(self._sorted()), self._bytes_sent)

    def _append(self, node: Node, position: int) -> int:
        self._nodes.append(node)
        self._position.append(position)
        return len(self._nodes) - 1

    def _add(self, unit: int, position: int, op: Operation, after: tuple[int, ...]) -> int:
        """The node that stands for an operation's end on one unit."""
        seconds = {}
        if isinstance(op, Compute):
            seconds["compute"] = op.duration_s
        elif isinstance(op, Collective):
            circle = self._circle(op.group, unit)
            if not circle.local:
                return self._collective(unit, position, op, after, circle)
            pattern = self._maker.collective(circle.team, op)
            self._bytes_sent[op.axis] += pattern.sent_bytes
            seconds[op.axis] = sum(stage.wait_s for stage in pattern.stages)
        elif isinstance(op, Send | Receive):
            after += tuple(self._message(unit, position, op, after, team) for team in self._route(unit, op))
        return self._append(Node(op.name, op.phase, {unit: after}, seconds), position)

    def _meet(self, position: int, op: Operation, place: Hashable, side: Hashable) -> int:
        """The node that the nth operation at a place shares with the nth of every other side."""
        self._calls[place, side] += 1
        key = place, self._calls[place, side]
        if key not in self._meetings:
            self._meetings[key] = self._append(Node(op.name, op.phase, {}), position)
        return self._meetings[key]

    def _collective(
        self, unit: int, position: int, op: Collective, after: tuple[int, ...], circle: _Circle
    ) -> int:
        index = self._meet(position, op, circle, unit)
        node = self._nodes[index]
        if node.exchange is None:
            pattern = self._maker.collective(circle.team, op)
            node.exchange = Exchange(op.axis, op.kind, circle.team, pattern, op.size_bytes, op.calls)
            self._bytes_sent[op.axis] += pattern.sent_bytes
            self._expected[index] = circle.units
        elif node.exchange.kind != op.kind:
            other = f"rank {self._ranks[next(iter(node.after))][0]}'s {node.exchange.kind}"
            self._refuse(unit, op.name, f"is a {op.kind}, and meets {other}")
        node.after = {**node.after, unit: after}
        return index

    def _message(
        self, unit: int, position: int, op: Send | Receive, after: tuple[int, ...], team: Team
    ) -> int:
        index = self._meet(position, op, (team, op.tag), isinstance(op, Send))
        node = self._nodes[index]
        if isinstance(op, Receive):
            node.receivers = (unit,)
            return index
        pattern = self._maker.message(team, op.axis, op.size_bytes)
        node.name, node.phase, node.after = op.name, op.phase, {unit: after}
        node.exchange = Exchange(op.axis, "send", team, pattern, op.size_bytes)
        self._bytes_sent[op.axis] += pattern.sent_bytes
        return index

    def _circle(self, name: str, unit: int) -> _Circle:
        if name not in self._circles:
            groups = self._workload.groups.get(name, ())
            members = [frozenset(self._unit_of[rank] for rank in group) for group in groups]
            root = components(members)
            linked: dict[int, list[int]] = defaultdict(list)
            for index, units in enumerate(members):
                linked[root[min(units)]].append(index)
            self._circles[name] = {}
            server_of = self._maker.server_of.tolist()
            for indices in linked.values():
                team = Team(tuple(groups[index] for index in indices))
                units = frozenset().union(*(members[index] for index in indices))
                inside = all(len({server_of[rank] for rank in group}) == 1 for group in team.groups)
                self._circles[name] |= dict.fromkeys(units, _Circle(team, units, inside and len(units) == 1))
        if unit not in self._circles[name]:
            raise InputError(
                f"rank {self._ranks[unit][0]} is in no group {quote(name)}.", self._workload.name
            )
        return self._circles[name][unit]

    def _route(self, unit: int, op: Send | Receive) -> list[Team]:
        """A unit's senders and receivers in an operation, for each unit at the other end."""
        key = unit, isinstance(op, Send), op.group, op.peer, op.relative
        if key not in self._routes:
            if op.group not in self._seats:
                groups = self._workload.groups.get(op.group, ())
                self._seats[op.group] = {rank: (g, seat) for g in groups for seat, rank in enumerate(g)}
            pairs: dict[int, list[tuple[int, ...]]] = defaultdict(list)
            for rank in self._ranks[unit]:
                group, seat = self._seats[op.group].get(rank, ((), 0))
                if not group or not (op.relative or 0 <= op.peer < len(group)):
                    self._refuse(unit, op.name, f"names a peer, {op.peer}, that is not in its group")
                peer = group[(seat + op.peer) % len(group) if op.relative else op.peer]
                pairs[self._unit_of[peer]].append((rank, peer) if isinstance(op, Send) else (peer, rank))
            ordered = [tuple(sorted(found)) for found in pairs.values()]
            self._routes[key] = [self._teams.setdefault(groups, Team(groups)) for groups in ordered]
        return self._routes[key]

    def _refuse(self, unit: int, name: str, problem: str) -> NoReturn:
        raise InputError(f"{quote(name)} on rank {self._ranks[unit][0]} {problem}.", self._workload.name)

    def _check_meetings(self) -> None:
        for index in self._meetings.values():
            node = self._nodes[index]
            if node.exchange is None:
                self._refuse(node.receivers[0], node.name, "waits for a message that no rank sends")
            if node.exchange.kind == "send" and not node.receivers:
                self._refuse(node.units[0], node.name, "sends a message that no rank receives")
            if missing := self._expected.get(index, frozenset()) - node.after.keys():
                absent = self._ranks[min(missing)][0]
                self._refuse(node.units[0], node.name, f"waits for rank {absent}, which never joins it")

    def _sorted(self) -> Sequence[Node]:
        """The nodes in an order that they can run in, as near to the programs' own as may be."""
        followers: list[list[int]] = [[] for _ in self._nodes]
        waiting = [0] * len(self._nodes)
        for index, node in enumerate(self._nodes):
            for edges in node.after.values():
                waiting[index] += len(edges)
                for earlier in edges:
                    followers[earlier].append(index)
        ready = sorted((self._position[index], index) for index, count in enumerate(waiting) if not count)
        new_index: dict[int, int] = {}
        while ready:
            index = heapq.heappop(ready)[1]
            new_index[index] = len(new_index)
            node = self._nodes[index]
            node.after = {unit: tuple(new_index[old] for old in edges) for unit, edges in node.after.items()}
            for follower in followers[index]:
                waiting[follower] -= 1
                if not waiting[follower]:
                    heapq.heappush(ready, (self._position[follower], follower))
        stuck = [index for index in self._meetings.values() if index not in new_index]
        if stuck:
            node = self._nodes[min(stuck, key=self._position.__getitem__)]
            self._refuse(
                node.units[0], node.name, "can never start: the ranks wait for one another in a circle"
            )
        return [self._nodes[index] for index in new_index]
