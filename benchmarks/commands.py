"""Times whole commands, each in a process of its own: today's, and those of the last release."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
RELEASE = "06e8026"
ROUNDS = 3
_ENVIRONMENT = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}  # or Python's compiler would be timed too


@dataclass(frozen=True)
class Result:
    """From the start of Python to its end, with the report."""

    summary: dict[str, Any]
    wall_s: float
    cpu_s: float
    memory_bytes: int


def run(*flags: object, source: Path = ROOT) -> Result | None:
    """`testbed run`, or None if it refuses the flags or fails."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as errors:
        command = [sys.executable, "-m", "testbed", "run", "--out", folder, *map(str, flags)]
        start_s = time.perf_counter()
        with subprocess.Popen(
            command, cwd=source, env=_ENVIRONMENT, stdout=subprocess.DEVNULL, stderr=errors
        ) as process:
            _, status, usage = os.wait4(process.pid, 0)
        wall_s = time.perf_counter() - start_s
        if os.waitstatus_to_exitcode(status) not in (0, 3):
            errors.seek(0)
            print(errors.read(), file=sys.stderr)
            return None
        summary = json.loads(Path(folder, "summary.json").read_text())
        return Result(summary, wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)


def run_virtual(*flags: object, source: Path = ROOT) -> Result:
    """A run in virtual time, at true size unless the flags say otherwise."""
    return run("--clock", "virtual", "--scale", 1, *flags, source=source) or sys.exit("a virtual run failed.")


def in_turns(*sides: Callable[[], Result], rounds: int = ROUNDS) -> list[Result]:
    """Each side's median run. A machine's speed drifts, so they take turns."""
    results = zip(*([side() for side in sides] for _ in range(rounds)), strict=True)
    middles = [(each, statistics.median_low(result.wall_s for result in each)) for each in results]
    return [next(result for result in each if result.wall_s == wall_s) for each, wall_s in middles]


def unpack_release(folder: Path) -> Path:
    """The release's sources, from this repository's history."""
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        sys.exit(f"this needs a clone that has commit {RELEASE}. Use: git fetch --unshallow")
    (source := folder / RELEASE).mkdir(exist_ok=True)
    subprocess.run(["tar", "-x", "-C", source], input=archive.stdout, check=True)
    return source
