"""The bases of a user's congestion control. See docs/own-transport.md."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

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
    sequence: int = 0
    path: int = 0
    trimmed: bool = False  # this is a NAK for a packet that a switch cut short
    in_flight_bytes: int = 0  # what the window still counts


@dataclass(slots=True)
class Packet:
    """A data packet: about to leave, just arrived, or named by a switch's feedback."""

    sequence: int  # among its flow's packets, from 0
    size_bytes: int  # of payload; 0 once it has been trimmed, and in feedback
    path: int  # picks its UDP source port, from 0 to 65,535; `on_send` may change it
    is_repeat: bool
    marked: bool
    trimmed: bool
    header: dict[str, int]  # the fields declared with --header


class CongestionControl:
    """One flow's sender. Override any hooks, and set `rate_bps`, `window_bytes` or `timer_s` in them.

    Times and rates are real ones, whatever the slowdown. A number among the class's own attributes can be set
    from outside with `--cc-param NAME=VALUE`.
    """

    rate_bps: float  # starts at the line rate
    window_bytes: float  # of unacknowledged payload; starts infinite
    timer_s: float | None  # the period of `on_timer`, while the flow has data outstanding; starts as None
    header: dict[str, int]  # values to send in the fields declared with --header
    credit_bytes: float  # with a Receiver: the flow sends while it is above 0; starts as one round trip's

    now_s: float
    source: str
    destination: str
    line_rate_bps: float
    base_rtt_s: float  # of the fabric's longest path, with empty queues
    packet_bytes: int

    def on_start(self) -> None:
        """The flow is about to send its first packet."""

    def on_send(self, packet: Packet) -> None:
        """A packet is about to leave. Its `path` and its `header` can be changed."""

    def on_ack(self, ack: Ack) -> None:
        """An ACK or a NAK has arrived."""

    def on_cnp(self) -> None:
        """The receiver has seen a packet marked with ECN."""

    def on_feedback(self, packet: Packet) -> None:
        """A switch has answered a packet, with fields of its own in `packet.header`."""

    def on_grant(self, size_bytes: int) -> None:
        """The receiver has added this much to `credit_bytes`."""

    def on_loss(self, timeout: bool) -> None:
        """Packets will be sent again, after a timeout or else after a NAK."""

    def on_timer(self) -> None:
        """Another `timer_s` has passed."""


class Inflow(Protocol):
    """A flow, at its receiver. It can be given attributes of your own."""

    source: str
    destination: str

    @property
    def demand_bytes(self) -> int:
        """What it has asked for, and has not been granted."""

    def grant(self, size_bytes: float) -> None:
        """Let it send this much more payload."""


class Receiver:
    """The receiving side of one interface, under UET. With one, flows send only while they have credit."""

    timer_s: float | None  # the period of `on_timer`, while a flow waits; starts as None

    now_s: float
    waiting: Sequence[Inflow]  # the flows with demand; a grant sends one to the end
    line_rate_bps: float
    base_rtt_s: float
    packet_bytes: int
    packet_s: float  # the time that a full packet takes on the link

    def on_start(self) -> None:
        """The interface is about to take its first packet."""

    def on_packet(self, flow: Inflow, packet: Packet) -> None:
        """A data packet has arrived, whole or trimmed."""

    def on_timer(self) -> None:
        """A flow waits, and `timer_s` has passed since the last call."""


def hooks_of(base: type) -> list[str]:
    """The methods that a subclass may override."""
    return [name for name in vars(base) if name.startswith("on_")]


def read_hops(echoed: bytes, slowdown: float = 1.0) -> tuple[Hop, ...]:
    """The telemetry that an ACK brings back, which has the last hop first."""
    tick_s = 1e-6 / slowdown
    return tuple(
        Hop(switch, port, time_us * tick_s, tx_bytes, queue, latency_us * tick_s, kbps * 1e3 * slowdown)
        for switch, port, time_us, tx_bytes, queue, latency_us, kbps in _HOP.iter_unpack(echoed)
    )[::-1]
