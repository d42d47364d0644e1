"""Explains the first packet that a run's program lost, while the run's switches are still up.

A run records no traces, so a trace comes from a replay on copies of its switches. State can have changed
since the loss. So a replay is shown only if it ends as the run is known to have, and is called a replay.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass

from testbed.base import terminal
from testbed.base.errors import Error
from testbed.driver.setup import Setup
from testbed.engine.switch import Drop
from testbed.job import Flow
from testbed.p4runtime.client.plane import ControlPlane
from testbed.runfolder import files
from testbed.tracing import frames, text
from testbed.tracing.senders import Sender
from testbed.tracing.switches import Arrival, TracingSwitches
from testbed.tracing.walk import dropping

_MOST_FLOWS = 64  # that are tried
_REPLAY = "with empty queues, and the entries and registers of the run's end"
_STATE = "registers, meters, queues, the time, random numbers or entries that changed"


@dataclass(frozen=True)
class Evidence:
    """What the run itself knows of its losses."""

    flows: Sequence[Flow]  # that lost packets
    nodes: Collection[str]  # that can have lost them
    drops: Mapping[str, Drop]  # each switch's first. BMv2 keeps none.
    program_drops: int
    are_probes: bool = False  # the flows are the datagrams that check a live fabric before a job


def explain(setup: Setup, plane: ControlPlane, evidence: Evidence) -> None:
    """Write first_drop.txt, unless nothing points to the program."""
    lines: list[str] = []
    with closing(TracingSwitches(setup, plane)) as switches:
        first = _first_needed(setup, evidence)
        try:
            for line in _of_frame(setup, switches, *first) if first else _of_flows(setup, switches, evidence):
                lines.append(line)
        except Error as error:
            if lines or evidence.program_drops:
                lines.append(f"The first packet that the program lost could not be traced: {error}")
    if lines:
        files.write_text(setup.folder / files.FIRST_DROP, terminal.printable("\n".join(lines)) + "\n")


def _first_needed(setup: Setup, evidence: Evidence) -> tuple[str, Drop] | None:
    """A controller's frames were not needed, and nor were those between hosts that missed none."""
    hosts = {host.ip: host.name for host in setup.topology.hosts}
    pairs = {frozenset((flow.source, flow.destination)) for flow in evidence.flows}
    for switch, drop in sorted(evidence.drops.items(), key=lambda item: item[1].time_ns):
        pair = frozenset(hosts.get(ip) for ip in frames.addresses(drop.frame) or [""])
        if drop.port in setup.topology.ports[switch] and (None in pair or pair in pairs):
            return switch, drop
    return None


def _of_frame(setup: Setup, switches: TracingSwitches, switch: str, drop: Drop) -> Iterator[str]:
    arrival = Arrival(switch, drop.port, drop.frame)
    origin = text.origin(setup.topology, arrival)
    yield f"The program dropped packets that the job needed. The first came to {switch} from {origin}:"
    yield from text.packet(drop.frame)
    yield f"{switch} {dropping(drop)}"
    switches.now_ns = drop.time_ns
    visit = switches.visit(arrival)
    if visit.drop == drop:
        yield from (f"A replay of that frame ends in the same way, {_REPLAY}:", "")
        yield from text.visit(setup.topology, visit)
    else:
        yield "There is no trace, as a replay of that frame ends otherwise."
        yield f"The drop depended on {_STATE}."
        yield "To see such values, print them with log_msg, and read the run's log_msg.csv."


def _of_flows(setup: Setup, switches: TracingSwitches, evidence: Evidence) -> Iterator[str]:
    sender = Sender(setup, switches)
    for flow in evidence.flows[:_MOST_FLOWS]:
        ways = [sender.datagram(flow)] if evidence.are_probes else sender.data(flow)
        for way, destination in zip(ways, (flow.destination, flow.source), strict=False):
            if way.arrived:
                continue
            if all(end.node in evidence.nodes and end.is_final for end in way.losses):
                yield f"Packets that the job needed were lost between {flow.source} and {flow.destination}."
                yield from (f"This is a replay of one like them, {_REPLAY}:", "")
                yield from text.whole(setup.topology, way, destination)
                return
    if evidence.program_drops:
        yield f"The program lost {evidence.program_drops:,} frames, and the job had to send packets again."
        yield "There is no trace, as a replay of a packet of its flows is not lost in that way."
        yield f"The losses depend on more of the packet, or on {_STATE}."
        if setup.switch == "bmv2":
            yield "--switch embedded and --clock virtual keep the first dropped frame itself."
