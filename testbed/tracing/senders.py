"""Sends one packet of a flow, as its host would, and follows it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

from scapy.layers.inet import TCP, UDP

from testbed.driver.roce_records import refusals
from testbed.driver.setup import Setup
from testbed.engine.net.network import PacketNetwork
from testbed.engine.transport.hosts import Hosts
from testbed.engine.transport.tuning import tune
from testbed.job import Flow
from testbed.topology.neighbours import next_hop_mac
from testbed.topology.routes import Routes
from testbed.tracing import frames
from testbed.tracing.switches import Arrival, TracingSwitches
from testbed.tracing.walk import Way, follow

_ECN_CAPABLE = 2


class Sender:
    """Congestion control is not run: a packet has the flow's own path, and a header the declared values."""

    def __init__(self, setup: Setup, switches: TracingSwitches) -> None:
        self._topology, self._job, self._links, self._switches = (
            setup.topology,
            setup.job,
            setup.links,
            switches,
        )
        self._routes = Routes(setup.topology)
        self._options = setup.transport
        self._options = replace(self._options, cc="none", cc_param=(), paths="ecmp")
        self._tuning = tune(self._options, self._topology, self._links, self._job)

    def frame(self, flow: Flow, frame: bytes) -> Way:
        """The way of any frame that leaves by this flow's link."""
        port = self._routes.first_hop(flow.source, flow.destination, flow.source_port)
        return follow(self._switches, Arrival(port.peer, port.peer_number, frame), flow.destination)

    def datagram(self, flow: Flow) -> Way:
        """The way of a full UDP datagram, with the flow's port at both ends."""
        return self._built(flow, UDP(sport=flow.source_port, dport=flow.source_port), 0)

    def data(self, flow: Flow) -> Iterator[Way]:
        """The way of a full data packet. If it arrives, and is not TCP, then that of its acknowledgement."""
        if self._options.transport == "tcp":
            yield self._built(
                flow, TCP(sport=flow.source_port, dport=self._job.wire.port, flags="A"), _ECN_CAPABLE
            )
            return
        ports = (
            port for host in (flow.source, flow.destination) for port in self._topology.ports[host].values()
        )
        with closing(PacketNetwork({port.link: self._links[port.link] for port in ports}, {})) as network:
            yield from self._exchange(network, flow)

    def _built(self, flow: Flow, segment: TCP | UDP, tos: int) -> Way:
        ends = self._topology.host[flow.source], self._topology.host[flow.destination]
        return self.frame(flow, frames.build(*ends, segment, self._job.wire.frame_bytes, tos))

    def _exchange(self, network: PacketNetwork, flow: Flow) -> Iterator[Way]:
        """The engine's own hosts write and read the frames. Their links end outside its network."""
        hosts = Hosts(
            network, self._topology, (flow.source, flow.destination), (), self._tuning, next_hop_mac
        )
        number = self._job.flows.index(flow) if flow in self._job.flows else 0
        hosts.open(number, flow)
        hosts.send(number, self._job.wire.payload_bytes)
        frame_bits = 8 * self._job.wire.frame_bytes
        crossing_s = max(2 * frame_bits / wire.rate_bps + wire.delay_s for wire in network.wires.values())

        def settle() -> None:
            until_s = network.now_s + 2 * crossing_s
            while not network.run(until_s):
                hosts.take_notices()

        def refusal(arrival: Arrival) -> str | None:
            port, before = self._topology.ports[arrival.node][arrival.port], hosts.counts().refused
            network.inject(port.peer, port.peer_number, arrival.frame)
            settle()
            return refusals(hosts.counts())[0][1] if hosts.counts().refused > before else None

        settle()
        for sender, receiver in (flow.source, flow.destination), (flow.destination, flow.source):
            sent = [Arrival(*output[:3]) for output in network.take_output()]
            own = [each for each in sent if self._topology.ports[each.node][each.port].peer == sender]
            if not own:
                return
            yield follow(self._switches, own[0], receiver, refusal)
