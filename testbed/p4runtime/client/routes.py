"""Generated routes, for programs of levels 1 and 2."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from ipaddress import IPv4Address
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeVar

from testbed.p4 import contract
from testbed.p4.entries.entities import Update, keyed_entry, table_entry, update_of
from testbed.p4.p4info import Message, P4Info
from testbed.p4.programs import Program
from testbed.p4runtime.client.client import Client
from testbed.p4runtime.client.watching import Registers
from testbed.topology.graph import Host, Link, Topology
from testbed.topology.routes import Routes, hash_shift

T = TypeVar("T", bound=Hashable)
Prefix = tuple[int, int]  # an address and a length

# Up to here each host has a route of its own, which is easy to read. Beyond, set-up time matters more.
_HOST_ROUTES_UP_TO = 64
_SWITCH_MAC = "02:00:00:ff:ff:ff"  # no switch looks at it


class Hop(NamedTuple):
    """Where a route leads: to one of these ports. The last hop knows the host's address."""

    ports: tuple[int, ...]
    mac: str = ""


def aggregate(hops: Mapping[int, T]) -> dict[Prefix, T]:
    """The fewest prefixes that give each of these addresses its hop; other addresses may go anywhere.

    This is ORTC (Draves et al., INFOCOM 1999), on a trie without its chains.
    """
    addresses = sorted(hops)
    order = {hop: position for position, hop in enumerate(hops.values())}
    changes = list(accumulate((hops[a] != hops[b] for a, b in pairwise(addresses)), initial=0))
    table: dict[Prefix, T] = {}
    candidates: dict[tuple[int, int], set[T]] = {}

    def length(start: int, end: int) -> int:
        return 32 - (addresses[start] ^ addresses[end - 1]).bit_length()

    def halves(start: int, end: int) -> tuple[tuple[int, int], tuple[int, int]]:
        bit = 31 - length(start, end)
        middle = bisect_left(addresses, addresses[end - 1] >> bit << bit, start, end)
        return (start, middle), (middle, end)

    def gather(start: int, end: int) -> set[T]:
        if changes[start] == changes[end - 1]:
            found = {hops[addresses[start]]}
        else:
            low, high = (gather(*half) for half in halves(start, end))
            found = low & high or low | high
        candidates[start, end] = found
        return found

    def choose(start: int, end: int, inherited: T | None) -> None:
        if inherited not in candidates[start, end]:
            spare = 32 - length(start, end)
            inherited = min(candidates[start, end], key=order.__getitem__)
            table[addresses[start] >> spare << spare, 32 - spare] = inherited
        if changes[start] != changes[end - 1]:
            for half in halves(start, end):
                choose(*half, inherited)

    gather(0, len(addresses))
    choose(0, len(addresses), None)
    return table


def avoidable(topology: Topology, links: Collection[Link]) -> frozenset[Link]:
    """Those of some links that routes can go round: any but a host's only one."""
    return frozenset(link for link in links if min(len(topology.ports[end]) for end in (link.a, link.b)) > 1)


class RouteTables:
    """Every switch's routes over the links that are up.

    A host that is cut off keeps its route, so that its packets are lost at the fault and not in a table.
    """

    def __init__(self, topology: Topology, down: Collection[Link] = ()) -> None:
        self.topology = topology
        self._routes = Routes(topology, avoidable(topology, down))
        self._healthy = Routes(topology) if down else self._routes
        self._hosts = {int(IPv4Address(host.ip)): host for host in topology.hosts}

    def multipath(self, switch: str) -> dict[Prefix, Hop]:
        """All equal-cost ports for each destination."""
        if len(self._hosts) <= _HOST_ROUTES_UP_TO:
            return self._table({address: self._hop(switch, host) for address, host in self._hosts.items()})
        hops: dict[int, Hop] = {}
        for edges, block in self._blocks:
            if switch in edges:
                hops.update((address, self._hop(switch, self._hosts[address])) for address in block)
            else:
                # A prefix that covers a block's two ends covers all of it.
                hops[block[0]] = hops[block[-1]] = self._hop(switch, self._hosts[block[0]])
        return self._table(hops)

    def single_path(self, switch: str) -> dict[Prefix, Hop]:
        """One of those ports for each destination."""
        hops = {}
        for address, host in self._hosts.items():
            ports, mac = self._hop(switch, host)
            if len(ports) > 1:
                ports = (self._routes_to(switch, host).pick(switch, host.name, None).number,)
            # The host's own address suits a next switch that forwards by it, but prevents aggregation.
            hops[address] = Hop(ports, host.mac if len(self._hosts) <= _HOST_ROUTES_UP_TO else mac)
        return self._table(hops)

    def _table(self, hops: Mapping[int, Hop]) -> dict[Prefix, Hop]:
        hops = {address: hop for address, hop in hops.items() if hop.ports}  # the rest are in another plane
        if len(self._hosts) > _HOST_ROUTES_UP_TO:
            return aggregate(hops)
        return {(address, 32): hop for address, hop in hops.items()}

    def _routes_to(self, switch: str, host: Host) -> Routes:
        return self._routes if self._routes.next_hops(switch, host.name) else self._healthy

    def _hop(self, switch: str, host: Host) -> Hop:
        ports = self._routes_to(switch, host).next_hops(switch, host.name)
        return Hop(
            tuple([port.number for port in ports]), host.mac if ports and ports[0].peer == host.name else ""
        )

    @cached_property
    def _blocks(self) -> list[tuple[tuple[str, ...], Sequence[int]]]:
        """The largest prefixes whose hosts all have the same links, each with those links' switches."""
        edges = {address: self._healthy.edges[host.name] for address, host in self._hosts.items()}
        alive = {address: self._routes.edges[host.name] for address, host in self._hosts.items()}

        def split(addresses: Sequence[int]) -> Iterator[tuple[tuple[str, ...], Sequence[int]]]:
            if len({(edges[address], alive[address]) for address in addresses}) == 1:
                yield edges[addresses[0]], addresses
                return
            bit = (addresses[0] ^ addresses[-1]).bit_length() - 1
            middle = bisect_left(addresses, addresses[-1] >> bit << bit)
            yield from split(addresses[:middle])
            yield from split(addresses[middle:])

        return list(split(sorted(self._hosts)))


