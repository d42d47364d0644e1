"""A user's classes as a `struct algorithm`, whose hooks call back into Python."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from testbed.base import usercode
from testbed.base.errors import RunError, quote
from testbed.engine.cc.base import Ack, CongestionControl, Hop, Packet, Receiver, hooks_of, read_hops
from testbed.engine.cc.header import InBandHeader
from testbed.engine.cc.user_class import Classes
from testbed.engine.core import binding
from testbed.engine.core.binding import CData
from testbed.engine.core.build import ffi
from testbed.job import Flow

_LIMITS = "rate_bps", "window_bytes", "timer_s"
_TIMERS_PER_RTT = 100  # at most; a faster timer would keep the clock from advancing
_RECEIVERS_HOOKS = {"on_listen": "on_start", "on_data": "on_packet", "on_grant_timer": "on_timer"}


@dataclass
class _Sender:
    """One flow's object, and what it had set when that was last checked."""

    control: CongestionControl
    limits: tuple[float, float, float | None] | None = None
    header: dict[str, int] = field(default_factory=dict)


class _Inflow:
    """See `Inflow`."""

    def __init__(self, ends: Flow, flow: CData, grant: Callable[[CData, int], None]) -> None:
        self.source, self.destination = ends.source, ends.destination
        self._flow, self._grant = flow, grant

    @property
    def demand_bytes(self) -> int:
        return self._flow.demand_bytes if self._flow else 0

    def grant(self, size_bytes: float) -> None:
        if _amount("a grant", size_bytes) and self._flow:
            self._grant(self._flow, math.ceil(min(size_bytes, 2**40)))


class _Waiting(Sequence[_Inflow]):
    """The engine's list, as it is at each look. Its first flow is at hand without a walk."""

    def __init__(self, receiver: CData, inflow: Callable[[CData, CData], _Inflow]) -> None:
        self._receiver, self._inflow = receiver, inflow

    def _walk(self) -> Iterator[_Inflow]:
        flow = self._receiver.waiting
        while flow:
            yield self._inflow(self._receiver, flow)
            flow = flow.next

    def __iter__(self) -> Iterator[_Inflow]:
        return iter(list(self._walk()))  # a grant changes the order

    def __bool__(self) -> bool:
        return bool(self._receiver.waiting)

    def __len__(self) -> int:
        return sum(1 for _ in self._walk())

    def __getitem__(self, index: Any) -> Any:
        return next(self._walk()) if index == 0 and self else list(self._walk())[index]


def _amount(name: str, value: Any, least: float = 0) -> Any:
    if not (type(value) is float or isinstance(value, numbers.Real)) or not value >= least:  # type: ignore[operator]
        raise ValueError(
            f"{name} was set to {quote(value)}, which is not a number{' from 0 up' * (not least)}"
        )
    return value


