"""A lab: a folder whose check.py names the answer's file, draws the cases and judges the goals."""

from __future__ import annotations

import os
import runpy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from testbed.base import locations, usercode
from testbed.base.errors import InputError, quote, suggest

CHECK = "check.py"
COLUMNS = ("folder", "points", "out_of", "error")  # of the marks, before those of the goals


@dataclass(frozen=True)
class Lab:
    """See "Writing a lab" in docs/teaching.md."""

    folder: Path
    answer: str
    draw: Callable[..., Any]  # (bench, random) → the cases
    goals: Mapping[str, Callable[..., tuple[bool, str]]]  # (trial, cases) → whether it is met, and why


def find(name: str) -> Path:
    """The folder that a path, or a bundled lab's number or name, means."""
    path = Path(name).expanduser()
    path = path.parent if path.name == CHECK else path
    if os.path.isfile(path / CHECK):
        return path.resolve()
    bundled = {
        check.parent.name: check.parent for check in sorted(locations.bundled("labs").glob(f"*/{CHECK}"))
    }
    for own, folder in bundled.items():
        if locations.plain(name).removeprefix("lab") in map(locations.plain, (own, *own.split("-", 1))):
            return folder
    hint = suggest(name, bundled) if bundled else " pip installs no labs, so name its folder in a checkout."
    raise InputError(f"{quote(name)} is not a lab: a folder with a {CHECK}.{hint}")


def load(folder: Path) -> Lab:
    """Run a lab's check.py, which is the teacher's own code."""
    path = folder / CHECK
    try:
        names = runpy.run_path(str(path))
    except Exception as error:
        raise InputError(*usercode.explain(error, path)) from None
    for name in "ANSWER", "draw", "GOALS":
        if not names.get(name):
            raise InputError(f'has no {name}. See "Writing a lab" in docs/teaching.md.', path)
    goals = {goal.__name__: goal for goal in names["GOALS"]}
    if len(goals.keys() - COLUMNS) < len(names["GOALS"]):
        raise InputError(f"each goal needs a name of its own, other than {', '.join(COLUMNS)}.", path)
    return Lab(folder, names["ANSWER"], names["draw"], goals)
