"""Holds what a program reports of its queues against the bursts that really happened."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from testbed.driver.setup import Setup
from testbed.engine.core.binding import PICOSECONDS
from testbed.engine.net.truth import PortKey, Truth
from testbed.runfolder import tables
from testbed.runfolder.recorder import Recorder
from testbed.runfolder.tables import Array

USUAL_PACKETS = 16
_SLACK_US = 1  # P4's timestamps are whole microseconds, and a program may take one as its packet arrives

Report = tuple[str, int, float, float]  # a switch, a port, a time on that switch's clock, and packets


class Bursts:
    """A burst is reported if a report of its port, at the threshold or above, has a time within it."""

    def __init__(self, setup: Setup, truth: Truth, recorder: Recorder) -> None:
        self.threshold_packets = setup.programs.options.burst or USUAL_PACKETS
        self.false_reports = 0
        self._truth, self._recorder, self._scale = truth, recorder, setup.job.scale
        self._names = {switch.id: switch.name for switch in setup.topology.switches}
        self._ports = {
            (name, port): None for name in self._names.values() for port in setup.topology.ports[name]
        }
        self._reported: dict[PortKey, set[int]] = defaultdict(set)
        truth.find_bursts(self.threshold_packets)

    def record(self, reports: Iterable[Report]) -> None:
        """Keep reports for the page. Those of packets are only a sample, so they are judged apart."""
        if columns := list(zip(*reports, strict=True)):
            named = dict(
                zip(("switch", "port", "time_s", "queue_packets"), map(np.array, columns), strict=True)
            )
            self._recorder.columns(
                tables.QUEUE_REPORTS, {**named, "real_time_s": self._scale.real_s(named["time_s"])}
            )

    def judge(self, reports: Iterable[Report]) -> None:
        """Judge some reports, and every in-band record that has come back since the last call."""
        times_us: dict[PortKey, list[int]] = defaultdict(list)
        for switch, port, time_s, packets in reports:
            if packets >= self.threshold_packets:
                times_us[switch, port].append(int(round(time_s * 1e6, 3)))
        for switch_id, port, time_us in np.unique(self._truth.take_deep_hops()).tolist():
            times_us[self._names.get(switch_id, ""), port].append(time_us)
        for key, times in times_us.items():
            self.false_reports += self._match(key, np.sort(times)) if key in self._ports else len(times)

    def _match(self, port: PortKey, times_us: Array) -> int:
        """Returns how many of the reports fit no burst."""
        bursts = self._truth.bursts(port)
        starts, ends = (bursts[name].astype(np.int64) // 10**6 for name in ("start", "end"))
        first = np.searchsorted(times_us, starts - _SLACK_US)
        self._reported[port].update(np.flatnonzero(first < np.searchsorted(times_us, ends, "right")).tolist())
        begun = np.searchsorted(starts - _SLACK_US, times_us, "right")
        return int(np.count_nonzero(begun <= np.searchsorted(ends, times_us)))

    def finish(self) -> None:
        """Record every burst."""
        for key in self._ports:
            bursts = self._truth.bursts(key)
            columns = {
                f"{name}_s": self._scale.real_s(bursts[name] / PICOSECONDS) for name in ("start", "end")
            }
            reported = np.isin(np.arange(len(bursts)), list(self._reported[key])).astype(int)
            columns.update(switch=key[0], port=key[1], peak_packets=bursts["peak_packets"], reported=reported)
            self._recorder.columns(tables.MICROBURSTS, columns)
