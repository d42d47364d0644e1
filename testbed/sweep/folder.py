"""A sweep's folder: where each run goes, which are done, and the table and the page of them all."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from testbed.base import inputs
from testbed.base.errors import InputError
from testbed.base.version import VERSION
from testbed.experiment import prepare
from testbed.experiment.settings import Settings
from testbed.report import comparison, scorecard
from testbed.report.blocks import Chart, Page
from testbed.report.groups import METRICS, Group
from testbed.report.render import document
from testbed.runfolder import files, tables
from testbed.runfolder.run import Run
from testbed.sweep.grid import Point, Sweep

TABLE = "table.csv"
PAGE = "report.html"
_MARKER, _POINTS = ".sweep", ".points.json"


@dataclass(frozen=True, eq=False)
class Task:
    """One run of a sweep."""

    point: Point
    settings: Settings
    record: inputs.Record  # the files as they were when the sweep began
    folder: Path

    @property
    def name(self) -> str:
        """For messages."""
        return f"{self.point.name}, seed {self.settings.run.seed}"

    def result(self) -> Run | None:
        """The run, if it got to its end, with any twin, and on the files that the sweep began with."""
        with contextlib.suppress(InputError):
            run = Run(self.folder)
            if (
                run.complete
                and (run.twin or not (self.folder / files.TWIN).exists())
                and not self.edited(run)
            ):
                return run
        return None

    def edited(self, run: Run) -> list[str]:
        """The files that a run read, and that are not the sweep's. Users' Python may open some late."""

        def digest(name: str) -> str | None:
            with contextlib.suppress(OSError):
                known = self.record.contents.get(name)
                return inputs.digest(Path(name).read_bytes() if known is None else known)
            return None

        return [name for name, read in run.summary.get("inputs", {}).items() if read != digest(name)]


def tasks_of(sweep: Sweep, out: Path) -> list[Task]:
    """Every run. A folder is named by a hash of the settings and files, so an edit gets a new one."""
    tasks, refusals = [], []
    records: dict[str, inputs.Record] = {}  # by the settings that name files, or choose bundled ones
    for point in sweep.points:
        choices = point.settings.transport.transport, point.settings.program.compiler
        record = records.get(named := repr((point.settings.paths(), choices)))
        if record is None:
            record = inputs.Record()
            try:
                prepare.read(point.settings.replace(seed=sweep.seeds[0]), record)
                records[named] = record
            except InputError as error:
                refusals.append(error)
        digest = hashlib.sha256(f"{VERSION}\n{point.name}\n{point.settings.to_yaml()}".encode())
        for _, content in sorted(record.contents.items()):
            digest.update(hashlib.sha256(content).digest())
        slug = "-".join(re.findall(r"[A-Za-z0-9]+", point.name))[:60] or "run"
        folder = out / "runs" / f"{slug}-{digest.hexdigest()[:8]}"
        tasks += [
            Task(point, point.settings.replace(seed=s), record, folder / f"seed-{s}") for s in sweep.seeds
        ]
    # A point that is refused is a row of the table. If all are, the file is wrong.
    if not records:
        raise InputError(f"no run can start: {refusals[0]}", sweep.path)
    return tasks


@contextlib.contextmanager
def claimed(out: Path) -> Iterator[None]:
    """Keeps `out` for this sweep. It must be new, empty, or a sweep's own."""
    if os.path.exists(out) and not (out / _MARKER).is_file() and (not out.is_dir() or any(out.iterdir())):
        raise InputError("exists, and is not a sweep's folder. Give another --out.", out)
    try:
        out.mkdir(parents=True, exist_ok=True)
        marker = (out / _MARKER).open("a")
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror}. Give another --out.", out) from None
    with marker:
        try:
            fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError("another sweep is running in it. Wait, or give another --out.", out) from None
        yield


def set_aside(task: Task, out: Path) -> None:
    """Move what an earlier try of this task left to `unfinished/`."""
    if task.folder.exists():
        names = (
            out / "unfinished" / f"{task.folder.parent.name}-{task.folder.name}-{n}"
            for n in itertools.count(1)
        )
        (out / "unfinished").mkdir(exist_ok=True)
        task.folder.rename(next(name for name in names if not name.exists()))


@contextlib.contextmanager
def _keeping_edits(out: Path) -> Iterator[None]:
    """A table that is not as the sweep left it moves out of the way."""
    table, marker = out / TABLE, out / _MARKER
    with files.writing(table):
        if table.is_file() and (mark := inputs.digest(table.read_bytes())) != marker.read_text():
            table.rename(table.with_stem(f"{table.stem}-edited-{mark}"))
        yield
        marker.write_text(inputs.digest(table.read_bytes()))


def sum_up(sweep: Sweep, tasks: Sequence[Task], errors: Mapping[Task, str], out: Path) -> Results:
    """Write the table and the page."""
    runs = {task: task.result() for task in tasks}
    header = [
        *sweep.points[0].labels,
        "seed",
        "verdict",
        *(metric.column for metric in METRICS),
        "folder",
        "error",
        "regime",
    ]
    with _keeping_edits(out), tables.Writer(out / TABLE, header) as writer:
        writer.add(
            (
                *(
                    *task.point.labels.values(),
                    task.settings.run.seed,
                    run.at_true_size.verdict if run else "failed",
                ),
                *(metric.of(run) if run else None for metric in METRICS),
                *(str(task.folder.relative_to(out)), errors.get(task, "")),
                run and run.at_true_size.summary["verdict"]["regime"],
            )
            for task, run in runs.items()
        )
    folders: dict[str, list[str]] = {point.name: [] for point in sweep.points}
    for task in filter(runs.get, tasks):
        folders[task.point.name].append(str(task.folder.relative_to(out)))
    points = [
        (point.labels.get("scenario", ""), point.variant, folders[point.name]) for point in sweep.points
    ]
    files.write_json(out / _POINTS, {"points": points})
    results = Results(out)
    if results.scenarios:
        problems = [f"{task.name} failed: {errors[task]}" for task in tasks if task in errors]
        document.write(results.page(f"Sweep {sweep.name}", problems, sweep.remedy), out / PAGE)
    else:
        with files.writing(out / PAGE):
            (out / PAGE).unlink(missing_ok=True)
    return results


def is_summed_up(out: Path) -> bool:
    """Whether a folder is that of a sweep that has `Results`."""
    return (out / _POINTS).is_file()


class Results:
    """The runs of a sweep as it last ended. With scenarios they make a scorecard, and else a comparison."""

    def __init__(self, out: Path) -> None:
        self.scenarios: dict[str, list[Group]] = {}
        with files.interpreting(out / _POINTS):
            points = files.read_json(out / _POINTS)["points"]
            self._variants = list(dict.fromkeys(variant for _, variant, _ in points))
            for scenario, variant, folders in points:
                if folders:
                    group = Group(variant, [Run(out / folder) for folder in folders])
                    self.scenarios.setdefault(scenario, []).append(group)

    def page(self, title: str, problems: Sequence[str] = (), remedy: Sequence[str] = ()) -> Page:
        """There must be a run."""
        if "" in self.scenarios:
            return comparison.page(self.scenarios[""], title, problems, remedy)
        return scorecard.page(self.scenarios, self._variants, title, problems)

    def text(self, remedy: Sequence[str]) -> str:
        """Likewise, for the terminal."""
        if "" in self.scenarios:
            return comparison.text(self.scenarios[""], remedy)
        return scorecard.text(self.scenarios, self._variants)

    def charts(self) -> Iterable[Chart]:
        """Every figure."""
        return self.page("").charts if "" in self.scenarios else scorecard.figures(self.scenarios)
