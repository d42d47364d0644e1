"""An agent's clock against ours, from the pings that cross its channel (Cristian's algorithm)."""

from __future__ import annotations

import statistics
from array import array
from collections import deque

_RECENT_PINGS = 50  # few enough that a clock's drift among them does not count


class Clock:
    """Both are `time.monotonic`, which setting the time of day does not move."""

    def __init__(self) -> None:
        self.offset_s = 0.0  # its time less ours, by the quickest recent ping
        self._doubt_s = 0.0  # half that ping's round trip
        self._at_start = 0.0, 0.0
        self._recent: deque[tuple[float, float]] = deque(maxlen=_RECENT_PINGS)
        self._round_trips_s = array("d")

    def add(self, sent_s: float, clock_s: float, back_s: float) -> None:
        """The agent read `clock_s` at some moment between our two times."""
        self._recent.append(((back_s - sent_s) / 2, clock_s - (sent_s + back_s) / 2))
        self._doubt_s, self.offset_s = min(self._recent)
        self._round_trips_s.append(back_s - sent_s)

    def start(self, epoch_s: float) -> float:
        """The job's start on the agent's clock. The agent counts all its times from that."""
        self._at_start = self._doubt_s, self.offset_s
        return epoch_s + self.offset_s

    @property
    def error_s(self) -> float:
        """How far the agent's times may be from ours: the doubt at the start, and the drift since."""
        doubt_s, offset_s = self._at_start
        return doubt_s + abs(self.offset_s - offset_s)

    @property
    def round_trip_s(self) -> float:
        """The usual one."""
        return statistics.median(self._round_trips_s or [0.0])