@dataclass
class Hooks:
    """An object for each flow and each receiver. A failure calls `interrupt`, and waits for `check`."""

    path: str
    classes: Classes
    header: InBandHeader | None
    flows: Mapping[int, Flow]
    slowdown: float
    interrupt: Callable[[], None]

    def __post_init__(self) -> None:
        self.name = self.classes.sender.__name__
        self._senders: dict[int, _Sender] = {}
        self._receivers: dict[CData, Receiver] = {}
        self._inflows: dict[int, _Inflow] = {}
        self._tick_s = 1 / (binding.PICOSECONDS * self.slowdown)
        self._now = 0
        self._failure: BaseException | None = None
        calls: dict[str, Callable[..., None]] = {
            hook: functools.partial(self._call_sender, hook)
            for hook in hooks_of(CongestionControl)
            if hook != "on_send" or self.classes.sender.on_send is not CongestionControl.on_send
        }
        for name, hook in _RECEIVERS_HOOKS.items() if self.classes.receiver else ():
            calls[name] = functools.partial(self._call_receiver, hook)
        kinds = dict(ffi().typeof("struct algorithm").fields)
        # Ctrl-C is raised as Python resumes, before any `try`. Only `onerror` can catch it there.
        self._callbacks = {
            name: ffi().callback(kinds[name].type, call, onerror=self._fail) for name, call in calls.items()
        }
        self.algorithm = ffi().new("struct algorithm *", {"wants_rtt": True, **self._callbacks})

    def check(self) -> None:
        """Raise what went wrong in a hook, if anything did."""
        if self._failure:
            raise self._failure

    def forget(self, flow: int) -> None:
        """A flow has closed."""
        self._senders.pop(flow, None)
        if inflow := self._inflows.pop(flow, None):
            inflow._flow = None

    def _fail(self, kind: object, error: BaseException, traceback: object) -> None:
        self._failure = error
        self.interrupt()

    def _explained(self, error: BaseException, where: str) -> RunError:
        reason, place = usercode.explain(error, Path(self.path))
        sentence, mark, hint = reason.partition(" Did you mean")
        return RunError(f"{sentence.rstrip('.')}, in {where}.{mark}{hint}", place)

    def _call_sender(self, hook: str, flow: CData, *arguments: Any) -> None:
        if self._failure:
            return
        now_s = arguments[-1] * self._tick_s
        try:
            sender = self._create(flow, now_s) if hook == "on_start" else self._senders[flow.number]
            control = sender.control
            control.now_s = now_s
            if self.classes.receiver and hook != "on_start":
                control.credit_bytes = flow.credit_bytes
            if hook == "on_ack":
                control.on_ack(self._ack(arguments[0]))
            elif hook == "on_send":
                self._send(control, arguments[0])
            elif hook == "on_feedback":
                control.on_feedback(self._packet(arguments[0]))
            else:
                getattr(control, hook)(*arguments[:-1])
            self._apply(flow, sender)
        except (Exception, SystemExit) as error:
            ends = self.flows[flow.number]
            raise self._explained(
                error, f"{hook} of the flow from {ends.source} to {ends.destination}"
            ) from None

    def _fields(self, header: CData) -> dict[str, int]:
        if not (self.header and header):
            return {}
        return self.header.unpack(ffi().buffer(header, self.header.size_bytes)[:])

    def _ack(self, ack: CData) -> Ack:
        hops: tuple[Hop, ...] = ()
        if ack.hop_count:
            hops = read_hops(ffi().buffer(ack.hops, ack.hop_count * binding.core().HOP_BYTES), self.slowdown)
        echoed = ack.marked, hops, self._fields(ack.header), ack.sequence, ack.path, ack.trimmed
        return Ack(ack.rtt * self._tick_s, ack.bytes, *echoed, ack.in_flight_bytes)

    def _packet(self, packet: CData) -> Packet:
        flags = packet.is_repeat, packet.marked, packet.trimmed
        return Packet(packet.sequence, packet.bytes, packet.path, *flags, self._fields(packet.header))

    def _send(self, control: CongestionControl, leaving: CData) -> None:
        packet = self._packet(leaving)
        packet.header = header = control.header
        control.on_send(packet)
        if not (isinstance(packet.path, numbers.Integral) and 0 <= packet.path < 2**16):
            raise ValueError(
                f"path was set to {quote(packet.path)}, which is not a whole number from 0 to 65,535"
            )
        leaving.path = int(packet.path)
        if packet.header is not header:
            control.header = packet.header

    def _introduce(self, control: CongestionControl | Receiver, end: CData, now_s: float) -> None:
        """The attributes are there before `__init__` runs, for a class that prefers it to `on_start`."""
        control.line_rate_bps, control.packet_bytes = end.line_bps * self.slowdown, end.packet_bytes
        control.base_rtt_s, control.now_s = end.base_rtt * self._tick_s, now_s
        control.timer_s = getattr(control, "timer_s", None)

    def _create(self, flow: CData, now_s: float) -> _Sender:
        control, ends = self.classes.sender.__new__(self.classes.sender), self.flows[flow.number]
        self._introduce(control, flow, now_s)
        control.source, control.destination = ends.source, ends.destination
        control.rate_bps = getattr(control, "rate_bps", control.line_rate_bps)
        control.window_bytes = getattr(control, "window_bytes", math.inf)
        control.header = dict(getattr(control, "header", {}))
        if self.classes.receiver:
            control.credit_bytes = getattr(
                control, "credit_bytes", control.line_rate_bps * control.base_rtt_s / 8
            )
        control.__init__()  # type: ignore[misc]
        return self._senders.setdefault(flow.number, _Sender(control))

    def _apply(self, flow: CData, sender: _Sender) -> None:
        control = sender.control
        limits = rate_bps, window_bytes, timer_s = control.rate_bps, control.window_bytes, control.timer_s
        if limits != sender.limits:
            sender.limits = limits
            for name, value in zip(_LIMITS, (rate_bps, window_bytes, timer_s or 0), strict=True):
                _amount(name, value)
            if timer_s and timer_s < control.base_rtt_s / _TIMERS_PER_RTT:
                raise ValueError(f"timer_s was set to {timer_s:g}, under base_rtt_s / {_TIMERS_PER_RTT}")
            flow.period = binding.picoseconds((timer_s or 0) * self.slowdown)
            flow.rate_bps = min(rate_bps, control.line_rate_bps) / self.slowdown
            flow.window_bytes = window_bytes
        if self.classes.receiver:
            flow.credit_bytes = _amount("credit_bytes", control.credit_bytes, -(2**40))
        if control.header != sender.header:
            if not self.header:
                raise ValueError("header was set, but none is declared. Declare it with --header")
            sender.header = dict(control.header)
            ffi().memmove(flow.header, self.header.pack(control.header), self.header.size_bytes)

    def _call_receiver(self, hook: str, end: CData, *arguments: Any) -> None:
        if self._failure or not (kind := self.classes.receiver):
            return
        self._now = arguments[-1]
        try:
            if hook == "on_start":
                receiver = self._receivers[end] = kind.__new__(kind)
                self._introduce(receiver, end, self._now * self._tick_s)
                receiver.packet_s = 8 * end.frame_bytes / receiver.line_rate_bps
                receiver.waiting = _Waiting(end, self._inflow)
                receiver.__init__()  # type: ignore[misc]
            receiver = self._receivers[end]
            receiver.now_s = self._now * self._tick_s
            if hook == "on_packet":
                receiver.on_packet(self._inflow(end, arguments[0]), self._packet(arguments[1]))
            else:
                getattr(receiver, hook)()
            end.period = binding.picoseconds(_amount("timer_s", receiver.timer_s or 0) * self.slowdown)
        except (Exception, SystemExit) as error:
            raise self._explained(error, f"{hook} of {kind.__name__}") from None

    def _inflow(self, end: CData, flow: CData) -> _Inflow:
        if flow.number not in self._inflows:
            self._inflows[flow.number] = _Inflow(
                self.flows[flow.number], flow, lambda flow, size_bytes: end.grant(flow, size_bytes, self._now)
            )
        return self._inflows[flow.number]
