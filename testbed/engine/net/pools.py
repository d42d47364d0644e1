"""The sizes of shared buffers, lossy or lossless, after HPCC's simulator. buffer.c runs them."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from testbed.base.errors import InputError
from testbed.base.units import format_size
from testbed.scaling import EmulatedLink
from testbed.topology.graph import Link, Switch, Topology

RESERVE_BYTES = 4096  # of a lossless port, as in buffer.c
_LOSSY_ALPHA, _LOSSLESS_ALPHA = 1.0, 1 / 8
_UNDER_WAY_BYTES = 20_000  # the frames that a pause waits for at both ends, and the one that set it off
_RESUME_FRAMES = 3  # below the threshold
_LEAST_FRAMES = 8


class Share(NamedTuple):
    """A port's part in a pool."""

    alpha: float
    headroom_bytes: int = 0  # none in a lossy pool


@dataclass(frozen=True)
class Pool:
    """One switch's buffer as a run builds it, less its ports' reserves and headroom."""

    size_bytes: int
    shares: Mapping[int, Share]  # by port
    gap_bytes: int
    lossless: bool

    def settles_at(self, port: int, congested: int = 1) -> float:
        """What each of so many equally congested queues holds."""
        alpha = self.shares[port].alpha
        return alpha * self.size_bytes / (1 + congested * alpha)

    def most_bytes(self, port: int) -> float:
        """What one egress queue can hold."""
        if not self.lossless:
            return self.settles_at(port)
        return self.size_bytes + sum(RESERVE_BYTES + share.headroom_bytes for share in self.shares.values())


def make(
    topology: Topology,
    wires: Mapping[Link, EmulatedLink],
    frame_bytes: int,
    lossless: bool,
    host_lag_s: float = 0.0,
) -> dict[str, Pool]:
    """The switches that have one. Hosts may take `host_lag_s` to obey, which the pool does not pay for."""
    host_bps = statistics.mode(topology.uplink(host.name).link.rate_bps for host in topology.gpu_hosts)
    pools = {}
    for switch in topology.switches:
        if not (lossless or switch.shared_buffer_bytes):
            continue
        ports = topology.ports[switch.name]
        shares = dict.fromkeys(ports, Share(switch.alpha or _LOSSY_ALPHA))
        for number, port in ports.items() if lossless else ():
            wire, doublings = wires[port.link], max(0, math.floor(math.log2(port.link.rate_bps / host_bps)))
            lag_bytes = round(wire.rate_bps / 8 * host_lag_s) if port.peer in topology.host else 0
            alpha = switch.alpha or min(1.0, _LOSSLESS_ALPHA * 2**doublings)
            shares[number] = Share(alpha, _headroom_bytes(wire) + lag_bytes)
        links = [port.link for port in ports.values()]
        kept = sum(wires[link].buffer_bytes for link in links) / sum(link.buffer_bytes for link in links)
        size_bytes = round(kept * _real_bytes(switch, links, frame_bytes, lossless))
        pools[switch.name] = Pool(size_bytes, shares, _RESUME_FRAMES * frame_bytes, lossless)
    return pools


def _headroom_bytes(link: Link | EmulatedLink) -> int:
    one_way_bytes = link.rate_bps / 8 * link.delay_s
    return round(max(3 * one_way_bytes, 2 * one_way_bytes + _UNDER_WAY_BYTES))


def _real_bytes(switch: Switch, links: list[Link], frame_bytes: int, lossless: bool) -> int:
    whole_bytes = switch.shared_buffer_bytes or sum(link.buffer_bytes for link in links)
    aside_bytes = sum(_headroom_bytes(link) + RESERVE_BYTES for link in links) if lossless else 0
    if lossless and whole_bytes < aside_bytes + _LEAST_FRAMES * frame_bytes:
        raise InputError(
            f"--pfc: {switch.name} has {format_size(whole_bytes)} of buffer, and the headroom of its "
            f"{len(links)} ports alone takes {format_size(aside_bytes)}. Give the topology a shared_buffer "
            f"such as {math.ceil(2 * aside_bytes / 1e3)}kB, or shorter delays."
        )
    return whole_bytes - aside_bytes
