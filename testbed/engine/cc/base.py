"""The base of a user's congestion control. See docs/congestion-control.md."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from typing import NamedTuple

HOOKS = ("on_start", "on_ack", "on_cnp", "on_loss", "on_timer")

_HOP = struct.Struct("!HHIIIII")


class Hop(NamedTuple):
    """What one switch wrote into a packet."""

    switch_id: int
    port: int
    time_s: float  # on that switch's own clock
    tx_bytes: int  # sent by the port so far, modulo 2**32
    queue_packets: int
    latency_s: float  # in the queue
    rate_bps: float


class Ack(NamedTuple):
    """An acknowledgement, and what it echoes of the packet that caused it."""

    rtt_s: float
    acked_bytes: int  # newly acknowledged; 0 for a duplicate
    marked: bool  # whether any packet since the last ACK met congestion
    hops: tuple[Hop, ...]  # from sender to receiver, where the P4 program writes them
    header: Mapping[str, int]  # the fields declared with --header


class CongestionControl:
    """One flow's sender. Override any hooks, and set `rate_bps`, `window_bytes` or `timer_s` in them.

    Times and rates are real ones, whatever the slowdown. A number among the class's own attributes can be set
    from outside with `--cc-param NAME=VALUE`.
    """

    rate_bps: float  # starts at the line rate
    window_bytes: float  # of unacknowledged payload; starts infinite
    timer_s: float | None  # the period of `on_timer`, while the flow has data outstanding; starts as None
    header: dict[str, int]  # values to send in the fields declared with --header

    now_s: float
    source: str
    destination: str
    line_rate_bps: float
    base_rtt_s: float  # of the fabric's longest path, with empty queues
    packet_bytes: int

    def on_start(self) -> None:
        """The flow is about to send its first packet."""

    def on_ack(self, ack: Ack) -> None:
        """An ACK or a NAK has arrived."""

    def on_cnp(self) -> None:
        """The receiver has seen a packet marked with ECN."""

    def on_loss(self, timeout: bool) -> None:
        """Packets will be sent again, after a timeout or else after a NAK."""

    def on_timer(self) -> None:
        """Another `timer_s` has passed."""


def read_hops(echoed: bytes, slowdown: float = 1.0) -> tuple[Hop, ...]:
    """The telemetry that an ACK brings back, which has the last hop first."""
    tick_s = 1e-6 / slowdown
    return tuple(
        Hop(switch, port, time_us * tick_s, tx_bytes, queue, latency_us * tick_s, kbps * 1e3 * slowdown)
        for switch, port, time_us, tx_bytes, queue, latency_us, kbps in _HOP.iter_unpack(echoed)
    )[::-1]
