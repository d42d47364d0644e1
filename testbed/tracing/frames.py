"""Frames as scapy sees them: their layers, what a switch changed, and what any host would refuse."""

from __future__ import annotations

import logging
import struct
from collections.abc import Iterator

import scapy.contrib.roce  # noqa: F401 (it binds RoCE's headers to their UDP port)
from scapy.layers.inet import IP, TCP, UDP, in4_chksum
from scapy.layers.l2 import Ether
from scapy.packet import Packet, Raw
from scapy.utils import checksum

from testbed.driver.roce_records import CHECKSUM_ADVICE
from testbed.topology.graph import Host
from testbed.topology.neighbours import next_hop_mac

_ETHERNET_BYTES = 14

logging.getLogger("scapy.runtime").setLevel(logging.ERROR)  # it warns of each odd frame and damaged capture


def build(source: Host, destination: Host, segment: Packet, frame_bytes: int, tos: int = 0) -> bytes:
    """A frame of this length, whose payload is zeros."""
    link = Ether(src=source.mac, dst=next_hop_mac(source, destination))
    headers = link / IP(src=source.ip, dst=destination.ip, tos=tos, flags="DF") / segment
    return bytes(headers / bytes(frame_bytes - len(headers)))


def _dissect(frame: bytes) -> Packet:
    try:
        return Ether(frame)
    except struct.error:
        return Raw(frame)


def _layers(frame: bytes) -> dict[str, dict[str, str]]:
    found: dict[str, dict[str, str]] = {}
    for layer in _dissect(frame).iterpayloads():
        name = "payload" if type(layer) is Raw else type(layer).__name__
        while name in found:
            name = f"inner {name}"
        if isinstance(layer, Raw):
            found[name] = {"bytes": str(len(layer.load))}
        else:
            values = ((key, value) for key, value in layer.fields.items() if value not in ([], None))
            found[name] = {key: str(layer.get_field(key).i2repr(layer, value)) for key, value in values}
    return found


def describe(frame: bytes) -> Iterator[str]:
    """A line for each layer."""
    for name, fields in _layers(frame).items():
        yield f"{name:<9} " + " ".join(f"{key}={value}" for key, value in fields.items())


def changes(before: bytes, after: bytes) -> Iterator[str]:
    """The layers that came or went, and the fields that differ."""
    old, new = _layers(before), _layers(after)
    yield from (f"{name} removed" for name in old if name not in new)
    yield from (f"{name} added" for name in new if name not in old)
    for name in filter(new.__contains__, old):
        for key, value in old[name].items():
            if new[name].get(key, value) != value:
                yield f"{name}.{key} {value} -> {new[name][key]}"


def addresses(frame: bytes) -> tuple[str, str] | None:
    """The source and the destination of an IPv4 packet."""
    ip = _dissect(frame).getlayer(IP)
    return None if ip is None else (ip.src, ip.dst)


def refusal(host: Host, sent: bytes, frame: bytes) -> str | None:
    """Why a host throws away the frame that `sent` has become, if it does."""
    if len(frame) < _ETHERNET_BYTES:
        return "for being cut short."
    if not frame[0] & 1 and (mac := frame[:6].hex(":")) != host.mac.lower():
        return f"for its MAC address: it is for {mac}, and {host.name} is {host.mac}."
    ip = _dissect(frame).payload
    if not isinstance(ip, IP):
        was_ip = isinstance(_dissect(sent).payload, IP)
        return (
            "for not being IPv4. The program must take off the headers that it puts on." if was_ip else None
        )
    packet = frame[_ETHERNET_BYTES:]
    if len(packet) < max(ip.len or 0, 20):
        return "for being cut short."
    if checksum(packet[: 4 * ip.ihl]):
        return f"for a wrong checksum. {CHECKSUM_ADVICE}"
    if not frame[0] & 1 and ip.dst != host.ip:
        return f"for its IP address: it is for {ip.dst}, and {host.name} is {host.ip}."
    is_summed = isinstance(ip.payload, TCP) or (isinstance(ip.payload, UDP) and ip.payload.chksum)
    if is_summed and not ip.flags.MF and in4_chksum(ip.proto, ip, packet[4 * ip.ihl : ip.len]):
        return f"for a wrong {type(ip.payload).__name__} checksum, which also covers the IP addresses."
    return None
