"""Draws a lab's cases once, and has each submission judged on them by a checker of its own."""

from __future__ import annotations

import json
import pickle
import random
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from testbed.base import locations, usercode
from testbed.base.errors import Error, InputError, RunError
from testbed.base.terminal import printable
from testbed.engine.core import binding
from testbed.live.fabric import sandbox
from testbed.marking import isolation
from testbed.marking.bench import Bench
from testbed.marking.desk import Desk
from testbed.marking.isolation import Limits
from testbed.marking.lab import CHECK, Lab
from testbed.report.pages import FILE as REPORT

_MOST_REASON = 1000


@dataclass(frozen=True)
class Outcome:
    """One goal of one submission."""

    goal: str
    met: bool
    reason: str


@dataclass(frozen=True)
class Result:
    """One submission's marks. A goal that an error kept from being judged is not met."""

    outcomes: tuple[Outcome, ...]
    error: str = ""  # the first
    printed: str = ""
    report: bytes = b""

    @property
    def points(self) -> int:
        """One for each goal."""
        return sum(outcome.met for outcome in self.outcomes)

    def feedback(self) -> str:
        """A line for each goal, and the sum."""
        lines = [f"{'pass' if each.met else 'FAIL'} {each.goal}: {each.reason}" for each in self.outcomes]
        return "\n".join([*lines, f"{self.points} of {len(self.outcomes)} points\n"])


def isolation_obstacle() -> str:
    """Why this machine cannot isolate a submission, if it cannot."""
    with tempfile.TemporaryDirectory(prefix="testbed-") as root:
        try:
            command = [*isolation.python("testbed.marking.isolation"), root]
            code, said = sandbox.call(
                partial(isolation.supervise, command, isolation.environment(root), b"", 60)
            )
        except InputError as error:
            return error.message.partition("(")[2].rpartition(")")[0] or error.message
    return "" if code == 0 else said or isolation.ending(code)


class Examiner:
    """Several threads may `mark` at once."""

    def __init__(self, lab: Lab, seed: str, limits: Limits, scratch: Path) -> None:
        self._lab, self._limits, self._scratch = lab, limits, scratch.resolve()
        binding.core()  # built now, and not in the first submission's time
        bench = Bench(self._scratch)
        try:
            self._cases = lab.draw(bench, random.Random(f"{lab.answer} {seed}"))
        except Error:
            raise
        except Exception as error:
            raise InputError(*usercode.explain(error, lab.folder / CHECK)) from None
        self._drawn_run = bench.last_run

    def mark(self, submission: Path) -> Result:
        """Whatever the folder holds, it gets a result."""
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            desk = Desk(Path(folder))
            try:
                answer = desk.lay(self._lab.folder, submission, self._lab.answer)
            except InputError as error:
                return self._result(desk, str(error))
            return self._result(desk, self._check(desk, answer))

    def _check(self, desk: Desk, answer: Path) -> str:
        """Gives what to say of the goals that the checker did not get to."""
        limits, command = self._limits, [*isolation.python("testbed.marking.checker"), str(desk.folder)]
        cache = str(locations.cache("engine").parent.absolute())
        # scapy takes 0.6 s to start without a cache.
        environment = {**isolation.environment(desk.runs), "TESTBED_CACHE": cache, "XDG_CACHE_HOME": cache}
        given = pickle.dumps((answer, limits, self._cases))
        work = partial(isolation.supervise, command, environment, given, limits.checker_s)
        try:
            code, said = sandbox.call(work) if limits.isolated else work(None)
        except RunError as error:
            code, said = 1, str(error)
        if not desk.outcomes.exists():  # the answer was not yet touched, so this must not become its mark
            raise RunError(f"the check cannot start: {said or isolation.ending(code)}")
        return f"the check failed: {said}" if code == 1 else f"{answer}: {isolation.ending(code)}"

    def _result(self, desk: Desk, ending: str) -> Result:
        def tidy(text: str) -> str:
            """One line, which is the same each time."""
            text = re.sub(r" at 0x[0-9a-f]+", "", text.replace(f"{desk.submission}/", ""))
            return printable(" ".join(text.replace(f"{desk.folder}/", "").split()))[:_MOST_REASON]

        lines = desk.outcomes.read_text().split("\n")[:-1] if desk.outcomes.exists() else []
        judged: dict[str, Sequence[Any]] = {name: rest for name, *rest in map(json.loads, lines)}
        rows: list[Sequence[Any]] = [
            (name, *judged.get(name, (False, "", ending, None))) for name in self._lab.goals
        ]
        # The run behind the first goal that was missed, or else the last.
        runs = [run for _, met, _, _, run in rows if not met] + [row[-1] for row in reversed(rows)]
        pages = [Path(run, REPORT) for run in (*runs, judged and self._drawn_run) if run]
        printed = desk.printed.read_text("utf-8") if desk.printed.exists() else ""
        return Result(
            tuple(Outcome(name, met, tidy(error or reason)) for name, met, reason, error, _ in rows),
            next((tidy(error) for _, _, _, error, _ in rows if error), ""),
            printable(printed.replace(f"{desk.submission}/", "")),
            next((page.read_bytes() for page in pages if page.exists()), b""),
        )
