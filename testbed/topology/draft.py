"""A topology while a reader builds it: checks each part at its place, then numbers, addresses and freezes."""

from __future__ import annotations

import ipaddress
import itertools
import re
from collections import defaultdict, deque
from dataclasses import dataclass, field
from typing import Any

from testbed.base.errors import InputError, quote, suggest
from testbed.base.notes import Note
from testbed.topology.graph import Host, Link, Storage, Switch, Topology

MAX_NODES = 40_000
MAX_HOST_LINKS = 8
MAX_LINKS = 200_000
MAX_PORT = 510  # v1model's ports have nine bits, and 511 drops
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,31}")


@dataclass(frozen=True)
class Cable:
    """What a link is made of."""

    rate_bps: float = 400e9
    delay_s: float = 1e-6
    buffer_bytes: int = 2 * 2**20


@dataclass
class HostDraft:
    """A host. What stays None is generated."""

    place: str
    gpus: int = 1
    server: str | None = None
    storage: Storage | None = None
    ip: str | None = None
    mac: str | None = None
    prefix_length: int = 32
    gateway_ip: str | None = None
    gateway_mac: str | None = None
    commands: tuple[str, ...] = ()
    node_number: int | None = None


@dataclass
class SwitchDraft:
    """A switch. Its hosts get addresses in the /24 numbered `subnet` of 10.0.0.0/8."""

    place: str
    subnet: int | None = None
    program: str | None = None
    entries: tuple[str, ...] = ()
    cpu_port: int | None = None
    shared_buffer_bytes: int | None = None
    alpha: float | None = None
    p4runtime: str | None = None
    own_device_id: int | None = None


@dataclass
class LinkDraft:
    """A link. A switch port that stays None takes the lowest free number."""

    place: str
    ends: tuple[str, str]
    cable: Cable
    ports: tuple[int | None, int | None] = (None, None)


