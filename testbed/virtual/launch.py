"""Starts a run in virtual time, and the runs that measure what its faults cost."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import tempfile
from collections.abc import Mapping
from pathlib import Path

from testbed import scaling
from testbed.base import usercode
from testbed.base.errors import Error, InputError, RunError
from testbed.driver.setup import Progress, RunOptions, Setup
from testbed.driver.watch import Watch
from testbed.engine.core import binding
from testbed.p4.programs import Programs
from testbed.plan.planning import Plan
from testbed.runfolder.recorder import Recorder
from testbed.runfolder.records import Outcome
from testbed.runfolder.tables import Columns
from testbed.scaling import Scale
from testbed.virtual.clock import Clock
from testbed.virtual.debugging import kept_for_debugging
from testbed.virtual.fabric import Fabric
from testbed.virtual.observer import Observer


def choose_switch(wanted: str) -> str:
    """The only switch that runs in virtual time."""
    if wanted == "bmv2":
        raise InputError("BMv2 runs on the wall clock only. Leave out --switch, or use --clock wall.")
    return "embedded"


def choose_scale(run: RunOptions, plan: Plan, switch: str, programs: Programs) -> Scale:
    """S and R, where the options leave them on auto."""
    binding.core()  # before anything starts, so that a missing compiler is named
    return scaling.for_virtual_clock(plan.load, run.scale, run.slowdown)


def run(setup: Setup, progress: Progress) -> list[Columns]:
    """Run the job and record it. If it cannot finish, record what there is and raise RunError.

    Gives the samples of all ports, as they were recorded.
    """
    costed, without_s = setup.costed_faults(setup.job.scale), {}

    def part(number: int) -> Progress:
        return lambda share: progress((number + share) / (len(costed) + 1))

    for number, fault in enumerate(costed):
        others = tuple(other for other in setup.faults if other is not fault)
        quiet = dataclasses.replace(setup.options, pcap=(), watch=False, sample=())
        unscored = dataclasses.replace(setup.programs, estimator=None)
        with tempfile.TemporaryDirectory() as scratch, contextlib.suppress(Error):
            baseline = dataclasses.replace(
                setup, options=quiet, programs=unscored, faults=others, folder=Path(scratch)
            )
            with usercode.rehearsing():
                without_s[fault.text], _ = _run(baseline, part(number), {}, is_kept=False)
        gc.collect()  # a run is full of cycles
    return _run(setup, part(len(costed)), without_s)[1]


def _run(
    setup: Setup, progress: Progress, without_s: Mapping[str, Mapping[str, float]], is_kept: bool = True
) -> tuple[dict[str, float], list[Columns]]:
    """Gives the real time at which each job's last iteration ended, and the samples of the ports."""
    recorder = Recorder(setup.folder, setup.topology, setup.job)
    outcome, error = Outcome(port_source="engine"), None
    try:
        with (
            setup.scripting.applied(),
            contextlib.closing(Fabric(setup)) as fabric,
            contextlib.ExitStack() as stack,
        ):
            fabric.plane.set_up()
            if is_kept:
                stack.enter_context(kept_for_debugging(setup, fabric))
            watch = stack.enter_context(Watch(setup)) if setup.options.watch else None
            observer = Observer(setup, fabric, recorder)
            clock = Clock(setup, fabric, observer, progress, watch)
            try:
                with contextlib.ExitStack() as ending:
                    ending.callback(observer.finish, clock.conductor, lambda: clock.done)
                    clock.run()
            finally:
                outcome = observer.outcome(clock.conductor, clock.done)
            if watch:
                watch.show(observer.last, 1.0, ())
        ends_s = observer.ends_s | observer.feeder.ends_s
        ends_s = {job: setup.job.scale.real_s(end_s) for job, end_s in ends_s.items()}
        lost_s = {
            fault: {job: ends_s[job] - end_s for job, end_s in others_s.items()}
            for fault, others_s in without_s.items()
        }
        outcome = dataclasses.replace(outcome, time_lost_s=lost_s)
        return ends_s, observer.sampled
    except BaseException as failure:
        error = str(failure) if isinstance(failure, Error) else "the run was interrupted."
        raise
    finally:
        with contextlib.suppress(*([RunError] if error else [])):
            recorder.close(dataclasses.replace(outcome, error=error))
