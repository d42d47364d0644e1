"""Run a grid of settings and seeds from one YAML file. Run it again to resume."""

from __future__ import annotations

import argparse
import contextlib
import sys
from collections.abc import Iterable
from pathlib import Path

from testbed.base import inputs, locations, units
from testbed.base.options import parse_flag
from testbed.base.terminal import printable
from testbed.cli import arguments
from testbed.driver.setup import cores
from testbed.experiment.settings import Settings
from testbed.report import wording
from testbed.sweep import cluster, folder, grid, local
from testbed.sweep.folder import Task


def configure(parser: argparse.ArgumentParser) -> None:
    """Add this command's arguments."""
    parser.add_argument("file", type=Path, help="a sweep file, or a bundled one such as scorecard")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="its folder (default: runs/ and the file's name)"
    )
    parser.add_argument(
        "--twin",
        action=argparse.BooleanOptionalAction,
        help="give every shrunk run a twin at true size, or none",
    )
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--jobs", metavar="N", help="virtual runs at once (default: one for each core)")
    where.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
    for key in "program", "transport":
        arguments.add_group(parser, key, f'one more variant, "{grid.YOURS}": its {key}')


def run(args: argparse.Namespace) -> int:
    """Run what is not done yet, and sum up all of it."""
    yours = Settings.of(**arguments.given(args)).replace(twin=None).portable().given
    sweep = grid.read(locations.find("sweep", str(args.file), "examples", ".yaml"), args.twin, yours)
    out = (args.out or Path("runs", sweep.name)).expanduser()
    tasks, jobs = folder.tasks_of(sweep, out), _jobs(args.jobs)
    with contextlib.ExitStack() as stack:
        client = stack.enter_context(cluster.connect(args.scheduler)) if args.scheduler else None
        stack.enter_context(folder.claimed(out))
        left = [task for task in tasks if not task.result() or inputs.uncopied_changed(task.folder)]
        done = f", {len(tasks) - len(left)} of them done already" if len(left) < len(tasks) else ""
        print(f"{wording.plural(len(tasks), 'run')} in {out}{done}", file=sys.stderr)
        for task in left:
            folder.set_aside(task, out)
        endings = cluster.run(left, client) if client else local.run(left, jobs)
        errors = _follow(stack.enter_context(contextlib.closing(endings)), len(left))
        results = folder.sum_up(sweep, tasks, errors, out)
    groups = [group for some in results.scenarios.values() for group in some]
    if groups:
        print(f"{results.text(sweep.remedy)}\n\nPage:  {out / folder.PAGE}")
    print(f"Table: {out / folder.TABLE}")
    if errors:
        print(
            f"error: {len(errors)} of {len(tasks)} runs failed. The table gives the reasons.", file=sys.stderr
        )
        return 1
    return (
        3
        if any("invalid" in (run.verdict, run.at_true_size.verdict) for group in groups for run in group.runs)
        else 0
    )


def _jobs(text: str | None) -> int:
    return cores() if text is None else parse_flag("--jobs", text, units.integer(1, 4096))


def _follow(endings: Iterable[tuple[Task, str | None]], count: int) -> dict[Task, str]:
    """Print a line for each run as it ends, and give the failures."""
    errors = {}
    for number, (task, error) in enumerate(endings, 1):
        if result := task.result():
            outcome = result.at_true_size.verdict
            outcome += (
                ", shrunk"
                if result.at_true_size.shrunk
                else f", {wording.show(result.at_true_size.iteration_s)}"
            )
        else:
            errors[task] = error or "one of its files changed while the sweep ran."
            outcome = f"failed: {errors[task]}"
        print(printable(f"[{number}/{count}] {task.name}: {outcome}"), file=sys.stderr)
    return errors
