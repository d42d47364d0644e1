"""Starts a run on the wall clock, from the caller's own namespaces. The rest happens in a sandbox."""

from __future__ import annotations

import shutil
import sys
from contextlib import ExitStack
from functools import partial

from testbed.base.errors import InputError
from testbed.driver.setup import Progress, Setup
from testbed.live.bringup import blueprint_of, bring_up
from testbed.live.capacity import choose_scale
from testbed.live.emulation import run_job
from testbed.live.fabric import bmv2, sandbox
from testbed.live.fabric.init import Outside
from testbed.live.supervisor import follower

__all__ = ["choose_scale", "choose_switch", "run"]

_PACKAGE_OF = {"ip": "iproute2", "tc": "iproute2", "bash": "bash"}


def choose_switch(wanted: str) -> str:
    """`bmv2` or `embedded`; or an InputError that names what this machine lacks for it."""
    switch = wanted if wanted != "auto" else "bmv2" if bmv2.installed() else "embedded"
    if sys.platform != "linux":
        raise InputError("the wall clock needs Linux. Use the VM in vagrant/.")
    for tool, package in _PACKAGE_OF.items():
        if not shutil.which(tool, path=sandbox.search_path()):
            raise InputError(
                f"the wall clock needs `{tool}`. Install the package {package}, or use --clock virtual."
            )
    if switch == "bmv2":
        bmv2.check()
    return switch


def run(setup: Setup, progress: Progress) -> None:
    """Fill the run's folder, or raise an Error."""
    with ExitStack() as stack:
        show = follower(setup, progress, stack)
        sandbox.call(partial(_run_inside, setup), show, ports=[0] * len(setup.topology.switches))


def _run_inside(setup: Setup, outside: Outside) -> None:
    with setup.scripting.applied(), bring_up(blueprint_of(setup), setup.switch) as fabric:
        addresses = fabric.forward_ports(outside)
        lines = (f"{s.name} {addresses[s.name]} device {s.device_id}\n" for s in setup.topology.switches)
        (setup.folder / "logs" / "p4runtime.txt").write_text("".join(lines))
        run_job(fabric, setup, outside.tell)
