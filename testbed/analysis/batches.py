"""Reads the step records one iteration at a time, so that memory does not grow with the run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from testbed.runfolder import tables
from testbed.runfolder.outline import Outline
from testbed.runfolder.tables import Array, Columns


@dataclass(frozen=True)
class Batch:
    """The finished steps of one job's iteration, in one attempt."""

    job: str
    attempt: int
    iteration: int
    first: int  # the iteration with which this attempt began
    repeated: bool  # a later attempt did this work again
    step: Array
    start_s: Array
    end_s: Array


_Key = tuple[int, int, int]  # the attempt, the iteration and the job


def _split(chunk: Columns, job_of_step: Array) -> Iterator[tuple[_Key, Array]]:
    keys = (chunk["attempt"] << 24 | chunk["iteration"]) << 16 | job_of_step[chunk["step"]]
    for key in np.unique(keys).tolist():
        yield (key >> 40, key >> 16 & 0xFFFFFF, key & 0xFFFF), keys == key


def read(folder: Path, outline: Outline) -> Iterator[Batch]:
    """Every batch, in the order of attempts and iterations."""
    jobs = outline.jobs
    job_of_step = np.array([jobs.index(name) for name in outline.activities["job"]], int)[
        outline.steps["activity"]
    ]
    left: Counter[_Key] = Counter()
    for chunk in tables.chunks(folder, tables.STEPS, ("attempt", "iteration", "step")):
        left.update({key: int(mask.sum()) for key, mask in _split(chunk, job_of_step)})
    order = sorted(left, reverse=True)
    firsts: list[dict[int, int]] = [{} for _ in jobs]
    for attempt, iteration, job in order:
        firsts[job][attempt] = iteration
    parts: dict[_Key, list[Columns]] = {}
    for chunk in tables.chunks(folder, tables.STEPS, ("attempt", "iteration", "step", "start_s", "end_s")):
        for key, mask in _split(chunk, job_of_step):
            parts.setdefault(key, []).append(tables.select(chunk, mask))
            left[key] -= int(mask.sum())
        while order and left[order[-1]] <= 0:
            attempt, iteration, job = key = order.pop()
            rows = tables.join(parts.pop(key))
            repeated = any(later > attempt and first <= iteration for later, first in firsts[job].items())
            times = rows["step"], rows["start_s"], rows["end_s"]
            yield Batch(jobs[job], attempt, iteration, firsts[job][attempt], repeated, *times)
