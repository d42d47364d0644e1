"""Runs one job on a live fabric: starts the agents, conducts the faults, and sees it end or stick."""

from __future__ import annotations

import selectors
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from typing import NamedTuple

from testbed.base.errors import Error, RunError
from testbed.base.notes import Note, warning
from testbed.base.units import format_duration
from testbed.driver.debugging import keep_messages, keep_routes
from testbed.driver.roce_records import deadlock
from testbed.driver.setup import Setup
from testbed.job import Flow
from testbed.live import checks, transports
from testbed.live.agent.host import FinalReport, Started, Status
from testbed.live.agent.team import Assignment, Team
from testbed.live.bringup import LiveFabric, blaming
from testbed.live.debugging import explain_losses, explain_unreached
from testbed.live.fabric.probes import UnreachableError
from testbed.live.faults import LiveControls
from testbed.live.observer import Observer
from testbed.runfolder.recorder import Recorder
from testbed.runfolder.records import Outcome, PortSample, StepRecord, WriteRecord
from testbed.runner.faults.conductor import Conductor, watched_steps
from testbed.runner.steps import describe

_POLLS, _LEAST_POLL_PERIOD_S = 400, 0.1
_LEAD_S = 0.05  # for the order to start to reach every agent
_LEAD_WITH_FAULTS_S = 0.25  # and for the links that fail at time 0 to do so before the first packet
_READY_TIMEOUT_S, _REPORT_TIMEOUT_S = 120.0, 5.0


class Tick(NamedTuple):
    """One poll, for the terminal."""

    share_done: float
    samples: list[PortSample]


def run_job(fabric: LiveFabric, setup: Setup, tell: Callable[[Tick], None], *, lasting: bool = False) -> None:
    """Record a job in its folder, however it ends. A `lasting` fabric is left as it was found."""
    job = setup.job
    recorder = Recorder(setup.folder, setup.topology, job)
    supervisor = None
    try:
        with blaming(fabric.switches):
            keep_routes(setup.folder, fabric.plane)
            _require_reach(fabric, setup)
            preparation, silence_s = transports.choose(fabric, setup)
            assignment = Assignment(
                job, fabric.network.namespaces, watched_steps(setup.faults, job), preparation, setup.scripting
            )
            with closing(Team(assignment, setup.folder / "logs" / "agents.log")) as team:
                supervisor = _Supervisor(fabric, setup, team, recorder, tell)
                supervisor.run(silence_s, lasting)
    except (Error, KeyboardInterrupt) as error:
        reason = str(error) or "The run was interrupted."
        with suppress(Error):
            recorder.close(outcome := supervisor.outcome(reason) if supervisor else Outcome(error=reason))
            keep_messages(setup.folder, fabric.switches.take_messages())
            if supervisor and isinstance(error, Error):
                explain_losses(fabric, setup, supervisor.flows_with_losses(), outcome.drops.program)
        raise
    recorder.close(outcome := supervisor.outcome(None))
    keep_messages(setup.folder, fabric.switches.take_messages())
    if outcome.drops.program:
        explain_losses(fabric, setup, supervisor.flows_with_losses(), outcome.drops.program)


def _require_reach(fabric: LiveFabric, setup: Setup) -> None:
    """What was dropped before the probes is not theirs, and what they got over is not the job's."""
    fabric.switches.take_first_drops()
    try:
        fabric.require_reach([(flow.source, flow.destination) for flow in setup.job.flows])
    except UnreachableError as error:
        with suppress(Error):
            explain_unreached(fabric, setup, error.pairs)
        raise
    fabric.switches.take_first_drops()


