"""Bring up the fabric with its programs and routes, and give the Mininet prompt."""

from __future__ import annotations

import argparse
import itertools
import os
import signal
import sys
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from testbed import report
from testbed.base import units
from testbed.base.errors import InputError
from testbed.base.notes import warning
from testbed.cli import arguments
from testbed.cli.run import progress_bar, show_first_drop
from testbed.driver.setup import Progress
from testbed.experiment import session
from testbed.experiment.prepare import Experiment, load_topology, prepare
from testbed.experiment.settings import Settings
from testbed.live.bringup import blueprint_of, bring_up
from testbed.live.emulation import run_job
from testbed.live.fabric import sandbox
from testbed.live.fabric.init import Outside
from testbed.live.fabric.switches import FIRST_GRPC_PORT
from testbed.live.shell import Prompt
from testbed.live.supervisor import follower
from testbed.topology.graph import Topology


def configure(parser: argparse.ArgumentParser) -> None:
    """Add this command's flags."""
    parser.add_argument(
        "--out", metavar="DIR", help="for the first workload's results (default: under runs/)"
    )
    parser.add_argument(
        "--bare",
        action="store_true",
        help="add no routes and no static neighbours, as in the P4 tutorials; the switches may start empty",
    )
    arguments.add_settings(parser)


def run(args: argparse.Namespace) -> int:
    """Stay until `exit`. A script on standard input gives status 1 if one of its commands failed."""
    settings = arguments.settings_from(args)
    if settings.run.clock == "virtual":
        raise InputError("the shell is Mininet's, so it needs the wall clock. Leave out --clock virtual.")
    if settings.run.servers:
        raise InputError("the shell is Mininet's. Leave out --servers.")
    out = Path(os.path.expanduser(args.out)) if args.out else None
    setup = _prepare_bare(settings) if args.bare else prepare(settings, session.RUNS)
    ports = list(_usual_ports(setup.topology).values())
    # Ctrl-C is for the command at the prompt.
    previous = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        failures = sandbox.call(partial(_prompt, setup, out, args.bare), ports=ports, terminal=True)
    finally:
        signal.signal(signal.SIGINT, previous)
    return int(failures > 0 and not os.isatty(0))


def _prepare_bare(settings: Settings) -> Experiment:
    """Only what the user's files say: their entries, and their rates where this machine can have them."""
    if not settings.program.entries:
        settings = settings.replace(entries=[os.devnull])
    if settings.run.slowdown is None and load_topology(settings).rates_are_emulated:
        settings = settings.replace(slowdown=1)
    setup = prepare(settings, session.RUNS)
    switches = {name: replace(own, generate_routes=False) for name, own in setup.programs.switches.items()}
    return replace(setup, programs=replace(setup.programs, switches=switches))


def _usual_ports(topology: Topology) -> dict[str, int]:
    """They follow the device ids, as the tutorials' controllers expect."""
    first = min(switch.device_id for switch in topology.switches)
    return {switch.name: FIRST_GRPC_PORT + switch.device_id - first for switch in topology.switches}


def _prompt(setup: Experiment, out: Path | None, bare: bool, outside: Outside) -> int:
    # The tutorials' scripts ask for `python3`, and need our scapy and P4Runtime.
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    blueprint = replace(blueprint_of(setup), logs=None)
    folders = itertools.chain([out], itertools.repeat(None))
    with setup.scripting.applied(), bring_up(blueprint, setup.switch) as fabric:
        if bare:
            fabric.network.forget_peers()

        def on_this_fabric(claimed: Experiment, progress: Progress) -> None:
            with ExitStack() as stack:
                run_job(fabric, claimed, follower(claimed, progress, stack), lasting=True)

        def run_workload() -> None:
            claimed = session.claim(setup, next(folders))
            try:
                with progress_bar(claimed.settings.run.watch) as progress:
                    finished = session.execute(claimed, progress, on_this_fabric, "the shell makes none")
            finally:
                show_first_drop(claimed.folder)
            print(report.terminal(finished))

        rates = dict.fromkeys(units.format_rate(shape.rate_bps) for shape in blueprint.shapes.values())
        print(f"{setup.topology.name} is up on the {setup.switch} switch, with links of {', '.join(rates)}.")
        print(*(program.origin for program in setup.programs.distinct), sep="\n")
        addresses = fabric.forward_ports(outside)
        notes = [*setup.programs.notes, *fabric.network.notes, *fabric.switches.health().notes]
        if taken := [
            str(port)
            for name, port in _usual_ports(setup.topology).items()
            if not addresses[name].endswith(f":{port}")
        ]:
            notes.append(
                warning(
                    f"another program has port {', '.join(taken)}. A controller that expects a switch "
                    "there would reach that program: end it, or use the addresses below."
                )
            )
        print(*notes, sep="\n")
        return Prompt(fabric, addresses, run_workload).failures
