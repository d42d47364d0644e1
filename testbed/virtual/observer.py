"""Records a virtual run as it goes, and accounts for every frame at its end."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from testbed.base.notes import Note, warning
from testbed.driver import roce_records
from testbed.driver.setup import Setup
from testbed.engine.core.binding import PICOSECONDS
from testbed.engine.net.network import Totals
from testbed.runfolder.recorder import Recorder
from testbed.runfolder.records import Drops, Finding, Outcome, PortSample, StepRecord
from testbed.runfolder.tables import Array, Columns
from testbed.runner.faults.conductor import Conductor
from testbed.virtual.arrivals import Feeder
from testbed.virtual.fabric import Fabric
from testbed.virtual.sampling import Sampler
from testbed.virtual.truth import Witness

_SAMPLES = 20, 400  # of each port, in a run that takes as long as predicted
_PORT_ROWS = 200_000  # a large fabric gets fewer samples, down to that bound
_STEP_BATCH = 4096
_FIGURES = (  # in the order of PortSample's fields
    *("rx_packets", "rx_bytes", "tx_packets", "tx_bytes", "queue_drops", "ecn_marks"),
    *("mean", "depth_max", "trims", "pauses", "pausing_s"),
)


class Observer:
    """Port figures come from the engine's queues, so they are exact for any program."""

    def __init__(self, setup: Setup, fabric: Fabric, recorder: Recorder) -> None:
        self._setup, self._fabric, self._recorder = setup, fabric, recorder
        network = fabric.network
        self._ports = [(name, number) for name in fabric.switches for number in setup.topology.ports[name]]
        self._rows = np.array([network.port_index[port] for port in self._ports], np.intp)
        self._before: NDArray[np.uint64] = np.zeros((2, len(self._ports)), np.uint64)
        self._decoder = fabric.plane.decoder()
        self._steps: list[StepRecord] = []
        self._sampled_s = -1.0
        samples = min(max(_PORT_ROWS // len(self._ports), _SAMPLES[0]), _SAMPLES[1])
        self._predicted_s = max(setup.job.scale.emulated_s(setup.plan.run_s), fabric.tuning.rtt)
        self._period_s = self._predicted_s / samples
        self.next_s = 0.0
        self.last: Iterator[PortSample] = iter(())  # the ports as `finish` found them
        self.ends_s: dict[str, float] = {}  # of each job's training, so far
        self.sampled: list[Columns] = []  # spares the summary the reading of ports.csv
        self.feeder = Feeder(setup.job, fabric.transport, recorder)
        self.sampler, self._witness = Sampler(setup, fabric, recorder), Witness(setup, fabric, recorder)
        for link, path in setup.captures.items():
            network.capture(link, path)

    def step(self, record: StepRecord) -> None:
        """Keep a finished step."""
        self._steps.append(record)
        activity = self._setup.job.activities[self._setup.job.steps[record.step].activity]
        if not activity.background:
            self.ends_s[activity.job] = max(record.end_s, self.ends_s.get(activity.job, 0.0))
        if len(self._steps) >= _STEP_BATCH:
            self._flush()

    def sample(self, now_s: float, final: bool = False) -> Iterator[PortSample]:
        """Read the ports and the user's telemetry. Past the predicted end, samples grow further apart."""
        figures = self._port_figures()
        self.sampled.append(self._recorder.all_ports(now_s, figures))
        self._sampled_s = now_s
        self.next_s = now_s + self._period_s * max(1.0, now_s / self._predicted_s) ** 1.5
        self._flush()
        self.sampler.sample_flows(now_s, final)
        if user := self._decoder.decode(self._fabric.plane.poll(now_s, final, ports=False)).user:
            self._recorder.user(user)
        self._witness.poll(now_s)
        return self._samples(now_s, figures)

    def _flush(self) -> None:
        steps, self._steps = self._steps, []
        self._recorder.steps(steps)
        echoes = self._fabric.transport.take_echoes()
        self._witness.hear(echoes)
        if hops := list(roce_records.in_band_records(echoes)):
            self._recorder.in_band(hops)
        if fields := list(roce_records.header_samples(echoes, self._setup.job)):
            self._recorder.user(fields)

    def _port_figures(self) -> list[Array]:
        table = self._fabric.network.read_ports(new_period=True)
        counts = {name: np.asarray(column)[self._rows] for name, column in table.items()}
        totals = np.array([counts["served"], counts["depth_sum"]])
        (served, depth_sum), self._before = totals - self._before, totals
        counts.update(mean=depth_sum / np.maximum(served, 1), pausing_s=counts["pause_time"] / PICOSECONDS)
        return [counts[name] for name in _FIGURES]

    def _samples(self, now_s: float, figures: list[Array]) -> Iterator[PortSample]:
        for port, *values in zip(self._ports, *(column.tolist() for column in figures), strict=True):
            yield PortSample(now_s, *port, *values)

    def finish(self, conductor: Conductor, done: Callable[[], bool]) -> None:
        """Record the rest, whether or not the job is done. The user's controller has a last turn."""
        fabric = self._fabric
        self.feeder.record()
        self._recorder.flows(roce_records.flow_totals(fabric.transport.flow_counts()))
        if faults := conductor.records():
            self._recorder.faults(faults)
        self.last = self.sample(max(fabric.network.now_s, self._sampled_s + 1e-9), final=True)
        self.sampler.flush()
        self._witness.finish(self._sampled_s, done())

    def outcome(self, conductor: Conductor, done: bool) -> Outcome:
        """The totals so far."""
        fabric = self._fabric
        totals, hosts = fabric.network.totals(), fabric.transport.counts()
        switch_ports = [totals.ports[port] for port in self._ports]
        drops = Drops(
            queue=sum(port.queue_drops for port in switch_ports),
            program=sum(totals.program_drops.values()) + hosts.refused,
            fault=sum(port.fault_drops for port in totals.ports.values()),
        )
        return Outcome(
            drops,
            packet_hops=sum(port.tx_packets for port in switch_ports),
            ecn_marks=sum(port.ecn_marks for port in switch_ports),
            port_source="engine",
            burst_packets=bursts.threshold_packets if (bursts := self._witness.bursts) else None,
            false_reports=bursts.false_reports if bursts else 0,
            findings=tuple(self._conservation(totals)) if done else (),
            notes=(
                *fabric.plane.notes,
                *conductor.notes(),
                *fabric.anomalies(),
                *fabric.network.capture_notes(),
                *(
                    Note(f"the program sent {count:,} frames to ports that have no link.", name)
                    for name, count in totals.unconnected.items()
                    if count
                ),
                *(warning(f"{sentence}") for sentence in roce_records.unusable_frames(hosts)),
            ),
        )

    def _conservation(self, totals: Totals) -> Iterator[Finding]:
        if totals.under_way:
            reason = f"{totals.under_way:,} frames were still in the fabric long after the job had ended."
            yield Finding("degraded", reason, "Look for a forwarding loop, or a link that is nearly stopped.")
            return
        for ports in self._setup.topology.ports.values():
            for port in ports.values():
                near, far = totals.ports[port.node, port.number], totals.ports[port.peer, port.peer_number]
                if missing := near.tx_packets - far.rx_packets - far.fault_drops:
                    yield Finding(
                        "invalid", f"{missing:,} frames from {port.node} to {port.peer} have no owner."
                    )
        for name, switch in self._fabric.switches.items():
            counts = switch.counts()
            left = counts["transmitted"] + counts["dropped"] + counts["discarded"]
            if missing := counts["received"] + counts["copies"] - left:
                yield Finding("invalid", f"{missing:,} frames in {name} have no owner.")
