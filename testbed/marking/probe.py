"""Sends chosen frames through a fabric with real queues. A run's hosts send only the usual ones."""

from __future__ import annotations

import contextlib
import socket
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from scapy.utils import RawPcapReader, checksum

from testbed.experiment.prepare import prepare
from testbed.experiment.settings import Settings
from testbed.job import WIRES
from testbed.plan.network import FIRST_PORT
from testbed.topology.graph import Topology
from testbed.virtual.fabric import Fabric

_IP = slice(14, 34)
_NUMBER = slice(51, 54)  # where RoCE has its sequence number, which a trimmed packet keeps
_PORTS, _UNUSED_QUEUE_PAIR = (FIRST_PORT, WIRES["roce"].port), 0xFFFFF0
_DRAIN_S = 0.01


@dataclass(frozen=True)
class Frame:
    """One frame to send; by default, a full packet of RoCE data. A host sends its own back to back."""

    source: str
    destination: str
    size_bytes: int = 4154
    dscp: int = 26
    ecn: int = 2
    protocol: int = socket.IPPROTO_UDP
    time_s: float = 0.0  # not before


@dataclass(frozen=True)
class Passage:
    """A frame, and what reached its destination. If nothing did, or several copies, `arrived` is empty."""

    frame: Frame
    sent: bytes
    arrived: bytes
    sent_s: float  # when its last bit went onto its first link
    arrived_s: float  # and onto its last

    @property
    def dscp(self) -> int | None:
        """As it arrived."""
        return self.arrived[15] >> 2 if self.arrived else None

    @property
    def ecn(self) -> int | None:
        """As it arrived."""
        return self.arrived[15] & 3 if self.arrived else None

    @property
    def is_cut(self) -> bool:
        """Whether it arrived shorter than it left."""
        return 0 < len(self.arrived) < len(self.sent)

    @property
    def is_sound(self) -> bool:
        """Whether it arrived with the right IPv4 length and checksum, and no change from its addresses on."""
        return (
            int.from_bytes(self.arrived[16:18], "big") == len(self.arrived) - _IP.start
            and checksum(self.arrived[_IP]) == 0
            and self.sent[26:].startswith(self.arrived[26:])
        )


def _build(frame: Frame, number: int, topology: Topology) -> bytes:
    source, destination = topology.host[frame.source], topology.host[frame.destination]
    ethernet = bytes.fromhex(f"{destination.mac}{source.mac}0800".replace(":", ""))
    length = frame.size_bytes - _IP.start
    fields = struct.pack("!BBHHHBB", 0x45, frame.dscp << 2 | frame.ecn, length, 0, 0x4000, 64, frame.protocol)
    addresses = socket.inet_aton(source.ip) + socket.inet_aton(destination.ip)
    ip = fields + struct.pack("!H", checksum(fields + addresses)) + addresses
    rest = struct.pack("!4HBxHII", *_PORTS, length - 20, 0, 1, 0xFFFF, _UNUSED_QUEUE_PAIR, number)
    return (ethernet + ip + rest).ljust(frame.size_bytes, b"\0")


def send(frames: Sequence[Frame], settings: Settings, scratch: Path) -> list[Passage]:
    """In the order of `frames`. No host may be both a source and a destination."""
    setup = prepare(settings, scratch)
    topology = setup.topology
    sent = [_build(frame, number, topology) for number, frame in enumerate(frames)]
    hosts = {host for frame in frames for host in (frame.source, frame.destination)}
    with contextlib.closing(Fabric(setup)) as fabric:
        fabric.plane.set_up()
        for host in hosts:
            fabric.network.capture(topology.uplink(host).link, scratch / f"{host}.pcap")
        ends_s = dict.fromkeys(hosts, 0.0)
        for frame, data in zip(frames, sent, strict=True):
            on_wire_s = 8 * len(data) / topology.uplink(frame.source).link.rate_bps
            ends_s[frame.source] = max(ends_s[frame.source], frame.time_s) + on_wire_s
            fabric.network.inject(frame.source, 0, data, ends_s[frame.source])
        while not fabric.network.run(max(ends_s.values()) + _DRAIN_S):
            pass
    seen: dict[tuple[str, bytes], list[tuple[float, bytes]]] = {}
    for host in hosts:
        with RawPcapReader(str(scratch / f"{host}.pcap")) as capture:
            for data, about in capture:
                seen.setdefault((host, data[_NUMBER]), []).append((about.sec + about.usec * 1e-9, data))
    passages = []
    for frame, data in zip(frames, sent, strict=True):
        left_s, copies = (
            seen[frame.source, data[_NUMBER]][0][0],
            seen.get((frame.destination, data[_NUMBER]), []),
        )
        time_s, arrived = copies[0] if len(copies) == 1 else (float("inf"), b"")
        passages.append(Passage(frame, data, arrived, left_s, time_s))
    return passages
