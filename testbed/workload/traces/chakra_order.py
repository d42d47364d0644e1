"""Adds the order that a Chakra trace leaves to the hardware: a processor runs one thing at a time."""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace

from testbed.workload.operations import Collective, Operation, Receive, Send

Program = tuple[Operation, ...]
Lanes = Sequence[Hashable | None]  # for each operation: what it shares with others, one at a time
Seats = Mapping[str, Mapping[int, tuple[int, ...]]]  # for each kind of group, each rank's


def chained(after: Sequence[tuple[int, ...]], lanes: Lanes) -> list[tuple[int, ...]]:
    """Each node's dependencies, with the node before it in its lane."""
    last: dict[Hashable, int] = {}
    result = []
    for index, (earlier, lane) in enumerate(zip(after, lanes, strict=True)):
        if lane is not None:
            if lane in last and last[lane] not in earlier:
                earlier = tuple(sorted((*earlier, last[lane])))
            last[lane] = index
        result.append(earlier)
    return result


def is_serial(program: Program, lanes: Lanes) -> bool:
    """Whether the dependencies already put each lane's operations one after another."""
    for lane in set(lanes) - {None}:
        latest: list[int] = []  # for each operation, the lane's last one that it is or follows
        before = -1
        for index, operation in enumerate(program):
            latest.append(max((latest[earlier] for earlier in operation.after), default=-1))
            if lanes[index] == lane:
                if latest[index] != before:
                    return False
                latest[index] = before = index
    return True


def serialised(
    programs: Sequence[Program], lanes: Sequence[Lanes], seats: Seats, time_s: Callable[[Operation], float]
) -> list[Program]:
    """Each rank's program, with each lane's operations in the order in which they would become ready.

    The file's order will not do: it may put work that waits for a peer before work that the peer waits for.
    So all ranks are stepped through together, with rough times. The order of a run cannot deadlock.
    """
    started = _Rehearsal(programs, lanes, seats, time_s).run()
    if sum(map(len, started)) < sum(map(len, programs)):
        return list(programs)  # the trace cannot finish, and the planner says why
    result = []
    for program, own, order in zip(programs, lanes, started, strict=True):
        place = {old: new for new, old in enumerate(order)}
        after = [tuple(sorted(place[earlier] for earlier in program[old].after)) for old in order]
        after = chained(after, [own[old] for old in order])
        result.append(tuple(replace(program[old], after=after[new]) for old, new in place.items()))
    return result


class _Rehearsal:
    """As in ASTRA-sim, a lane that falls free takes the first of its ready operations."""

    def __init__(
        self,
        programs: Sequence[Program],
        lanes: Sequence[Lanes],
        seats: Seats,
        time_s: Callable[[Operation], float],
    ) -> None:
        self._programs, self._lanes, self._seats, self._time_s = programs, lanes, seats, time_s
        self._now_s = 0.0
        self._started: list[list[int]] = [[] for _ in programs]
        self._ends: list[tuple[float, int, int]] = []
        self._queues: dict[tuple[int, Hashable], list[int]] = defaultdict(list)
        self._busy: set[tuple[int, Hashable]] = set()
        self._calls: Counter[Hashable] = Counter()
        self._meetings: dict[Hashable, list[tuple[int, int]]] = defaultdict(list)

    def run(self) -> list[list[int]]:
        """Each rank's operations, in the order in which they start."""
        waiting = [[len(operation.after) for operation in program] for program in self._programs]
        followers: list[dict[int, list[int]]] = [defaultdict(list) for _ in self._programs]
        for rank, program in enumerate(self._programs):
            for index, operation in enumerate(program):
                for earlier in operation.after:
                    followers[rank][earlier].append(index)
            self._offer(rank, [index for index, count in enumerate(waiting[rank]) if not count], None)
        while self._ends:
            self._now_s, rank, index = heapq.heappop(self._ends)
            ready = []
            for follower in followers[rank].pop(index, ()):
                waiting[rank][follower] -= 1
                ready += [] if waiting[rank][follower] else [follower]
            self._offer(rank, ready, self._lanes[rank][index])
        return self._started

    def _offer(self, rank: int, ready: Sequence[int], freed: Hashable | None) -> None:
        self._busy.discard((rank, freed))
        lanes = {freed: None}
        for index in ready:
            if (lane := self._lanes[rank][index]) is None:
                self._start(rank, index)
            else:
                heapq.heappush(self._queues[rank, lane], index)
                lanes[lane] = None
        for key in ((rank, lane) for lane in lanes):
            if key not in self._busy and self._queues.get(key):
                self._busy.add(key)
                self._start(rank, heapq.heappop(self._queues[key]))

    def _start(self, rank: int, index: int) -> None:
        operation = self._programs[rank][index]
        self._started[rank].append(index)
        ending = [(rank, index)]
        if isinstance(operation, Collective):
            members = self._seats[operation.group][rank]
            parties = len(members) if len(self._programs) > 1 else 1  # one file may stand for all
            ending = self._meet((operation.group, members[0]), parties, rank, index)
        elif isinstance(operation, Send | Receive):
            peer, sends = self._seats[operation.group][rank][operation.peer], isinstance(operation, Send)
            met = self._meet((*((rank, peer) if sends else (peer, rank)), operation.tag), 2, rank, index)
            ending = ending * sends + [each for each in met if each[0] == (peer if sends else rank)]
        for each in ending:
            heapq.heappush(self._ends, (self._now_s + self._time_s(operation), *each))

    def _meet(self, where: Hashable, parties: int, rank: int, index: int) -> list[tuple[int, int]]:
        """All parties to a rank's nth call at a place, once the last of them has come."""
        self._calls[where, rank] += 1
        key = where, self._calls[where, rank]
        self._meetings[key].append((rank, index))
        return self._meetings.pop(key) if len(self._meetings[key]) == parties else []
