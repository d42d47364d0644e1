"""Real servers and switches, made ready: agents are started, and programs written if the user asks."""

from __future__ import annotations

import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from testbed.base.errors import RunError
from testbed.driver.setup import RunOptions
from testbed.job import Flow, Wire
from testbed.live.servers import protocol, switches
from testbed.live.servers.team import LaunchedTeam
from testbed.p4.programs import Programs
from testbed.p4runtime.client.plane import ControlPlane
from testbed.p4runtime.client.thresholds import Queues
from testbed.topology.graph import Topology
from testbed.topology.servers import Server

_PROBE_ROUNDS = 10


@dataclass(frozen=True)
class Lab:
    """The agents have not been given a job yet."""

    topology: Topology  # with the servers' own MAC addresses
    wire: Wire
    team: LaunchedTeam
    plane: ControlPlane

    def connect(self, flows: Sequence[Flow]) -> None:
        """Open these flows as TCP connections."""
        self.team.ask(lambda _: protocol.Listen(tuple(flows)))
        self.team.ask(lambda _: protocol.Connect())

    def open(self, flows: Sequence[Flow]) -> None:
        """Raise a RunError unless the job's own transport can have these flows."""
        if self.wire.protocol == socket.IPPROTO_TCP:
            return self.connect(flows)
        peers: dict[str, dict[str, None]] = {host: {} for host in self.team.hosts}
        for flow in flows:
            peers[flow.source][flow.destination] = peers[flow.destination][flow.source] = None
        for _ in range(_PROBE_ROUNDS):
            heard = self.team.ask(lambda host: protocol.Probe(tuple(peers[host])))
            missing = [
                (peer, host) for host in peers for peer in peers[host] if peer not in heard[host].peers
            ]
            if not missing:
                return
        source, destination = missing[0]
        raise RunError(
            f"frames of {self.wire.frame_bytes:,} bytes from {source} do not reach {destination} "
            f"({self.topology.host[destination].ip}), so the workload was not started. Check each server's "
            "interface, the switches' routes and MTU, any firewall, and that neighbours resolve: "
            "many P4 programs drop ARP."
        )


@contextmanager
def enter(
    run: RunOptions,
    servers: Mapping[str, Server],
    topology: Topology,
    wire: Wire,
    programs: Programs,
    queues: Queues,
    logs: Path | None,
) -> Iterator[Lab]:
    """No switch is touched until every server has been found fit."""
    addresses = {host: server.ip for host, server in servers.items()}
    with closing(LaunchedTeam(run.launcher, servers, logs)) as team:
        cards = team.ask(
            lambda host: protocol.Inspect(protocol.PROTOCOL, host, addresses, servers[host].interface, wire)
        )
        hosts = tuple(replace(host, mac=cards[host.name].mac or host.mac) for host in topology.hosts)
        topology = replace(topology, hosts=hosts)
        with switches.control(topology, programs, queues, run.write_switches) as plane:
            yield Lab(topology, wire, team, plane)
