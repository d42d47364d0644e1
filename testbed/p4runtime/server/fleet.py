"""Every switch of a fabric in one network, each as a P4Runtime device. Either clock can drive it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TypeVar

from testbed.base.notes import Note, warning
from testbed.engine.net.network import PacketNetwork
from testbed.engine.net.pools import Pool
from testbed.engine.switch import Anomaly, Drop, P4Switch
from testbed.engine.switch.trace import TraceEvent
from testbed.p4runtime.server.device import Device
from testbed.scaling import EmulatedLink
from testbed.topology.graph import Link, QueueLimit, Topology

T = TypeVar("T")


class _CpuPort:
    def __init__(
        self, network: PacketNetwork, switch: str, port: int, waiting: Mapping[str, list[bytes]]
    ) -> None:
        self._network, self._switch, self._port = network, switch, port
        self._waiting = waiting  # by switch, since the network has one log for all

    def send(self, frame: bytes) -> None:
        self._network.inject(self._switch, self._port, frame)

    def take(self) -> list[bytes]:
        for output in self._network.take_output():
            self._waiting[output.node].append(output.frame)
        frames = self._waiting[self._switch].copy()
        self._waiting[self._switch].clear()
        return frames


class Fleet:
    """The switches start with no program. `clock` gives nanoseconds of the network's time."""

    def __init__(
        self,
        topology: Topology,
        wires: Mapping[Link, EmulatedLink],
        seed: int,
        clock: Callable[[], int],
        limits: Iterable[QueueLimit] = (),
        pools: Mapping[str, Pool] | None = None,
        threads: int = 1,
    ) -> None:
        self.switches = {switch.name: P4Switch(seed=seed << 32 | switch.id) for switch in topology.switches}
        ports = {switch.name: switch.cpu_port for switch in topology.switches if switch.cpu_port is not None}
        self.network = PacketNetwork(wires, self.switches, seed, ports, threads)
        for limit in limits:
            self.network.limit_queue(limit)
        for name, pool in (pools or {}).items():
            self.network.share_buffer(name, pool)
        waiting: dict[str, list[bytes]] = {name: [] for name in ports}
        cpus = {name: _CpuPort(self.network, name, port, waiting) for name, port in ports.items()}
        self.devices = {
            switch.name: Device(switch.device_id, self.switches[switch.name], clock, cpus.get(switch.name))
            for switch in topology.switches
        }

    def read_register(self, switch: str, name: str) -> list[int]:
        """Every cell of a register, which P4Runtime on BMv2 cannot read."""
        with self.devices[switch].lock:
            return self.switches[switch].register(name).read()

    def write_register(self, switch: str, name: str, index: int, value: int) -> None:
        """Set one cell of a register."""
        with self.devices[switch].lock:
            self.switches[switch].register(name).write(index, value)

    def take_messages(self) -> dict[str, list[TraceEvent]]:
        """The first that each switch's log_msg has printed since the last call."""
        return self._of_each(P4Switch.take_trace)

    def take_first_drops(self) -> dict[str, Drop]:
        """The first frame that each program has dropped since the last call."""
        return {name: drop for name, drop in self._of_each(P4Switch.take_first_drop).items() if drop}

    def _of_each(self, take: Callable[[P4Switch], T]) -> dict[str, T]:
        found = {}
        for name, switch in self.switches.items():
            with self.devices[name].lock:
                found[name] = take(switch)
        return found

    def anomalies(self) -> list[Note]:
        """A warning for each thing that a program did and should not have, summed over the switches."""
        found: dict[Anomaly, dict[str, int]] = {}
        for name, switch in self.switches.items():
            with self.devices[name].lock:
                for anomaly in switch.anomalies():
                    found.setdefault(replace(anomaly, count=0), {})[name] = anomaly.count
        return [
            warning(
                f"on {next(iter(counts))}{f' and {len(counts) - 1} more' * (len(counts) > 1)}, "
                f"{replace(anomaly, count=sum(counts.values()))}"
            )
            for anomaly, counts in found.items()
        ]

    def close(self) -> None:
        """Free the network, and then its switches."""
        self.network.close()
        for switch in self.switches.values():
            switch.close()
