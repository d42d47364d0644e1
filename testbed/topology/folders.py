"""Finds the topology of a project's folder, as the project's own tool does."""

from __future__ import annotations

import os
import re
from pathlib import Path

from testbed.base import reading
from testbed.base.errors import InputError
from testbed.topology import values

_MAKE_VARIABLE = re.compile(r"^TOPO[ \t]*[:?]?=[ \t]*([^\s#$]+)[ \t]*(?:#.*)?$", re.MULTILINE)


def topology_in(folder: Path) -> Path:
    """p4-utils' file, the one that a tutorial's Makefile names, or the only topology.json here or below."""
    # This comes first, because p4-utils writes a topology.json of its own when it runs.
    if os.path.isfile(folder / "p4app.json"):
        return folder / "p4app.json"
    makefile = folder / "Makefile"
    if os.path.isfile(makefile) and (named := _MAKE_VARIABLE.findall(reading.read_text(makefile))):
        return Path(values.existing(reading.Node(named[-1], f"{makefile}: TOPO"), makefile))
    if os.path.isfile(folder / "topology.json"):
        return folder / "topology.json"
    below = sorted(folder.glob("*/topology.json"))
    if len(below) > 1:
        raise InputError(f"holds several topologies, such as {below[0]} and {below[1]}. Name one.", folder)
    if not below:
        raise InputError("is a folder with no topology.json or p4app.json. Name the file.", folder)
    return below[0]
