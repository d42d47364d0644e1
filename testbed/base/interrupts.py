"""Keeps Ctrl-C from being lost, or from landing where it would print a traceback."""

from __future__ import annotations

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

_REPEAT_S = 0.01


def interrupt(*_: object) -> NoReturn:
    """A signal handler that acts as Ctrl-C does."""
    raise KeyboardInterrupt


def repeat_lost() -> None:
    """Python drops an interrupt that lands in a finaliser or a fork hook. Raise it again instead."""
    usual = sys.unraisablehook

    def hook(lost: sys.UnraisableHookArgs) -> None:
        if lost.exc_type is KeyboardInterrupt:
            signal.signal(signal.SIGALRM, interrupt)
            signal.setitimer(signal.ITIMER_REAL, _REPEAT_S)
        else:
            usual(lost)

    sys.unraisablehook = hook


@contextmanager
def held_back() -> Iterator[None]:
    """Blocks Ctrl-C. A child that starts meanwhile inherits that, until it calls `ignore`."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def ignore() -> None:
    """For a child whose parent tells it when to stop."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
