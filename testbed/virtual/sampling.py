"""The samples that only virtual time gives: of flows' rates and windows, and the fine ones of `--sample`."""

from __future__ import annotations

import heapq
import math

import numpy as np

from testbed.driver import sampling
from testbed.driver.setup import Setup
from testbed.runfolder import tables
from testbed.runfolder.recorder import Recorder
from testbed.runfolder.tables import Array
from testbed.virtual.fabric import Fabric

FOLLOWED_FLOWS = 64  # the largest
_BATCH, _SAMPLES = 4096, 400


class Sampler:
    """Call `advance` at `next_s`.

    Flows are sampled with the ports. Open-loop ones have their own times, as they may fill little of a run,
    and their fairness must not depend on `--sample`.
    """

    def __init__(self, setup: Setup, fabric: Fabric, recorder: Recorder) -> None:
        self._fabric, self._recorder, self._scale = fabric, recorder, setup.job.scale
        job = setup.job
        sizes = np.r_[job.flow_bytes, job.arrivals.rows["planned_bytes"] if job.arrivals else ()]
        self._followed = np.sort(np.argsort(-sizes, kind="stable")[:FOLLOWED_FLOWS]).astype(np.uint32)
        self._flows: list[tuple[float, float, Array]] = []  # a sample's time, the one before, and its rows
        self._sampled_s = 0.0
        self._series = sampling.resolve(setup.options.sample, setup.topology, setup.plan.run_s)
        self._due = sorted(
            (self._scale.emulated_s(each.start_s), at, 0) for at, each in enumerate(self._series)
        )
        self._ports: list[tuple[object, ...]] = []
        self._own_s, self._taken = math.inf, 0
        self._has_own_times, self._has_training = bool(job.arrivals), bool(job.flows)
        if job.arrivals:
            rows = job.arrivals.rows[self._followed[self._followed >= len(job.flows)] - len(job.flows)]
            busy_s = min(setup.plan.run_s, math.inf if job.flows else rows["ideal_s"].sum())
            self._period_s = max(self._scale.emulated_s(busy_s) / _SAMPLES, fabric.tuning.rtt)
            self._starts_s = np.r_[np.sort(rows["start_s"]) * self._scale.emulated_s(1), math.inf]
            self._own_s = 0.0

    @property
    def next_s(self) -> float:
        """The time of the next sample."""
        return min(self._due[0][0] if self._due else math.inf, self._own_s)

    def advance(self, now_s: float) -> None:
        """Take the samples that are due."""
        if self._own_s <= now_s:
            self._sample_open_loop(now_s)
        ports = {}
        while self._due and self._due[0][0] <= now_s:
            _, at, taken = heapq.heappop(self._due)
            series = self._series[at]
            for port in series.ports:
                if not taken:  # which forgets the peak of the time before
                    self._fabric.truth.sample((port.node, port.number))
                ports[port.node, port.number] = port.peer
            if taken + 1 < series.most:
                due_s = self._scale.emulated_s(series.start_s + (taken + 1) * series.period_s)
                heapq.heappush(self._due, (due_s, at, taken + 1))
        real_s = self._scale.real_s(now_s)
        self._ports += (
            (real_s, *port, peer, *self._fabric.truth.sample(port)) for port, peer in ports.items()
        )
        if ports:
            self.sample_flows(now_s)

    def _sample_open_loop(self, now_s: float) -> None:
        """Samples grow further apart where flows take far longer than alone. They skip idle times."""
        if self._sample(now_s) or self._has_training:
            self._taken += 1
            self._own_s = now_s + self._period_s * max(1.0, self._taken / _SAMPLES / 2) ** 2
        else:
            start_s = self._starts_s[np.searchsorted(self._starts_s, now_s - self._period_s / 2)]
            self._own_s = float(start_s if start_s > now_s else now_s + self._period_s)

    def sample_flows(self, now_s: float, final: bool = False) -> None:
        """The followed flows that are under way. A much shorter period would show single packets."""
        if (final or not self._has_own_times) and now_s >= self._sampled_s + self._fabric.tuning.rtt / 2:
            self._sample(now_s)

    def _sample(self, now_s: float) -> bool:
        """Whether any flow was there."""
        rows = self._fabric.transport.sample(self._followed) if now_s > self._sampled_s else ()
        if len(rows):
            self._flows.append((now_s, self._sampled_s, np.asarray(rows)))
        self._sampled_s = now_s
        if len(self._flows) >= _BATCH:
            self.flush()
        return bool(len(rows))

    def flush(self) -> None:
        """Record what has been sampled."""
        if self._ports:
            columns = zip(tables.SAMPLES.columns, zip(*self._ports, strict=True), strict=True)
            self._recorder.columns(tables.SAMPLES, dict(columns))
        if self._flows:
            nows_s, befores_s, parts = zip(*self._flows, strict=True)
            rows, counts = np.concatenate(parts), list(map(len, parts))
            now_s, before_s = np.repeat(nows_s, counts), np.repeat(befores_s, counts)
            rates = {
                "goodput_bps": 8 * rows["delivered_bytes"] / (now_s - before_s),
                "rate_bps": rows["rate_bps"],
            }
            self._recorder.columns(
                tables.FLOW_SAMPLES,
                {
                    "real_time_s": self._scale.real_s(now_s),
                    "flow": rows["flow"],
                    "window_bytes": np.rint(rows["window_bytes"]),
                    **{name: np.rint(rate * self._scale.real_rate(1)) for name, rate in rates.items()},
                },
            )
        self._ports, self._flows = [], []
