"""The parts of the summary on jobs, bandwidth, storage and faults."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from testbed.analysis import intervals
from testbed.analysis.activity import Activity, percentiles
from testbed.runfolder import tables
from testbed.runfolder.files import Json
from testbed.runfolder.outline import STORAGE, Outline

_NEGLIGIBLE_SHARE = 1e-6


def job(name: str, activity: Activity) -> Json:
    """One job's times. Each way of dividing an iteration adds up to `iteration_s`."""
    tracer = activity.tracers[name]
    count = len(tracer.durations_s)

    def per_iteration(totals_s: Mapping[str, float]) -> dict[str, float]:
        ordered = sorted(totals_s.items(), key=lambda item: -item[1])
        return {
            key: total_s / count
            for key, total_s in ordered
            if total_s > _NEGLIGIBLE_SHARE * sum(tracer.durations_s)
        }

    times_s = np.concatenate([np.zeros(0), *(t for key, t in activity.message_s.items() if key[0] == name)])
    p50, p99, most = percentiles(times_s, [0.5, 0.99, 1]) if len(times_s) else (None, None, None)
    return {
        "iteration_s": sum(tracer.durations_s) / count if count else None,
        "iterations_finished": count,
        "time_by_phase_s": per_iteration(tracer.by_phase_s),
        "time_by_category_s": per_iteration(tracer.by_category_s),
        "fabric_wait_s": per_iteration(tracer.on_fabric_s),
        "messages": {"count": len(times_s), "p50_s": p50, "p99_s": p99, "max_s": most},
    }


def bandwidth(folder: Path, job_name: str) -> list[Json]:
    """A micro-workload's time and bandwidths at each size, as nccl-tests gives them."""
    spans: dict[tuple[str, int, float], dict[int, tuple[float, float]]] = defaultdict(dict)
    for chunk in tables.chunks(folder, tables.COLLECTIVES):
        for row in tables.rows(tables.select(chunk, (chunk["job"] == job_name) & (chunk["size_bytes"] > 0))):
            factor = round(row["busbw_bytes_per_s"] / row["algbw_bytes_per_s"], 9)
            # The messages of a permutation or an incast count as one, from the first start to the last end.
            by_iteration = spans[row["kind"], row["size_bytes"] // row["merged"], factor]
            start_s, end_s = by_iteration.get(row["iteration"], (math.inf, 0.0))
            by_iteration[row["iteration"]] = min(start_s, row["start_s"]), max(end_s, row["end_s"])
    return [
        {
            "kind": kind,
            "size_bytes": size_bytes,
            "time_s": time_s,
            "algbw_bytes_per_s": size_bytes / time_s,
            "busbw_bytes_per_s": size_bytes / time_s * factor,
        }
        for (kind, size_bytes, factor), by_iteration in spans.items()
        for time_s in [sum(end_s - start_s for start_s, end_s in by_iteration.values()) / len(by_iteration)]
    ]


def storage(folder: Path, outline: Outline, activity: Activity) -> Json:
    """For each kind of storage traffic, its totals over the run and how long the main job waited for it."""
    if not np.isin(outline.activities["category"], STORAGE).any():
        return {}
    done = tables.read(folder, tables.COLLECTIVES, ("activity", "category", "size_bytes", "start_s", "end_s"))
    result = {}
    for kind in STORAGE:
        rows = tables.select(done, done["category"] == kind)
        if len(rows["activity"]):
            size_bytes, busy_s = rows["size_bytes"].sum(), intervals.covered_s(rows["start_s"], rows["end_s"])
            result[kind] = {
                "bytes": size_bytes,
                "requests": outline.activities["requests"][rows["activity"]].sum(),
                "busy_s": busy_s,
                "bytes_per_s": size_bytes / busy_s,
                "time_lost_s": max(0.0, activity.tracers[outline.jobs[0]].by_category_s[kind]),
            }
    return result


def faults(
    folder: Path, jobs: Sequence[str], links: Mapping[str, object], lost_s: Mapping[str, Mapping[str, float]]
) -> list[Json]:
    """Each fault as it happened, with what it cost each job where that was measured."""
    return [
        {
            **fault,
            "links": links.get(fault["fault"], []),
            "time_lost_s": lost_s.get(fault["fault"], {}).get(jobs[0]),
            "time_lost_by_job_s": lost_s.get(fault["fault"], {}) if len(jobs) > 1 else {},
        }
        for fault in tables.rows(tables.read(folder, tables.FAULTS))
    ]
