"""One experiment from its settings to its finished run folder."""

from __future__ import annotations

import contextlib
import itertools
import re
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from testbed import report
from testbed.analysis.summary import finish, sum_up
from testbed.base.errors import Error, InputError, RunError
from testbed.driver.setup import Progress
from testbed.experiment import twin
from testbed.experiment.opening import begin
from testbed.experiment.prepare import Experiment, Say, driver_of, prepare
from testbed.experiment.settings import Settings
from testbed.runfolder import files, outline, tables
from testbed.runfolder.run import Run
from testbed.runfolder.tables import Columns

RUNS = Path("runs")


def start(settings: Settings, out: Path | None = None, say: Say | None = None) -> Experiment:
    """Check everything, and only then claim a folder: `out`, or a new one under runs/."""
    if out is not None:
        _check_unused(out)
    with settings.explaining_errors():
        setup = prepare(settings, out or RUNS, say=say)
    return claim(setup, out)


def claim(setup: Experiment, out: Path | None) -> Experiment:
    """The same set-up, with a folder that no other run has."""
    if out is not None:
        _check_unused(out)
    try:
        folder = (_claim(out) if out is not None else _new_folder(setup)).absolute()
        record = setup.inputs.saved_in(folder)
    except OSError as error:
        raise InputError(
            f"cannot be made: {error.strerror}. Choose another with --out.", out or RUNS
        ) from None
    return replace(setup, folder=folder, inputs=record)


def execute(
    setup: Experiment,
    progress: Progress = lambda share: None,
    run: Callable[[Experiment, Progress], list[Columns] | None] | None = None,
    no_twin: str | None = None,
) -> Run:
    """Run, sum up and write the report. However it ends, the folder is left readable."""
    driver = driver_of(setup.options)
    run = run or (partial(driver.run, setup.survey) if setup.survey else driver.run)
    started_s = time.monotonic()
    job = begin(setup, (no_twin or twin.obstacle(setup)) if twin.is_wanted(setup) else None)
    try:
        sampled = run(setup, progress)
    except BaseException as error:
        reason = (
            "the run was interrupted." if isinstance(error, KeyboardInterrupt) else str(error) or repr(error)
        )
        # On a full disk the first summary stands, which is marked incomplete too.
        with contextlib.suppress(OSError, RunError):
            setup.inputs.note()
            _finish(setup.folder, job, lambda: time.monotonic() - started_s, reason)
        raise
    with files.writing(setup.folder):
        setup.inputs.note()
    return _finish(setup.folder, job, lambda: time.monotonic() - started_s, None, sampled)


def owes_twin(setup: Experiment, run: Run) -> bool:
    """Whether a finished run is still to get its twin."""
    return twin.is_wanted(setup) and not run.summary["no_twin"]


def execute_twin(setup: Experiment, progress: Progress = lambda share: None) -> Run:
    """Add the twin to a finished run, and give that run. If the twin fails, the run stays whole."""
    try:
        (setup.folder / files.TWIN).mkdir()  # which tells from now on that it was due
        execute(start(twin.settings_of(setup), setup.folder / files.TWIN), progress)
        if not setup.job.scale.shrunk:  # so that the two have the same flows
            truth = tables.TRUTH.file
            files.write_bytes(setup.folder / truth, (setup.folder / files.TWIN / truth).read_bytes())
    except Error as error:
        raise RunError(f"the twin at true size failed: {error}") from None
    finally:
        wall_s = Run(setup.folder).summary["wall_s"]
        run = _finish(setup.folder, outline.read(setup.folder), lambda: wall_s, None)
    return run


def _finish(
    folder: Path,
    job: outline.Outline,
    wall_s: Callable[[], float],
    error: str | None,
    sampled: list[Columns] | None = None,
) -> Run:
    run, carried = sum_up(folder, job, wall_s, error, sampled)
    try:
        report.write(folder, carried)
    except RunError as failure:
        finish(folder, wall_s(), error or f"{failure} To finish the run, use: testbed report {folder}")
        raise
    return run


def _check_unused(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError("is in use, and a run never overwrites results. Choose another --out.", out)


def _claim(folder: Path) -> Path:
    """Making logs/ is atomic, so of two runs that want one folder only one gets it."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "logs").mkdir()
    return folder


def _new_folder(setup: Experiment) -> Path:
    parts = (time.strftime("%Y%m%d-%H%M%S"), setup.topology.name, Path(setup.settings.workload.model).stem)
    name = "-".join(re.sub(r"[^\w.-]+", "_", part)[:40] for part in parts)
    RUNS.mkdir(exist_ok=True)
    for number in itertools.count(1):
        folder = RUNS / (name if number == 1 else f"{name}-{number}")
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            break
    return _claim(folder)
