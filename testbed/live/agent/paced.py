"""TCP that keeps to its link's rate by itself, since only root may shape an interface."""

from __future__ import annotations

import math
import socket
import time
from collections.abc import Mapping, Sequence

from testbed.job import Job
from testbed.live.agent.mail import Mail
from testbed.live.agent.tcp import Stream, TcpTransport
from testbed.runner.steps import Runner

_TURN_S, _MOST_TURN_BYTES = 0.001, 2**20
_CATCH_UP_S = 0.02  # the longest burst that makes up for a late timer


class PacedTcpTransport(TcpTransport):
    """The flows that have bytes to send, and room for them, take turns of whole segments."""

    def __init__(
        self, job: Job, handles: Mapping[int, socket.socket], mail: Mail, host: str, rate_bps: float
    ) -> None:
        super().__init__(job, handles, mail, host)
        self._wire, self._rate_bps = job.wire, rate_bps
        packets = min(_TURN_S * rate_bps / 8, _MOST_TURN_BYTES) // job.wire.frame_bytes
        self._turn_bytes = max(1, int(packets)) * job.wire.payload_bytes
        self._turns: dict[int, Stream] = {}  # in order
        self._free_s = 0.0  # when the link will have sent all that was written

    def wait(self, until_s: float, descriptors: Sequence[int], runner: Runner) -> Sequence[int]:
        ready = super().wait(min(until_s, self._free_s) if self._turns else until_s, descriptors, runner)
        self._take_turns()
        return ready

    def _write(self, stream: Stream) -> None:
        if stream.moved_bytes < stream.wanted_bytes:
            if not self._turns:
                self._free_s = max(self._free_s, time.monotonic())
            self._turns.setdefault(stream.flow, stream)

    def _take_turns(self) -> None:
        """One round at the most, so that a host which cannot keep up still receives."""
        now_s = time.monotonic()
        if self._turns and (lost_s := now_s - _CATCH_UP_S - self._free_s) > 0:
            self.idle_s += lost_s
            self._free_s += lost_s
        for stream in list(self._turns.values()):
            if self._free_s > now_s:
                return
            del self._turns[stream.flow]
            start = stream.moved_bytes
            self._write_up_to(stream, end := min(stream.wanted_bytes, start + self._turn_bytes))
            size_bytes = stream.moved_bytes - start
            size_bytes += self._wire.header_bytes * math.ceil(size_bytes / self._wire.payload_bytes)
            self._free_s += 8 * size_bytes / self._rate_bps
            if stream.moved_bytes == end < stream.wanted_bytes:  # a full socket says when it has room again
                self._turns[stream.flow] = stream
