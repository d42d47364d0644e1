"""Finds the topology of a project's folder, as the project's own tool does."""

from __future__ import annotations

import os
import re
from pathlib import Path

from testbed.base import reading
from testbed.base.errors import InputError
from testbed.topology import values


def _made_with(folder: Path, pattern: str) -> list[str]:
    """What matches in the lines of a folder's Makefile."""
    text = reading.read_text(folder / "Makefile") if os.path.isfile(folder / "Makefile") else ""
    return re.findall(rf"^{pattern}[ \t]*(?:#.*)?$", text, re.MULTILINE)


def _variable(folder: Path, name: str) -> Path | None:
    """The file that a variable of a folder's Makefile names."""
    if not (named := _made_with(folder, rf"{name}[ \t]*[:?]?=[ \t]*([^\s#$]+)")):
        return None
    makefile = folder / "Makefile"
    return Path(values.existing(reading.Node(named[-1], f"{makefile}: {name}"), makefile))


def topology_in(folder: Path) -> Path:
    """p4-utils' file, the one that a tutorial's Makefile names, or the only topology.json here or below."""
    # This comes first, because p4-utils writes a topology.json of its own when it runs.
    if os.path.isfile(folder / "p4app.json"):
        return folder / "p4app.json"
    if named := _variable(folder, "TOPO"):
        return named
    if os.path.isfile(folder / "topology.json"):
        return folder / "topology.json"
    below = sorted(folder.glob("*/topology.json"))
    if len(below) > 1:
        raise InputError(f"holds several topologies, such as {below[0]} and {below[1]}. Name one.", folder)
    if not below:
        raise InputError("is a folder with no topology.json or p4app.json. Name the file.", folder)
    return below[0]


def exercise_of(topology: Path) -> Path | None:
    """The folder of the tutorials' exercise that a topology, or a folder with one, belongs to."""
    near = topology.resolve(), *topology.resolve().parents[:2]
    return next((folder for folder in near if _made_with(folder, r"include .*utils/Makefile")), None)


def program_in(exercise: Path) -> Path:
    """The program that an exercise's `make run` gives the switches."""
    if named := _variable(exercise, "DEFAULT_PROG"):
        return named
    if len(programs := list(exercise.glob("*.p4"))) != 1:
        raise InputError(f"has {len(programs)} .p4 files. Name the program with --p4.", exercise)
    return programs[0]
