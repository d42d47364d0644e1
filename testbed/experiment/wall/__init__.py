"""Runs an experiment on the wall clock: Mininet hosts with agents, on BMv2 or on the embedded switch.

These functions run in the caller's own namespaces. The modules that they import late run inside the sandbox.
"""

from __future__ import annotations

import shutil
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from testbed.errors import InputError
from testbed.experiment.setup import Progress, Setup
from testbed.experiment.wall.capacity import choose_scale
from testbed.fabric import bmv2, sandbox
from testbed.fabric.init import Outside
from testbed.results.records import PortSample

__all__ = ["check_machine", "choose_scale", "run"]

_PACKAGE_OF = {"ip": "iproute2", "tc": "iproute2", "bash": "bash"}


class Tick(NamedTuple):
    """One poll, for the terminal."""

    share_done: float
    samples: list[PortSample]


def check_machine(switch: str) -> None:
    """Raise an InputError that names what this machine lacks for a run on `bmv2` or `embedded`."""
    if sys.platform != "linux":
        raise InputError("the wall clock needs Linux. Use the VM in vagrant/.")
    for tool, package in _PACKAGE_OF.items():
        if not shutil.which(tool, path=sandbox.search_path()):
            raise InputError(
                f"the wall clock needs `{tool}`. Install the package {package}, or use --clock virtual."
            )
    if switch == "bmv2":
        bmv2.check()


def run(setup: Setup, progress: Progress) -> None:
    """Fill the run's folder, or raise an Error."""
    with ExitStack() as stack:
        show = follower(setup, progress, stack)
        sandbox.call(partial(_run_inside, setup), show, ports=[0] * len(setup.topology.switches))


def follower(setup: Setup, progress: Progress, stack: ExitStack) -> Callable[[Tick], None]:
    """What shows a job's ticks, until `stack` closes."""
    if not setup.settings.run.watch:
        return lambda tick: progress(tick.share_done)
    from testbed.experiment.watch import Watch

    watch = stack.enter_context(Watch(setup))
    return lambda tick: watch.show(tick.samples, tick.share_done)


def _run_inside(setup: Setup, outside: Outside) -> None:
    from testbed.experiment.wall.live import blueprint_of, bring_up
    from testbed.experiment.wall.supervisor import run_job

    with setup.scripting.applied(), bring_up(blueprint_of(setup), setup.switch, setup.job.scale) as fabric:
        addresses = fabric.open_doors(outside)
        lines = (f"{each.name} {addresses[each.name]} device {each.id}\n" for each in setup.topology.switches)
        (setup.folder / "logs" / "p4runtime.txt").write_text("".join(lines))
        run_job(fabric, setup, outside.tell)
