"""Sees a job through on the wall clock: starts the agents, conducts the faults, and sees it end or stick."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import NamedTuple, Protocol, cast

from testbed.base.errors import Error, RunError
from testbed.base.notes import Note
from testbed.base.units import format_duration
from testbed.driver.setup import Progress, Setup
from testbed.driver.watch import Watch
from testbed.job import Flow
from testbed.live.agent.messages import FinalReport, Lost, Started, Status, Stop
from testbed.live.team import HostControls, Team
from testbed.runfolder.recorder import Recorder
from testbed.runfolder.records import Outcome, PortSample, StepRecord
from testbed.runner.faults.conductor import Conductor
from testbed.runner.faults.controls import Controls
from testbed.runner.steps import describe

_POLLS, _LEAST_POLL_PERIOD_S = 400, 0.1
_LEAD_S = 0.05  # for the order to start to reach every agent
_LEAD_WITH_FAULTS_S = 0.25  # and for the links that fail at time 0 to do so before the first packet
_READY_TIMEOUT_S, _REPORT_TIMEOUT_S = 120.0, 5.0


class Tick(NamedTuple):
    """One poll, for the terminal."""

    share_done: float
    samples: list[PortSample]
    under_way: set[int]  # activities


def follower(setup: Setup, progress: Progress, stack: ExitStack) -> Callable[[Tick], None]:
    """What shows a job's ticks, until `stack` closes."""
    if not setup.options.watch:
        return lambda tick: progress(tick.share_done)
    watch = stack.enter_context(Watch(setup))
    return lambda tick: watch.show(tick.samples, tick.share_done, tick.under_way)


class Site(Protocol):
    """The network under a job: Mininet's, or a lab's. Its counts start when it is made."""

    def poll(self, now: Callable[[], float], quiet_s: float) -> None:
        """Sample the ports, or raise what has gone wrong. Nothing has got through for `quiet_s`."""

    def settle(self, now: Callable[[], float], finished: bool) -> None:
        """The job has ended, and its agents are still at work."""

    def close(self, now: Callable[[], float], epoch_s: float, finished: bool) -> None:
        """The agents have stopped."""

    def outcome(self, reports: Mapping[str, FinalReport], run_s: float, error: str | None) -> Outcome:
        """The totals and the verdict's findings."""


