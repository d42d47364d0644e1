"""Runs a job on real servers."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from testbed.base import reading
from testbed.base.errors import Error, RunError
from testbed.driver.debugging import keep_routes
from testbed.driver.setup import Progress, Setup
from testbed.engine.cc.parameters import BUNDLED
from testbed.live.agent import tcp
from testbed.live.servers import lab, protocol
from testbed.live.servers.site import LabSite
from testbed.live.servers.survey import Survey
from testbed.live.supervisor import Supervisor, Tick, follower
from testbed.live.team import HostControls
from testbed.runfolder.recorder import Recorder
from testbed.runfolder.records import Outcome
from testbed.runner.faults.conductor import watched_steps


def run(survey: Survey, setup: Setup, progress: Progress) -> None:
    """Fill the run's folder, however the job ends."""
    recorder = Recorder(setup.folder, setup.topology, setup.job)
    supervisor = site = None
    try:
        if survey.failure:
            raise RunError(survey.failure)
        with ExitStack() as stack:
            tell = follower(setup, progress, stack)
            stack.enter_context(setup.scripting.applied())
            fabric = setup.topology, setup.job.wire, setup.programs, setup.queues(setup.links)
            entered = stack.enter_context(
                lab.enter(setup.options, survey.servers, *fabric, setup.folder / "logs")
            )
            keep_routes(setup.folder, entered.plane)
            supervisor, silence_s = _assign(entered, setup, recorder, tell)
            site = LabSite(entered, setup, survey, recorder, supervisor.show)
            supervisor.run(site, silence_s)
    except (Error, KeyboardInterrupt) as error:
        reason = str(error) or "The run was interrupted."
        with suppress(Error):
            recorder.close(supervisor.outcome(site, reason) if supervisor and site else Outcome(error=reason))
        raise
    recorder.close(supervisor.outcome(site, None))


def _assign(
    entered: lab.Lab, setup: Setup, recorder: Recorder, tell: Callable[[Tick], None]
) -> tuple[Supervisor, float]:
    """Give the agents their job. With its supervisor comes the silence after which it is stuck."""
    job, team, options = setup.job, entered.team, setup.options
    entered.open(job.flows)
    tuning, files = None if setup.transport.transport == "tcp" else setup.tuning(setup.links), {}
    if tuning and tuning.options.cc not in BUNDLED:
        path = Path(os.path.abspath(tuning.options.cc))
        name = setup.inputs.name_of(path)
        tuning = replace(tuning, options=replace(tuning.options, cc=name))
        files = {name: reading.read_bytes(path)}
    watch = tuple(watched_steps(setup.faults, job))
    for host in team.hosts:
        rate_bps = setup.links[setup.topology.uplink(host).link].rate_bps
        given = job, entered.topology, watch, rate_bps, tuning, files, options.seed, options.hook_limit
        team.order(host, protocol.Assign(*given))
    supervisor = Supervisor(setup, team, HostControls(team, job), recorder, tell)
    return supervisor, 1.25 * tuning.patience if tuning else tcp.SILENCE_S
