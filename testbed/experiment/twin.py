"""A shrunk run's twin: the same experiment and seed, at true size in virtual time."""

from __future__ import annotations

from testbed import scaling
from testbed.base.errors import InputError
from testbed.experiment.prepare import Experiment
from testbed.experiment.settings import Settings
from testbed.p4 import cgen


def asks_about_queues(setup: Experiment) -> bool:
    """Whether the user has brought something that queues decide."""
    own_program = bool(setup.topology.queue_limits or setup.pools) or not all(
        p.is_default for p in setup.programs.distinct
    )
    own_program |= bool(setup.arrivals)
    return own_program or scaling.asks_about_queues(setup.settings.given, (f.kind for f in setup.faults))


def obstacle(setup: Experiment) -> str | None:
    """Why a run that should have a twin can have none."""
    if setup.survey:
        return "virtual time does not know the lab's switches"
    if setup.settings.transport.transport == "tcp":
        return "TCP does not run in virtual time"
    try:
        for program in setup.programs.distinct:
            cgen.parse(program.json, program.name)
    except InputError as error:
        return str(error).partition(". ")[0]
    if setup.plan.load.work > scaling.VIRTUAL_PACKETS and not setup.settings.run.twin:
        return (
            f"the job has the work of {setup.plan.load.work / 1e6:,.0f} million packets, and past "
            f"{scaling.VIRTUAL_PACKETS / 1e6:.0f} million it takes --twin to ask for one"
        )
    return None


def is_wanted(setup: Experiment) -> bool:
    """Whether the user asks for a twin, or has brought what needs one."""
    run, shrunk = setup.settings.run, setup.job.scale.shrunk
    if run.twin is not None:
        return run.twin and (shrunk or run.clock == "wall")
    tcp = setup.settings.transport.transport == "tcp"
    needs_truth = bool(run.sample or setup.programs.estimator or setup.programs.options.burst)
    return run.clock == "wall" and (needs_truth or (shrunk and (tcp or asks_about_queues(setup))))


def settings_of(setup: Experiment) -> Settings:
    """The twin's settings. Its files are the copies that the first run made."""
    unset = dict.fromkeys(("switch", "slowdown", "budget", "twin", "watch", "pcap"))
    return Settings.read(setup.folder).replace(clock="virtual", scale=1, **unset)
