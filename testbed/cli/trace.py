"""Show one packet's way through the fabric, switch by switch, with the routes and entries of a run.

It takes the flags of `run`, starts no job and needs no privileges.
"""

from __future__ import annotations

import argparse
import os
from contextlib import closing
from pathlib import Path

from testbed.base import terminal, units
from testbed.base.errors import InputError
from testbed.base.options import parse_flag
from testbed.cli import arguments, bare
from testbed.experiment import session
from testbed.experiment.prepare import Experiment, prepare
from testbed.job import Flow
from testbed.plan.network import FIRST_PORT
from testbed.topology import Topology, names
from testbed.tracing import captures, text
from testbed.tracing.senders import Sender
from testbed.tracing.switches import TracingSwitches
from testbed.virtual import launch as virtual_launch


def configure(parser: argparse.ArgumentParser) -> None:
    """Add this command's flags."""
    parser.add_argument("source", metavar="SOURCE", help="the host that sends")
    parser.add_argument("destination", metavar="DESTINATION", help="the host that it should reach")
    parser.add_argument("--capture", metavar="FILE", help="send a frame of this pcap or pcapng file")
    parser.add_argument("--frame", metavar="N", help="its number, from 1 (default: the two hosts' first)")
    parser.add_argument("--source-port", metavar="PORT", help="default: that of the job's first such flow")
    arguments.add_settings(parser)
    parser.usage = "%(prog)s SOURCE DESTINATION [experiment] [flags]"


def run(args: argparse.Namespace) -> int:
    """Trace, and give 1 if the packet does not arrive."""
    settings = arguments.settings_from(args)
    if args.frame and not args.capture:
        raise InputError("--frame chooses a frame of a capture. Give the file with --capture.")
    if named := [link for link in settings.run.pcap if os.path.isfile(link)]:
        raise InputError(f"--pcap names a link for a run to capture. Write --capture {named[0]}.")
    with settings.explaining_errors():
        here = bare.with_defaults(settings).replace(switch="embedded", twin=False)
        setup = prepare(here, session.RUNS, virtual_launch)
    flow = _flow(setup, args)
    lines = [str(note) for note in setup.programs.notes if note.is_warning]
    if settings.run.switch == "bmv2":
        lines.append("BMv2 records no traces, so this is the same program on the embedded switch.")
    if settings.program.bare and not args.capture:
        lines.append("The packet is a job's, and needs no ARP. For one of your own, give --capture.")
    elif setup.topology.rates_are_emulated and any(
        s.generate_routes for s in setup.programs.switches.values()
    ):
        lines.append("Routes are generated where the topology has no entries. --bare leaves them out.")
    if setup.faults:
        lines.append("Faults are left out: this is the fabric before any of them.")
    frame = _captured(setup.topology, flow, args, lines) if args.capture else None
    with setup.scripting.applied(), closing(TracingSwitches(setup)) as switches:
        sender = Sender(setup, switches)
        way = next(sender.data(flow)) if frame is None else sender.frame(flow, frame)
        lines += [f"warning: {anomaly}" for anomaly in switches.anomalies()]
    print(terminal.printable("\n".join([*lines, *text.whole(setup.topology, way, flow.destination)])))
    return 0 if way.arrived else 1


def _flow(setup: Experiment, args: argparse.Namespace) -> Flow:
    ends = _host(setup.topology, args.source), _host(setup.topology, args.destination)
    if ends[0] == ends[1]:
        raise InputError(f"a packet from {ends[0]} to itself never reaches a switch. Name two hosts.")
    if args.source_port:
        if args.capture:
            raise InputError("a captured frame has its own ports. Leave out --source-port.")
        return Flow(*ends, _number("--source-port", args.source_port, 65_535))
    own = (flow for flow in setup.job.flows if (flow.source, flow.destination) == ends)
    return next(own, Flow(*ends, FIRST_PORT))


def _host(topology: Topology, word: str) -> str:
    by_address = {host.ip: host.name for host in topology.hosts}
    name = by_address.get(word) or names.node(topology, word)
    if name not in topology.host:
        raise InputError(f"{name} is a switch. Name a host, such as {topology.hosts[0].name}.")
    return name


def _number(flag: str, word: str, most: int) -> int:
    return parse_flag(flag, word, units.integer(1, most))


def _captured(topology: Topology, flow: Flow, args: argparse.Namespace, lines: list[str]) -> bytes:
    path = Path(os.path.expanduser(args.capture))
    if args.frame:
        number = _number("--frame", args.frame, 10**9)
        frame = captures.numbered(path, number)
    else:
        number, frame = captures.first_between(
            path, topology.host[flow.source], topology.host[flow.destination]
        )
    lines.append(f"The packet is frame {number} of {path}.")
    return frame
