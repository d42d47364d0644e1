"""What stands in where the user gave nothing: a fabric to plan on, and storage nodes."""

from __future__ import annotations

import ipaddress
import itertools
from dataclasses import replace

from testbed.base import units
from testbed.base.notes import Note
from testbed.topology import generators
from testbed.topology.draft import MAX_NODES, Cable, Draft, mac_of
from testbed.topology.graph import Host, Storage, Topology

SERVERS_PER_STORAGE_NODE = 4


def nonblocking(servers: int, gpus_per_host: int, rate_bps: float) -> Topology:
    """Servers on one switch of any size, each with `rate_bps` in all. It is for planning only."""
    draft, cable = Draft("the non-blocking fabric", max_port=MAX_NODES), Cable(rate_bps)
    generators.leaf_spine(draft, 1, 0, servers, gpus_per_host, cable, cable)
    return draft.finish("nonblocking")


def with_storage(topology: Topology) -> Topology:
    """The topology, with default storage nodes spread over its leaves if it has none."""
    if topology.storage_hosts:
        return topology
    count = -(-len({host.server for host in topology.gpu_hosts}) // SERVERS_PER_STORAGE_NODE)
    neighbour = {topology.uplink(host.name).peer: host for host in topology.gpu_hosts}
    leaves = list(neighbour)
    taken_names, taken_ips = {name.lower() for name in topology.ports}, {host.ip for host in topology.hosts}
    names = (f"store{n}" for n in itertools.count(1) if f"store{n}" not in taken_names)
    free_port = {leaf: itertools.count(max(topology.ports[leaf]) + 1) for leaf in leaves}
    hosts, links, storage = [], [], Storage()
    for index, name in zip(range(count), names, strict=False):
        leaf = leaves[-1 - index * len(leaves) // count]
        start = ipaddress.IPv4Address(neighbour[leaf].ip)
        ip = next(str(start + n) for n in itertools.count(1) if str(start + n) not in taken_ips)
        taken_ips.add(ip)
        hosts.append(Host(name, ip, mac_of(ip), 0, name, storage))
        like = topology.uplink(neighbour[leaf].name).link
        links.append(replace(like, a=name, a_port=0, b=leaf, b_port=next(free_port[leaf])))
    where = ", ".join(f"{link.a} on {link.b}" for link in links[:4]) + (", ..." if count > 4 else "")
    note = (
        f"The topology has no storage, so default nodes were attached ({where});"
        f" each reads {units.format_size(storage.read_bps / 8)}/s"
        f" and writes {units.format_size(storage.write_bps / 8)}/s."
    )
    return replace(
        topology,
        hosts=(*topology.hosts, *hosts),
        links=(*topology.links, *links),
        notes=(*topology.notes, Note(note)),
    )
