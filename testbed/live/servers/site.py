"""Polls real switches and servers while a job runs, and sums up what they saw."""

from __future__ import annotations

import operator
import time
from collections.abc import Callable, Mapping
from dataclasses import replace

from testbed.base.notes import warning
from testbed.driver.setup import Setup
from testbed.live.agent.messages import FinalReport
from testbed.live.fabric.linux import InterfaceCounts
from testbed.live.servers import checks
from testbed.live.servers.books import Books
from testbed.live.servers.lab import Lab
from testbed.live.servers.survey import Survey
from testbed.p4runtime.client.plane import Snapshot
from testbed.runfolder.recorder import Recorder
from testbed.runfolder.records import Outcome, PortSample

_QUIET_S = 0.06  # longer than TCP delays an acknowledgement
_REST_S = 1.0  # an interface that also carries the launcher's channel is never at rest
_CATCH_UP_S = 3.0  # hardware shows its counts a second or two late


class LabSite:
    """See `supervisor.Site`. `show` gets each poll's samples."""

    def __init__(
        self,
        lab: Lab,
        setup: Setup,
        survey: Survey,
        recorder: Recorder,
        show: Callable[[list[PortSample]], None],
    ) -> None:
        self._lab, self._setup, self._survey, self._recorder, self._show = lab, setup, survey, recorder, show
        self._packet_s = 8 * setup.job.wire.frame_bytes / max(link.rate_bps for link in setup.links.values())
        lab.team.read_clocks()
        self._baseline, snapshot = self._at_rest(lambda: 0.0, final=False)
        self._decoder = lab.plane.decoder(snapshot)
        self._record(self._baseline, snapshot)

    def poll(self, now: Callable[[], float], quiet_s: float) -> None:
        self._record(self._lab.team.counts(fresh=bool(self._books.uncounted)), self._lab.plane.poll(now()))

    def settle(self, now: Callable[[], float], finished: bool) -> None:
        deadline_s = time.monotonic() + _CATCH_UP_S
        while finished:
            self._record(*self._at_rest(now, final=True))
            if not any(self._books.findings()) or time.monotonic() > deadline_s:
                return

    def close(self, now: Callable[[], float], epoch_s: float, finished: bool) -> None:
        if not finished:
            self._record(self._lab.team.counts(fresh=True), self._lab.plane.poll(now()))

    def _at_rest(self, now: Callable[[], float], final: bool) -> tuple[dict[str, InterfaceCounts], Snapshot]:
        """Counts and a poll between which nothing moved; or the last that were tried."""
        team, deadline_s = self._lab.team, time.monotonic() + _REST_S
        counts = team.counts(fresh=True)
        while True:
            time.sleep(_QUIET_S + 2 * self._packet_s)
            before, counts = counts, team.counts(fresh=True)
            if counts == before or time.monotonic() > deadline_s:
                return counts, self._lab.plane.poll(now(), final=final)

    def _record(self, counts: Mapping[str, InterfaceCounts], snapshot: Snapshot) -> None:
        reading = self._decoder.decode(snapshot)
        since = {h: InterfaceCounts(*map(operator.sub, own, self._baseline[h])) for h, own in counts.items()}
        self._books = Books(self._lab.topology, since, reading.totals)
        samples = [*reading.ports, *self._books.seen_by_hosts(snapshot.time_s)]
        self._recorder.ports(samples)
        if reading.user:
            self._recorder.user(reading.user)
        self._show(samples)

    def outcome(self, reports: Mapping[str, FinalReport], run_s: float, error: str | None) -> Outcome:
        books, survey, team = self._books, self._survey, self._lab.team
        healths, clocks = [report.health for report in reports.values()], team.clocks
        drops = books.drops(sum(flow.retransmits for report in reports.values() for flow in report.flows))
        findings = [*checks.rates(survey)]
        if error is None:
            findings += checks.senders(reports, self._packet_s, run_s)
            findings += checks.timing(clocks, team.latency_s, run_s / self._setup.job.iterations)
            findings += books.findings()
        notes = [*self._lab.plane.notes, *(note for health in healths for note in health.notes)]
        if books.uncounted:
            notes.append(
                warning(
                    f"no port counters could be read of {', '.join(books.uncounted)}. Ports that face "
                    "a server have its interface's figures; queues, marks and trunks are unknown."
                )
            )
        measurements = {
            **books.measurements(),
            "clock_offset_s": max(abs(clock.offset_s) for clock in clocks.values()),
            "clock_error_s": max(clock.error_s for clock in clocks.values()),
            "coordination_latency_s": team.latency_s,
            "agent_late_share": max((each.late_s for each in reports.values()), default=0) / max(run_s, 1e-9),
        }
        if survey.paths:
            measurements["path_rate_bps"] = min(path.measured_bps for path in survey.paths)
            measurements["path_rate_share"] = min(map(survey.share, survey.paths))
        return Outcome(
            drops=replace(
                drops,
                program=drops.program + sum(health.refused for health in healths),
                emulator=sum(health.socket_drops for health in healths),
            ),
            packet_hops=books.packet_hops,
            ecn_marks=sum(port.ecn_marks for port in books.counted.values()),
            port_source="hosts" if books.uncounted else "p4runtime",
            findings=tuple(findings),
            notes=tuple(dict.fromkeys(notes)),
            measurements=measurements,
            error=error,
        )
