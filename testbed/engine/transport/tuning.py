"""The transport's parameters for one fabric, in emulated units.

Defaults follow from the emulated links, so a slowdown stretches them with everything else. In a much shrunk
run a message is over in a few round trips, so the timers become round trips and the steps large.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from testbed.engine.cc import parameters
from testbed.engine.cc.parameters import Tunable
from testbed.engine.net.pools import Pool
from testbed.engine.transport.options import TransportOptions
from testbed.job import Job, Tree
from testbed.scaling import EmulatedLink, Scale
from testbed.topology.graph import Link, QueueLimit, Topology
from testbed.topology.routes import Routes

WALL_JITTER_S = 0.006  # what a round trip through two busy processes adds
WALL_SHORTEST_TIMEOUT_S = 0.25

_CNP_INTERVAL_S, _PAPERS_BPS = 50e-6, 40e9  # DCQCN's
_ACK_BYTES = 64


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
    path_count: int  # that a UET flow chooses among
    freeze: float  # how long REPS tries no new path after a timeout
    trees: tuple[Tree, ...] = ()


class _Path(NamedTuple):
    bare_s: float  # the round trip of one packet and its ACK
    usual_s: float  # with the waits that it has on busy links whose queues are empty
    queues_s: float  # the most that full queues add


def tune(
    options: TransportOptions,
    topology: Topology,
    wires: Mapping[Link, EmulatedLink],
    job: Job,
    wall_clock: bool = False,
    pools: Mapping[str, Pool] | None = None,
) -> Tuning:
    """The defaults for a fabric, with the user's `--cc-param` values."""
    scale, own, parsers, is_uet = job.scale, options.tunables, options.parsers, options.transport == "uet"
    given = {name: _emulated(value, parsers[name], scale) for name, value in options.parameters().items()}
    ack_every = int(given.get("ack_every", 4))
    path = _longest_path(topology, wires, pools or {}, job, ack_every, is_uet)
    path_s = scale.blend(path.bare_s, path.usual_s) if is_uet else path.usual_s
    rtt = given.get("rtt", path_s + WALL_JITTER_S * wall_clock)
    timeout = max(2 * max(rtt, path.usual_s) + path.queues_s, WALL_SHORTEST_TIMEOUT_S * wall_clock)
    line_bps = max(wires[topology.uplink(host.name).link].rate_bps for host in topology.hosts)
    fine_interval = scale.emulated_bytes(_CNP_INTERVAL_S * _PAPERS_BPS) / line_bps
    fine_interval = scale.emulated_s(_CNP_INTERVAL_S) if options.pfc else fine_interval
    cnp_interval = given.get("cnp_interval", scale.blend(max(rtt, fine_interval), 2 * rtt))
    if options.algorithm == "credits" and (ratio := _oversubscription(topology)) > 1:
        given.setdefault("min_rate", max(0.9 / ratio, 0.01))

    def default(tunable: Tunable) -> float:
        lossless = options.pfc and tunable.lossless
        fine, coarse = (
            each(rtt, cnp_interval) if callable(each) else _emulated(each, tunable.parse, scale)
            for each in (lossless or tunable.usual, tunable.coarse or tunable.usual)
        )
        return scale.blend(fine, coarse) if tunable.coarse or lossless else fine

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
        jitter_share=WALL_JITTER_S / rtt if wall_clock and "min_rate" in own and "rtt" not in given else 0.0,
        cc={name: given.get(name, default(tunable)) for name, tunable in own.items()},
        path_count=int(given.get("path_count", 64)),
        freeze=given.get("freeze", scale.timer_s(10e-3)),
        trees=job.trees,
    )


def _emulated(real: float, parse: object, scale: Scale) -> float:
    if parse is parameters.time:
        return scale.timer_s(real)
    if parse is parameters.rate:
        return scale.emulated_rate(real)
    return scale.counter_bytes(real) if parse is parameters.size else real


def _oversubscription(topology: Topology) -> float:
    """Each tier's worst, multiplied. It is the design's: a slow link among others does not count."""
    ratios: dict[int, float] = {}
    for switch in topology.switches:
        down: list[float] = []
        up: list[float] = []
        for port in topology.ports[switch.name].values():
            is_down = port.peer in topology.host or topology.switch[port.peer].tier < switch.tier
            (down if is_down else up).append(port.link.rate_bps)
        if up:
            ratios[switch.tier] = max(ratios.get(switch.tier, 1), sum(down) / (len(up) * max(up)))
    return math.prod(ratios.values())


def _longest_path(
    topology: Topology,
    wires: Mapping[Link, EmulatedLink],
    pools: Mapping[str, Pool],
    job: Job,
    ack_every: int,
    of_fabric: bool,
) -> _Path:
    """Each figure at its largest among the job's paths, and with `of_fabric` those from the first host."""
    routes, frame_bytes = Routes(topology), job.wire.frame_bytes
    place = {}
    for host in topology.hosts:
        uplink = topology.uplink(host.name)
        limit = topology.data_limits.get((uplink.peer, uplink.peer_number))
        wire = wires[uplink.link]
        place[host.name] = routes.edges[host.name], limit, wire.rate_bps, wire.delay_s
    first, *others = topology.host
    pairs = itertools.chain(job.pairs(), ((other, first) for other in others if of_fabric))
    paths = [_Path(1e-9, 1e-9, 1e-9)]
    for pair in {(place[a], place[b]): (a, b) for a, b in pairs}.values():
        delay_s, frames_s, queues_s = 0.0, [], 0.0
        for port in routes.path(*pair, 0):
            wire, pool = wires[port.link], pools.get(port.node)
            limit = topology.data_limits.get((port.node, port.number), QueueLimit("", 0, 0))
            delay_s += 2 * wire.delay_s
            frames_s.append(max(8 * frame_bytes / wire.rate_bps, 1 / job.scale.emulated_rate(limit.rate_pps)))
            packets = pool.most_bytes(port.number) / frame_bytes if pool else wire.buffer_packets
            queues_s += (limit.depth_packets or packets) * frames_s[-1] * (port.node in topology.switch)
        # A packet waits for those that share its ACK, and the ACK for a frame on each link.
        usual_s = delay_s + 2 * sum(frames_s) + ack_every * max(frames_s)
        paths.append(_Path(delay_s + sum(frames_s) * (1 + _ACK_BYTES / frame_bytes), usual_s, queues_s))
    # Pauses spread, so a packet may wait for all that the fabric holds, and for as much again.
    held_bytes = sum(pool.most_bytes(0) for pool in pools.values() if pool.lossless)
    paths.append(_Path(0, 0, 2 * 8 * held_bytes / min(wire.rate_bps for wire in wires.values())))
    return _Path(*map(max, zip(*paths, strict=True)))
