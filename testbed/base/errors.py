"""The errors that users see: a message and an exit code, never a traceback."""

from __future__ import annotations

import difflib
import os
from collections.abc import Iterable


class Error(Exception):
    """Base of every error that is meant for the user."""

    exit_code = 1

    def __init__(self, message: str, place: str | os.PathLike[str] = "") -> None:
        """`place` is the file at fault, with any line or key: "lab.yaml:14"."""
        super().__init__(message)
        self.message, self.place = message, os.fspath(place)

    def __str__(self) -> str:
        return f"{self.place}: {self.message}" if self.place else self.message


class InputError(Error):
    """A file, a flag or the machine's set-up is wrong, and nothing was started."""

    exit_code = 2


class RunError(Error):
    """A run started and could not finish."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to a message: the nearest choice, or else the first few."""
    known = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.lower()[:100], known, n=1)
    if nearest:
        return f' Did you mean "{known[nearest[0]]}"?'
    if not known:
        return ""
    shown = list(known.values())
    return f" Use one of: {', '.join(shown[:16])}{', ...' if len(shown) > 16 else '.'}"


def quote(value: object) -> str:
    """A user's value for a message: in quotes, short, and with control characters escaped."""
    text = str(value)
    if len(text) > 80:
        text = text[:77] + "..."
    return '"' + "".join(c if c.isprintable() else repr(c)[1:-1] for c in text) + '"'
