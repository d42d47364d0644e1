"""Bring up the fabric with its programs and routes, and give the Mininet prompt."""

from __future__ import annotations

import argparse
import itertools
import os
import signal
import sys
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from testbed import report
from testbed.base import outputs, units
from testbed.base.errors import Error, InputError
from testbed.base.notes import warning
from testbed.cli import arguments, bare
from testbed.cli.run import progress_bar, show_first_drop
from testbed.driver.setup import Progress
from testbed.experiment import session
from testbed.experiment.prepare import Experiment, prepare
from testbed.live.bringup import blueprint_of, bring_up
from testbed.live.emulation import run_job
from testbed.live.fabric import sandbox
from testbed.live.fabric.init import Outside
from testbed.live.fabric.switches import FIRST_GRPC_PORT
from testbed.live.shell import Prompt
from testbed.live.supervisor import follower
from testbed.runfolder import files
from testbed.topology.graph import Link, Topology

_PCAPS = Path("pcaps")


def configure(parser: argparse.ArgumentParser) -> None:
    """Add this command's flags."""
    parser.add_argument(
        "--out", metavar="DIR", help="for the first workload's results (default: under runs/)"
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
    setup = prepare(bare.with_defaults(settings), session.RUNS)
    bare.build(setup)
    ports = list(_usual_ports(setup.topology).values())
    with ExitStack() as stack:
        for path in _captures(setup).values():
            with files.writing(_PCAPS):
                _PCAPS.mkdir(exist_ok=True)
            stack.enter_context(outputs.replacing(path))
        # Ctrl-C is for the command at the prompt.
        stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, lambda *_: None))
        failures = sandbox.call(partial(_prompt, setup, out), ports=ports, terminal=True)
    return int(failures > 0 and not os.isatty(0))


def _usual_ports(topology: Topology) -> dict[str, int]:
    """They are in the order of the device ids, as the tutorials' controllers expect."""
    ids = sorted(switch.device_id for switch in topology.switches)
    return {switch.name: FIRST_GRPC_PORT + ids.index(switch.device_id) for switch in topology.switches}


def _prompt(setup: Experiment, out: Path | None, outside: Outside) -> int:
    environment = dict(os.environ)
    # The tutorials' scripts ask for `python3`, and need our scapy and P4Runtime.
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    os.environ["PYTHONUNBUFFERED"] = "1"  # or the log of a script in the background would stay empty
    blueprint = replace(blueprint_of(setup), logs=None)
    folders = itertools.chain([out], itertools.repeat(None))
    with setup.scripting.applied(), bring_up(blueprint, setup.switch) as fabric:
        if setup.settings.program.bare:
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
        if setup.options.pcap:
            fabric.switches.capture(_captures(setup))
            print(f'Capturing into {_PCAPS}/ until "workload" or "exit". The files are whole after that.')
        try:
            return Prompt(fabric, addresses, run_workload, environment).failures
        finally:
            with suppress(Error):  # a switch may have died
                fabric.switches.capture({})


def _captures(setup: Experiment) -> dict[Link, Path]:
    """For what is sent from the prompt. A workload has its own, in its folder."""
    return {link: _PCAPS.absolute() / path.name for link, path in setup.captures.items()}
