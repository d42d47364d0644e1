"""Whether a run's numbers can be trusted: the checks that all ways of running share, and the sum of all."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from testbed import scaling
from testbed.analysis.traffic import Traffic
from testbed.job import Job
from testbed.runfolder import tables
from testbed.runfolder.files import Json
from testbed.runfolder.records import Finding
from testbed.runfolder.tables import Array, Columns
from testbed.scaling import Scale

LEVELS = ("faithful", "degraded", "invalid")


def judge(findings: Iterable[Finding], scale: Scale) -> Json:
    """The worst level among the findings, with their reasons, the gravest first."""
    ordered = sorted(dict.fromkeys(findings), key=lambda finding: -LEVELS.index(finding.level))
    return {
        "level": ordered[0].level if ordered else LEVELS[0],
        "regime": "shrunk" if scale.shrunk else "true-size",
        "reasons": [finding.reason for finding in ordered],
        "advice": list(dict.fromkeys(finding.advice for finding in ordered if finding.advice)),
    }


def unfinished(error: str | None) -> Finding:
    """The finding of a run that ended early."""
    return Finding("invalid", f"The run is incomplete{f': {error}' if error else '.'}")


def check_grain(job: Job) -> list[Finding]:
    """Shrunk messages must still be long enough to time."""
    if not job.scale.shrunk or job.grain.holds:
        return []
    reason = (
        f"After shrinking, {job.grain.short_share:.0%} of the bytes travel in messages too short to time "
        f"well, which may move the iteration time by {job.grain.time_error:.0%}."
    )
    return [Finding("degraded", reason, f"Try {job.scale.finer}.")]


def check_times(summary: Json) -> list[Finding]:
    """Lost packets cost a shrunk run a time that is not the real one. A twin has the real one."""
    if summary["twin"] or scaling.times_hold(summary):
        return []
    reason = "Loss decides this run's time, and shrinking changes both how often it comes and what it costs."
    return [Finding("degraded", reason, "Run it at true size.")]


def check_rates(carried: Traffic, switch: str) -> list[Finding]:
    """BMv2 gives each of a port's queues the whole rate, so data in several of them overruns the link.

    A real switch's ports are not slowed down with the servers, so several senders overrun one.
    """
    if switch == "embedded" or not (ports := carried.overrun):
        return []
    if switch == "outside":
        reason = f"Port {ports[0].number} of {ports[0].node} sent faster than this run's rate for its link."
        return [Finding("degraded", reason, "Stop other traffic there, and limit the ports to that rate.")]
    reason = f"Port {ports[0].number} of {ports[0].node} sent faster than its link can, as BMv2 lets it."
    return [Finding("degraded", reason, "Keep data in one priority queue, or use --switch embedded.")]


def check_telemetry(folder: Path, settings: Json) -> list[Finding]:
    """With no in-band records HPCC is a fixed window, and its results would pass for HPCC's."""
    if settings.get("cc", "").strip().lower() != "hpcc" or next(tables.chunks(folder, tables.IN_BAND), None):
        return []
    reason = "No switch wrote in-band telemetry, so HPCC never acted."
    return [Finding("invalid", reason, "Run a program that applies InBandTelemetry, as --p4 hpcc does.")]


def check_conservation(flows: Columns, restarted: Array) -> list[Finding]:
    """Every flow delivers exactly its planned bytes; after a restart, at least those."""
    planned, delivered = flows["planned_bytes"], flows["delivered_bytes"]
    wrong = np.flatnonzero(np.where(restarted, delivered < planned, delivered != planned))
    if not len(wrong):
        return []
    first = wrong[0]
    reason = (
        f"{len(wrong):,} of {len(planned):,} flows did not deliver their planned bytes: the one from "
        f"{flows['source'][first]} to {flows['destination'][first]} delivered {delivered[first]:,} of "
        f"{planned[first]:,}."
    )
    return [Finding("invalid", reason)]
