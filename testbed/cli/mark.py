"""Mark a class's answers to a lab. Writes marks.csv, and each student's feedback and report beside it."""

from __future__ import annotations

import argparse
import itertools
import sys
from pathlib import Path

from testbed.base import units
from testbed.base.errors import InputError
from testbed.base.options import parse_flag
from testbed.base.terminal import printable
from testbed.driver.setup import cores
from testbed.marking import course, lab
from testbed.marking.examiner import Result
from testbed.marking.isolation import Limits

_LEAST_MEMORY_BYTES = 2**29  # Python with NumPy and the engine


def configure(parser: argparse.ArgumentParser) -> None:
    """Add this command's arguments."""
    add = parser.add_argument
    add("lab", metavar="LAB", help="a lab's folder, or the number of a bundled one")
    add("folders", metavar="FOLDER", nargs="+", type=Path, help="one for each student")
    add("--out", type=Path, metavar="DIR", required=True, help="for the marks and the feedback")
    add("--seed", help=f"any text; it draws the cases (default: a random one, kept in {course.seed_file()})")
    add("--jobs", metavar="N", default=str(cores()), help="submissions at once (default: one for each core)")
    add("--time-limit", metavar="TIME", default="10s", help="CPU time for an answer's Python (default: 10s)")
    add("--memory-limit", metavar="SIZE", default="2GiB", help="for each process (default: 2GiB)")
    add(
        "--isolation",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="without it, submissions run with your rights, files and network",
    )


def run(args: argparse.Namespace) -> int:
    """Exits 0 once every folder has its marks, whatever they are."""
    chosen, out = lab.load(lab.find(args.lab)), args.out.expanduser()
    jobs = parse_flag("--jobs", args.jobs, units.integer(1, 4096))
    cpu_s = parse_flag("--time-limit", args.time_limit, units.parse_duration)
    memory_bytes = parse_flag("--memory-limit", args.memory_limit, units.parse_size)
    if not 1 <= cpu_s <= 3600:
        raise InputError("--time-limit: give from 1s to 1h.")
    if memory_bytes < _LEAST_MEMORY_BYTES:
        raise InputError("--memory-limit: the check itself needs 512MiB. Give at least that.")
    given = dict.fromkeys(folder.expanduser() for folder in args.folders)
    # On a second marking, class/* also names class/marks.
    folders = [folder for folder in given if folder.resolve() != out.resolve()] or list(given)
    seed, numbers = course.kept_seed() if args.seed is None else args.seed, itertools.count(1)

    def show(folder: Path, result: Result) -> None:
        marks = f"{result.points} of {len(result.outcomes)}{'; ' * bool(result.error)}{result.error[:200]}"
        line = f"[{next(numbers)}/{len(folders)}] {folder}: {marks}"
        print(printable(line.replace("\n", " ")), file=sys.stderr)

    course.mark(chosen, folders, out, seed, Limits(cpu_s, memory_bytes, args.isolation), jobs, show)
    print(f"Marks: {out / course.MARKS}")
    if args.seed is None:
        print(f"Seed:  {course.seed_file()}; keep it from the students")
    return 0
