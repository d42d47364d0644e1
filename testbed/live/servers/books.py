"""Sets what servers' interfaces have counted beside what the switches' programs have."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from testbed.live.fabric.linux import InterfaceCounts
from testbed.live.fabric.switches import PortKey
from testbed.p4runtime.client.ports import PortTotals
from testbed.runfolder.records import Drops, Finding, PortSample
from testbed.topology.graph import Topology

_STRAY_FRAMES, _STRAY_SHARE = 20, 0.01  # a real network has its own small talk


@dataclass(frozen=True)
class Books:
    """Both since the job's start. `counted` has the ports of those switches that can be asked."""

    topology: Topology
    hosts: Mapping[str, InterfaceCounts]
    counted: Mapping[PortKey, PortTotals]

    def _facing(self, host: str) -> PortKey:
        port = self.topology.uplink(host)
        return port.peer, port.peer_number

    @property
    def uncounted(self) -> list[str]:
        """The switches that tell nothing."""
        known = {switch for switch, _ in self.counted}
        return [name for name in self.topology.switch if name not in known]

    def seen_by_hosts(self, time_s: float) -> Iterator[PortSample]:
        """The ports of those switches that face a server, as its interface saw them."""
        for host, own in self.hosts.items():
            if (port := self._facing(host)) not in self.counted:
                counts = own.tx_packets, own.tx_bytes, own.rx_packets, own.rx_bytes
                yield PortSample(time_s, *port, *counts, 0, 0, None, None)

    def differences(self) -> Iterator[tuple[int, int, str]]:
        """Each count that both ends of a link keep: the server's, the switch's, and what it is of."""
        for host, own in self.hosts.items():
            if port := self.counted.get(key := self._facing(host)):
                yield own.tx_packets, port.rx_packets, f"from {host} to port {key[1]} of {key[0]}"
                yield own.rx_packets, port.tx_packets, f"from port {key[1]} of {key[0]} to {host}"

    def findings(self) -> Iterator[Finding]:
        """Nothing, if the two agree."""
        apart = [
            (abs(own - theirs), own, theirs, what)
            for own, theirs, what in self.differences()
            if abs(own - theirs) > _STRAY_FRAMES + _STRAY_SHARE * own
        ]
        if apart:
            _, own, theirs, what = max(apart)
            yield Finding(
                "degraded",
                f"Of the frames {what}, the server counted {own:,} and the switch {theirs:,}.",
                "Check the topology's port numbers against the cables. A software switch loses frames "
                "when it is short of CPU: raise --slowdown.",
            )

    def drops(self, retransmits: int) -> Drops:
        """Behind a switch that tells nothing, what went missing and was sent again is its queues'."""
        queue = sum(port.queue_drops for port in self.counted.values())
        program = sum(port.program_drops for port in self.counted.values())
        missing = sum(own.tx_packets - own.rx_packets for own in self.hosts.values()) - queue - program
        return Drops(queue + (max(0, min(missing, retransmits)) if self.uncounted else 0), program)

    @property
    def packet_hops(self) -> int:
        """The frames that switches are known to have sent."""
        seen = sum(sample.tx_packets for sample in self.seen_by_hosts(0.0))
        return seen + sum(port.tx_packets for port in self.counted.values())

    def measurements(self) -> dict[str, float]:
        """The servers' side, and how far any switch's is from it."""
        gaps = [abs(own - theirs) for own, theirs, _ in self.differences()]
        return {
            "host_tx_packets": sum(own.tx_packets for own in self.hosts.values()),
            "host_rx_packets": sum(own.rx_packets for own in self.hosts.values()),
            **({"counter_gap_packets": max(gaps)} if gaps else {}),
        }
