"""The transport's parameters for one fabric, in emulated units.

Defaults follow from the emulated links, so a slowdown stretches them with everything else. In a much shrunk
run a message is over in a few round trips, so the timers become round trips and the steps large.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Protocol

from testbed.engine.network import FRAME_BYTES, Wire
from testbed.engine.options import TransportOptions
from testbed.scaling import TRUE_SIZE, Scale
from testbed.topology.graph import Link, QueueLimit, Topology
from testbed.topology.routes import Routes

WALL_JITTER_S = 0.006  # what a round trip through two busy processes adds
WALL_SHORTEST_TIMEOUT_S = 0.25
TIMES = ("rtt", "timeout", "patience", "cnp_interval", "alpha_timer", "rate_timer")

_CNP_INTERVAL_BITS = 50e-6 * 40e9  # DCQCN's paper has 50 us, on links of 40 Gbit/s
_TIMERS_PER_CNP_INTERVAL = 55 / 50
_COARSE = {
    "g": 1 / 16,
    "min_rate": 0.01,
    "additive_increase": 0.05,
    "hyper_increase": 0.1,
    "window_increase": 0.02,
}


class QueuePair(Protocol):
    """A flow, as the job names it."""

    @property
    def source(self) -> str: ...
    @property
    def destination(self) -> str: ...
    @property
    def source_port(self) -> int: ...


@dataclass(frozen=True)
class Tuning:
    """Times are emulated seconds, and rates are shares of the line rate. See docs/congestion-control.md."""

    options: TransportOptions
    slowdown: float
    rtt: float  # of the longest path, with empty queues
    timeout: float
    patience: float  # how long a user's class may stop a flow
    cnp_interval: float
    alpha_timer: float
    rate_timer: float
    ack_every: int = 4
    in_band_every: int = 1  # of the ACKs that echo something, each flow keeps one in so many
    window: float = 1.0  # in bandwidth-delay products
    jitter_share: float = 0.0  # of `rtt`
    min_rate: float = 0.001
    byte_counter: float = 10e6
    g: float = 1 / 256
    fast_recovery: int = 5
    additive_increase: float = 0.005
    hyper_increase: float = 0.05
    eta: float = 0.95
    max_stage: int = 5
    window_increase: float = 0.005


def tune(
    options: TransportOptions,
    topology: Topology,
    wires: Mapping[Link, Wire],
    flows: Iterable[QueuePair],
    *,
    scale: Scale = TRUE_SIZE,
    wall_clock: bool = False,
    total_bytes: int = 0,
) -> Tuning:
    """The defaults for a fabric, with the user's `--cc-param` values. `total_bytes` is the run's payload."""
    factors = dict.fromkeys(TIMES, scale.blend(scale.emulated_s(1), scale.real_rate(1)))
    factors["byte_counter"] = scale.blend(1 / scale.real_bytes(1), 1)
    given = {"byte_counter": Tuning.byte_counter, **options.parameters()}
    given = {name: value * factors.get(name, 1) for name, value in given.items()}
    ack_every = int(given.get("ack_every", Tuning.ack_every))
    path_s, queues_s = _longest_path(topology, wires, flows, ack_every, scale)
    rtt = given.get("rtt", path_s + WALL_JITTER_S * wall_clock)
    timeout = max(2 * rtt + queues_s, WALL_SHORTEST_TIMEOUT_S * wall_clock)
    line_bps = max(wires[topology.uplink(host.name).link].rate_bps for host in topology.hosts)
    usual_interval = scale.blend(max(rtt, _CNP_INTERVAL_BITS / scale.real_bytes(1) / line_bps), 2 * rtt)
    cnp_interval = given.get("cnp_interval", usual_interval)
    timer = _TIMERS_PER_CNP_INTERVAL * cnp_interval
    tuning = Tuning(
        options,
        scale.real_rate(1),
        rtt,
        timeout,
        patience=max(10.0, 3 * timeout) if wall_clock else 200 * timeout,
        cnp_interval=cnp_interval,
        alpha_timer=timer,
        rate_timer=scale.blend(timer, rtt / 2),
        jitter_share=WALL_JITTER_S / rtt if wall_clock and "rtt" not in given else 0.0,
        in_band_every=1 + total_bytes // (FRAME_BYTES * ack_every * 30_000),
    )
    steps = {name: scale.blend(getattr(Tuning, name), coarse) for name, coarse in _COARSE.items()}
    return dataclasses.replace(tuning, **steps | given)  # type: ignore[arg-type]


def _longest_path(
    topology: Topology, wires: Mapping[Link, Wire], flows: Iterable[QueuePair], ack_every: int, scale: Scale
) -> tuple[float, float]:
    """The longest round trip with empty queues, and the most that full queues can add to one."""
    routes = Routes(topology)
    place = {}
    for host in topology.hosts:
        uplink = topology.uplink(host.name)
        limit = topology.data_limits.get((uplink.peer, uplink.peer_number))
        place[host.name] = (
            routes.edges[host.name],
            limit,
            wires[uplink.link].rate_bps,
            wires[uplink.link].delay_s,
        )
    examples = {(place[flow.source], place[flow.destination]): flow for flow in flows}
    path_s = queues_s = 1e-9
    for flow in examples.values():
        ports = routes.path(flow.source, flow.destination, 0)
        path = [wires[port.link] for port in ports]
        limits = [topology.data_limits.get((port.node, port.number), QueueLimit("", 0, 0)) for port in ports]
        frame_s = [
            max(8 * FRAME_BYTES / wire.rate_bps, scale.real_rate(1) / limit.rate_pps)
            for wire, limit in zip(path, limits, strict=True)
        ]
        packets = [
            limit.depth_packets or wire.buffer_packets for wire, limit in zip(path, limits, strict=True)
        ]
        # A packet waits for those that share its ACK, so a window must cover them too.
        waits_s = sum(frame_s) + ack_every * max(frame_s)
        path_s = max(path_s, 2 * sum(wire.delay_s for wire in path) + waits_s)
        queues_s = max(queues_s, sum(count * s for count, s in zip(packets[1:], frame_s[1:], strict=True)))
    return path_s, queues_s
