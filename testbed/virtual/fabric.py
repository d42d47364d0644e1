"""A whole fabric in this process: the network, its switches, their control plane and the hosts."""

from __future__ import annotations

from testbed.driver.setup import Setup
from testbed.engine.net.truth import Truth
from testbed.engine.transport.hosts import Hosts
from testbed.p4runtime.client.local import LocalClient
from testbed.p4runtime.client.plane import ControlPlane
from testbed.p4runtime.server.fleet import Fleet
from testbed.p4runtime.server.local import LocalStub
from testbed.topology.neighbours import next_hop_mac


class Fabric(Fleet):
    """Its `plane` is still to be set up."""

    def __init__(self, setup: Setup) -> None:
        topology, job = setup.topology, setup.job
        wires = setup.links
        seed, limits = setup.options.seed, job.scale.queue_limits(topology)
        super().__init__(
            topology, wires, seed, lambda: round(self.network.now_s * 1e9), limits, setup.pools, setup.threads
        )
        for name, given in setup.programs.switches.items():
            if not (setup.programs.controller or setup.programs.estimator):  # which may read any
                self.switches[name].counted = frozenset(each.name for each in given.finals)
        self.truth = Truth(self.network)
        self.tuning = setup.tuning(wires)
        self.transport = Hosts(self.network, topology, topology.host, job.flows, self.tuning, next_hop_mac)
        self.clients = {
            name: LocalClient(name, LocalStub(device), device.id) for name, device in self.devices.items()
        }
        self.plane = ControlPlane(topology, setup.programs, self.clients, setup.queues(wires), self)
