"""The `--cc` file of a marked run: it passes each hook to the submission's class, in another process.

A class in the run's own process could rewrite the run's results.
"""

from __future__ import annotations

from typing import Any

from testbed.engine.cc.base import Ack, CongestionControl, Packet
from testbed.marking.host import RELAYED

_GUEST, _HOOKS = RELAYED.get()
_FACTS = ("now_s", "source", "destination", "line_rate_bps", "base_rtt_s", "packet_bytes")


class YourControl(CongestionControl):
    """The engine checks what comes back, as it does for any class."""

    def _relay(self, hook: str, *arguments: object) -> Any:
        if hook != "on_start" and hook not in _HOOKS:
            return None
        facts = {name: getattr(self, name) for name in (_FACTS if hook == "on_start" else _FACTS[:1])}
        reply = _GUEST.ask("hook", id(self), hook, facts, *arguments)
        self.rate_bps, self.window_bytes, self.timer_s, path = reply
        return path

    def on_start(self) -> None:
        self._relay("on_start")

    def on_send(self, packet: Packet) -> None:
        packet.path = self._relay("on_send", packet) or 0

    def on_ack(self, ack: Ack) -> None:
        self._relay("on_ack", ack)

    def on_cnp(self) -> None:
        self._relay("on_cnp")

    def on_feedback(self, packet: Packet) -> None:
        self._relay("on_feedback", packet)

    def on_loss(self, timeout: bool) -> None:
        self._relay("on_loss", timeout)

    def on_timer(self) -> None:
        self._relay("on_timer")
