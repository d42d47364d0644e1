"""The loop of a virtual run. The engine runs packets until a message ends or a timer in Python is due."""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Callable, Collection
from typing import Literal

from testbed.base import units
from testbed.base.errors import RunError
from testbed.driver.roce_records import deadlock, unusable_frames
from testbed.driver.setup import Progress, Setup
from testbed.driver.watch import Watch
from testbed.engine.core.binding import LONGEST_S
from testbed.runfolder.records import StepRecord
from testbed.runner.faults.conductor import Conductor, watched_steps
from testbed.runner.faults.controls import LinkState
from testbed.runner.steps import Runner
from testbed.topology.graph import Link
from testbed.virtual.fabric import Fabric
from testbed.virtual.observer import Observer

_STUCK_TIMEOUTS = 400  # with nothing acknowledged; each flow has then tried some fifty times
_CHECKS = 8  # in that time


class Clock:
    """The runner's `World` and the conductor's `Controls`, for all hosts at once."""

    def __init__(
        self, setup: Setup, fabric: Fabric, observer: Observer, progress: Progress, watch: Watch | None
    ) -> None:
        self._watch = watch
        self._setup, self._fabric, self._observer, self._progress = setup, fabric, observer, progress
        self._feeder, self._sampler = observer.feeder, observer.sampler
        self._now_s = 0.0
        self._timers: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()
        self._acknowledged, self._active_s, self._check_s = -1, 0.0, 0.0
        self.conductor = Conductor(setup.faults, setup.topology, setup.job, self)
        watched = self._watched = watched_steps(setup.faults, setup.job)
        self._runners = [Runner(setup.job, hosts, self, watched, self._on_start) for hosts in setup.job.teams]
        self._runner_of = {
            host: runner
            for runner, hosts in zip(self._runners, setup.job.teams, strict=True)
            for host in hosts
        }

    def _on_start(self, step: int, iteration: int) -> None:
        self.conductor.on_start(step, iteration, self._now_s)

    @property
    def done(self) -> bool:
        """Whether every job has finished."""
        return all(runner.done for runner in self._runners) and self._feeder.progress == 1

    def run(self) -> None:
        """Run the job to its end, and then let the last frames arrive."""
        network, flows = self._fabric.network, self._setup.job.flows
        self._observer.sample(0.0)
        self.conductor.advance(0.0)
        for runner in self._runners:
            if not runner.attempt:
                runner.start()
        while not self.done:
            fault_s = math.inf if self.conductor.next_s is None else self.conductor.next_s
            timer_s = min(self._timers[0][0] if self._timers else math.inf, self._feeder.next_s)
            look_s = min(
                fault_s, self._observer.next_s, self._sampler.next_s, self._check_s
            )  # at the switches
            until_s = min(timer_s, look_s)
            if until_s >= LONGEST_S:
                raise RunError(
                    "the virtual clock has reached its limit of 106 days. Use a smaller --slowdown."
                )
            reached = network.run(until_s, 0.0 if self._watched else look_s)
            for delivered, flow, token, time_s in self._fabric.transport.take_notices():
                self._now_s = max(self._now_s, time_s)
                runner = self._runner_of[flows[flow].source]
                (runner.delivered if delivered else runner.acknowledged)(token)
            self._feeder.record()
            if reached:
                self._now_s = max(self._now_s, until_s)
                self._do_what_is_due()
        self._drain()

    def _do_what_is_due(self) -> None:
        self.conductor.advance(self._now_s)
        while self._timers and self._timers[0][0] <= self._now_s:
            heapq.heappop(self._timers)[2]()
        self._feeder.advance(self._now_s)
        if self._now_s >= self._sampler.next_s:
            self._sampler.advance(self._now_s)
        if self._now_s >= self._observer.next_s:
            samples = self._observer.sample(self._now_s)
            share = min(self._feeder.progress, *(runner.progress for runner in self._runners))
            self._progress(share)
            if self._watch:
                self._watch.show(samples, share, {each for r in self._runners for each in r.under_way})
        if self._now_s >= self._check_s:
            self._check_progress()

    def _drain(self) -> None:
        network, step_s = self._fabric.network, self._fabric.tuning.rtt
        deadline_s = self._now_s + _STUCK_TIMEOUTS * self._fabric.tuning.timeout
        while network.under_way and network.now_s < min(deadline_s, LONGEST_S):
            network.run(network.now_s + step_s)
            self._fabric.transport.take_notices()

    def _check_progress(self) -> None:
        patience_s = _STUCK_TIMEOUTS * self._fabric.tuning.timeout
        acknowledged = self._fabric.transport.counts().progress
        wakes_s = [self._timers[0][0]] if any(runner.computing for runner in self._runners) else []
        wakes_s += filter(None, [self._feeder.idle_until_s(self._now_s)])
        excused = bool(wakes_s) or self._now_s < self.conductor.settled_s
        if acknowledged != self._acknowledged or excused:
            self._acknowledged, self._active_s = -1 if excused else acknowledged, self._now_s
        elif self._setup.transport.pfc and (cycle := self._fabric.network.pause_cycle()):
            raise RunError(deadlock(cycle))
        elif self._now_s >= self._active_s + patience_s and not self.done:
            raise RunError(self._why_stuck(patience_s))
        # Nothing can be stuck before the next timer, however far away that is.
        self._check_s = max(self._now_s, min(wakes_s, default=0.0)) + patience_s / _CHECKS

    def _why_stuck(self, waited_s: float) -> str:
        job, transport = self._setup.job, self._fabric.transport
        waited = units.format_duration(job.scale.real_s(waited_s))
        sentences = [f"the job is stuck: nothing was acknowledged for {waited} of virtual time."]
        sentences += [
            f"- {waiting}" for runner in self._runners if not runner.done for waiting in runner.stuck()
        ]
        if diagnosis := self.conductor.diagnosis():
            return "\n".join([*sentences, diagnosis])
        sentences += filter(None, [transport.stuck_tree()])
        counts = transport.flow_counts()
        lost = [job.flow(flow) for flow, each in counts.items() if each.timeouts and not each.delivered_bytes]
        if lost := [flow for flow in lost if not flow.is_member]:
            sentences.append(f"{lost[0].source} cannot reach {lost[0].destination}: no packet has arrived.")
        switch, drops = max(self._fabric.network.totals().program_drops.items(), key=lambda item: item[1])
        if drops:
            sentences.append(f"The program on {switch} dropped {drops:,} frames. Check its tables' entries.")
        return "\n".join([*sentences, *unusable_frames(transport.counts())])

    def now(self) -> float:
        """See `World`."""
        return self._now_s

    def send(self, flow: int, size_bytes: int, token: int) -> None:
        """See `World`."""
        self._fabric.transport.send(flow, size_bytes, token)

    def signal(self, host: str, token: int) -> None:
        """A runner has every host of its job, so it has no one to signal."""
        raise AssertionError(host)

    def call_at(self, time_s: float, action: Callable[[], None]) -> None:
        """See `World`."""
        heapq.heappush(self._timers, (time_s, next(self._order), action))

    def record(self, record: StepRecord) -> None:
        """See `World`."""
        self._observer.step(record)

    def set_link(self, link: Link, state: LinkState) -> None:
        """See `Controls`."""
        self._fabric.network.set_link(link, state.up, state.rate_share, state.loss)

    def tamper(self, link: Link, flow: int, nth: int, action: Literal["drop", "mark"]) -> None:
        """See `Controls`."""
        self._fabric.network.tamper(link, self._setup.job.flows[flow].source_port, nth, action)

    def reroute(self, down: Collection[Link]) -> None:
        """See `Controls`."""
        self._fabric.plane.reroute(down)
        self._fabric.transport.reroute(down)

    def set_slowness(self, host: str, factor: float) -> None:
        """See `Controls`."""
        self._runner_of[host].set_slowness(host, factor)

    def restart(self, team: int, iteration: int, delay_s: float) -> bool:
        """See `Controls`."""
        if self._runners[team].done:
            return False
        self._runners[team].restart(iteration, delay_s)
        return True

    def fault_drops(self, link: Link) -> int:
        """See `Controls`."""
        return self._fabric.network.fault_drops(link)
