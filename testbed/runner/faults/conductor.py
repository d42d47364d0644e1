"""Starts and ends faults, and repairs routes. It does no I/O and reads no clock."""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from testbed.base.notes import Note, warning
from testbed.job import Job
from testbed.runfolder.records import FaultRecord
from testbed.runner.faults.controls import Controls, LinkState
from testbed.runner.faults.resolve import Fault
from testbed.topology.graph import Link, Topology
from testbed.topology.routes import Routes


def watched_steps(faults: Sequence[Fault], job: Job) -> frozenset[int]:
    """The steps whose starts `Conductor.on_start` must hear of."""
    steps = {step for fault in faults for step in fault.steps}
    if job.saved_step is not None and any(fault.kind == "fail" for fault in faults):
        steps.add(job.saved_step)
    return frozenset(steps)


@dataclass(eq=False)
class _Progress:
    fault: Fault
    start_s: float | None = None
    end_s: float | None = None
    repaired_s: float | None = None
    down: bool = False
    drops: int = 0

    @property
    def active(self) -> bool:
        return self.start_s is not None and self.end_s is None


class Conductor:
    """Call `advance` at `next_s`, and `on_start` for the `watched_steps`. Times are emulated seconds."""

    def __init__(self, faults: Sequence[Fault], topology: Topology, job: Job, controls: Controls) -> None:
        self._topology, self._job, self._controls = topology, job, controls
        self._faults = [_Progress(fault) for fault in faults]
        self._events: list[tuple[float, int, Callable[[float], None]]] = []
        self._order = itertools.count()
        self._down: dict[Link, int] = {}  # each link that is down, with a number for this outage
        self._avoided: set[Link] = set()
        self._blamed: dict[Link, tuple[_Progress, int]] = {}  # who owns a link's drops, from which count
        self._partitions: dict[frozenset[Link], str] = {}
        self._saved_iterations = 0
        self.settled_s = 0.0  # until then an end or a repair is to come, so a silent job may not be stuck
        for progress in self._faults:
            if progress.fault.start_s is not None:
                self._at(progress.fault.start_s, partial(self._begin, progress))

    @property
    def next_s(self) -> float | None:
        """When `advance` next has something to do. `on_start` may move it."""
        return self._events[0][0] if self._events else None

    def advance(self, now_s: float) -> None:
        """Do all that is due."""
        while self._events and self._events[0][0] <= now_s:
            heapq.heappop(self._events)[2](now_s)

    def on_start(self, step: int, iteration: int, now_s: float) -> None:
        """A watched step has started."""
        if step == self._job.saved_step:
            self._saved_iterations = max(self._saved_iterations, iteration + 1)
        for progress in self._faults:
            if (
                progress.start_s is None
                and step in progress.fault.steps
                and iteration == progress.fault.iteration
            ):
                self._begin(progress, now_s)

    def records(self) -> list[FaultRecord]:
        """The faults that have started, with their drops so far."""
        for link in self._blamed:
            self._count_drops(link)
        return [
            FaultRecord(p.fault.text, p.start_s, p.end_s, p.drops, p.repaired_s)
            for p in self._faults
            if p.start_s is not None
        ]

    def notes(self) -> list[Note]:
        """A sentence for each fault that did not do what it says."""
        self.records()
        late = [p for p in self._faults if p.start_s is None]
        missed = [p for p in self._faults if p.start_s is not None and p.fault.kind == "drop" and not p.drops]
        return [
            warning(f'the fault "{p.fault.text}" did not happen: the job ended first.') for p in late + missed
        ]

    def diagnosis(self) -> str:
        """Why a stuck job may be stuck, as a sentence to append; empty if no fault explains it."""
        lethal = [p for p in self._faults if p.active and self._kills(p)]
        if not lethal:
            return ""
        dead = {link for progress in lethal for link in progress.fault.links}
        causes = ", ".join(progress.fault.text for progress in lethal)
        if pair := self._parted(dead):
            if any(progress.fault.kind == "flap" for progress in lethal):
                return f"With {causes}, the path from {pair} is not up when it is tried. Use a longer period."
            return f"The fabric is partitioned by {causes}: no path joins {pair}."
        for tree in self._job.trees:
            ways = (hop for place in range(len(tree.hosts)) for hop in tree.way_up(place))
            if any(self._topology.ports[node][port].link in dead for node, port in ways):
                return f"Tree {tree.number} is cut by {causes}, and trees are not repaired."
        if dead <= self._avoided:
            return f"Generated routes avoid {causes}, but a program's own entries are not rewritten."
        return f"Another path exists, but routes were not repaired around {causes}."

    @staticmethod
    def _kills(progress: _Progress) -> bool:
        fault = progress.fault
        return fault.kind in ("down", "flap") or (fault.kind == "loss" and fault.value == 1)

    def _at(self, time_s: float, action: Callable[[float], None], *, recovers: bool = False) -> None:
        heapq.heappush(self._events, (time_s, next(self._order), action))
        if recovers:
            self.settled_s = max(time_s, self.settled_s)

    def _begin(self, progress: _Progress, now_s: float) -> None:
        fault = progress.fault
        progress.start_s = now_s
        if fault.kind == "fail":
            team = next(index for index, hosts in enumerate(self._job.teams) if fault.hosts[0] in hosts)
            # Only the main job has checkpoints. After its last one, a failure still repeats an iteration.
            iteration = 0 if team else min(self._saved_iterations, self._job.iterations - 1)
            if self._controls.restart(team, iteration, fault.value):
                progress.end_s = now_s + fault.value
            else:
                progress.start_s = None
        elif fault.flow is not None:
            progress.end_s = now_s
            if fault.kind == "drop":
                self._blame(fault.links[0], progress)
            self._controls.tamper(
                fault.links[0], fault.flow, int(fault.value), "drop" if fault.kind == "drop" else "mark"
            )
        else:
            end_s = fault.end_s if fault.duration_s is None else now_s + fault.duration_s
            if end_s is not None:
                self._at(end_s, partial(self._end, progress), recovers=True)
            if fault.kind == "flap":
                self._flip(progress, now_s)
            else:
                progress.down = fault.kind == "down"
                self._apply(progress, now_s)

    def _flip(self, progress: _Progress, now_s: float) -> None:
        if progress.active:
            progress.down = not progress.down
            # Only the first outage counts as a recovery to wait for: flapping may never end.
            next_s = now_s + progress.fault.value / 2
            self._at(next_s, partial(self._flip, progress), recovers=now_s == progress.start_s)
            self._apply(progress, now_s)

    def _end(self, progress: _Progress, now_s: float) -> None:
        progress.end_s, progress.down = now_s, False
        self._apply(progress, now_s)

    def _apply(self, changed: _Progress, now_s: float) -> None:
        """Set the links and hosts of a fault that changed, from all the faults that are on them."""
        active = [progress for progress in self._faults if progress.active]
        for host in changed.fault.hosts:
            self._controls.set_slowness(
                host, math.prod(p.fault.value for p in active if host in p.fault.hosts)
            )
        for link in changed.fault.links:
            self._set_link(link, [progress for progress in active if link in progress.fault.links])
        if changed.fault.detect_s is not None:
            outages = {link: self._down.get(link) for link in changed.fault.links}
            recovers = changed.fault.kind == "down" or now_s == changed.start_s
            self._at(
                now_s + changed.fault.detect_s, partial(self._detect, changed, outages), recovers=recovers
            )

    def _set_link(self, link: Link, faults: list[_Progress]) -> None:
        def of_kind(kind: str) -> Iterable[_Progress]:
            return (progress for progress in faults if progress.fault.kind == kind)

        down = [progress for progress in faults if progress.down]
        if culprit := next(itertools.chain(down, of_kind("loss")), None):
            self._blame(link, culprit)
        if down:
            self._down.setdefault(link, next(self._order))
        else:
            self._down.pop(link, None)
        rate_share = min((progress.fault.value for progress in of_kind("rate")), default=1.0)
        loss = 1.0 - math.prod(1.0 - progress.fault.value for progress in of_kind("loss"))
        self._controls.set_link(link, LinkState(not down, rate_share, loss))

    def _detect(self, progress: _Progress, outages: dict[Link, int | None], now_s: float) -> None:
        """Believe a link's state once it has lasted the detection delay."""
        steady = {link for link, outage in outages.items() if self._down.get(link) == outage}
        avoided = (self._avoided - steady) | (steady & self._down.keys())
        if avoided != self._avoided:
            self._avoided = avoided
            self._controls.reroute(frozenset(avoided))
        if progress.repaired_s is None and steady & avoided and not self._parted(avoided):
            progress.repaired_s = now_s

    def _parted(self, dead: Collection[Link]) -> str:
        """The two ends of a flow that has no path without these links, if there is one."""
        if (key := frozenset(dead)) not in self._partitions:
            routes = Routes(self._topology, key)
            cut = (pair for pair in self._job.pairs() if not routes.connects(*pair))
            self._partitions[key] = next(map(" to ".join, cut), "")
        return self._partitions[key]

    def _blame(self, link: Link, progress: _Progress) -> None:
        self._blamed[link] = progress, self._count_drops(link)

    def _count_drops(self, link: Link) -> int:
        total = self._controls.fault_drops(link)
        if link in self._blamed:
            owner, since = self._blamed[link]
            owner.drops += total - since
            self._blamed[link] = owner, total
        return total
