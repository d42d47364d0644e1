"""One Mininet host's RoCE, on the wall clock."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from testbed.engine.net.network import PacketNetwork
from testbed.engine.net.wall import WallLoop
from testbed.engine.transport.hosts import Hosts, NextHopMac, Notice
from testbed.engine.transport.tuning import Tuning
from testbed.job import Flow
from testbed.scaling import EmulatedLink
from testbed.topology.graph import Topology

_HOST_TICK_NS = 1_000_000


class RoceHost(Hosts):
    """Make it inside the host's namespace; it works while `poll` runs. Times are on the monotonic clock."""

    def __init__(
        self,
        host: str,
        cards: Mapping[str, float],  # each interface's rate, in the order of the host's ports
        topology: Topology,
        flows: Sequence[Flow],
        tuning: Tuning,
        next_hop_mac: NextHopMac,
    ) -> None:
        ports = list(zip(topology.ports[host].values(), cards, strict=True))
        network = PacketNetwork({port.link: EmulatedLink(cards[name], 0.0, 0, 0) for port, name in ports}, {})
        super().__init__(network, topology, [host], flows, tuning, next_hop_mac)
        interfaces = {(port.peer, port.peer_number): name for port, name in ports}
        self.loop = WallLoop(network, interfaces, _HOST_TICK_NS, headers_only=not tuning.trees)
        self.origin_s = self.loop.origin_s

    def poll(self, until_s: float, wake_fds: Sequence[int] = ()) -> list[Notice]:
        """Send and receive until there is news, a descriptor can be read, or the time has come."""
        self.loop.run(until_s, wake_fds)
        return self.take_notices()
