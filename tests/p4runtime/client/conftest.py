from pathlib import Path

import pytest

from testbed.engine.switch import P4Switch
from testbed.p4.loading import load_programs
from testbed.p4.options import ProgramOptions
from testbed.p4runtime.client.local import LocalClient
from testbed.p4runtime.client.plane import ControlPlane
from testbed.p4runtime.client.thresholds import Queues
from testbed.p4runtime.server.device import Device
from testbed.p4runtime.server.local import LocalStub
from testbed.scaling import Scale

PROGRAMS = Path(__file__).parents[2] / "p4" / "data"


class Fabric:
    """Embedded switches under a control plane. Frames are carried from one to the next by hand."""

    def __init__(self, topology, p4=None, **options):
        if p4 and (PROGRAMS / f"{p4}.p4").exists():
            p4 = str(PROGRAMS / f"{p4}.p4")
        self.topology = topology
        self.switches = {name: P4Switch() for name in topology.switch}
        self.clients = {
            name: LocalClient(name, LocalStub(Device(each.id, self.switches[name], lambda: 0)), each.id)
            for name, each in topology.switch.items()
        }
        programs = load_programs(ProgramOptions(p4=p4, **options), topology)
        queues = Queues(Scale(1, 1000).links(topology, 4096))
        self.plane = ControlPlane(topology, programs, self.clients, queues, self)
        self.plane.set_up()

    def read_register(self, switch, name):
        return self.switches[switch].register(name).read()

    def write_register(self, switch, name, index, value):
        self.switches[switch].register(name).write(index, value)

    def carry(self, source, frame, now_ns=0):
        """The nodes that a frame reaches, and the frame at the end, or None if a switch dropped it."""
        port, nodes = self.topology.uplink(source), []
        while True:
            nodes.append(port.peer)
            if port.peer in self.topology.host:
                return nodes, frame
            sent = self.switches[port.peer].process(port.peer_number, frame, now_ns)
            if not sent:
                return nodes, None
            ((number, frame),) = sent
            port = self.topology.ports[port.peer][number]


@pytest.fixture
def fabric_of():
    made = []

    def make(*arguments, **options):
        made.append(Fabric(*arguments, **options))
        return made[-1]

    yield make
    for fabric in made:
        for switch in fabric.switches.values():
            switch.close()
