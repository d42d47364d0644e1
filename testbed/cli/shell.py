"""Bring up the fabric with its programs and routes, and give the Mininet prompt."""

from __future__ import annotations

import argparse
import itertools
import os
import signal
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from testbed import report
from testbed.base import units
from testbed.base.errors import InputError
from testbed.cli import arguments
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
    setup = prepare(settings, session.RUNS)
    ports = range(FIRST_GRPC_PORT, FIRST_GRPC_PORT + len(setup.topology.switches))
    # Ctrl-C is for the command at the prompt.
    previous = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        failures = sandbox.call(partial(_prompt, setup, out), ports=ports, terminal=True)
    finally:
        signal.signal(signal.SIGINT, previous)
    return int(failures > 0 and not os.isatty(0))


def _prompt(setup: Experiment, out: Path | None, outside: Outside) -> int:
    blueprint = replace(blueprint_of(setup), logs=None)
    folders = itertools.chain([out], itertools.repeat(None))
    with setup.scripting.applied(), bring_up(blueprint, setup.switch) as fabric:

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
        print(*fabric.network.notes, *fabric.switches.health().notes, sep="\n")
        return Prompt(fabric, fabric.forward_ports(outside), run_workload).failures
