"""A fabric that is up: Mininet, its switches and their control plane. It is made inside the sandbox."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial

from testbed.base.errors import RunError
from testbed.driver.setup import Setup
from testbed.live.fabric import forwarding
from testbed.live.fabric.bmv2 import LEAST_DELAY_S, Bmv2Switches, relayed_links
from testbed.live.fabric.embedded import EmbeddedSwitches
from testbed.live.fabric.init import Outside
from testbed.live.fabric.network import Network
from testbed.live.fabric.probes import Pair, Probes
from testbed.live.fabric.switches import Blueprint, Switches
from testbed.p4runtime.client import remote
from testbed.p4runtime.client.gateway import Gateway
from testbed.p4runtime.client.plane import ControlPlane
from testbed.topology.neighbours import neighbours

_LONG_PATH_LINKS = 8
_DYING_S = 1.0


@dataclass(frozen=True)
class LiveFabric:
    """Programs are loaded and routes are written."""

    blueprint: Blueprint
    network: Network
    switches: Switches
    plane: ControlPlane
    gateway: Gateway

    @property
    def slowest_packet_s(self) -> float:
        """The time that a full packet takes on the slowest link."""
        limited_s = (1 / limit.rate_pps for limit in self.blueprint.queue_limits)
        return max(*map(self.blueprint.packet_s, self.blueprint.shapes), *limited_s, 0.0)

    @property
    def longest_delay_s(self) -> float:
        """The delay of the longest link."""
        return max(shape.delay_s for shape in self.blueprint.shapes.values())

    @property
    def crossing_s(self) -> float:
        """More than a packet takes to cross the idle fabric."""
        return _LONG_PATH_LINKS * (self.slowest_packet_s + self.longest_delay_s)

    @property
    def longest_drain_s(self) -> float:
        """The time that the slowest queue takes to empty when full."""
        shapes, topology = self.blueprint.shapes, self.blueprint.topology
        ports = (port for name in topology.switch for port in topology.ports[name].values())
        drains_s = [self.blueprint.queues.most_packets(p) * self.blueprint.packet_s(p.link) for p in ports]
        deepest = max(shape.buffer_packets for shape in shapes.values())
        drains_s += [
            (limit.depth_packets or deepest) * self.slowest_packet_s for limit in self.blueprint.queue_limits
        ]
        return max(drains_s)

    def probes(self) -> closing[Probes]:
        """Sockets on every host, during whose waits the user's controller gets its turns."""

        def tick() -> None:
            self.switches.check()
            self.plane.poll(0.0, ports=False)

        return closing(Probes(self.network, 1.0 + 5 * self.crossing_s, tick))

    def require_reach(self, pairs: Sequence[Pair]) -> None:
        """Raise a RunError unless full packets pass both ways between each pair."""
        with self.probes() as probes:
            probes.require(list(dict.fromkeys(each for pair in pairs for each in (pair, pair[::-1]))))
            if (
                pairs
                and isinstance(self.switches, Bmv2Switches)
                and self.blueprint.programs.has_control_priority
            ):
                self.switches.find_queue_order(lambda: not probes.unreached(pairs[:1]))

    def forward_ports(self, outside: Outside) -> dict[str, str]:
        """Connect each switch's P4Runtime to a listener outside, and give those addresses."""
        return {
            name: forwarding.open_to(listener, outside.guard, partial(self.gateway.address, name))
            for name, listener in zip(self.switches.addresses, outside.listeners, strict=True)
        }


def blueprint_of(setup: Setup) -> Blueprint:
    """The fabric that a run needs."""
    least_s = LEAST_DELAY_S if setup.switch == "bmv2" else 0.0
    shapes = {
        link: own if own.delay_s >= least_s else replace(own, delay_s=0.0)
        for link, own in setup.links.items()
    }
    faulty = tuple(dict.fromkeys(link for fault in setup.faults for link in fault.links))
    logs, limits = setup.folder / "logs", setup.job.scale.queue_limits(setup.topology)
    return Blueprint(
        setup.topology, setup.programs, setup.queues(shapes), setup.options.seed, faulty, logs, limits
    )


@contextmanager
def bring_up(blueprint: Blueprint, switch: str) -> Iterator[LiveFabric]:
    """Build a fabric of `bmv2` or `embedded` switches. What is left of it goes with the sandbox."""
    topology, on_bmv2 = blueprint.topology, switch == "bmv2"
    known = {host.name: neighbours(topology, host) for host in topology.hosts}
    relayed = relayed_links(blueprint) if on_bmv2 else []
    network = Network(
        topology, known, wire_trunks=on_bmv2, relayed=relayed, frame_bytes=blueprint.frame_bytes
    )
    for link in filter(network.host_of, topology.links):
        network.shape_host(link, blueprint.shapes[link].rate_bps)
    network.route_hosts(())
    with ExitStack() as stack:
        switches: Switches = (Bmv2Switches if on_bmv2 else EmbeddedSwitches)(blueprint, network)
        stack.callback(switches.close)
        with blaming(switches):
            clients = {
                s.name: remote.connect(s.name, switches.addresses[s.name], s.device_id)
                for s in topology.switches
            }
            plane = ControlPlane(topology, blueprint.programs, clients, blueprint.queues, switches)
            stack.callback(plane.close)
            plane.set_up()
        yield LiveFabric(blueprint, network, switches, plane, Gateway(switches.addresses))


@contextmanager
def blaming(switches: Switches) -> Iterator[None]:
    """A call that fails because a switch has died is reported as that death."""
    try:
        yield
    except RunError:
        time.sleep(_DYING_S)
        switches.check()
        raise
