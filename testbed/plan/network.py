"""A fabric as the planner sees it: which flows join two hosts, which links they load, and for how long."""

from __future__ import annotations

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from testbed.base.errors import InputError
from testbed.job import Flow, Tree, Wire
from testbed.plan.collectives.algorithms import Ints
from testbed.topology.graph import Link, Port, Topology
from testbed.topology.routes import Routes, flow_hash

Floats = NDArray[np.float64]
# The bundled hash's paths; an even share for each next hop; or a bound on the best that a routing can do.
Spreading = Literal["hashed", "even", "best"]

FIRST_PORT = 49152  # RoCE's source ports are in the dynamic range
MOST_FLOWS_PER_HOST = 16000


@dataclass(frozen=True, eq=False)
class Pairs:
    """Hosts that send to one another across the fabric, by their index in the topology."""

    lane: str  # the job and the kind of traffic; each lane has flows of its own
    source: Ints
    destination: Ints
    channels: Ints  # the flows that each pair's bytes are spread over

    def __len__(self) -> int:
        return len(self.source)


@dataclass(frozen=True)
class Reach:
    """How far some pairs send."""

    delay_s: float = 0.0
    forwarding_s: float = 0.0  # what the switches on the way take to send one packet on
    switches: float = 0.0  # on a path, on average


@dataclass(frozen=True, eq=False)
class Members(Pairs):
    """Hosts that send to trees of switches, each as a pair with itself. Their links are fixed."""

    trees: tuple[Tree, ...]  # for each row
    loads: tuple[dict[tuple[str, int], float], ...]  # for each row, what ports send for a byte of its own
    reach: Reach  # up to the root, and down
    packets_a_byte: Floats


@dataclass(frozen=True)
class _Trunk:
    """The links between two hosts, but for a host's only one."""

    shares: dict[int, float]  # of the traffic, when every switch spreads it evenly
    cuts: list[frozenset[int]]  # for each hop between switches, the links of which its traffic must cross one
    reach: Reach


@dataclass(frozen=True)
class _Crossing:
    """A sparse matrix from pairs to the links between switches: each entry is a share of a row's bytes."""

    row_of_pair: Ints
    row: Ints
    link: Ints
    share: Floats


