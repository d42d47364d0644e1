"""The process that judges one submission. It writes each goal's outcome at once, as it may be killed."""

from __future__ import annotations

import json
import os
import pickle
import signal
import sys
from pathlib import Path

from testbed.base import locations, usercode
from testbed.base.errors import Error
from testbed.marking import isolation, lab
from testbed.marking.bench import Trial
from testbed.marking.desk import Desk


def main(folder: str) -> None:
    """The answer's path, the limits and the cases come on standard input, so that no file holds them."""
    desk = Desk(Path(folder))
    answer, limits, cases = pickle.load(sys.stdin.buffer)
    if limits.isolated:
        isolation.enter(desk.root, writable=[desk.folder, locations.cache("engine"), locations.cache("p4")])
    isolation.limit(limits.checker_cpu_s, limits.memory_bytes)
    signal.signal(signal.SIGXCPU, signal.SIG_IGN)  # the kill follows
    os.chdir(desk.folder)
    trial, goals = Trial(desk.runs, answer, limits), lab.load(desk.lab).goals
    with desk.outcomes.open("w", buffering=1) as outcomes:
        for name, goal in goals.items():
            met, reason, error = False, "", ""
            try:
                met, reason = goal(trial, cases)
            except Error as failure:
                error = str(failure)
            except MemoryError:
                error = f"{answer}: it ran out of memory."
            except Exception as failure:
                error = "the check failed on this answer: {1}: {0}".format(
                    *usercode.explain(failure, desk.lab / lab.CHECK)
                )
            run = trial.last_run and str(trial.last_run)
            print(json.dumps([name, bool(met), reason, error, run]), file=outcomes)
    desk.printed.write_text(trial.close(), encoding="utf-8")
