"""Runs a user's congestion-control class for the C transport: the other half of c/hooks.c."""

from __future__ import annotations

import ctypes
import math
import numbers
import struct
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path

from testbed.base import usercode
from testbed.base.errors import RunError, quote
from testbed.engine import binding
from testbed.engine.cc import HOOKS, Ack, CongestionControl, read_echo
from testbed.engine.tuning import QueuePair, Tuning
from testbed.engine.user_class import load_class

_START, _ACK, _CNP, _LOSS, _TIMER = range(len(HOOKS))
_CALL = struct.Struct("8QP")
_PAYLOAD_BYTES = 4096
_TIMERS_PER_RTT = 100  # at most; a faster timer would keep the clock from advancing


class Hooks:
    """One object of the user's class for each flow. A failure stops the network and waits for `check`."""

    def __init__(self, tuning: Tuning, flows: Sequence[QueuePair], line_bps: Mapping[str, float]) -> None:
        self.transport = 0  # its address, once it exists
        server = self._serve()
        next(server)
        self.function = binding.Hook(server.send)
        self._core = binding.core()
        self._class = load_class(tuning.options)
        self._tuning = tuning
        self._flows = flows
        self._line_bps = line_bps
        self._tick_s = 1 / (binding.PICOSECONDS * tuning.slowdown)
        self._objects: dict[int, CongestionControl] = {}
        self._limits: dict[int, tuple[float, float, float | None]] = {}
        self._headers: dict[int, dict[str, int]] = {}
        self._failure: BaseException | None = None

    def check(self) -> None:
        """Raise what went wrong in a hook, if anything did."""
        if self._failure:
            raise self._failure

    def stalled(self, flow: int) -> RunError:
        """The error for a flow that its object has stopped for too long."""
        control = self._objects[flow]
        what = "window_bytes = 0" if control.window_bytes == 0 else f"rate_bps = {control.rate_bps:g}"
        return RunError(
            f"{self._tuning.options.cc}: {self._class.__name__} set {what} on {self._name(flow)} and never "
            "raised it. A flow at zero gets no ACKs: keep a minimum, or raise it again in on_timer."
        )

    def _name(self, flow: int) -> str:
        return f"the flow from {self._flows[flow].source} to {self._flows[flow].destination}"

    def _serve(self) -> Generator[None, int, None]:
        """C calls this generator's `send`. Ctrl-C is raised as Python resumes, here inside the `try`.
        At the start of a function it would reach ctypes, which prints an error and goes on."""
        flow = hook = 0
        try:
            while True:
                flow, hook, *details = _CALL.unpack(ctypes.string_at((yield), _CALL.size))
                self._call(flow, hook, *details)
        except GeneratorExit:
            raise
        except (Exception, SystemExit) as error:
            reason = usercode.describe(error, Path(self._tuning.options.cc)).rstrip(".")
            self._failure = RunError(f"{reason}, in {HOOKS[hook]} of {self._name(flow)}.")
        except BaseException as error:
            self._failure = error
        self._core.hooks_interrupt(self.transport)
        while True:
            yield

    def _call(
        self,
        flow: int,
        hook: int,
        now: int,
        flag: int,
        acked: int,
        rtt: int,
        parts: int,
        size: int,
        echo: int,
    ) -> None:
        control = self._create(flow, now) if hook == _START else self._objects[flow]
        control.now_s = now * self._tick_s
        if hook == _ACK:
            header, slowdown = self._tuning.options.header, self._tuning.slowdown
            echoed = read_echo(parts, ctypes.string_at(echo, size), header, slowdown)
            control.on_ack(Ack(rtt * self._tick_s, acked, bool(flag), *echoed))
        elif hook == _LOSS:
            control.on_loss(bool(flag))
        else:
            getattr(control, HOOKS[hook])()
        self._apply(flow, control)

    def _create(self, flow: int, now: int) -> CongestionControl:
        """The attributes are there before `__init__` runs, for a class that prefers it to `on_start`."""
        control = self._objects[flow] = self._class.__new__(self._class)
        control.source, control.destination = self._flows[flow].source, self._flows[flow].destination
        control.line_rate_bps = self._line_bps[control.source] * self._tuning.slowdown
        control.base_rtt_s = self._tuning.rtt / self._tuning.slowdown
        control.packet_bytes = _PAYLOAD_BYTES
        control.now_s = now * self._tick_s
        control.rate_bps = getattr(control, "rate_bps", control.line_rate_bps)
        control.window_bytes = getattr(control, "window_bytes", math.inf)
        control.timer_s = getattr(control, "timer_s", None)
        control.header = dict(getattr(control, "header", {}))
        control.__init__()  # type: ignore[misc]
        return control

    def _apply(self, flow: int, control: CongestionControl) -> None:
        limits = rate_bps, window_bytes, timer_s = control.rate_bps, control.window_bytes, control.timer_s
        if limits != self._limits.get(flow):
            self._limits[flow] = limits
            for name, value in (
                ("rate_bps", rate_bps),
                ("window_bytes", window_bytes),
                ("timer_s", timer_s or 0),
            ):
                if not (type(value) is float or isinstance(value, numbers.Real)) or not value >= 0:
                    raise ValueError(f"{name} was set to {quote(value)}, which is not a number from 0 up")
            if timer_s and timer_s < control.base_rtt_s / _TIMERS_PER_RTT:
                raise ValueError(f"timer_s was set to {timer_s:g}, under base_rtt_s / {_TIMERS_PER_RTT}")
            slowdown = self._tuning.slowdown
            period = binding.picoseconds((timer_s or 0) * slowdown)
            rate_bps = min(rate_bps, control.line_rate_bps) / slowdown
            self._core.hooks_set_limits(self.transport, flow, rate_bps, window_bytes, period)
        if control.header != self._headers.get(flow, {}):
            if not self._tuning.options.header:
                raise ValueError("header was set, but none is declared. Declare it with --header")
            self._headers[flow] = dict(control.header)
            self._core.hooks_set_header(
                self.transport, flow, self._tuning.options.header.pack(control.header)
            )
