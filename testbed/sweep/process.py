"""Runs one experiment in a process of its own, so that nothing it does can end the sweep."""

from __future__ import annotations

import fcntl
import os
import re
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from testbed.base import inputs, locations
from testbed.experiment.settings import Settings

_FINISHED = (0, 3)  # an invalid run has results too
# Without the working folder on the import path, where a user's file could hide a module.
_ENTRY = "import sys; del sys.path[0]; from testbed.cli.task import main; sys.exit(main())"
_ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"), "1")


def run(
    settings: Settings, folder: Path, lifeline: int, threads: int = 1, copies: inputs.Record | None = None
) -> str | None:
    """Run into `folder`, from `copies` of the files if there are some, and give the reason if that failed.

    `lifeline` is a pipe's reading end. The run is interrupted when the other end closes, as it does when its
    owner is killed. `threads` is its share of the machine, unless the settings name a number.
    """
    # A wall-clock run is timed by the machine, so it has the machine to itself.
    turn = fcntl.LOCK_EX if settings.run.clock == "wall" else fcntl.LOCK_SH
    with (
        (locations.cache("locks") / f"sweep-{socket.gethostname()}").open("a+") as lock,
        tempfile.TemporaryDirectory(prefix="testbed-") as scratch,
    ):
        fcntl.flock(lock, turn)
        settings = settings.replace(threads=settings.run.threads or (1 if settings.run.pcap else threads))
        experiment = Path(scratch, "experiment.yaml")
        experiment.write_text((settings.originals() if copies else settings).to_yaml(), encoding="utf-8")
        if copies:
            copies.saved_in(Path(scratch))
        result = subprocess.run(
            [sys.executable, "-c", _ENTRY, "run", str(experiment), f"--out={folder}"],
            stdin=lifeline,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            cwd=scratch if copies else None,
            env={**_ONE_THREAD, **os.environ},
            text=True,
            errors="replace",
        )
    if result.returncode in _FINISHED:
        return None
    if result.returncode < 0:
        return f"it was ended by signal {-result.returncode}."
    _, marked, message = ("\n" + result.stderr.strip()).rpartition("\nerror: ")
    message = re.sub(rf"^{re.escape(str(experiment))}:\d+: ", "", message)  # the user never saw that file
    message = message.replace(os.path.join(scratch, inputs.FOLDER), "")
    return " ".join((message if marked else message.rpartition("\n")[2]).split()) or "it gave no reason."
