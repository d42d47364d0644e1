"""The critical path: the chain of steps, each waiting for the one before, that set an iteration's length."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from testbed.analysis import intervals
from testbed.analysis.batches import Batch
from testbed.runfolder import tables
from testbed.runfolder.outline import STORAGE, Outline

RESTART = "restart"

_Times = dict[int, tuple[float, float]]  # each step's start and end


class _Stretch(NamedTuple):
    """A row of critical_path.csv, without its iteration and job."""

    step: int
    host: str
    flow: int | None
    category: str
    phase: str
    name: str
    start_s: float
    end_s: float
    planned_s: float


class Tracer:
    """Follows one job through its iterations. The stretches of its path tile the job's time exactly.

    Phases are the path's own. Categories are the mean host's: while it does not compute, it waits for
    whatever the path is doing, and if that is another host's compute, it is in the bubble.
    """

    def __init__(self, outline: Outline, job: str, path: tables.Writer, iterations: tables.Writer) -> None:
        self.durations_s: list[float] = []
        self.by_phase_s: dict[str, float] = defaultdict(float)
        self.by_category_s: dict[str, float] = defaultdict(float)
        self.on_fabric_s: dict[str, float] = defaultdict(float)  # the messages' part of each category
        self._outline, self._job = outline, job
        self._path, self._iterations = path, iterations
        own, categories = outline.of_steps("job") == job, outline.of_steps("category")
        self._foreground = own & ~outline.of_steps("background").astype(bool)
        self._per_occasion = Counter(outline.steps["when"][self._foreground].tolist())
        self._computes = self._foreground & (categories == "compute") & (outline.steps["duration_s"] > 0)
        self._computing_hosts = len(np.unique(outline.steps["host"][self._computes]))
        self._waiting_for_others = "bubble" if (own & (categories == "pp")).any() else "stall"
        self._reached_s = 0.0
        self._before: _Times = {}
        self._stretches_before: list[_Stretch] = []

    def add(self, batch: Batch) -> None:
        """Trace an iteration, if this job finished it and it was not done again."""
        own = self._foreground[batch.step]
        occasions = self._outline.calendar.occasions(batch.iteration, batch.first)
        if batch.repeated or not own.any() or own.sum() < sum(self._per_occasion[when] for when in occasions):
            return
        spans = zip(batch.start_s.tolist(), batch.end_s.tolist(), strict=True)
        now = dict(zip(batch.step.tolist(), spans, strict=True))
        last = int(batch.step[own][batch.end_s[own].argmax()])
        start_s, end_s = self._reached_s, max(self._reached_s, now[last][1])
        restarted = batch.attempt > 0 and batch.iteration == batch.first
        stretches = self._walk(last, now, {} if restarted else self._before, restarted)
        self._path.add((batch.iteration, self._job, *stretch) for stretch in stretches)
        self._iterations.add([(batch.iteration, self._job, start_s, end_s, end_s - start_s)])
        for stretch in stretches:
            self.by_phase_s[stretch.phase] += stretch.end_s - stretch.start_s
            self._wait(stretch, stretch.end_s - stretch.start_s)
        # Some hosts start on an iteration while the path is still in the one before.
        self._credit_compute(batch, self._stretches_before + stretches)
        self.durations_s.append(end_s - start_s)
        self._reached_s, self._before, self._stretches_before = end_s, now, stretches

    def _walk(self, step: int, now: _Times, before: _Times, restarted: bool) -> list[_Stretch]:
        """Goes back from `step` to the iteration's start, always to the dependency that ended last."""
        stretches, cursor_s = [], now[step][1]
        while cursor_s > self._reached_s:
            causes = [(now[other][1], False, other) for other in self._outline.after[step] if other in now]
            causes += [(before[o][1], True, o) for o in self._outline.after_previous[step] if o in before]
            training = [cause for cause in causes if self._foreground[cause[2]]]
            ended_s, earlier, cause = max(training, default=(self._reached_s, False, None))
            # A message frees its receiver before it is acknowledged, so a step can precede its cause's end.
            started_s = max(self._reached_s, min(now[step][0], cursor_s))
            ready_s = max(self._reached_s, min(ended_s, started_s))
            # The path does not follow storage into the background, where training overlapped it.
            stalled_by = max(causes)[2] if causes else None if restarted else step
            if stalled_by is None or self._is_background_storage(stalled_by):
                stretches += self._stretch(step, started_s, cursor_s) + self._stretch(
                    stalled_by, ready_s, started_s
                )
            else:
                stretches += self._stretch(step, ready_s, cursor_s)
            if cause is None:
                break
            step, cursor_s = cause, ready_s
            if earlier:
                now, before = before, {}
        return stretches[::-1]

    def _is_background_storage(self, step: int) -> bool:
        outline = self._outline
        return (
            not self._foreground[step]
            and outline.activities["category"][outline.steps["activity"][step]] in STORAGE
        )

    def _stretch(self, step: int | None, start_s: float, end_s: float) -> list[_Stretch]:
        """A stretch, unless it is empty. With no step, it is the work and the wait that a restart cost."""
        if end_s <= start_s:
            return []
        if step is None:
            return [_Stretch(-1, "", None, RESTART, RESTART, "lost work", start_s, end_s, 0.0)]
        steps, activities = self._outline.steps, self._outline.activities
        activity, flow, planned_s = (steps[name][step].item() for name in ("activity", "flow", "duration_s"))
        category, phase, name = (activities[field][activity] for field in ("category", "phase", "name"))
        host = self._outline.hosts[steps["host"][step]]
        return [
            _Stretch(step, host, None if flow < 0 else flow, category, phase, name, start_s, end_s, planned_s)
        ]

    def _wait(self, stretch: _Stretch, length_s: float) -> None:
        self.by_category_s[
            self._waiting_for_others if stretch.category == "compute" else stretch.category
        ] += length_s
        if stretch.flow is not None:
            self.on_fabric_s[stretch.category] += length_s

    def _credit_compute(self, batch: Batch, stretches: list[_Stretch]) -> None:
        """Takes the mean host's compute out of its waiting, and splits off the time on scale-up links."""
        computes = self._computes[batch.step]
        steps, start_s, end_s = batch.step[computes], batch.start_s[computes], batch.end_s[computes]
        if not stretches or not (end_s > start_s).any():
            return
        _, from_s, to_s, _ = intervals.union(self._outline.steps["host"][steps], start_s, end_s)
        edges_s = np.array([stretches[0].start_s, *(stretch.end_s for stretch in stretches)])
        busy_s = intervals.spread(from_s, to_s, (to_s - from_s) / self._computing_hosts, edges_s)
        for stretch, length_s in zip(stretches, busy_s.tolist(), strict=True):
            self._wait(stretch, -length_s)
        share = busy_s.sum() / (end_s - start_s).sum()
        self.by_category_s["compute"] += busy_s.sum()
        for activity in self._outline.steps["activity"][steps].tolist():
            for axis, inside_s in self._outline.inside_s[activity].items():
                self.by_category_s[axis] += share * inside_s
                self.by_category_s["compute"] -= share * inside_s
