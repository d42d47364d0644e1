"""All that is known about shrinking: how the factors are chosen, what they do, and what survives them.

Other modules convert through a `Scale`, and never see its factors. Shrinking keeps paths, load and overlap,
and nothing that queues decide.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, Context
from typing import Any

from testbed.base.errors import InputError
from testbed.topology.graph import Link, QueueLimit, Topology

Summary = Mapping[str, Any]  # a run's summary.json

VIRTUAL_PACKETS = 400_000_000  # the most data packets that a run in virtual time sends unasked
_VALUES_WORTH_A_PACKET = 32  # of in-network aggregation, by the time that they take
_FINE_UP_TO, _COARSE_FROM = 2, 64  # values of S; see Scale.blend
_COARSE_BUFFER_PACKETS = 512
_LARGEST_FACTOR = 1e12
_LEAST_WALL_S = 0.5  # in a shorter run, the milliseconds that agents take to wake would show

_QUEUE_SETTINGS = {
    *("cc", "cc_param", "recovery", "header", "pfc", "paths"),
    *("ecn_min", "ecn_max", "ecn_probability", "flowlet_gap"),
    *("sizes", "load", "duration", "incast", "slots"),
}
_LOSING_FAULTS = {"down", "flap", "loss", "drop"}
QUEUE_FAULTS = {*_LOSING_FAULTS, "rate", "mark"}
_NOTABLE_OVERRUN = 1.05
_FEW_REPEATS = 0.01  # of the hops. While queues keep their real size, so few do not move the time.


@dataclass(frozen=True)
class EmulatedLink:
    """A link as a run builds it."""

    rate_bps: float
    delay_s: float
    buffer_packets: int  # full ones, for BMv2 and for thresholds
    buffer_bytes: int


@dataclass(frozen=True)
class Scale:
    """Bytes are divided by S and link rates by R, so a real second takes R/S emulated ones."""

    _bytes: float
    _slowdown: float

    @classmethod
    def of(cls, summary: Summary) -> Scale:
        """The scale of a finished run."""
        return cls(summary["scale"]["bytes"], summary["scale"]["slowdown"])

    def to_json(self) -> dict[str, float]:
        """As summary.json has it."""
        return {"bytes": self._bytes, "slowdown": self._slowdown, "time": self.emulated_s(1)}

    def __str__(self) -> str:
        s, r = (f"{each:,.0f}" if each >= 100 else f"{each:g}" for each in (self._bytes, self._slowdown))
        size = f"bytes ÷ {s}" if self.shrunk else "true size"
        return f"{size}, {'true rates' if r == '1' else f'rates ÷ {r}'}"

    @property
    def shrunk(self) -> bool:
        """Whether a packet stands for more than one."""
        return self._bytes > 1

    @property
    def finer(self) -> str:
        """The flag that shrinks less."""
        return f"--scale {max(1, self._bytes / 4):.0f}"

    def emulated_s(self, real_s: float) -> float:
        return real_s * (self._slowdown / self._bytes)

    def real_s(self, emulated_s: Any) -> Any:
        """Of a number, or of an array."""
        return emulated_s / (self._slowdown / self._bytes)

    def emulated_bytes(self, real_bytes: Any) -> Any:
        """Of a number, or of an array."""
        return real_bytes / self._bytes

    def real_bytes(self, emulated_bytes: Any) -> Any:
        """Of a number, or of an array."""
        return emulated_bytes * float(self._bytes)

    def emulated_rate(self, real_rate: float) -> float:
        return real_rate / self._slowdown

    def real_rate(self, emulated_rate: float) -> float:
        return emulated_rate * self._slowdown

    def blend(self, fine: float, coarse: float) -> float:
        """A parameter of the queues or the transport, which changes smoothly with S.

        `fine` keeps its real value, counted in longer packets. That holds until a queue or a window is down
        to a few of them. `coarse` only shares links fairly, among messages of a few round trips.
        """
        weight = math.log(self._bytes / _FINE_UP_TO, _COARSE_FROM / _FINE_UP_TO)
        return fine if weight <= 0 else coarse if weight >= 1 else fine ** (1 - weight) * coarse**weight

    def timer_s(self, real_s: float) -> float:
        """One of the transport's timers, in a run."""
        return real_s * self.blend(self.emulated_s(1), self._slowdown)

    def counter_bytes(self, real_bytes: float) -> float:
        """One of the transport's byte counters, in a run."""
        return real_bytes * self.blend(1 / self._bytes, 1)

    def links(self, topology: Topology, frame_bytes: int) -> dict[Link, EmulatedLink]:
        """A run's links. A buffer holds its real bytes, or in a coarse run its packets, up to 512."""
        stretch = self._slowdown if topology.rates_are_emulated else self.emulated_s(1)
        links = {}
        for link in topology.links:
            packets, rest = divmod(max(link.buffer_bytes, frame_bytes), frame_bytes)
            packets = self._buffer_packets(packets)
            rate_bps, delay_s = self.emulated_rate(link.rate_bps), link.delay_s * stretch
            links[link] = EmulatedLink(rate_bps, delay_s, packets, packets * frame_bytes + rest)
        return links

    def queue_limits(self, topology: Topology) -> tuple[QueueLimit, ...]:
        """The limits that a user's entries set, in a run."""
        return tuple(
            replace(
                limit,
                rate_pps=self.emulated_rate(limit.rate_pps),
                depth_packets=limit.depth_packets and self._buffer_packets(limit.depth_packets),
            )
            for limit in topology.queue_limits
        )

    def _buffer_packets(self, packets: int) -> int:
        return max(1, round(self.blend(packets / self._bytes, min(packets, _COARSE_BUFFER_PACKETS))))


