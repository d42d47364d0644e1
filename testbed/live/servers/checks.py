"""The verdict's checks of a run on real servers: their rates, their clocks and their coordination."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from testbed.base.units import format_duration
from testbed.live import checks
from testbed.live.agent.messages import FinalReport
from testbed.live.ledger import SLOWER
from testbed.live.servers.clock import Clock
from testbed.live.servers.survey import Survey
from testbed.runfolder.records import Finding, Level

_SHARES: dict[Level, float] = {"invalid": 0.1, "degraded": 0.01}  # of an iteration
_HOPELESS_SHARE = 0.5
_LONGER = "Make iterations longer with a smaller --scale, or start the run from a machine nearer the servers."
_SAME_RATES = "Limit the ports to the run's rates, or give the topology the lab's rates with --slowdown 1."


def rates(survey: Survey) -> Iterator[Finding]:
    """Whether each path gave what the plan asked, and no more."""
    if shortfall := survey.shortfall():
        yield Finding("invalid" if shortfall[0] < _HOPELESS_SHARE else "degraded", shortfall[1], SLOWER)
    if excess := survey.excess():
        yield Finding("degraded", excess, _SAME_RATES)


def senders(reports: Mapping[str, FinalReport], packet_s: float, run_s: float) -> Iterator[Finding]:
    """Whether each agent kept up during the job."""
    late_s = {host: report.late_s for host, report in reports.items()}
    advice = "Stop other work on the servers, raise --slowdown, or use a smaller --scale."
    yield from checks.lateness(late_s, run_s, "Its CPU or its channel", advice)
    host = max(reports, key=lambda host: reports[host].health.late_s)
    yield from checks.frame_lateness(reports[host].health.late_s, packet_s, f"The CPU of {host}")
    host = max(reports, key=lambda host: reports[host].health.socket_drops)
    if lost := reports[host].health.socket_drops:
        yield Finding("invalid", f"{host} could not keep up, and itself lost {lost:,} frames.", SLOWER)


def timing(clocks: Mapping[str, Clock], latency_s: float, iteration_s: float) -> Iterator[Finding]:
    """Whether the clocks' error, and the time of a word between agents, are small beside an iteration."""
    vague = max(clocks, key=lambda host: clocks[host].error_s)
    far = max(clocks, key=lambda host: clocks[host].round_trip_s)
    for time_s, what in (
        (clocks[vague].error_s, f"The clock of {vague} is known only to within"),
        (latency_s, f"A word between the agent of {far} and another takes"),
    ):
        if level := next((level for level, share in _SHARES.items() if time_s > share * iteration_s), None):
            reason = (
                f"{what} {format_duration(time_s)}, and an iteration takes {format_duration(iteration_s)}."
            )
            yield Finding(level, reason, _LONGER)
