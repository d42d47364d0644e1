"""A user's class as a `struct algorithm`, whose hooks call back into Python."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from testbed.base import usercode
from testbed.base.errors import RunError, quote
from testbed.engine.cc.base import HOOKS, Ack, CongestionControl, Hop, read_hops
from testbed.engine.cc.header import InBandHeader
from testbed.engine.core import binding
from testbed.engine.core.binding import CData
from testbed.engine.core.build import ffi
from testbed.job import Flow

_LIMITS = "rate_bps", "window_bytes", "timer_s"
_TIMERS_PER_RTT = 100  # at most; a faster timer would keep the clock from advancing


@dataclass
class _Sender:
    """One flow's object, and what it had set when that was last checked."""

    control: CongestionControl
    limits: tuple[float, float, float | None] | None = None
    header: dict[str, int] = field(default_factory=dict)


@dataclass
class Hooks:
    """One object of the user's class for each flow. A failure calls `interrupt`, and waits for `check`."""

    path: str
    user_class: type[CongestionControl]
    header: InBandHeader | None
    flows: Mapping[int, Flow]
    slowdown: float
    base_rtt_s: float
    packet_bytes: int
    interrupt: Callable[[], None]

    def __post_init__(self) -> None:
        self.senders: dict[int, _Sender] = {}
        self._tick_s = 1 / (binding.PICOSECONDS * self.slowdown)
        self._failure: BaseException | None = None
        kinds = dict(ffi().typeof("struct algorithm").fields)
        # Ctrl-C is raised as Python resumes, before any `try`. Only `onerror` can catch it there.
        self._callbacks = {
            hook: ffi().callback(kinds[hook].type, functools.partial(self._call, hook), onerror=self._fail)
            for hook in HOOKS
        }
        self.algorithm = ffi().new("struct algorithm *", {"wants_rtt": True, **self._callbacks})

    def check(self) -> None:
        """Raise what went wrong in a hook, if anything did."""
        if self._failure:
            raise self._failure

    def stalled(self, flow: int) -> RunError:
        """The error for a flow that its object has stopped for too long."""
        control = self.senders[flow].control
        what = "window_bytes = 0" if control.window_bytes == 0 else f"rate_bps = {control.rate_bps:g}"
        return RunError(
            f"{self.user_class.__name__} set {what} on {self._name(flow)} and never "
            "raised it. A flow at zero gets no ACKs: keep a minimum, or raise it again in on_timer.",
            self.path,
        )

    def _name(self, flow: int) -> str:
        return f"the flow from {self.flows[flow].source} to {self.flows[flow].destination}"

    def _fail(self, kind: object, error: BaseException, traceback: object) -> None:
        self._failure = error
        self.interrupt()

    def _call(self, hook: str, flow: CData, *arguments: Any) -> None:
        if self._failure:
            return
        now_s = arguments[-1] * self._tick_s
        try:
            sender = self._create(flow, now_s) if hook == "on_start" else self.senders[flow.number]
            sender.control.now_s = now_s
            if hook == "on_ack":
                sender.control.on_ack(self._read(arguments[0]))
            else:
                getattr(sender.control, hook)(*arguments[:-1])
            self._apply(flow, sender)
        except (Exception, SystemExit) as error:
            reason, place = usercode.explain(error, Path(self.path))
            raise RunError(f"{reason.rstrip('.')}, in {hook} of {self._name(flow.number)}.", place) from None

    def _read(self, ack: CData) -> Ack:
        hops: tuple[Hop, ...] = ()
        header = {}
        if ack.hop_count:
            hops = read_hops(ffi().buffer(ack.hops, ack.hop_count * binding.core().HOP_BYTES), self.slowdown)
        if self.header and ack.header:
            header = self.header.unpack(ffi().buffer(ack.header, self.header.size_bytes)[:])
        return Ack(ack.rtt * self._tick_s, ack.bytes, ack.marked, hops, header)

    def _create(self, flow: CData, now_s: float) -> _Sender:
        """The attributes are there before `__init__` runs, for a class that prefers it to `on_start`."""
        control, ends = self.user_class.__new__(self.user_class), self.flows[flow.number]
        control.source, control.destination = ends.source, ends.destination
        control.line_rate_bps = flow.line_bps * self.slowdown
        control.base_rtt_s, control.packet_bytes, control.now_s = self.base_rtt_s, self.packet_bytes, now_s
        control.rate_bps = getattr(control, "rate_bps", control.line_rate_bps)
        control.window_bytes = getattr(control, "window_bytes", math.inf)
        control.timer_s = getattr(control, "timer_s", None)
        control.header = dict(getattr(control, "header", {}))
        control.__init__()  # type: ignore[misc]
        return self.senders.setdefault(flow.number, _Sender(control))

    def _apply(self, flow: CData, sender: _Sender) -> None:
        control = sender.control
        limits = rate_bps, window_bytes, timer_s = control.rate_bps, control.window_bytes, control.timer_s
        if limits != sender.limits:
            sender.limits = limits
            for name, value in zip(_LIMITS, (rate_bps, window_bytes, timer_s or 0), strict=True):
                if not (type(value) is float or isinstance(value, numbers.Real)) or not value >= 0:
                    raise ValueError(f"{name} was set to {quote(value)}, which is not a number from 0 up")
            if timer_s and timer_s < control.base_rtt_s / _TIMERS_PER_RTT:
                raise ValueError(f"timer_s was set to {timer_s:g}, under base_rtt_s / {_TIMERS_PER_RTT}")
            flow.period = binding.picoseconds((timer_s or 0) * self.slowdown)
            flow.rate_bps = min(rate_bps, control.line_rate_bps) / self.slowdown
            flow.window_bytes = window_bytes
        if control.header != sender.header:
            if not self.header:
                raise ValueError("header was set, but none is declared. Declare it with --header")
            sender.header = dict(control.header)
            ffi().memmove(flow.header, self.header.pack(control.header), self.header.size_bytes)
