"""Hands a job's open-loop flows to the engine, a little ahead of their starts, and records their ends."""

from __future__ import annotations

import math

import numpy as np

from testbed.engine.core.binding import PICOSECONDS
from testbed.engine.transport.hosts import Hosts
from testbed.job import ARRIVAL, Job
from testbed.runfolder import tables
from testbed.runfolder.recorder import Recorder

_BATCH = 1024


class Feeder:
    """Call `advance` by `next_s`. Only the flows that are under way, or soon will be, take memory."""

    def __init__(self, job: Job, hosts: Hosts, recorder: Recorder) -> None:
        self._job, self._hosts, self._recorder = job, hosts, recorder
        self._rows = job.arrivals.rows if job.arrivals else np.zeros(0, ARRIVAL)
        self._starts_s = np.append(self._rows["start_s"] * job.scale.emulated_s(1), math.inf)
        self._opened = self._finished = 0
        self.next_s = float(self._starts_s[0])
        self.ends_s: dict[str, float] = {}  # of each job's latest flow

    @property
    def progress(self) -> float:
        """The share of the flows that have finished."""
        return self._finished / len(self._rows) if len(self._rows) else 1.0

    def idle_until_s(self, now_s: float) -> float | None:
        """When the next flow starts, if none is under way."""
        is_idle = self._finished < len(self._rows) and self._starts_s[self._finished] > now_s
        return float(self._starts_s[self._finished]) if is_idle else None

    def advance(self, now_s: float) -> None:
        """Open the flows that are next."""
        while self.next_s <= now_s:
            batch = slice(self._opened, min(self._opened + _BATCH, len(self._rows)))
            columns = self._rows["planned_bytes"][batch].tolist(), self._starts_s[batch].tolist()
            for number, flow in enumerate(zip(*columns, strict=True), len(self._job.flows) + batch.start):
                self._hosts.send_once(number, self._job.flow(number), *flow)
            self._opened, self.next_s = batch.stop, float(self._starts_s[batch.stop])

    def record(self) -> None:
        """Record the flows that have ended."""
        if not (parts := self._hosts.take_finished()) or not self._job.arrivals:
            return
        ended = np.concatenate(parts)
        self._finished += len(ended)
        columns = {name: ended[name] for name in ended.dtype.names or ()}
        ends_s = ended["time"] / PICOSECONDS
        columns.update(congestion_signals=ended["cnps"], end_s=self._job.scale.real_s(ends_s))
        self._recorder.columns(tables.FLOW_TOTALS, columns)
        self._recorder.columns(tables.FLOW_ENDS, columns)
        jobs = self._rows["job"][ended["flow"].astype(int) - len(self._job.flows)]
        self.ends_s |= {self._job.arrivals.jobs[job]: float(ends_s[jobs == job].max()) for job in set(jobs)}
