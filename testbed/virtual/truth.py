"""Records what really happened in the switches, beside what the user's program made of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from testbed.driver.setup import Setup
from testbed.engine.transport.hosts import Echo
from testbed.p4 import contract
from testbed.p4runtime.client.watching import UserSeries, Watcher
from testbed.runfolder import tables
from testbed.runfolder.recorder import Recorder
from testbed.virtual.bursts import Bursts
from testbed.virtual.estimator import Estimator
from testbed.virtual.fabric import Fabric


class Witness:
    """Bursts are looked for where a program tells of its queues, or the user gives their threshold."""

    def __init__(self, setup: Setup, fabric: Fabric, recorder: Recorder) -> None:
        self._setup, self._fabric, self._recorder = setup, fabric, recorder
        programs = setup.programs
        self._estimator = Estimator(programs.estimator, setup, fabric) if programs.estimator else None
        in_band = any(contract.IDENTITY in each.info.tables.by_name for each in programs.distinct)
        asked = in_band or programs.options.burst or (self._estimator and self._estimator.has_queues)
        self.bursts = Bursts(setup, fabric.truth, recorder) if asked else None
        self._names = {switch.id: switch.name for switch in setup.topology.switches}

    def hear(self, echoes: Sequence[Echo]) -> None:
        """Take a sample of the in-band records."""
        if self.bursts:
            hops = (hop for echo in echoes for hop in echo.hops if hop.switch_id in self._names)
            self.bursts.record((self._names[h.switch_id], h.port, h.time_s, h.queue_packets) for h in hops)

    def poll(self, now_s: float) -> None:
        """Judge what the program has reported of its queues by now."""
        if self.bursts:
            reports = self._estimator.new_reports(now_s) if self._estimator else []
            self.bursts.record(reports)
            self.bursts.judge(reports)

    def finish(self, now_s: float, done: bool) -> None:
        """The estimator comes last, so that the rest is kept if it fails."""
        fabric, recorder = self._fabric, self._recorder
        self._record_queues()
        rtts_s, counts = fabric.truth.round_trips()
        recorder.columns(
            tables.ROUND_TRIPS, {"rtt_s": self._setup.job.scale.real_s(rtts_s), "packets": counts}
        )
        if self.bursts:
            self.bursts.finish()
        for name, given in self._setup.programs.switches.items():
            recorder.columns(tables.TRUTH, {"switch": name, **fabric.truth.visits(name)})
            if given.finals:
                watcher = Watcher(fabric.clients[name], replace(given, watched=given.finals), fabric)
                recorder.user(UserSeries(watcher, None).advance(now_s, watcher.read((), True)), tables.FINAL)
        if done and self._estimator and self._estimator.has_flows:
            for name in fabric.switches:
                visits = fabric.truth.visits(name)
                estimates = np.array(self._estimator.estimates(name, visits["flow"].tolist()))
                recorder.columns(tables.ESTIMATES, {"switch": name, **visits, "estimate_bytes": estimates})

    def _record_queues(self) -> None:
        network = self._fabric.network
        served = network.read_ports()["served"]
        used = [(p, served[index]) for p, index in network.port_index.items() if served[index]]
        if used:
            counts = [self._fabric.truth.depths(*each) for each in used]
            lengths = list(map(len, counts))
            columns = {
                "switch": np.repeat(np.array([port[0] for port, _ in used], object), lengths),
                "port": np.repeat([port[1] for port, _ in used], lengths),
                "queue_packets": np.concatenate(list(map(np.arange, lengths))),
                "packets": np.concatenate(counts),
            }
            self._recorder.columns(tables.QUEUES, tables.select(columns, columns["packets"] > 0))
