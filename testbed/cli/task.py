"""The command as a sweep starts it: it is interrupted when its standard input closes."""

import os
import signal
import threading

from testbed.base import interrupts
from testbed.cli import main as command


def _follow(lifeline: int) -> None:
    os.read(lifeline, 1)
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> int:
    # Ctrl-C comes through the lifeline, so that the run is interrupted once and can tidy up.
    interrupts.ignore()
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    threading.Thread(target=_follow, args=[lifeline], daemon=True).start()
    return command.main()
