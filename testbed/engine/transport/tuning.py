"""The transport's parameters for one fabric, in emulated units.

Defaults follow from the emulated links, so a slowdown stretches them with everything else. In a much shrunk
run a message is over in a few round trips, so the timers become round trips and the steps large.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from testbed.engine.cc import parameters
from testbed.engine.cc.parameters import BUNDLED, Tunable
from testbed.engine.transport.options import TransportOptions
from testbed.job import Job
from testbed.scaling import EmulatedLink, Scale
from testbed.topology.graph import Link, QueueLimit, Topology
from testbed.topology.routes import Routes

WALL_JITTER_S = 0.006  # what a round trip through two busy processes adds
WALL_SHORTEST_TIMEOUT_S = 0.25

_CNP_INTERVAL_BITS = 50e-6 * 40e9  # DCQCN's paper has 50 us, on links of 40 Gbit/s


@dataclass(frozen=True)
class Tuning:
    """Times are emulated seconds, and rates are shares of the line rate. See docs/congestion-control.md."""

    options: TransportOptions
    payload_bytes: int
    frame_bytes: int
    slowdown: float  # real rates over emulated ones, for a user's class
    rtt: float  # of the longest path, with empty queues
    timeout: float
    patience: float  # how long a user's class may stop a flow
    cnp_interval: float
    ack_every: int
    in_band_every: int  # of the ACKs that echo something, each flow keeps one in so many
    jitter_share: float  # of a bundled algorithm's window
    cc: Mapping[str, float]  # that algorithm's own parameters


def tune(
    options: TransportOptions,
    topology: Topology,
    wires: Mapping[Link, EmulatedLink],
    job: Job,
    wall_clock: bool = False,
) -> Tuning:
    """The defaults for a fabric, with the user's `--cc-param` values."""
    scale, own = job.scale, BUNDLED.get(options.cc, {})
    parsers = parameters.parsers(options.cc)
    given = {name: _emulated(value, parsers[name], scale) for name, value in options.parameters().items()}
    ack_every = int(given.get("ack_every", 4))
    path_s, queues_s = _longest_path(topology, wires, job, ack_every)
    rtt = given.get("rtt", path_s + WALL_JITTER_S * wall_clock)
    timeout = max(2 * rtt + queues_s, WALL_SHORTEST_TIMEOUT_S * wall_clock)
    line_bps = max(wires[topology.uplink(host.name).link].rate_bps for host in topology.hosts)
    usual_interval = scale.blend(max(rtt, scale.emulated_bytes(_CNP_INTERVAL_BITS) / line_bps), 2 * rtt)
    cnp_interval = given.get("cnp_interval", usual_interval)

    def default(tunable: Tunable) -> float:
        values = [
            each(rtt, cnp_interval) if callable(each) else _emulated(each, tunable.parse, scale)
            for each in (tunable.usual, tunable.coarse)
            if each is not None
        ]
        return scale.blend(*values) if len(values) == 2 else values[0]

    return Tuning(
        options,
        job.wire.payload_bytes,
        job.wire.frame_bytes,
        scale.real_rate(1),
        rtt,
        given.get("timeout", timeout),
        patience=max(10.0, 3 * timeout) if wall_clock else 200 * timeout,
        cnp_interval=cnp_interval,
        ack_every=ack_every,
        in_band_every=1 + job.planned_bytes // (job.wire.frame_bytes * ack_every * 30_000),
        jitter_share=WALL_JITTER_S / rtt if wall_clock and own and "rtt" not in given else 0.0,
        cc={name: given.get(name, default(tunable)) for name, tunable in own.items()},
    )


def _emulated(real: float, parse: object, scale: Scale) -> float:
    if parse is parameters.time:
        return scale.timer_s(real)
    return scale.counter_bytes(real) if parse is parameters.size else real


def _longest_path(
    topology: Topology, wires: Mapping[Link, EmulatedLink], job: Job, ack_every: int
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
    examples = {(place[flow.source], place[flow.destination]): flow for flow in job.flows}
    path_s = queues_s = 1e-9
    for flow in examples.values():
        ports = routes.path(flow.source, flow.destination, 0)
        path = [wires[port.link] for port in ports]
        limits = [topology.data_limits.get((port.node, port.number), QueueLimit("", 0, 0)) for port in ports]
        frame_s = [
            max(8 * job.wire.frame_bytes / wire.rate_bps, 1 / job.scale.emulated_rate(limit.rate_pps))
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