class Supervisor:
    """Making one waits until every agent is ready. Faults of links need `controls` that can make them."""

    def __init__(
        self,
        setup: Setup,
        team: Team,
        controls: HostControls,
        recorder: Recorder,
        tell: Callable[[Tick], None],
    ) -> None:
        self._setup, self._team, self._recorder, self._tell = setup, team, recorder, tell
        self._controls, self._status = controls, controls.status
        self._conductor = Conductor(setup.faults, setup.topology, setup.job, cast(Controls, controls))
        self._expected_s = max(setup.job.scale.emulated_s(setup.plan.run_s), 1e-3)
        self._working = set(team.hosts)
        self._last_step: dict[str, StepRecord] = {}
        self._reports: dict[str, FinalReport] = {}
        self._notes: list[Note] = []
        self._epoch_s = self._active_s = self._run_s = 0.0
        deadline_s = time.monotonic() + _READY_TIMEOUT_S
        while len(self._status) < len(team.hosts):
            if time.monotonic() > deadline_s:
                raise RunError(f"the agents were not ready within {_READY_TIMEOUT_S:.0f} s.")
            self._listen(1.0)

    def _now(self) -> float:
        return time.monotonic() - self._epoch_s if self._epoch_s else 0.0

    def run(self, site: Site, silence_s: float) -> None:
        """Raise an Error unless the job finishes. It is stuck when nothing gets through for `silence_s`."""
        lead_s = (_LEAD_WITH_FAULTS_S if self._setup.faults else _LEAD_S) + self._team.latency_s
        self._epoch_s = time.monotonic() + lead_s
        self._team.start(self._epoch_s)
        self._conductor.advance(0.0)
        finished = False
        try:
            finished = self._follow(site, silence_s)
        finally:
            self._run_s = self._now()
            self._wind_up(site, finished)
        if not finished:
            raise RunError(self._why_stuck(site, silence_s))

    def _follow(self, site: Site, silence_s: float) -> bool:
        """Until the job is done (True), or stuck."""
        poll_s = period_s = max(_LEAST_POLL_PERIOD_S, self._expected_s / _POLLS)
        while not self._controls.have_finished(self._status):
            fault_s = self._conductor.next_s
            self._listen(min(poll_s, poll_s if fault_s is None else fault_s) - self._now())
            now_s = self._now()
            self._conductor.advance(now_s)
            if now_s >= poll_s:
                site.poll(self._now, now_s - self._active_s)
                # Polling a large fabric must leave most of a core for the fabric itself.
                poll_s = now_s + max(period_s, 8 * (self._now() - now_s), now_s / (4 * _POLLS))
            if now_s > max(self._active_s, self._conductor.settled_s) + silence_s:
                return False
        return True

    def _wind_up(self, site: Site, finished: bool) -> None:
        """Keep all that can still be read. After a failure, a second one would only hide the first."""
        tolerated = () if finished else (Error,)
        with suppress(*tolerated):
            site.settle(self._now, finished)
        with suppress(*tolerated):
            self._dismiss(tolerated)
        with suppress(*tolerated):
            site.close(self._now, self._epoch_s, finished)
        with suppress(*tolerated):
            if self._setup.faults:
                self._recorder.faults(self._conductor.records())
                self._notes += self._conductor.notes()

    def _dismiss(self, tolerated: tuple[type[Error], ...]) -> None:
        for host in self._team.hosts:
            self._team.order(host, Stop())
        deadline_s = time.monotonic() + _REPORT_TIMEOUT_S
        while self._working and (left_s := deadline_s - time.monotonic()) > 0:
            with suppress(*tolerated):
                self._listen(left_s)
        self._recorder.flows(totals for report in self._reports.values() for totals in report.flows)

    def _listen(self, timeout_s: float) -> None:
        for host, message in self._team.listen(max(0.0, timeout_s)):
            if isinstance(message, Status):
                self._take(host, message)
            elif isinstance(message, Started):
                self._conductor.on_start(*message, self._now())
            else:
                self._working.discard(host)
                if isinstance(message, Lost):
                    raise message.error(host, self._work_of(host))
                if isinstance(message, Error):
                    raise message
                self._reports[host] = message

    def _take(self, host: str, status: Status) -> None:
        before = self._status.get(host, status)
        if status.computing or status.steps or status.activity != before.activity:
            self._active_s = self._now()
        self._status[host] = status
        if status.steps:
            self._last_step[host] = status.steps[-1]
            self._recorder.steps(status.steps)
        if status.telemetry.in_band:
            self._recorder.in_band(status.telemetry.in_band)
        if status.telemetry.user:
            self._recorder.user(status.telemetry.user)

    def show(self, samples: list[PortSample]) -> None:
        """Tell of a poll."""
        by_steps = sum(status.progress for status in self._status.values()) / len(self._status)
        by_time = min(1.0, max(0.0, self._now() / self._expected_s))
        under_way = {each for status in self._status.values() for each in status.under_way}
        self._tell(Tick((by_steps + by_time) / 2, samples if self._setup.options.watch else [], under_way))

    def _work_of(self, host: str) -> str:
        """The first message that a host is not known to have got through."""
        steps, last = self._setup.job.steps, self._last_step.get(host, StepRecord(-1, 0, 0.0, 0.0))
        own = [index for index, step in enumerate(steps) if step.host == host]
        messages = [index for index in own if steps[index].flow is not None] or own
        coming = [index for index in messages if index > last.step] or messages[-1:]
        return f": {describe(self._setup.job, coming[0], last.iteration)}" if coming else ""

    def _why_stuck(self, site: Site, silence_s: float) -> str:
        waits = [wait for report in self._reports.values() for wait in report.stuck]
        waits = list(dict.fromkeys(sorted(waits, key=lambda wait: "outstanding" not in wait)))[:3]
        silent = [
            f"the agent of {host} does not answer{self._work_of(host)}"
            for host in self._status.keys() - self._reports.keys()
        ]
        warnings = [note.text for note in self.outcome(site, "").notes if note.is_warning]
        causes = [self._conductor.diagnosis(), *warnings[:3]]
        stuck = f"the job is stuck: nothing got through for {format_duration(silence_s)}."
        return "\n  ".join([stuck, *silent[:3], *waits, *filter(None, causes)])

    def flows_with_losses(self) -> list[Flow]:
        """Those that sent something again, but for trees' members, whose packets have no one way."""
        totals = (each for report in self._reports.values() for each in report.flows)
        flows = (self._setup.job.flows[n] for n in sorted({each.flow for each in totals if each.retransmits}))
        return [flow for flow in flows if not flow.is_member]

    def outcome(self, site: Site, error: str | None) -> Outcome:
        """The site's, with what the faults have to say."""
        outcome = site.outcome(self._reports, self._run_s, error)
        return replace(outcome, notes=(*outcome.notes, *self._notes))
