"""A lab's check.py as a command: a student marks their own answer, as the teacher will."""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path
from typing import NoReturn

from testbed.base.errors import Error
from testbed.marking import lab
from testbed.marking.examiner import Examiner, isolation_obstacle
from testbed.marking.isolation import Limits


def main(check: str) -> NoReturn:
    """Check the folder that the command line names, or the lab's start/. Exit 0 if every goal is met."""
    folder = Path(check).resolve().parent
    parser = argparse.ArgumentParser(description=f"Check an answer to the lab {folder.name}.")
    parser.add_argument("folder", nargs="?", type=Path, help="default: start/")
    parser.add_argument("--seed", default="1", help="draws the cases; the teacher's is another (default: 1)")
    args = parser.parse_args()
    try:
        # start/ is the student's own work, and to isolate it may take a password.
        if obstacle := args.folder and isolation_obstacle():
            print(f"warning: the answer runs with your rights, not isolated ({obstacle}).", file=sys.stderr)
        limits = Limits(isolated=bool(args.folder) and not obstacle)
        with tempfile.TemporaryDirectory(prefix="testbed-") as scratch:
            examiner = Examiner(lab.load(folder), args.seed, limits, Path(scratch))
            result = examiner.mark(args.folder or folder / "start")
    except Error as error:
        parser.exit(error.exit_code, f"error: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130, "interrupted\n")
    for line in result.printed.splitlines():
        print(f"| {line}", file=sys.stderr)
    print(result.feedback(), end="")
    sys.exit(0 if result.points == len(result.outcomes) else 1)