@lru_cache(maxsize=4096)
def _update(
    info: P4Info,
    table: str,
    match: object,
    action: str,
    params: tuple[object, ...],
    kind: int = Update.INSERT,
) -> Message:
    """Most routes are the same on many switches, and a message is slow to build."""
    return update_of(table_entry(info, info.tables.by_name[table], [match], action, params), kind)


class RouteWriter:
    """Keeps one switch's routing table in step with the fabric."""

    def __init__(self, client: Client, program: Program, registers: Registers) -> None:
        self._client, self._registers = client, registers
        self._info = program.info
        self._table: Message = contract.routing_table(self._info)
        self._forwarding = contract.tutorial_forwarding(self._info) if program.level == 2 else None
        self._written: dict[Prefix, Hop] = {}
        self._first_slots: dict[tuple[int, ...], int] = {}

    def write(self, tables: RouteTables) -> None:
        """Write what differs from the last time. Groups come before the routes that use them."""
        name = self._client.name
        wanted = tables.single_path(name) if self._forwarding else tables.multipath(name)
        self._add_groups([hop.ports for hop in wanted.values() if len(hop.ports) > 1])
        updates = []
        for prefix, hop in wanted.items():
            if self._written.get(prefix) != hop:
                kind = Update.MODIFY if prefix in self._written else Update.INSERT
                table, action = self._table.preamble.name, self._action(tables.topology, hop)
                updates.append(_update(self._info, table, prefix, *action, kind))
        for prefix in sorted(self._written.keys() - wanted.keys()):
            updates.append(update_of(keyed_entry(self._table, [prefix]), Update.DELETE))
        self._client.write(updates)
        self._written = wanted

    def commands(self, topology: Topology) -> Iterator[str]:
        """What the table holds now, as commands of BMv2's CLI."""
        for ports, first in self._first_slots.items():
            for slot, port in enumerate(ports, first):
                if contract.NEXT_HOP in self._info.tables.by_name:
                    yield f"table_add {contract.NEXT_HOP} set_port {slot} => {port}"
                else:
                    yield f"register_write {contract.NEXT_PORTS} {slot} {port}"
        for (address, length), hop in self._written.items():
            action, params = self._action(topology, hop)
            match = f"{IPv4Address(address)}/{length}"
            yield f"table_add {self._table.preamble.name} {action} {match} => {' '.join(map(str, params))}"

    def _add_groups(self, groups: Sequence[tuple[int, ...]]) -> None:
        first_slots = dict(self._first_slots)
        updates = []
        for ports in groups:
            if ports not in first_slots:
                first_slots[ports] = sum(map(len, first_slots))
                for slot, port in enumerate(ports, first_slots[ports]):
                    if contract.NEXT_HOP in self._info.tables.by_name:
                        updates.append(_update(self._info, contract.NEXT_HOP, slot, "set_port", (port,)))
                    else:
                        self._registers.write_register(self._client.name, contract.NEXT_PORTS, slot, port)
        self._client.write(updates)
        self._first_slots = first_slots

    def _action(self, topology: Topology, hop: Hop) -> tuple[str, tuple[object, ...]]:
        name = self._client.name
        if self._forwarding:
            params = {self._forwarding.mac: hop.mac or _SWITCH_MAC, self._forwarding.port: hop.ports[0]}
            action = self._forwarding.action
            return action.preamble.name, tuple(params[each.name] for each in action.params)
        if hop.mac and len(hop.ports) == 1:
            return "to_host", (hop.ports[0], hop.mac)
        if len(hop.ports) > 1:
            shift = hash_shift(topology.switch[name].tier)
            return "to_group", (self._first_slots[hop.ports], len(hop.ports), shift)
        return "to_port", hop.ports