@dataclass
class Draft:
    """The parts in the order that the file gives them."""

    source: str
    max_port: int = MAX_PORT
    hosts: dict[str, HostDraft] = field(default_factory=dict)
    switches: dict[str, SwitchDraft] = field(default_factory=dict)
    links: list[LinkDraft] = field(default_factory=list)
    spellings: dict[str, str] = field(default_factory=dict)  # each name in lower case, to the name
    notes: list[Note] = field(default_factory=list)

    def _claim(self, name: str, place: str) -> None:
        if not _NAME.fullmatch(name):
            raise InputError(
                f'{quote(name)} cannot name a node. Use up to 32 letters, digits, "_", "." and "-".', place
            )
        if name.lower() in self.spellings:
            raise InputError(f"the node {quote(name)} is given twice. Keep one.", place)
        if len(self.spellings) >= MAX_NODES:
            raise InputError(f"the topology has more than the limit of {MAX_NODES:,} nodes.", place)
        self.spellings[name.lower()] = name

    def add_host(self, name: str, host: HostDraft) -> HostDraft:
        """Add a host or a storage node."""
        self._claim(name, host.place)
        return self.hosts.setdefault(name, host)

    def add_switch(self, name: str, switch: SwitchDraft) -> SwitchDraft:
        """Add a switch."""
        self._claim(name, switch.place)
        return self.switches.setdefault(name, switch)

    def known(self, name: str, what: str, place: str) -> str:
        """A node's name as it was declared."""
        if name.lower() not in self.spellings:
            hint = suggest(name, self.spellings.values())
            raise InputError(f"{what} names an unknown node {quote(name)}.{hint}", place)
        return self.spellings[name.lower()]

    def add_link(
        self, a: str, b: str, cable: Cable, place: str, ports: tuple[int | None, int | None] = (None, None)
    ) -> None:
        """Join two declared nodes."""
        what = f"link {quote(f'{a} - {b}')}"
        a, b = self.known(a, what, place), self.known(b, what, place)
        if a == b:
            raise InputError(f"{what} joins a node to itself.", place)
        if a in self.hosts and b in self.hosts:
            raise InputError(f"{what} joins two hosts. Put a switch between them.", place)
        if len(self.links) >= MAX_LINKS:
            raise InputError(f"the topology has more than the limit of {MAX_LINKS:,} links.", place)
        self.links.append(LinkDraft(place, (a, b), cable, ports))

    def edges(self) -> dict[str, list[str]]:
        """The switch at each of a host's ports."""
        edge: dict[str, list[str]] = defaultdict(list)
        for link in self.links:
            for node, peer in (link.ends, link.ends[::-1]):
                if node in self.hosts:
                    edge[node].append(peer)
                    if len(edge[node]) > MAX_HOST_LINKS:
                        raise InputError(
                            f"{quote(node)} has over {MAX_HOST_LINKS} links, the limit.", link.place
                        )
        for name, host in self.hosts.items():
            if name not in edge:
                raise InputError(f"the host {quote(name)} has no link. Join it to a switch.", host.place)
        return edge

    def finish(self, name: str, **details: Any) -> Topology:
        """The checked, frozen topology. `details` are its other fields."""
        if not any(host.gpus for host in self.hosts.values()):
            raise InputError("the topology has no host with a GPU.", self.source)
        edge = self.edges()
        tiers = self._tiers(edge)
        switches = tuple(
            Switch(node, number, tiers[node], **_without(vars(s), "place", "subnet"))
            for number, (node, s) in enumerate(self.switches.items(), 1)
        )
        return Topology(name, self._addressed_hosts(edge), switches, self._numbered_links(), **details)

    def _tiers(self, edge: dict[str, list[str]]) -> dict[str, int]:
        neighbours = defaultdict(list)
        for link in self.links:
            a, b = link.ends
            if a in self.switches and b in self.switches:
                neighbours[a].append(b)
                neighbours[b].append(a)
        leaves = [leaf for name, host in self.hosts.items() if host.gpus for leaf in edge[name]]
        planes: dict[str, str] = {}  # switches that reach one another, by the first of them
        for leaf in leaves:
            planes |= {} if leaf in planes else dict.fromkeys(_distances(neighbours, [leaf]), leaf)
        # Hosts forward nothing, so any two need a plane in common.
        kinds = {frozenset(planes.get(leaf, leaf) for leaf in own): own[0] for own in reversed(edge.values())}
        apart = [(kinds[a], kinds[b]) for a, b in itertools.combinations(kinds, 2) if a.isdisjoint(b)]
        for name, other in [(name, leaves[0]) for name in self.switches if name not in planes] + apart:
            raise InputError(
                f"the topology is disconnected: no path joins {quote(name)} to"
                f" {quote(other)}. Add a link, or remove the switch.",
                self.switches[name].place,
            )
        return _distances(neighbours, leaves)

    def _numbered_links(self) -> tuple[Link, ...]:
        taken = {(name, switch.cpu_port) for name, switch in self.switches.items() if switch.cpu_port}
        for link in self.links:
            for node, port in zip(link.ends, link.ports, strict=True):
                if port is not None and node in self.switches:
                    if (node, port) in taken:
                        raise InputError(f"port {port} of {quote(node)} is used twice.", link.place)
                    taken.add((node, port))
        counters = {
            name: itertools.count(int(name in self.switches)) for name in (*self.hosts, *self.switches)
        }

        def number(link: LinkDraft, end: int) -> int:
            node, port = link.ends[end], link.ports[end]
            if node in self.hosts:
                return next(counters[node])
            if port is None:
                port = next(free for free in counters[node] if (node, free) not in taken)
            if not 1 <= port <= self.max_port:
                raise InputError(
                    f"{quote(node)} would need port {port}. A switch has ports 1 to {MAX_PORT}.", link.place
                )
            return port

        return tuple(
            Link(link.ends[0], number(link, 0), link.ends[1], number(link, 1), **vars(link.cable))
            for link in self.links
        )

    def _addressed_hosts(self, edge: dict[str, list[str]]) -> tuple[Host, ...]:
        owners: dict[str, str] = {}
        for name, host in self.hosts.items():
            for address in filter(None, (host.ip, host.mac)):
                if owners.setdefault(address, name) != name:
                    other = quote(owners[address])
                    raise InputError(f"{quote(name)} has the address {address}, as {other} has.", host.place)
        subnets = {name: switch.subnet for name, switch in self.switches.items() if switch.subnet}
        used = set(subnets.values())
        free_subnets = (subnet for subnet in itertools.count(1) if subnet not in used)
        last: dict[str, int] = defaultdict(int)

        def next_address(switch: str) -> str:
            while True:
                if switch not in subnets or last[switch] == 254:
                    subnets[switch], last[switch] = next(free_subnets), 0
                last[switch] += 1
                ip = str(ipaddress.IPv4Address(10 << 24 | subnets[switch] << 8 | last[switch]))
                if ip not in owners:
                    return ip

        hosts = []
        for name, host in self.hosts.items():
            ip = host.ip or next_address(edge[name][0])
            given = _without(vars(host), "place")
            given.update(ip=ip, mac=host.mac or mac_of(ip), server=host.server or name)
            hosts.append(Host(name, **given))
        return tuple(hosts)


def _without(fields: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in names}


def mac_of(ip: str, prefix: str = "02:00") -> str:
    """A MAC address that ends in the IPv4 address."""
    return prefix + ":" + ipaddress.IPv4Address(ip).packed.hex(":")


def _distances(neighbours: dict[str, list[str]], starts: list[str]) -> dict[str, int]:
    distance = dict.fromkeys(starts, 0)
    queue = deque(distance)
    while queue:
        node = queue.popleft()
        for peer in neighbours[node]:
            if peer not in distance:
                distance[peer] = distance[node] + 1
                queue.append(peer)
    return distance
