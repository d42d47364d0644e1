"""Runs one job on a Mininet fabric that is up."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import replace

from testbed.base.errors import Error, RunError
from testbed.base.notes import warning
from testbed.driver.debugging import keep_messages, keep_routes
from testbed.driver.roce_records import deadlock
from testbed.driver.setup import Setup
from testbed.live import checks, transports
from testbed.live.agent.messages import FinalReport
from testbed.live.agent.team import Assignment, ForkedTeam
from testbed.live.bringup import LiveFabric, blaming
from testbed.live.debugging import explain_losses, explain_unreached
from testbed.live.fabric.probes import UnreachableError
from testbed.live.faults import LiveControls
from testbed.live.observer import Observer
from testbed.live.supervisor import Supervisor, Tick
from testbed.runfolder.recorder import Recorder
from testbed.runfolder.records import Outcome, PortSample, WriteRecord
from testbed.runner.faults.conductor import watched_steps


def run_job(fabric: LiveFabric, setup: Setup, tell: Callable[[Tick], None], *, lasting: bool = False) -> None:
    """Record a job in its folder, however it ends. A `lasting` fabric is left as it was found."""
    job = setup.job
    recorder = Recorder(setup.folder, setup.topology, job)
    supervisor = site = None
    try:
        with blaming(fabric.switches):
            keep_routes(setup.folder, fabric.plane)
            _require_reach(fabric, setup)
            preparation, silence_s = transports.choose(fabric, setup)
            assignment = Assignment(
                job, fabric.network.namespaces, watched_steps(setup.faults, job), preparation, setup.scripting
            )
            with closing(ForkedTeam(assignment, setup.folder / "logs" / "agents.log")) as team:
                controls = LiveControls(fabric, team, job)
                supervisor = Supervisor(setup, team, controls, recorder, tell)
                site = _Site(fabric, setup, team, recorder, supervisor.show, lasting)
                try:
                    supervisor.run(site, silence_s)
                finally:
                    if lasting:
                        controls.release()
    except (Error, KeyboardInterrupt) as error:
        reason = str(error) or "The run was interrupted."
        with suppress(Error):
            outcome = supervisor.outcome(site, reason) if supervisor and site else Outcome(error=reason)
            recorder.close(outcome)
            keep_messages(setup.folder, fabric.switches.take_messages())
            if supervisor and isinstance(error, Error):
                explain_losses(fabric, setup, supervisor.flows_with_losses(), outcome.drops.program)
        raise
    recorder.close(outcome := supervisor.outcome(site, None))
    keep_messages(setup.folder, fabric.switches.take_messages())
    if outcome.drops.program:
        explain_losses(fabric, setup, supervisor.flows_with_losses(), outcome.drops.program)


def _require_reach(fabric: LiveFabric, setup: Setup) -> None:
    """What was dropped before the probes is not theirs, and what they got over is not the job's."""
    fabric.switches.take_first_drops()
    try:
        fabric.require_reach(
            [(flow.source, flow.destination) for flow in setup.job.flows if not flow.is_member]
        )
    except UnreachableError as error:
        with suppress(Error):
            explain_unreached(fabric, setup, error.pairs)
        raise
    fabric.switches.take_first_drops()


class _Site:
    """See `supervisor.Site`."""

    def __init__(
        self,
        fabric: LiveFabric,
        setup: Setup,
        team: ForkedTeam,
        recorder: Recorder,
        show: Callable[[list[PortSample]], None],
        lasting: bool,
    ) -> None:
        self._fabric, self._setup, self._team = fabric, setup, team
        self._recorder, self._lasting = recorder, lasting
        self._writes: list[WriteRecord] = []  # of outside controllers
        self._observer = Observer(fabric, recorder, show)
        fabric.switches.capture(setup.captures)

    def poll(self, now: Callable[[], float], quiet_s: float) -> None:
        self._fabric.switches.check()
        self._team.check()
        self._observer.poll(now)
        may_be_locked = self._setup.transport.pfc and quiet_s > 1 + 4 * self._fabric.crossing_s
        if may_be_locked and (cycle := self._fabric.switches.pause_cycle()):
            raise RunError(deadlock(cycle))

    def settle(self, now: Callable[[], float], finished: bool) -> None:
        self._observer.meter_cpu(now())
        if finished:
            self._observer.finish(now, wait=True)
            self._fabric.switches.capture({})  # before TCP closes its connections, which nothing counts

    def close(self, now: Callable[[], float], epoch_s: float, finished: bool) -> None:
        if not finished:
            with suppress(Error):
                self._team.close()
                self._observer.finish(now, wait=self._lasting)  # or the next job would get our packets
                self._fabric.switches.capture({})
        if writes := self._fabric.gateway.writes(epoch_s):
            self._recorder.writes(writes)
        self._writes = [write for write in writes if write.status != "PERMISSION_DENIED"]

    def outcome(self, reports: Mapping[str, FinalReport], run_s: float, error: str | None) -> Outcome:
        outcome = self._observer.outcome(reports, run_s, error)
        if not self._writes:
            return outcome
        return replace(
            outcome,
            findings=(*checks.outside_writes(self._writes, self._setup.programs), *outcome.findings),
            notes=(*outcome.notes, warning("an outside controller changed the switches. See writes.csv.")),
            outside_writes=len(self._writes),
        )
