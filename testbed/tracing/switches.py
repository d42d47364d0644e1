"""Embedded switches that record each step. No network joins them: a frame is handed to one at a time."""

from __future__ import annotations

from dataclasses import dataclass, field

from testbed.driver.setup import Setup
from testbed.engine.switch import Drop, P4Switch
from testbed.engine.switch.trace import TraceEvent
from testbed.p4runtime.client.local import LocalClient
from testbed.p4runtime.client.plane import ControlPlane
from testbed.p4runtime.server.device import Device
from testbed.p4runtime.server.local import LocalStub
from testbed.tracing.declarations import Declarations


@dataclass(frozen=True)
class Arrival:
    """A frame at a port of a switch or a host."""

    node: str
    port: int
    frame: bytes


@dataclass(frozen=True)
class Visit:
    """What a switch did with a frame."""

    arrival: Arrival
    events: list[TraceEvent]
    sent: list[tuple[int, bytes]]  # by port
    drop: Drop | None


@dataclass
class _CpuPort:
    to_switch: list[bytes] = field(default_factory=list)
    to_controller: list[bytes] = field(default_factory=list)

    def send(self, frame: bytes) -> None:
        self.to_switch.append(frame)

    def take(self) -> list[bytes]:
        frames, self.to_controller = self.to_controller, []
        return frames


class TracingSwitches:
    """They are set up as a run's are. Or each, when first used, copies its namesake under `original`."""

    def __init__(self, setup: Setup, original: ControlPlane | None = None) -> None:
        self.topology = topology = setup.topology
        self.now_ns = 0
        self._original = original
        has_one_program = len(setup.programs.distinct) == 1  # or else a file could be another program's
        self._declarations = Declarations(setup.inputs.contents_of(".p4") if has_one_program else {})
        self._switches: dict[str, P4Switch] = {}
        self._cpus = {name: _CpuPort() for name in topology.switch}
        self._clients = {}
        for each in topology.switches:
            switch = self._switches[each.name] = P4Switch(seed=setup.options.seed << 32 | each.id, trace=True)
            cpu = None if each.cpu_port is None else self._cpus[each.name]
            device = Device(each.id, switch, lambda: self.now_ns, cpu)
            self._clients[each.name] = LocalClient(each.name, LocalStub(device), each.id)
        queues = setup.queues(setup.links)
        self._plane = ControlPlane(topology, setup.programs, self._clients, queues, self)
        if not original:
            self._plane.set_up()
            self.poll()

    def visit(self, arrival: Arrival) -> Visit:
        """Hand a switch a frame. Its queues are empty."""
        switch = self._switches[arrival.node]
        if self._original and not switch.program:
            self._original.copy_switch(self._clients[arrival.node], self)
        sent = switch.process(arrival.port, arrival.frame, self.now_ns)
        cpu_port = self.topology.switch[arrival.node].cpu_port
        self._cpus[arrival.node].to_controller += [frame for port, frame in sent if port == cpu_port]
        events = [self._declarations.placed(event) for event in switch.take_trace()]
        return Visit(arrival, events, sent, switch.take_first_drop())

    def poll(self) -> list[Arrival]:
        """Give the user's controller its turn, and take the frames that it sends. Copies have none."""
        if self._original:
            return []
        self._plane.poll(self.now_ns / 1e9, ports=False)
        arrivals = []
        for name, cpu in self._cpus.items():
            arrivals += [
                Arrival(name, self.topology.switch[name].cpu_port or 0, each) for each in cpu.to_switch
            ]
            cpu.to_switch.clear()
        return arrivals

    def anomalies(self) -> list[str]:
        """What the programs did and should not have."""
        return [
            f"on {name}, {each}" for name, switch in self._switches.items() for each in switch.anomalies()
        ]

    def read_register(self, switch: str, name: str) -> list[int]:
        """See `Registers`."""
        return self._switches[switch].register(name).read()

    def write_register(self, switch: str, name: str, index: int, value: int) -> None:
        """See `Registers`."""
        self._switches[switch].register(name).write(index, value)

    def close(self) -> None:
        """Free the switches."""
        for switch in self._switches.values():
            switch.close()
