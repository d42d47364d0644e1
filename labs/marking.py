"""What the labs' checks share: runs in virtual time, a line for each goal, and the exit code."""

from __future__ import annotations

import argparse
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NoReturn

import testbed
from testbed.runfolder.run import Run

Runner = Callable[..., Run]
Goals = Iterator[tuple[bool, str]]


def mark(goals: Callable[[Path, Runner], Goals], lab: Path) -> NoReturn:
    """Check the folder named on the command line, or the lab's start/. Exit 0 if every goal is met."""
    parser = argparse.ArgumentParser(description=f"Check an answer to the lab {lab.name}.")
    parser.add_argument(
        "folder", nargs="?", type=Path, default=lab / "start", help="default: the lab's start/"
    )
    folder, passed = parser.parse_args().folder, True
    with tempfile.TemporaryDirectory() as scratch:

        def run(**settings: object) -> Run:
            return testbed.run(clock="virtual", out=tempfile.mkdtemp(dir=scratch), **settings)

        try:
            for met, goal in goals(folder, run):
                print("pass" if met else "FAIL", goal, flush=True)
                passed &= met
        except (Exception, SystemExit) as error:  # an answer is code, and may fail in any way
            print("FAIL", error if isinstance(error, testbed.Error | OSError) else traceback.format_exc())
            passed = False
    sys.exit(0 if passed else 1)
