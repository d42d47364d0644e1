"""A run as a trace for ui.perfetto.dev, in Chrome's JSON trace format. Times are real."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from testbed.analysis import traffic
from testbed.report.charts import timeline, timing
from testbed.runfolder import files, tables
from testbed.runfolder.files import Json
from testbed.runfolder.run import Run

_EVENTS_A_WRITE = 10_000


def write(run: Run, path: Path) -> None:
    """Write the critical path, the faults, each host's time line and each port's counters."""
    tracks = _Tracks()
    events = itertools.chain(_job(run, tracks), _hosts(run, tracks), _ports(run, tracks))
    with files.Appender(path) as file:
        separator = '{"displayTimeUnit":"ms","traceEvents":[\n'
        while some := list(itertools.islice(events, _EVENTS_A_WRITE)):
            file.append((separator + ",\n".join(map(json.dumps, some))).encode())
            separator = ",\n"
        file.append(b"\n]}\n")


class _Tracks:
    """Numbers processes and threads. A thread's slices must nest, so one that overlaps gets another."""

    def __init__(self) -> None:
        self.processes: dict[str, int] = {}
        self._threads = 0
        self._free: dict[
            tuple[str, str], dict[int, int]
        ] = {}  # when each of a track's threads is free, in ns

    def process(self, name: str) -> Iterator[Json]:
        if name not in self.processes:
            pid = self.processes[name] = len(self.processes) + 1
            yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}
            yield {"ph": "M", "name": "process_sort_index", "pid": pid, "args": {"sort_index": pid}}

    def slice(self, process: str, track: str, row: Json, details: tuple[str, ...]) -> Iterator[Json]:
        yield from self.process(process)
        pid, free = self.processes[process], self._free.setdefault((process, track), {})
        start_ns, end_ns = round(row["start_s"] * 1e9), round(row["end_s"] * 1e9)
        tid = next((tid for tid, free_ns in free.items() if free_ns <= start_ns), None)
        if tid is None:
            self._threads += 1
            tid = 1_000_000 + self._threads  # a thread with a process's number would be its main thread
            yield {"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": track}}
        free[tid] = end_ns
        times = {"ts": start_ns / 1e3, "dur": (end_ns - start_ns) / 1e3}
        args = {key: row[key] for key in details}
        yield {
            "ph": "X",
            "name": row["name"],
            "cat": row["category"],
            "pid": pid,
            "tid": tid,
            **times,
            "args": args,
        }


def _job(run: Run, tracks: _Tracks) -> Iterator[Json]:
    yield from tracks.process("job")
    for fault in run.summary["faults"]:
        end_s = max(fault["start_s"], run.summary["duration_s"]) if fault["end_s"] is None else fault["end_s"]
        row = {**fault, "name": fault["fault"], "category": "fault", "end_s": end_s}
        yield from tracks.slice("job", "faults", row, ("drops",))
    for chunk in tables.chunks(run.folder, tables.CRITICAL_PATH):
        for row in tables.rows(chunk):
            yield from tracks.slice(
                "job", f"critical path {row['job']}".strip(), row, ("host", "phase", "iteration")
            )


def _hosts(run: Run, tracks: _Tracks) -> Iterator[Json]:
    labels = timeline.host_labels(run)
    for chunk in tables.chunks(run.folder, tables.TIMELINE):
        for row in tables.rows(chunk):
            track = timing.name_of(run, row["category"])
            yield from tracks.slice(labels.get(row["host"], row["host"]), track, row, ("phase", "iteration"))


def _ports(run: Run, tracks: _Tracks) -> Iterator[Json]:
    carried = traffic.of(run)
    times_us = (carried.edges_s * 1e6).round(3).tolist()
    counters = {
        "real Gbit/s": carried.load * carried.rates_bps[:, None] / 1e9,
        "queue, emulated packets": np.nan_to_num(carried.series["queue_max"]),
    }
    for row, port in enumerate(carried.ports):
        if port.node not in run.topology.switch:
            continue
        yield from tracks.process(port.node)
        counter = {
            "ph": "C",
            "name": f"port {port.number} to {port.peer}:",
            "pid": tracks.processes[port.node],
        }
        for label, matrix in counters.items():
            values = np.r_[matrix[row].round(2), 0]
            for i in np.flatnonzero(np.diff(values, prepend=0)).tolist():
                yield {**counter, "ts": times_us[i], "args": {label: float(values[i])}}