class _Supervisor:
    def __init__(
        self, fabric: LiveFabric, setup: Setup, team: Team, recorder: Recorder, tell: Callable[[Tick], None]
    ) -> None:
        self._fabric, self._setup, self._team = fabric, setup, team
        self._recorder, self._tell = recorder, tell
        self._status: dict[str, Status] = {}
        self._controls = LiveControls(fabric, team, setup.job, self._status)
        self._conductor = Conductor(setup.faults, setup.topology, setup.job, self._controls)
        self._expected_s = max(setup.job.scale.emulated_s(setup.plan.run_s), 1e-3)
        self._selector = selectors.DefaultSelector()
        for host, connection in team.connections.items():
            self._selector.register(connection, selectors.EVENT_READ, host)
        self._last_step: dict[str, StepRecord] = {}
        self._reports: dict[str, FinalReport] = {}
        self._notes: list[Note] = []
        self._writes: list[WriteRecord] = []  # of outside controllers
        self._epoch_s = self._active_s = self._run_s = 0.0
        deadline_s = time.monotonic() + _READY_TIMEOUT_S
        while len(self._status) < len(team.connections):
            if time.monotonic() > deadline_s:
                raise RunError(f"the agents were not ready within {_READY_TIMEOUT_S:.0f} s.")
            self._listen(1.0)
        self._observer = Observer(fabric, recorder, self._show)

    def _now(self) -> float:
        return time.monotonic() - self._epoch_s if self._epoch_s else 0.0

    def run(self, silence_s: float, lasting: bool) -> None:
        self._start()
        finished = False
        try:
            finished = self._follow(silence_s)
        finally:
            self._run_s = self._now()
            self._wind_up(finished, lasting)
            if lasting:
                self._controls.release()
        if not finished:
            raise RunError(self._why_stuck(silence_s))

    def _start(self) -> None:
        self._fabric.switches.capture(self._setup.captures)
        self._epoch_s = time.monotonic() + (_LEAD_WITH_FAULTS_S if self._setup.faults else _LEAD_S)
        for host in self._team.connections:
            self._team.order(host, "start", self._epoch_s)
        self._conductor.advance(0.0)

    def _follow(self, silence_s: float) -> bool:
        """Until the job is done (True), or stuck."""
        poll_s = period_s = max(_LEAST_POLL_PERIOD_S, self._expected_s / _POLLS)
        while not self._controls.have_finished(self._status):
            fault_s = self._conductor.next_s
            self._listen(min(poll_s, poll_s if fault_s is None else fault_s) - self._now())
            now_s = self._now()
            self._conductor.advance(now_s)
            if now_s >= poll_s:
                self._fabric.switches.check()
                self._team.process.check()
                self._observer.poll(self._now)
                # Polling a large fabric must leave most of a core for the fabric itself.
                poll_s = now_s + max(period_s, 8 * (self._now() - now_s), now_s / (4 * _POLLS))
                if self._setup.transport.pfc and now_s > self._active_s + 1 + 4 * self._fabric.crossing_s:
                    self._check_pauses()
            if now_s > max(self._active_s, self._conductor.settled_s) + silence_s:
                return False
        return True

    def _check_pauses(self) -> None:
        if cycle := self._fabric.switches.pause_cycle():
            raise RunError(deadlock(cycle))

    def _wind_up(self, finished: bool, lasting: bool) -> None:
        """Keep all that can still be read. After a failure, a second one would only hide the first."""
        tolerated = () if finished else (Error,)
        with suppress(*tolerated):
            self._observer.meter_cpu(self._now())
            if finished:
                self._observer.finish(self._now, wait=True)
                self._fabric.switches.capture({})  # before TCP closes its connections, which nothing counts
        with suppress(*tolerated):
            self._dismiss(tolerated)
        with suppress(*tolerated):
            if not finished:
                self._team.process.close()
                self._observer.finish(self._now, wait=lasting)  # or the next job would get our packets
            self._fabric.switches.capture({})
        with suppress(*tolerated):
            if writes := self._fabric.gateway.writes(self._epoch_s):
                self._recorder.writes(writes)
            self._writes = [write for write in writes if write.status != "PERMISSION_DENIED"]
            if self._writes:
                self._notes.append(warning("an outside controller changed the switches. See writes.csv."))
            if self._setup.faults:
                self._recorder.faults(self._conductor.records())
                self._notes += self._conductor.notes()

    def _dismiss(self, tolerated: tuple[type[Error], ...]) -> None:
        for host in self._team.connections:
            self._team.order(host, "stop")
        deadline_s = time.monotonic() + _REPORT_TIMEOUT_S
        while self._selector.get_map() and (left_s := deadline_s - time.monotonic()) > 0:
            with suppress(*tolerated):
                self._listen(left_s)
        self._recorder.flows(totals for report in self._reports.values() for totals in report.flows)

    def _listen(self, timeout_s: float) -> None:
        for key, _ in self._selector.select(max(0.0, timeout_s)):
            host = key.data
            try:
                message = self._team.connections[host].recv()
            except (EOFError, OSError):
                if not self._epoch_s:
                    self._team.process.check(wait_s=1.0)
                message = RunError(f"the agent of {host} died{self._work_of(host)}.")
            if isinstance(message, Status):
                self._take(host, message)
            elif isinstance(message, Started):
                self._conductor.on_start(*message, self._now())
            else:
                self._selector.unregister(key.fileobj)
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

    def _show(self, samples: list[PortSample]) -> None:
        by_steps = sum(status.progress for status in self._status.values()) / len(self._status)
        by_time = min(1.0, max(0.0, self._now() / self._expected_s))
        self._tell(Tick((by_steps + by_time) / 2, samples if self._setup.options.watch else []))

    def _work_of(self, host: str) -> str:
        """The first message that a host is not known to have got through."""
        steps, last = self._setup.job.steps, self._last_step.get(host, StepRecord(-1, 0, 0.0, 0.0))
        own = [index for index, step in enumerate(steps) if step.host == host]
        messages = [index for index in own if steps[index].flow is not None] or own
        coming = [index for index in messages if index > last.step] or messages[-1:]
        return f": {describe(self._setup.job, coming[0], last.iteration)}" if coming else ""

    def _why_stuck(self, silence_s: float) -> str:
        waits = [wait for report in self._reports.values() for wait in report.stuck]
        waits = list(dict.fromkeys(sorted(waits, key=lambda wait: "outstanding" not in wait)))[:3]
        silent = [
            f"the agent of {host} does not answer{self._work_of(host)}"
            for host in self._status.keys() - self._reports.keys()
        ]
        warnings = [note.text for note in self.outcome("").notes if note.is_warning]
        causes = [self._conductor.diagnosis(), *warnings[:3]]
        stuck = f"the job is stuck: nothing got through for {format_duration(silence_s)}."
        return "\n  ".join([stuck, *silent[:3], *waits, *filter(None, causes)])

    def flows_with_losses(self) -> list[Flow]:
        totals = (each for report in self._reports.values() for each in report.flows)
        return [self._setup.job.flows[n] for n in sorted({each.flow for each in totals if each.retransmits})]

    def outcome(self, error: str | None) -> Outcome:
        outcome = self._observer.outcome(self._reports, self._run_s, error)
        return replace(
            outcome,
            findings=(*checks.outside_writes(self._writes, self._setup.programs), *outcome.findings),
            notes=(*outcome.notes, *self._notes),
            outside_writes=len(self._writes),
        )
