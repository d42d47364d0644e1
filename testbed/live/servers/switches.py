"""The control plane of switches that were started apart from the run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

from testbed.base.errors import InputError
from testbed.p4 import contract
from testbed.p4.loading import find_watched
from testbed.p4.p4info import P4Info
from testbed.p4.programs import Programs, SwitchProgram
from testbed.p4runtime.client import remote
from testbed.p4runtime.client.client import Client
from testbed.p4runtime.client.plane import ControlPlane
from testbed.p4runtime.client.registers import RuntimeRegisters
from testbed.p4runtime.client.thresholds import Queues
from testbed.topology.graph import Topology

_ANSWER_S = 5.0  # a poll that waited longer would hide a lost server


@contextmanager
def control(topology: Topology, programs: Programs, queues: Queues, write: bool) -> Iterator[ControlPlane]:
    """Of the switches that have an address. Unless we `write` to them, they are only ever read."""
    with ExitStack() as stack:
        clients = {}
        for switch in topology.switches:
            if switch.p4runtime:
                client = remote.connect(switch.name, switch.p4runtime, switch.device_id, _ANSWER_S, write)
                client.read_deadline_s = _ANSWER_S
                clients[switch.name] = stack.enter_context(closing(client))
        given = {name: programs.switches[name] for name in clients} if write else _found(programs, clients)
        polled = replace(programs, switches=given)
        plane = ControlPlane(topology, polled, clients, queues, RuntimeRegisters(clients, polled))
        if write:
            plane.set_up()
        yield plane


def _found(programs: Programs, clients: Mapping[str, Client]) -> dict[str, SwitchProgram]:
    """The programs that the switches say they run, and the user's telemetry in those."""
    running = {}
    for name, client in clients.items():
        ours, text = programs.switches[name].program, client.p4info_text()
        running[name] = replace(
            ours,
            name=f"the program on {name}",
            json_path=ours.json_path / name,  # which tells programs apart
            p4info_text=text,
            has_port_counters=contract.has_port_counters(P4Info.parse(text)),
        )
    watched = find_watched(programs.options.telemetry, list(running.values()))
    if digests := [each.name for found in watched.values() for each in found if each.kind == "digest"]:
        raise InputError(
            f"--telemetry: a switch sends the digest {digests[0]} only to its primary controller, and only "
            "after a write. Leave it out, or give --write-switches."
        )
    return {name: SwitchProgram(each, watched=watched[each.json_path]) for name, each in running.items()}
