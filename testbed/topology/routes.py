"""Equal-cost next hops, and the path that the bundled programs' ECMP hash picks among them."""

from __future__ import annotations

import socket
import struct
import zlib
from collections import deque
from collections.abc import Collection

from testbed.topology.graph import Link, Port, Topology

TCP, UDP = 6, 17


def flow_hash(source_ip: str, destination_ip: str, protocol: int, source_port: int, port: int) -> int:
    """CRC-32 of the five-tuple, as the P4 includes compute it."""
    addresses = socket.inet_aton(source_ip) + socket.inet_aton(destination_ip)
    return zlib.crc32(addresses + struct.pack("!BHH", protocol, source_port, port))


def hash_shift(tier: int) -> int:
    """Each tier reads other bits of the hash. CRC is linear, so a salt would not stop polarisation."""
    return 8 * (tier % 3)


class Routes:
    """Shortest paths over the links that are up. They are computed per edge switch, when first asked."""

    def __init__(self, topology: Topology, down: Collection[Link] = ()) -> None:
        self.topology = topology
        self._down = frozenset(down)
        self._trunks = {
            name: [
                port
                for port in topology.ports[name].values()
                if port.peer in topology.switch and not (self._down and port.link in self._down)
            ]
            for name in topology.switch
        }
        self._pinned = frozenset(topology.pinned_ports)
        self._turn = {name: index for index, name in enumerate(topology.host)}
        self._uplinks = {
            name: [port for port in topology.ports[name].values() if port.link not in self._down]
            if self._down
            else list(topology.ports[name].values())
            for name in topology.host
        }
        self.edges = {name: tuple(port.peer for port in ports) for name, ports in self._uplinks.items()}
        self._distances: dict[tuple[str, ...], dict[str, int]] = {}
        self._choices: dict[tuple[str, tuple[str, ...]], tuple[Port, ...]] = {}

    def _distance_to(self, edges: tuple[str, ...]) -> dict[str, int]:
        if edges not in self._distances:
            distance = self._distances[edges] = dict.fromkeys(edges, 0)
            queue = deque(distance)
            while queue:
                switch = queue.popleft()
                for port in self._trunks[switch]:
                    if port.peer not in distance:
                        distance[port.peer] = distance[switch] + 1
                        queue.append(port.peer)
        return self._distances[edges]

    def next_hops(self, node: str, host: str) -> tuple[Port, ...]:
        """The ports of a switch or a host on shortest paths to `host`, by number; none if it is cut off."""
        edges = self.edges[host]
        if node in edges:
            return tuple(
                self.topology.ports[node][p.peer_number] for p in self._uplinks[host] if p.peer == node
            )
        if (node, edges) not in self._choices:
            distance = self._distance_to(edges)
            ports = [p for p in self._uplinks.get(node) or self._trunks.get(node, []) if p.peer in distance]
            nearest = min((distance[port.peer] for port in ports), default=0)
            self._choices[node, edges] = tuple(port for port in ports if distance[port.peer] == nearest)
        return self._choices[node, edges]

    def connects(self, source: str, destination: str) -> bool:
        """Whether any path joins two hosts."""
        return bool(self.next_hops(source, destination))

    def first_hop(self, source: str, destination: str, source_port: int) -> Port:
        """The port by which a host sends a flow's packets, or its acknowledgements."""
        ports = self.topology.ports[source]
        choices = (len(ports) > 1 and self.next_hops(source, destination)) or tuple(ports.values())
        return choices[source_port % len(choices)]

    def path(self, source: str, destination: str, hash_value: int, source_port: int = 0) -> tuple[Port, ...]:
        """The sending ports that a flow with this `flow_hash` crosses, its host's first."""
        path = [self.first_hop(source, destination, source_port)]
        while (node := path[-1].peer) != destination:
            path.append(self.pick(node, destination, None if self.topology.single_path else hash_value))
        return tuple(path)

    def pick(self, switch: str, host: str, hash_value: int | None) -> Port:
        """One of the next hops. Without a flow's hash, the destinations take turns."""
        choices = self.next_hops(switch, host)
        tier = self.topology.switch[switch].tier
        if hash_value is not None:
            return choices[(hash_value >> hash_shift(tier)) % len(choices)]
        pinned = [port for port in choices if (switch, host, port.number) in self._pinned]
        return pinned[0] if pinned else choices[(self._turn[host] >> tier) % len(choices)]
