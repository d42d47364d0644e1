"""Polls a live fabric on one clock while a job runs, and closes its books afterwards."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from testbed.base.notes import Note
from testbed.live import checks
from testbed.live.agent.messages import FinalReport
from testbed.live.bringup import LiveFabric
from testbed.live.fabric.bmv2 import Bmv2Switches
from testbed.live.fabric.cpu import CpuMeter
from testbed.live.fabric.switches import PortKey, WireCounts
from testbed.live.ledger import Counts, Ledger
from testbed.p4.contract import TREE
from testbed.p4runtime.client.plane import Snapshot
from testbed.p4runtime.client.ports import PortTotals
from testbed.runfolder.recorder import Recorder
from testbed.runfolder.records import Finding, Outcome, PortSample

_CPU_PERIOD_S = 0.5
_QUIET_S = 0.06  # longer than TCP delays an acknowledgement
_TCP_SOCKET_DROPS = ("TCPBacklogDrop", "TCPRcvQDrop", "TCPOFODrop", "TCPZeroWindowDrop", "PFMemallocDrop")


class Observer:
    """Counts start from the quiet moment at which this is made. `show` gets each poll's samples."""

    def __init__(
        self, fabric: LiveFabric, recorder: Recorder, show: Callable[[list[PortSample]], None]
    ) -> None:
        self._fabric, self._recorder, self._show = fabric, recorder, show
        blueprint = fabric.blueprint
        self._topology = blueprint.topology
        self._packet_s = min(map(blueprint.packet_s, blueprint.shapes))
        self._uncounted = [
            name for name, given in blueprint.programs.switches.items() if not given.program.has_port_counters
        ]
        self._lossless = any(pool.lossless for pool in blueprint.queues.pools.values())
        rates_bps = {
            (name, number): blueprint.shapes[port.link].rate_bps
            for name in self._topology.switch
            for number, port in self._topology.ports[name].items()
            if port.link not in blueprint.faulty
            and (name, number) not in self._topology.data_limits
            and not (self._lossless and port.peer in self._topology.switch)
        }
        self._rate, self._cpu = (
            checks.RateCheck(rates_bps, blueprint.frame_bytes),
            checks.CpuCheck(self._packet_s),
        )
        self._baseline, snapshot, _ = self._at_rest(lambda: 0.0, patience_s=2.0, final=False)
        self._decoder = fabric.plane.decoder(snapshot)
        self._totals: Mapping[PortKey, PortTotals] = {}
        self._counts, self._rested = self._baseline, False
        self._meter, self._metered_s, self._metered_packets = CpuMeter(), 0.0, 0
        self._record(snapshot, self._baseline.ports, 0.0)

    def poll(self, now: Callable[[], float]) -> None:
        """Sample every port."""
        start_s = now()
        snapshot = self._fabric.plane.poll(start_s)
        wires = self._fabric.switches.wire_counts() if self._uncounted or self._lossless else {}
        self._record(snapshot, wires, (start_s + now()) / 2)
        if start_s - self._metered_s >= _CPU_PERIOD_S:
            self.meter_cpu(start_s)

    def meter_cpu(self, time_s: float) -> None:
        """End a stretch of the CPU check."""
        wires, before = self._fabric.switches.wire_counts(), self._baseline.ports
        packets = sum(counts.tx_packets - before[key].tx_packets for key, counts in wires.items())
        self._cpu.add(self._meter.read(), packets - self._metered_packets)
        self._metered_s, self._metered_packets = time_s, packets

    def finish(self, now: Callable[[], float], wait: bool) -> None:
        """Take the last sample; with `wait`, once nothing moves any more."""
        patience_s = 3 + 3 * self._fabric.longest_drain_s if wait else 0.5
        self._counts, snapshot, self._rested = self._at_rest(now, patience_s, final=True)
        self._record(snapshot, self._counts.ports, snapshot.time_s)

    def _at_rest(
        self, now: Callable[[], float], patience_s: float, final: bool
    ) -> tuple[Counts, Snapshot, bool]:
        """Counts and a poll that agree, because nothing moved between them; or the last that were tried."""
        quiet_s = _QUIET_S + 2 * (self._fabric.slowest_packet_s + self._fabric.longest_delay_s)
        deadline_s = time.monotonic() + patience_s
        counts = self._read_counts()
        while True:
            time.sleep(min(quiet_s, max(_QUIET_S, patience_s)))
            before, counts = counts, self._read_counts()
            overdue = time.monotonic() > deadline_s
            if counts == before or overdue:
                snapshot = self._fabric.plane.poll(now(), final=final)
                rested = before == counts == self._read_counts()
                if rested or overdue:
                    return counts, snapshot, rested

    def _read_counts(self) -> Counts:
        network, switches = self._fabric.network, self._fabric.switches
        ports = switches.wire_counts()
        health = self._health = switches.health()
        socket_drops = marks = 0
        for host in self._topology.host:
            for number, each in network.host_counts(host).items():
                sent = each.tx_packets + each.tx_dropped
                link = self._topology.ports[host][number]
                received = each.rx_packets - ports[link.peer, link.peer_number].pause_frames
                ports[host, number] = WireCounts(received, each.rx_bytes, sent, each.tx_bytes)
            stack = network.protocol_counts(host)
            socket_drops += sum(stack.get(name, 0) for name in _TCP_SOCKET_DROPS)
            marks += stack.get("InCEPkts", 0)
        return Counts(
            ports, switches.fault_drops(), health.socket_drops, socket_drops, health.oversize_drops, marks
        )

    def _record(self, snapshot: Snapshot, wires: Mapping[PortKey, WireCounts], time_s: float) -> None:
        reading = self._decoder.decode(snapshot, time_s)
        samples = list(reading.ports)
        for index, sample in enumerate(samples if self._lossless else ()):
            counts = wires[sample[1:3]].since(self._baseline.ports[sample[1:3]])
            samples[index] = sample._replace(pauses_sent=counts.pauses_sent, pausing_s=counts.pausing_s)
        for name in self._uncounted:
            for port in self._topology.ports[name]:
                counts = wires[name, port].since(self._baseline.ports[name, port])
                samples.append(
                    PortSample(
                        time_s, name, port, *counts[:4], counts.queue_drops or 0, 0, None, None, *counts[5:8]
                    )
                )
        self._totals = reading.totals
        self._rate.add(time_s, reading.totals)
        self._recorder.ports(samples)
        if reading.user:
            self._recorder.user(reading.user)
        self._show(samples)

    def outcome(self, reports: Mapping[str, FinalReport], run_s: float, error: str | None) -> Outcome:
        """The totals and the verdict's findings. The books of a run that was cut short are not judged."""
        fabric = self._fabric
        counts = self._counts.since(self._baseline)
        host_drops = counts.host_socket_drops + sum(each.health.socket_drops for each in reports.values())
        closed = self._counts is not self._baseline
        programs = fabric.blueprint.programs.switches
        adding = {name for name in programs if TREE in programs[name].program.info.tables.by_name}
        ledger = Ledger(
            self._topology,
            replace(counts, host_socket_drops=host_drops),
            self._totals if closed else {},
            adding,
        )
        drops = (
            ledger.drops
            if self._rested
            else replace(ledger.drops, emulator=counts.switch_socket_drops + host_drops)
        )
        drops = replace(drops, program=drops.program + sum(each.health.refused for each in reports.values()))
        late_s = {host: report.late_s for host, report in reports.items()}
        notes = [*fabric.network.notes, *fabric.plane.notes, *ledger.notes()]
        measurements = {**ledger.measurements(), **self._rate.measurements(), **self._cpu.measurements()}
        measurements["agent_late_share"] = max(late_s.values(), default=0.0) / max(run_s, 1e-9)
        findings = [*self._cpu.findings(), *self._rate.findings()]
        healths = [self._health, *(report.health for report in reports.values())]
        notes += dict.fromkeys(note for health in healths for note in health.notes)
        if frames_late_s := max(health.late_s for health in healths):
            measurements["frame_late_s"] = frames_late_s
            findings += checks.frame_lateness(frames_late_s, self._packet_s)
        if error is None:
            findings += [*self._judge_books(ledger), *checks.lateness(late_s, run_s), *self._program_limits()]
        if self._uncounted:
            notes.append(
                Note(
                    f"Port figures of {_few(self._uncounted)} come from the interfaces: "
                    "the program has no port counters."
                )
            )
        return Outcome(
            drops=drops,
            packet_hops=ledger.packet_hops,
            ecn_marks=ledger.ecn_marks,
            port_source="interfaces" if self._uncounted else "p4runtime",
            findings=tuple(findings),
            notes=tuple(notes),
            measurements=measurements,
            versions={"bmv2": fabric.switches.version} if isinstance(fabric.switches, Bmv2Switches) else {},
            error=error,
        )

    def _judge_books(self, ledger: Ledger) -> Iterator[Finding]:
        if self._rested:
            yield from ledger.findings()
        else:
            reason = (
                "Packets still moved long after the job had ended, so the counts could not be reconciled."
            )
            yield Finding("degraded", reason, "Stop other traffic, or look for a forwarding loop.")

    def _program_limits(self) -> Iterator[Finding]:
        if (
            isinstance(self._fabric.switches, Bmv2Switches)
            and not self._fabric.blueprint.programs.has_control_priority
        ):
            yield Finding(
                "degraded",
                "The program gives acknowledgements no priority, so on BMv2 each takes a full packet's turn.",
                "Include testbed/priority.p4, or use --switch embedded.",
            )


def _few(names: Sequence[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")
