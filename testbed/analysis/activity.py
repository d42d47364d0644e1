"""What the hosts did: turns the step records into the tables of collectives, time lines and completion."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from testbed.analysis import batches, critical, intervals
from testbed.analysis.batches import Batch
from testbed.plan.collectives.algorithms import bus_factor
from testbed.runfolder import tables
from testbed.runfolder.outline import Outline
from testbed.runfolder.tables import Array, Columns
from testbed.scaling import Scale

# A host's messages are one burst if the pauses between them are below this share of the iteration.
_BURST_PAUSE_SHARE = 1e-3
_RESOLUTION_S = 2e-9  # of steps.csv
_SHARES = np.r_[np.linspace(0, 0.99, 100), 0.995, 0.999, 1.0]


@dataclass(frozen=True)
class Activity:
    """What is left in memory of the step records."""

    end_s: float
    restarts: dict[str, int]  # by job
    tracers: dict[str, critical.Tracer]
    flows: Columns
    message_s: dict[tuple[str, str], Array]  # completion times, by job and category


def analyse(folder: Path, outline: Outline, scale: Scale) -> Activity:
    """Write the tables that follow from steps.csv."""
    written = tables.CRITICAL_PATH, tables.ITERATIONS, tables.COLLECTIVES, tables.TIMELINE, tables.BURSTS
    messages = _Messages(outline)
    end_s, restarts = 0.0, dict.fromkeys(outline.jobs, 0)
    with contextlib.ExitStack() as stack:
        path, iterations, collectives, timeline, bursts = (
            stack.enter_context(tables.create(folder, table)) for table in written
        )
        tracers = {job: critical.Tracer(outline, job, path, iterations) for job in outline.jobs}
        for batch in batches.read(folder, outline):
            tracers[batch.job].add(batch)
            collectives.add_columns(_collectives(batch, outline))
            timeline.add_columns(_timeline(batch, outline))
            bursts.add_columns(_bursts(batch, outline, scale))
            messages.add(batch)
            end_s, restarts[batch.job] = max(end_s, batch.end_s.max()), batch.attempt
    message_s = {key: np.concatenate(parts) for key, parts in messages.durations_s.items()}
    _write_completion(folder, message_s)
    return Activity(end_s, restarts, tracers, messages.flows, message_s)


def _collectives(batch: Batch, outline: Outline) -> Columns:
    """A row for each collective, transfer or storage operation that every host finished."""
    count, steps = len(outline.activities["name"]), outline.steps
    activity = steps["activity"][batch.step]
    present = np.isin(steps["when"], list(outline.calendar.occasions(batch.iteration, batch.first)))
    whole = np.bincount(activity, minlength=count) >= np.bincount(steps["activity"][present], minlength=count)
    lasting = batch.end_s > batch.start_s
    start_s, end_s = np.full(count, np.inf), np.zeros(count)
    np.minimum.at(start_s, activity[lasting], batch.start_s[lasting])
    np.maximum.at(end_s, activity[lasting], batch.end_s[lasting])
    chosen = np.flatnonzero(whole & (end_s > start_s) & (outline.activities["kind"] != ""))
    chosen = chosen[np.argsort(start_s[chosen], kind="stable")]
    rows = tables.select({**outline.activities, "start_s": start_s, "end_s": end_s}, chosen)
    duration_s = rows["end_s"] - rows["start_s"]
    factors = list(map(bus_factor, rows["kind"], np.maximum(1, rows["group_size"]).tolist()))
    algbw = rows["size_bytes"] / duration_s
    return {
        **rows,
        "activity": chosen,
        "iteration": np.array(batch.iteration),
        "attempt": np.array(batch.attempt),
        "ranks": rows["group_size"],
        "duration_s": duration_s,
        "algbw_bytes_per_s": algbw,
        "busbw_bytes_per_s": algbw * factors,
    }


def _timeline(batch: Batch, outline: Outline) -> Columns:
    lasting, count = batch.end_s > batch.start_s, len(outline.activities["name"])
    steps = batch.step[lasting]
    keys = outline.steps["host"][steps] * count + outline.steps["activity"][steps]
    keys, start_s, end_s, _ = intervals.union(
        keys, batch.start_s[lasting], batch.end_s[lasting], _RESOLUTION_S
    )
    rows = tables.select(outline.activities, keys % count)
    rows.update(host=outline.hosts[keys // count], start_s=start_s, end_s=end_s)
    return {
        **tables.select(rows, np.lexsort((start_s, keys // count))),
        "iteration": np.array(batch.iteration),
    }


def _bursts(batch: Batch, outline: Outline, scale: Scale) -> Columns:
    sent = outline.steps["flow"][batch.step] >= 0
    steps = batch.step[sent]
    pause_s = _BURST_PAUSE_SHARE * (batch.end_s.max() - batch.start_s.min())
    hosts, start_s, end_s, burst = intervals.union(
        outline.steps["host"][steps], batch.start_s[sent], batch.end_s[sent], pause_s
    )
    sizes = np.rint(scale.real_bytes(np.bincount(burst, outline.steps["size_bytes"][steps]))).astype(np.int64)
    return {"host": outline.hosts[hosts], "start_s": start_s, "end_s": end_s, "size_bytes": sizes}


class _Messages:
    """Adds up the acknowledged messages by flow, and keeps their completion times."""

    def __init__(self, outline: Outline) -> None:
        self._outline = outline
        count = len(outline.paths)
        self.durations_s: dict[tuple[str, str], list[Array]] = {}
        self.flows: Columns = {
            "job": np.full(count, "", dtype=object),
            "messages": np.zeros(count, dtype=np.int64),
            "acknowledged_bytes": np.zeros(count, dtype=np.int64),
            "busy_s": np.zeros(count),
            "start_s": np.full(count, np.nan),
            "end_s": np.full(count, np.nan),
        }
        sent = np.flatnonzero(outline.steps["flow"] >= 0)
        self.flows["job"][outline.steps["flow"][sent]] = outline.of_steps("job", sent)

    def add(self, batch: Batch) -> None:
        sent = self._outline.steps["flow"][batch.step] >= 0
        steps, start_s, end_s = batch.step[sent], batch.start_s[sent], batch.end_s[sent]
        flow = self._outline.steps["flow"][steps]
        np.add.at(self.flows["messages"], flow, 1)
        np.add.at(self.flows["acknowledged_bytes"], flow, self._outline.steps["size_bytes"][steps])
        np.fmin.at(self.flows["start_s"], flow, start_s)
        np.fmax.at(self.flows["end_s"], flow, end_s)
        busy, from_s, to_s, _ = intervals.union(flow, start_s, end_s)
        np.add.at(self.flows["busy_s"], busy, to_s - from_s)
        jobs, categories = self._outline.of_steps("job", steps), self._outline.of_steps("category", steps)
        for job, category in sorted(set(zip(jobs, categories, strict=True))):
            chosen = (jobs == job) & (categories == category)
            self.durations_s.setdefault((job, category), []).append((end_s - start_s)[chosen])


def _write_completion(folder: Path, message_s: dict[tuple[str, str], Array]) -> None:
    with tables.create(folder, tables.COMPLETION) as writer:
        for name in ["all", *dict.fromkeys(category for _, category in message_s)] if message_s else []:
            times_s = np.concatenate([times for key, times in message_s.items() if name in ("all", key[1])])
            writer.add_columns(
                {"category": name, "share": _SHARES, "duration_s": percentiles(times_s, _SHARES)}
            )


def percentiles(values: Array, shares: Array | list[float]) -> Array:
    """By the nearest rank, so that each is a value that was measured."""
    return np.quantile(values, shares, method="inverted_cdf")