class Network:
    """Loads are in seconds: how long a link takes to carry the bytes, with their headers."""

    def __init__(self, topology: Topology, wire: Wire, seed: int) -> None:
        self.topology = topology
        self.wire = wire
        self.names = [host.name for host in topology.hosts]
        self.index = {name: index for index, name in enumerate(self.names)}
        self.ports = [port for ports in topology.ports.values() for port in ports.values()]
        self.seed = seed
        self._routes = Routes(topology)
        self._link = {(port.node, port.number): index for index, port in enumerate(self.ports)}
        self._byte_s = np.array([8 / port.link.rate_bps for port in self.ports])
        self._byte_s *= wire.frame_bytes / wire.payload_bytes
        for port, limit in topology.data_limits.items():
            index = self._link[port]
            self._byte_s[index] = max(self._byte_s[index], 1 / (limit.rate_pps * wire.payload_bytes))
        self._cuts: dict[frozenset[int], int] = {}
        uplinks = [topology.ports[name].values() for name in self.names]
        self.links_of = np.array([len(ports) for ports in uplinks])  # for each host
        self._up = self._together([[(port.node, port.number) for port in ports] for ports in uplinks])
        self._down = self._together([[(port.peer, port.peer_number) for port in ports] for ports in uplinks])
        self._delay_s = np.array([min(port.link.delay_s for port in ports) for ports in uplinks])
        # Hosts with one link share their switch's trunks. The others' trunks hold their own links.
        edges = [
            topology.uplink(name).peer if len(topology.ports[name]) == 1 else name for name in self.names
        ]
        self._edge = _first_alike(edges)
        self.server = _first_alike([host.server for host in topology.hosts])
        # By lane, source and channel, and then by destination.
        self._flows: dict[tuple[str, int, int], dict[str, Flow]] = defaultdict(dict)
        self._taken: dict[int, set[int]] = defaultdict(set)
        self._trunks: dict[tuple[int, int], _Trunk] = {}
        self._hops: dict[frozenset[int], frozenset[int]] = {}  # one copy of each, for all trunks
        self._crossings: dict[tuple[Pairs, Spreading], _Crossing] = {}
        self._shared: dict[tuple[str, bytes, bytes, bytes], Pairs] = {}
        self.trees: list[Tree] = []
        self._reaches: dict[Pairs, tuple[Reach, Reach]] = {}

    def _together(self, groups: Sequence[Sequence[tuple[str, int]]]) -> Ints:
        """The resource that stands for each group of ports."""
        cuts = [frozenset(self._link[port] for port in group) for group in groups]
        self._add_cuts(cuts)
        return np.array([self._cuts[cut] for cut in cuts])

    def _add_cuts(self, cuts: Iterable[frozenset[int]]) -> None:
        new = [cut for cut in dict.fromkeys(cuts) if cut not in self._cuts]
        self._cuts |= {cut: min(cut) for cut in new if len(cut) == 1}
        wide = [cut for cut in new if len(cut) > 1]
        self._cuts |= {cut: index for index, cut in enumerate(wide, self.resources)}
        self._byte_s = np.r_[self._byte_s, [1 / (1 / self._byte_s[list(cut)]).sum() for cut in wide]]

    def flow(self, lane: str, source: int, destination: int, channel: int) -> Flow:
        """A flow with its seeded source port, which is the same at every scale."""
        flows, name = self._flows[lane, source, channel], self.names[destination]
        if name not in flows:
            taken, ends = self._taken[source], (self.names[source], name)
            links = int(self.links_of[source])
            if len(taken) >= (most := MOST_FLOWS_PER_HOST // links):
                raise InputError(f"{ends[0]} would need over {most:,} flows. Use fewer --channels or hosts.")
            for attempt in itertools.count():
                text = repr((self.seed, lane, ends, channel, attempt)).encode()
                draw = int.from_bytes(hashlib.blake2s(text, digest_size=2).digest(), "big")
                port = FIRST_PORT + draw % (2**16 - FIRST_PORT)
                # The source port picks the host's link, and a pair's channels take the links in turn.
                if port not in taken and not (port - channel - destination) % links:
                    break
            taken.add(port)
            flows[name] = Flow(*ends, port)
        return flows[name]

    def shared(self, pairs: Pairs) -> Pairs:
        """The first `Pairs` with this content, so that paths are traced only once."""
        key = pairs.lane, pairs.source.tobytes(), pairs.destination.tobytes(), pairs.channels.tobytes()
        return self._shared.setdefault(key, pairs)

    def union(self, parts: Sequence[tuple[Pairs, Ints]]) -> tuple[Pairs, Ints]:
        """All the pairs of some parts, in the first one's lane, and each pair's bytes in all."""
        if len(parts) == 1:
            return parts[0]
        count = len(self.names)
        every = np.concatenate([pairs.source * count + pairs.destination for pairs, _ in parts])
        keys, place = np.unique(every, return_inverse=True)
        channels, sizes_bytes = np.zeros_like(keys), np.zeros_like(keys)
        np.maximum.at(channels, place, np.concatenate([pairs.channels for pairs, _ in parts]))
        np.add.at(sizes_bytes, place, np.concatenate([sizes for _, sizes in parts]))
        return self.shared(Pairs(parts[0][0].lane, keys // count, keys % count, channels)), sizes_bytes

    def packet_s(self, host: int) -> float:
        """How long a host's link takes to send a full packet."""
        return float(self._byte_s[self._up[host]]) * self.wire.payload_bytes

    def host_s(self, pairs: Pairs, sizes_bytes: Ints) -> float:
        """The load of the busiest host link: the least time that any routing could take."""
        if not len(pairs):
            return 0.0
        if isinstance(pairs, Members):
            return float(self.loads_s(pairs, sizes_bytes, "best").max())
        sent = np.bincount(pairs.source, sizes_bytes * self._byte_s[self._up[pairs.source]])
        received = np.bincount(pairs.destination, sizes_bytes * self._byte_s[self._down[pairs.destination]])
        return float(max(sent.max(), received.max()))

    @property
    def resources(self) -> int:
        """How many loads there are so far: those of `ports`, and then of the cuts that bound "best"."""
        return len(self._byte_s)

    def loads_s(self, pairs: Pairs, sizes_bytes: Ints, spreading: Spreading) -> Floats:
        """The load of each of the `resources`."""
        if isinstance(pairs, Members):
            if (pairs, "best") not in self._crossings:
                links = [{self._link[port]: share for port, share in row.items()} for row in pairs.loads]
                self._crossings[pairs, "best"] = _crossing(np.arange(len(links)), links)
            own = self._crossings[pairs, "best"]
            sent = np.bincount(own.link, sizes_bytes[own.row] * own.share, self.resources)
            return sent * self._byte_s * self.wire.payload_bytes / self.wire.frame_bytes
        if (pairs, spreading) not in self._crossings:
            cross = {"hashed": self._hash, "even": self._spread, "best": self._cut}[spreading]
            self._crossings[pairs, spreading] = cross(pairs)
        crossing, count = self._crossings[pairs, spreading], self.resources
        rows = np.bincount(crossing.row_of_pair, sizes_bytes)
        carried = (
            np.bincount(self._up[pairs.source], sizes_bytes, count)
            + np.bincount(self._down[pairs.destination], sizes_bytes, count)
            + np.bincount(crossing.link, rows[crossing.row] * crossing.share, count)
        )
        return carried * self._byte_s

    def reach(self, pairs: Pairs, repeated: bool = False) -> Reach:
        """The farthest pair's, or the mean for a ring's `repeated` steps, which pass each pair in turn."""
        if not len(pairs):
            return Reach()
        if isinstance(pairs, Members):
            return pairs.reach
        if pairs not in self._reaches:
            trunks, row = self._trunks_of(pairs)
            delay_s, forwarding_s, switches = np.array(
                [(t.reach.delay_s, t.reach.forwarding_s, t.reach.switches) for t in trunks], float
            )[row].T
            delay_s += self._delay_s[pairs.source] + self._delay_s[pairs.destination]
            forwarding_s += self._byte_s[self._down[pairs.destination]] * self.wire.payload_bytes
            farthest = Reach(float(delay_s.max()), float(forwarding_s.max()), float(switches.mean()))
            mean = Reach(float(delay_s.mean()), float(forwarding_s.mean()), farthest.switches)
            self._reaches[pairs] = farthest, mean if np.bincount(pairs.source).max() == 1 else farthest
        return self._reaches[pairs][repeated]

    def best_ways(self, pairs: Pairs) -> tuple[list[tuple[tuple[float, float], ...]], Ints]:
        """Each distinct way as the best rate and delay of its hops, and each pair's place among them."""

        def best(links: Iterable[Link]) -> tuple[float, float]:
            return max((link.rate_bps, -link.delay_s) for link in links)

        trunks, row = self._trunks_of(pairs)
        own = [best(port.link for port in self.topology.ports[name].values()) for name in self.names]
        middles = [
            tuple(best(self.ports[link].link for link in cut) for cut in trunk.cuts) for trunk in trunks
        ]
        ends, middle = _first_alike(own), _first_alike(middles)[row]
        keys = np.stack([ends[pairs.source], middle, ends[pairs.destination]], axis=1)
        distinct, place = np.unique(keys, axis=0, return_inverse=True)
        ways = ((own[first], *middles[between], own[last]) for first, between, last in distinct.tolist())
        return [tuple((rate_bps, -minus_s) for rate_bps, minus_s in way) for way in ways], place.ravel()

    def _trunks_of(self, pairs: Pairs) -> tuple[list[_Trunk], Ints]:
        """The distinct trunks that the pairs use, and each pair's place among them."""
        count = len(self.names)
        keys, row = np.unique(
            self._edge[pairs.source] * count + self._edge[pairs.destination], return_inverse=True
        )
        ends = (divmod(key, count) for key in keys.tolist())
        return [self._trunk(a, b) for a, b in ends], row

    def _shared_part(self, source: int, destination: int) -> slice:
        """The hops of a path that are its trunk's."""
        return slice(int(self.links_of[source] == 1), -1 if self.links_of[destination] == 1 else None)

    def _trunk(self, source: int, destination: int) -> _Trunk:
        if (source, destination) not in self._trunks:
            hops: list[dict[int, float]] = []
            front, target = {self.names[source]: 1.0}, self.names[destination]
            while not hops or target not in front:
                reached: dict[str, float] = defaultdict(float)
                hops.append({})
                for node, share in front.items():
                    choices = self._routes.next_hops(node, target)
                    part = share / len(choices)
                    for port in choices:
                        hops[-1][self._link[node, port.number]] = part
                        reached[port.peer] += part
                front = reached
            delay_s = sum(min(self.ports[link].link.delay_s for link in hop) for hop in hops[1:-1])
            forwarding_s = sum(self._byte_s[list(hop)].min() for hop in hops[1:-1]) * self.wire.payload_bytes
            own = hops[self._shared_part(source, destination)]
            self._trunks[source, destination] = _Trunk(
                {link: share for hop in own for link, share in hop.items()},
                [self._hops.setdefault(cut, cut) for cut in map(frozenset, hops[1:-1])],
                Reach(delay_s, forwarding_s, len(hops) - 1),
            )
        return self._trunks[source, destination]

    def _spread(self, pairs: Pairs) -> _Crossing:
        trunks, row_of_pair = self._trunks_of(pairs)
        return _crossing(row_of_pair, [trunk.shares for trunk in trunks])

    def _cut(self, pairs: Pairs) -> _Crossing:
        """A cut has the rates of its links together, and carries all that must cross it or a part of it."""
        trunks, row_of_pair = self._trunks_of(pairs)
        cuts = dict.fromkeys(cut for trunk in trunks for cut in trunk.cuts)
        self._add_cuts(cuts)
        holding = defaultdict(list)
        for cut in cuts:
            for link in cut:
                holding[link].append(cut)
        within = {cut: [self._cuts[other] for other in holding[min(cut)] if cut <= other] for cut in cuts}
        loaded = [{index: 1.0 for cut in trunk.cuts for index in within[cut]} for trunk in trunks]
        return _crossing(row_of_pair, loaded)

    def _hash(self, pairs: Pairs) -> _Crossing:
        rows: list[int] = []
        links: list[int] = []
        apart = np.flatnonzero(self._edge[pairs.source] != self._edge[pairs.destination])
        columns = (apart, pairs.source[apart], pairs.destination[apart], pairs.channels[apart])
        for pair, source, destination, channels in zip(*(column.tolist() for column in columns), strict=True):
            for channel in range(channels):
                flow = self.flow(pairs.lane, source, destination, channel)
                ports = self.path(flow)[self._shared_part(source, destination)]
                links += [self._link[port.node, port.number] for port in ports]
                rows += [pair] * len(ports)
        row = np.array(rows, dtype=np.int64)
        return _Crossing(np.arange(len(pairs)), row, np.array(links, dtype=np.int64), 1 / pairs.channels[row])

    def path(self, flow: Flow) -> tuple[Port, ...]:
        """The sending ports that the bundled programs' hash picks for a flow."""
        source, destination = self.topology.host[flow.source], self.topology.host[flow.destination]
        value = flow_hash(source.ip, destination.ip, self.wire.protocol, flow.source_port, self.wire.port)
        return self._routes.path(flow.source, flow.destination, value, flow.source_port)


def _crossing(row_of_pair: Ints, rows: Sequence[dict[int, float]]) -> _Crossing:
    return _Crossing(
        row_of_pair,
        np.repeat(np.arange(len(rows)), [len(shares) for shares in rows]),
        np.fromiter((link for shares in rows for link in shares), np.int64),
        np.fromiter((share for shares in rows for share in shares.values()), np.float64),
    )


def _first_alike(names: Sequence[Hashable]) -> Ints:
    """For each item, the index of the first that equals it."""
    first: dict[Hashable, int] = {}
    return np.array([first.setdefault(name, index) for index, name in enumerate(names)], dtype=np.int64)
