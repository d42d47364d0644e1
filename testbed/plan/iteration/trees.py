"""In-network aggregation: the trees of switches for a set of hosts, and what their links carry."""

from __future__ import annotations

import math
from collections import Counter, defaultdict, deque
from collections.abc import Sequence

import numpy as np

from testbed.base.errors import InputError
from testbed.job import CHUNK_HEADER_BYTES, Branch, Tree
from testbed.plan.network import Members, Network, Reach
from testbed.plan.options import PlanOptions
from testbed.topology.graph import Port, Topology

KINDS = ("all_reduce", "reduce_scatter", "all_gather")
MOST_TREES, HIGHEST_PORT = 4096, 255
_USUAL_ROOTS, _MOST_USUAL_SLOTS, _FEWEST_USUAL_SLOTS = 4, 256, 16


def shares(kind: str, hosts: int) -> tuple[int, int]:
    """Into how many shares a buffer is cut, and how many of them a host sends."""
    return (1, 1) if kind == "all_reduce" else (hosts, hosts - 1 if kind == "reduce_scatter" else 1)


class Planter:
    """Gives each set of hosts a tree from each of a few nearest roots, which then divide its buffer."""

    def __init__(self, network: Network, options: PlanOptions) -> None:
        self._network, self._topology, self._options = network, network.topology, options
        self.values = options.values or network.wire.payload_bytes // 256 * 64
        if 4 * self.values > network.wire.payload_bytes:
            raise InputError(
                f"--values {self.values} does not fit --mtu {network.wire.payload_bytes}: each is 4 bytes."
            )
        self._frame_bytes = 4 * self.values + CHUNK_HEADER_BYTES
        self._distances: dict[tuple[str, ...], dict[str, int]] = {}
        self._ways: dict[int, list[list[Port]]] = {}  # by tree, each host's ports up to the root

    def plant(self, kind: str, hosts: Sequence[str]) -> list[Tree]:
        """New trees, on the roots that have the fewest so far."""
        edges = {tuple(port.peer for port in self._topology.ports[host].values()) for host in hosts}
        distances = [
            self._distances.get(e) or self._distances.setdefault(e, _hops(self._topology, e)) for e in edges
        ]
        depths = {s: max(each.get(s, math.inf) for each in distances) for s in self._topology.switch}
        if (least := min(depths.values())) == math.inf:
            raise InputError(f"no switch reaches all of {', '.join(hosts[:8])}, so they can have no tree.")
        rooted = Counter(tree.branches[0].switch for tree in self._network.trees)
        roots = sorted((switch for switch in depths if depths[switch] == least), key=rooted.__getitem__)
        count = self._options.channels or min(len(roots), _USUAL_ROOTS)
        return [self._grow(kind, hosts, roots[turn % len(roots)], count) for turn in range(count)]

    def _grow(self, kind: str, hosts: Sequence[str], root: str, siblings: int) -> Tree:
        trees, distance = self._network.trees, _hops(self._topology, (root,))
        if (number := len(trees) + 1) > MOST_TREES:
            raise InputError(
                f"the job needs over {MOST_TREES:,} trees. Use --channels 1, or another --algorithm."
            )

        def upward(node: str) -> Port:
            ports = [port for port in self._topology.ports[node].values() if port.peer in distance]
            nearest = min(distance[port.peer] for port in ports)
            ports = [port for port in ports if distance[port.peer] == nearest]
            return ports[number % len(ports)]

        ways = self._ways[number] = [[upward(host)] for host in hosts]
        children: dict[str, dict[int, None]] = defaultdict(dict)
        below: dict[str, list[int]] = defaultdict(list)
        for place, way in enumerate(ways):
            while way[-1].peer != root:
                way.append(upward(way[-1].peer))
            for port in way:
                if port.peer_number > HIGHEST_PORT:
                    raise InputError(
                        f"a tree needs port {port.peer_number} of {port.peer}, and its ports end at 255."
                    )
                children[port.peer][port.peer_number] = None
                below[port.peer].append(place)
        taken = {branch.switch: branch.first_slot + tree.slots for tree in trees for branch in tree.branches}
        branches = tuple(
            Branch(
                s, 0 if s == root else upward(s).number, tuple(children[s]), tuple(below[s]), taken.get(s, 0)
            )
            for s in sorted(children, key=distance.__getitem__)
        )
        frames_a_bps = self._round_trip_s(number) / 8 / self._frame_bytes
        in_flight = max(way[0].link.rate_bps for way in ways) * frames_a_bps
        slowest_bps = min(
            p.link.rate_bps / (1 if hop else siblings) for way in ways for hop, p in enumerate(way)
        )
        slots = self._options.slots or min(
            max(math.ceil(2 * in_flight), _FEWEST_USUAL_SLOTS), _MOST_USUAL_SLOTS
        )
        ports, seed = tuple(way[0].number for way in ways), self._network.seed << 16 | number
        least = round(slowest_bps * frames_a_bps)
        trees.append(
            Tree(number, kind, tuple(hosts), ports, branches, slots, self.values, seed, least_slots=least)
        )
        return trees[-1]

    def _round_trip_s(self, tree: int, frames: float = 1.0) -> float:
        """From the start of the farthest host's packet until its result has come."""
        ways, bits = self._ways[tree], 8 * frames * self._frame_bytes
        return 2 * max(sum(port.link.delay_s + bits / port.link.rate_bps for port in way) for way in ways)

    def pool_s(self, tree: Tree, sent_bytes: int) -> float:
        """The least time that its slots allow, for what one host sends."""
        count, sent = shares(tree.kind, len(tree.hosts))
        chunks = math.ceil(sent_bytes / sent / (4 * self.values)) * count
        return math.ceil(chunks / tree.slots) * self._round_trip_s(tree.number)

    def members(self, lane: str, trees: Sequence[Tree]) -> Members:
        """A row for each host of each tree."""
        rows = [(tree, place) for tree in trees for place in range(len(tree.hosts))]
        hosts = np.array([self._network.index[tree.hosts[place]] for tree, place in rows])
        delay_s = max(self._round_trip_s(tree.number, 0) for tree in trees)
        ways = [way for tree in trees for way in self._ways[tree.number]]
        forwarding_s = max(self._round_trip_s(tree.number) for tree in trees) - delay_s
        forwarding_s -= 8 * self._frame_bytes / max(way[0].link.rate_bps for way in ways)
        hops = 1 + 2 * sum(len(tree.branches) - 1 for tree in trees) / len(rows)
        chunks = np.array([np.divide(*shares(tree.kind, len(tree.hosts))) for tree, _ in rows]) / (
            4 * self.values
        )
        loads = tuple(self._loads(tree, place) for tree, place in rows)
        reach = Reach(delay_s, forwarding_s, hops)
        return Members(
            lane, hosts, hosts, np.ones_like(hosts), tuple(tree for tree, _ in rows), loads, reach, chunks
        )

    def _loads(self, tree: Tree, place: int) -> dict[tuple[str, int], float]:
        """A link counts for its first member. Every chunk crosses it both ways, but not all with values."""
        (count, sent), hosts = shares(tree.kind, len(tree.hosts)), len(tree.hosts)
        below, loads = {branch.switch: branch.below for branch in tree.branches}, {}
        for port in self._ways[tree.number][place]:
            if (own := below.get(port.node, (place,)))[0] == place:
                owned, of_others = len(own), hosts - (len(own) == 1)
                valued = {"reduce_scatter": (of_others, owned), "all_gather": (owned, of_others)}.get(
                    tree.kind, (1, 1)
                )
                for end, with_values in zip(
                    ((port.node, port.number), (port.peer, port.peer_number)), valued, strict=True
                ):
                    loads[end] = (with_values + count * CHUNK_HEADER_BYTES / (4 * self.values)) / sent
        return loads


def _hops(topology: Topology, starts: Sequence[str]) -> dict[str, int]:
    """How far each switch is from the nearest of some."""
    distance, waiting = dict.fromkeys(starts, 0), deque(starts)
    while waiting:
        for port in topology.ports[waiting.popleft()].values():
            if port.peer in topology.switch and port.peer not in distance:
                distance[port.peer] = distance[port.node] + 1
                waiting.append(port.peer)
    return distance
