"""What programs and their entries make of a fabric: single paths, and limited queues."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from ipaddress import IPv4Address

from p4.v1 import p4runtime_pb2

from testbed.p4 import contract
from testbed.p4.programs import PRIORITY_QUEUES, Programs, SwitchProgram
from testbed.topology.graph import QueueLimit, Topology


def as_programmed(topology: Topology, programs: Programs) -> Topology:
    """The topology as these programs run it; itself, if they change nothing of it."""
    limits: dict[tuple[str, int, int], QueueLimit] = {}
    for name, given in programs.switches.items():
        for setting in given.queue_settings:
            ports = [port for port in topology.ports[name] if setting.port in (None, port)]
            priorities = [
                priority for priority in range(PRIORITY_QUEUES) if setting.priority in (None, priority)
            ]
            for key in itertools.product([name], ports, priorities):
                limit = limits.get(key, QueueLimit(*key))
                limits[key] = (
                    replace(limit, depth_packets=setting.depth_packets)
                    if setting.rate_pps is None
                    else replace(limit, rate_pps=setting.rate_pps or math.inf)
                )
    routed = _with_single_paths(topology, programs)
    return replace(routed, queue_limits=tuple(limits.values())) if limits else routed


def _with_single_paths(topology: Topology, programs: Programs) -> Topology:
    """The topology with the choices that these programs will make; itself, unless all are of level 2."""
    if any(program.level != 2 for program in programs.distinct):
        return topology
    pinned = []
    for name, given in programs.switches.items():
        routes = sorted(_routes(given), reverse=True)
        for host in topology.hosts if routes else ():
            address = int(IPv4Address(host.ip))
            ports = (port for length, prefix, port in routes if (address ^ prefix) >> (32 - length) == 0)
            pinned.append((name, host.name, next(ports, 0)))
    return replace(topology, single_path=True, pinned_ports=tuple(pinned))


def _routes(given: SwitchProgram) -> Iterator[tuple[int, int, int]]:
    """The length, the prefix and the port of each route in the user's files."""
    forwarding = contract.tutorial_forwarding(given.program.info)
    assert forwarding
    port_id = next(param.id for param in forwarding.action.params if param.name == forwarding.port)
    for written in given.entries:
        entry = p4runtime_pb2.Update.FromString(written.update).entity.table_entry
        action = entry.action.action
        if (entry.table_id, action.action_id) == (
            forwarding.table.preamble.id,
            forwarding.action.preamble.id,
        ):
            match = entry.match[0].lpm if entry.match else p4runtime_pb2.FieldMatch.LPM()
            port = next(param.value for param in action.params if param.param_id == port_id)
            yield match.prefix_len, int.from_bytes(match.value, "big"), int.from_bytes(port, "big")