TRUE_SIZE = Scale(1.0, 1.0)


@dataclass(frozen=True)
class Load:
    """What a whole run asks of the fabric, at true size."""

    packets: float  # of data
    hops: float  # each packet, times the switches that it crosses
    peak_hops_per_s: float  # when all senders send
    run_s: float
    rates_are_emulated: bool  # as in the topology
    values: float = 0.0  # that in-network aggregation's packets have room for

    @property
    def work(self) -> float:
        """The packets, with values counted by the time that they take."""
        return self.packets + self.values / _VALUES_WORTH_A_PACKET


def for_virtual_clock(load: Load, scale: float | None = None, slowdown: float | None = None) -> Scale:
    """The factors that the user left open: true size, or else the least shrinking that fits the budget."""
    scale = scale or _round_up(load.work / VIRTUAL_PACKETS, digits=3)
    # P4 timestamps are whole microseconds, so a shrunk run keeps to real time.
    return _checked(scale, slowdown or (1.0 if load.rates_are_emulated else scale))


def for_wall_clock(
    load: Load, budget_s: float, hops_per_s: float, scale: float | None = None, slowdown: float | None = None
) -> Scale:
    """Links as fast as the machine can keep up when all senders send, and as many bytes as fit the budget."""
    if slowdown is None:
        slowdown = _round_up(load.peak_hops_per_s / hops_per_s)
        if load.run_s and not load.rates_are_emulated:
            slowdown = max(slowdown, _round_up(min(budget_s, _LEAST_WALL_S) * (scale or 1) / load.run_s))
    if scale is None and not budget_s:
        raise InputError("the budget is zero. Give --budget a time such as 40s.")
    return _checked(scale or _round_up(slowdown * load.run_s / budget_s, digits=3), slowdown)


def _round_up(factor: float, digits: int = 2) -> float:
    return max(1.0, float(Context(digits, ROUND_CEILING).create_decimal(f"{factor:.9g}")))


def _checked(scale: float, slowdown: float) -> Scale:
    if not 1 <= scale <= _LARGEST_FACTOR:
        raise InputError(
            f"a scale of {scale:g} is out of range. Use 1 for true size, or up to 1e12 to shrink."
        )
    if not 1e-3 <= slowdown <= _LARGEST_FACTOR:
        raise InputError(f"a slowdown of {slowdown:g} is out of range. Use from 0.001 to 1e12.")
    return Scale(scale, slowdown)


class Shrinker:
    """Real amounts as emulated ones. In a shrunk run, long messages are whole packets.

    A short last packet would cost a switch that counts packets as much as a full one, and far more than the
    real message's did.
    """

    def __init__(self, scale: Scale, payload_bytes: int) -> None:
        self.scale, self._payload_bytes = scale, payload_bytes
        self._owed: dict[object, float] = {}

    def packets(self, real_bytes: int) -> float:
        """How many packets some bytes fill."""
        return self.scale.emulated_bytes(real_bytes) / self._payload_bytes

    def message(self, account: object, real_bytes: int) -> int:
        """A message's size. What rounding leaves over is kept on `account`, for the next message."""
        if not self.scale.shrunk:
            return real_bytes
        owed = self._owed.get(account, 0.0) + self.scale.emulated_bytes(real_bytes)
        size_bytes = max(1, round(owed))
        # Near true size, only a message that is long enough not to notice is rounded.
        if self.packets(real_bytes) * min(1.0, self.scale.real_bytes(1) - 1) >= 1:
            size_bytes = max(1, round(owed / self._payload_bytes)) * self._payload_bytes
        self._owed[account] = owed - size_bytes
        return size_bytes

    def settle(self, account: object) -> int:
        """What the last message on an account must add, so that the account's total is true."""
        return round(self._owed.pop(account, 0.0))


def asks_about_queues(settings: Mapping[str, object], faults: Iterable[str]) -> bool:
    """Whether these settings, or faults of these kinds, are things that queues decide."""
    is_uet = str(settings.get("transport")).strip().lower() == "uet"
    return is_uet or not _QUEUE_SETTINGS.isdisjoint(settings) or not QUEUE_FAULTS.isdisjoint(faults)


def fault_kinds(summary: Summary) -> Iterator[str]:
    """The kind of each fault that a run met."""
    return (record["fault"].partition(":")[0].strip().lower() for record in summary.get("faults", ()))


def overran(summary: Summary, factor: float = _NOTABLE_OVERRUN) -> bool:
    """Whether an iteration took notably longer than bandwidth and latency explain."""
    return bool((summary["iteration_s"] or 0) > factor * summary["predicted_iteration_s"])


def times_hold(summary: Summary) -> bool:
    """False where loss had a say in a shrunk run. A packet there stands for many, and so does a timeout."""
    shrink = summary["scale"]["bytes"]
    if shrink == 1:
        return True
    harmless = _FEW_REPEATS * summary["packet_hops"] if shrink <= _FINE_UP_TO else 0
    return _LOSING_FAULTS.isdisjoint(fault_kinds(summary)) and not (
        overran(summary) and summary["retransmits"] > harmless
    )
