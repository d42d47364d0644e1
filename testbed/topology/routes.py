"""Equal-cost next hops, and the path that the bundled programs' ECMP hash picks among them."""

from __future__ import annotations

import socket
import struct
import zlib
from collections import deque
from collections.abc import Collection

from testbed.topology.graph import Link, Port, Topology

TCP, UDP = 6, 17


def flow_key(source_ip: str, destination_ip: str, protocol: int, source_port: int, port: int) -> bytes:
    """The five-tuple, as the P4 includes hash it."""
    addresses = socket.inet_aton(source_ip) + socket.inet_aton(destination_ip)
    return addresses + struct.pack("!BHH", protocol, source_port, port)


def flow_hash(source_ip: str, destination_ip: str, protocol: int, source_port: int, port: int) -> int:
    """Its CRC-32."""
    return zlib.crc32(flow_key(source_ip, destination_ip, protocol, source_port, port))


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
        self._shifts = {switch.name: hash_shift(switch.tier) for switch in topology.switches}
        alike: dict[tuple[str, ...], dict[str, tuple[Port, ...]]] = {}
        # For each host, the next hops of the nodes that are not its own switches.
        self._choices = {name: alike.setdefault(edges, {}) for name, edges in self.edges.items()}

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
        if (known := self._choices[host].get(node)) is not None:
            return known
        edges = self.edges[host]
        if node in edges:
            own = self.topology.ports[node]
            return tuple([own[port.peer_number] for port in self._uplinks[host] if port.peer == node])
        distance = self._distance_to(edges)
        if node in distance:
            nearer = distance[node] - 1
            found = tuple([port for port in self._trunks[node] if distance[port.peer] == nearer])
        else:
            ports = [port for port in self._uplinks.get(node, ()) if port.peer in distance]
            nearest = min((distance[port.peer] for port in ports), default=0)
            found = tuple(port for port in ports if distance[port.peer] == nearest)
        self._choices[host][node] = found
        return found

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
        if hash_value is not None:
            return choices[(hash_value >> self._shifts[switch]) % len(choices)]
        tier = self.topology.switch[switch].tier
        pinned = [port for port in choices if (switch, host, port.number) in self._pinned]
        return pinned[0] if pinned else choices[(self._turn[host] >> tier) % len(choices)]
