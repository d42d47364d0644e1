"""Run an experiment, and write its results and report to a new folder."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, TaskProgressColumn, TimeElapsedColumn, TimeRemainingColumn
from rich.progress import Progress as Bar

from testbed import report
from testbed.base import reading, units
from testbed.base.errors import RunError
from testbed.cli import arguments
from testbed.driver.setup import Progress
from testbed.experiment import duration, session, twin
from testbed.experiment.prepare import Experiment
from testbed.runfolder import files
from testbed.runfolder.run import Run
from testbed.scaling import TRUE_SIZE

INVALID = 3
_LONG_RUN_S = 300


def configure(parser: argparse.ArgumentParser) -> None:
    """Add this command's flags."""
    parser.add_argument("--out", metavar="DIR", help="a new or empty folder (default: a new one under runs/)")
    arguments.add_settings(parser)


def run(args: argparse.Namespace) -> int:
    """Run, and print the summary."""
    out = Path(os.path.expanduser(args.out)) if args.out else None
    setup = session.start(arguments.settings_from(args), out, lambda notice: print(notice, flush=True))
    print("\n".join(_opening(setup)), flush=True)
    kept = f"Its partial results are in {setup.folder}"
    try:
        with progress_bar(setup.settings.run.watch) as progress:
            finished = session.execute(setup, progress)
    except RunError as error:
        show_first_drop(setup.folder)
        raise RunError(f"{error}\n{kept}") from None
    except KeyboardInterrupt:
        print(f"\nThe run is incomplete. {kept}", file=sys.stderr)
        raise
    try:
        if session.owes_twin(setup, finished):
            print(
                f"Running the twin, for {_twin_time(setup)}. Ctrl-C skips it, and keeps this run.", flush=True
            )
            with progress_bar(False) as progress:
                session.execute_twin(setup, progress)
    finally:
        finished = Run(setup.folder)
        show_first_drop(setup.folder)
        print(report.terminal(finished))
    return INVALID if "invalid" in (finished.verdict, finished.at_true_size.verdict) else 0


def show_first_drop(folder: Path) -> None:
    """Print what a run, or else its twin, has written about the first packet that its program lost."""
    for heading, run in ("", folder), ("In the twin: ", folder / files.TWIN):
        if (run / files.FIRST_DROP).is_file():
            print(f"\n{heading}{reading.read_text(run / files.FIRST_DROP)}", flush=True)
            return


def _twin_time(setup: Experiment) -> str:
    return duration.describe(duration.in_virtual_time(setup, TRUE_SIZE))


def _opening(setup: Experiment) -> Iterator[str]:
    """What is about to run, and what the user should know before it does."""
    options, scale = setup.settings.run, setup.job.scale
    if options.clock == "virtual":
        expected_s = duration.in_virtual_time(setup, scale)
        way = f"the embedded switch, in virtual time, for {duration.describe(expected_s)}"
    else:
        way = "real BMv2" if setup.switch == "bmv2" else "the embedded switch"
        way += " (BMv2 is not installed)" if options.switch == "auto" and setup.switch != "bmv2" else ""
        way = "real servers" if setup.survey else way
        expected_s = scale.emulated_s(setup.plan.run_s)
    yield f"Running {setup.settings.originals().workload.model} on {setup.topology.name} with {way}."
    if not setup.survey or options.write_switches:
        yield from (program.origin for program in setup.programs.distinct)
    yield from setup.survey.announcement(setup) if setup.survey else ()
    if twin.is_wanted(setup):
        yield (
            f"This run can have no twin at true size: {obstacle}."
            if (obstacle := twin.obstacle(setup))
            else f"Its twin at true size follows, for {_twin_time(setup)}. --no-twin skips it."
        )
    notes = (*setup.plan.notes, *setup.job.notes, *setup.programs.notes)
    yield from (str(note) for note in notes if note.is_warning)
    if expected_s > _LONG_RUN_S:
        yield (
            f"warning: this run may take {units.format_duration(expected_s)}. To shorten it, press Ctrl-C"
            " and use a smaller job, fewer --iterations, or a larger --scale."
        )


@contextmanager
def progress_bar(hidden: bool) -> Iterator[Progress]:
    """A bar on standard error: redrawn on a terminal, and grown left to right in a log."""
    if hidden:
        yield lambda share: None
    elif sys.stderr.isatty():
        columns = BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), TimeRemainingColumn()
        with Bar(*columns, console=Console(stderr=True), transient=True, refresh_per_second=2) as bar:
            task = bar.add_task("", total=1.0)
            yield lambda share: bar.update(task, completed=share)
    else:
        shown = 0

        def grow(share: float) -> None:
            nonlocal shown
            for tenth in range(shown + 1, int(share * 10) + 1):
                print(f"==={tenth * 10}%", end="", file=sys.stderr, flush=True)
                shown = tenth

        try:
            yield grow
            grow(1.0)
        finally:
            print(end="\n" if shown else "", file=sys.stderr)
