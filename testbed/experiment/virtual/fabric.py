"""A whole fabric in this process: the network, its switches, their control plane and the RoCE hosts."""

from __future__ import annotations

from testbed.control.hosts import next_hop_mac
from testbed.control.local import LocalClient
from testbed.control.plane import ControlPlane
from testbed.control.thresholds import Queues
from testbed.engine.transport.hosts import Hosts
from testbed.engine.transport.tuning import tune
from testbed.experiment.setup import Setup
from testbed.plan import scaling
from testbed.switchd.fleet import Fleet
from testbed.switchd.local import LocalStub


class Fabric(Fleet):
    """Its `plane` is still to be set up."""

    def __init__(self, setup: Setup) -> None:
        topology, job = setup.topology, setup.job
        wires = {link: scaling.link(link, job) for link in topology.links}
        seed, limits = setup.settings.run.seed, scaling.queue_limits(topology, job.scale)
        super().__init__(topology, wires, seed, lambda: round(self.network.now_s * 1e9), limits)
        self.tuning = tune(setup.settings.transport, topology, wires, job)
        self.transport = Hosts(self.network, topology, topology.host, job.flows, self.tuning, next_hop_mac)
        clients = {
            name: LocalClient(name, LocalStub(device), device.id) for name, device in self.devices.items()
        }
        queues = Queues(wires.__getitem__, job.scale, job.wire.frame_bytes)
        self.plane = ControlPlane(topology, setup.programs, clients, queues, self)
