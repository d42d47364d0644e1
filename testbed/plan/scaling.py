"""The scale factors: how they are chosen, and what they do to bytes, times and links."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, Context

from testbed.base.errors import InputError
from testbed.job import Job, Scale, Wire
from testbed.plan.planning import Plan
from testbed.topology.graph import Link, QueueLimit, Topology

VIRTUAL_PACKETS = 400_000_000  # the most data packets that a run in virtual time sends unasked
SHRUNK_BUFFER_PACKETS = 512
LARGEST_FACTOR = 1e12
LEAST_WALL_S = 0.5  # in a shorter run, the milliseconds that agents take to wake would show


@dataclass(frozen=True)
class EmulatedLink:
    """A link as a run builds it."""

    rate_bps: float
    delay_s: float
    buffer_packets: int


def for_virtual_clock(plan: Plan, scale: float | None = None, slowdown: float | None = None) -> Scale:
    """The factors that the user left open: true size, or else the least shrinking that fits the budget."""
    scale = scale or _round_up(plan.load.packets / VIRTUAL_PACKETS, digits=3)
    # P4 timestamps are whole microseconds, so a shrunk run keeps to real time.
    return _checked(scale, slowdown or (1.0 if plan.topology.rates_are_emulated else scale))


def for_wall_clock(
    plan: Plan, budget_s: float, hops_per_s: float, scale: float | None = None, slowdown: float | None = None
) -> Scale:
    """Links as fast as the machine can keep up when all senders send, and as many bytes as fit the budget."""
    if slowdown is None:
        topology, load = plan.topology, plan.load
        senders = load.senders or [topology.gpu_hosts[0].name]
        rate_bps = sum(port.link.rate_bps for host in senders for port in topology.ports[host].values())
        packets_per_s = rate_bps / 8 / plan.wire.frame_bytes
        slowdown = _round_up(packets_per_s * (load.hops / load.packets if load.packets else 1.0) / hops_per_s)
        if plan.run_s and not topology.rates_are_emulated:
            slowdown = max(slowdown, _round_up(min(budget_s, LEAST_WALL_S) * (scale or 1) / plan.run_s))
    if scale is None and not budget_s:
        raise InputError("the budget is zero. Give --budget a time such as 40s.")
    return _checked(scale or _round_up(slowdown * plan.run_s / budget_s, digits=3), slowdown)


def _round_up(factor: float, digits: int = 2) -> float:
    return max(1.0, float(Context(digits, ROUND_CEILING).create_decimal(f"{factor:.9g}")))


def _checked(scale: float, slowdown: float) -> Scale:
    if not 1 <= scale <= LARGEST_FACTOR:
        raise InputError(
            f"a scale of {scale:g} is out of range. Use 1 for true size, or up to 1e12 to shrink."
        )
    if not 1e-3 <= slowdown <= LARGEST_FACTOR:
        raise InputError(f"a slowdown of {slowdown:g} is out of range. Use from 0.001 to 1e12.")
    return Scale(scale, slowdown)


def wall_time_s(plan: Plan, scale: Scale) -> float:
    """How long the job should take on the wall clock."""
    return plan.run_s * scale.time


def virtual_packet_hops(plan: Plan, scale: Scale) -> int:
    """How many data packets the switches will send, which is what a virtual run's time goes by."""
    return math.ceil(plan.load.hops / scale.bytes)


def link(real: Link, job: Job) -> EmulatedLink:
    """A link in a run. Its buffer holds its real bytes, or in a coarse run its packets, up to 512."""
    scale = job.scale
    packets = max(1, real.buffer_bytes // job.wire.frame_bytes)
    return EmulatedLink(
        rate_bps=real.rate_bps / scale.slowdown,
        delay_s=real.delay_s * (scale.slowdown if job.rates_are_emulated else scale.time),
        buffer_packets=_buffer_packets(packets, scale),
    )


def queue_limits(topology: Topology, scale: Scale) -> tuple[QueueLimit, ...]:
    """The limits that a user's entries set, in a run."""
    return tuple(
        replace(
            limit,
            rate_pps=limit.rate_pps / scale.slowdown,
            depth_packets=limit.depth_packets and _buffer_packets(limit.depth_packets, scale),
        )
        for limit in topology.queue_limits
    )


def _buffer_packets(packets: int, scale: Scale) -> int:
    return max(1, round(scale.blend(packets / scale.bytes, min(packets, SHRUNK_BUFFER_PACKETS))))


class Shrinker:
    """Real amounts as emulated ones. In a shrunk run, long messages are whole packets.

    A short last packet would cost a switch that counts packets as much as a full one, and far more than the
    real message's did.
    """

    def __init__(self, scale: Scale, wire: Wire) -> None:
        self._scale, self._wire = scale, wire
        self._owed: dict[object, float] = {}

    def seconds(self, real_s: float) -> float:
        """A gap's length."""
        return real_s * self._scale.time

    def packets(self, real_bytes: int) -> float:
        """How many packets some bytes fill."""
        return real_bytes / self._scale.bytes / self._wire.payload_bytes

    def message(self, account: object, real_bytes: int) -> int:
        """A message's size. What rounding leaves over is kept on `account`, for the next message."""
        if self._scale.bytes == 1:
            return real_bytes
        owed = self._owed.get(account, 0.0) + real_bytes / self._scale.bytes
        size_bytes = max(1, round(owed))
        # Near true size, only a message that is long enough not to notice is rounded.
        if self.packets(real_bytes) * min(1.0, self._scale.bytes - 1) >= 1:
            size_bytes = max(1, round(owed / self._wire.payload_bytes)) * self._wire.payload_bytes
        self._owed[account] = owed - size_bytes
        return size_bytes

    def settle(self, account: object) -> int:
        """What the last message on an account must add, so that the account's total is true."""
        return round(self._owed.pop(account, 0.0))
