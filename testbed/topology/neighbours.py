"""The neighbours that hosts need, since no switch answers ARP."""

from __future__ import annotations

from ipaddress import IPv4Address, IPv4Network

from testbed.topology.graph import Host, Topology


def next_hop_mac(source: Host, destination: Host) -> str:
    """Where a host addresses its frames: to its gateway, if it has one and the peer is on another subnet."""
    if source.gateway_mac is None:
        return destination.mac
    subnet = IPv4Network((source.ip, source.prefix_length), strict=False)
    return destination.mac if IPv4Address(destination.ip) in subnet else source.gateway_mac


def neighbours(topology: Topology, host: Host) -> dict[str, str]:
    """A host's static neighbours, as IP address to MAC address. With them, every peer can be on-link."""
    found = {peer.ip: next_hop_mac(host, peer) for peer in topology.hosts if peer.name != host.name}
    if host.gateway_ip and host.gateway_mac:
        found.setdefault(host.gateway_ip, host.gateway_mac)
    return found
