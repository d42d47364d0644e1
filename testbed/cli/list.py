"""Show the bundled topologies, models, P4 programs and examples."""

from __future__ import annotations

import argparse
import re
from pathlib import Path

from testbed.base import locations, terminal
from testbed.workload import micro
from testbed.workload.flows import sizes
from testbed.workload.gpus import GPUS
from testbed.workload.model_file import ALIASES

_FOLDERS = {
    "Topologies (--topo)": ("topologies", ".yaml"),
    "Models (--model)": ("workloads", ".yaml"),
    "P4 programs (--p4)": ("p4src", ".p4"),
}


def configure(parser: argparse.ArgumentParser) -> None:
    """This command has no flags."""


def run(args: argparse.Namespace) -> int:
    """Print each preset with the first sentence of its file."""
    for title, (folder, suffix) in _FOLDERS.items():
        rows = []
        for name, path in locations.presets(folder, suffix).items():
            aliases = ", ".join(alias for alias, preset in ALIASES.items() if preset == name)
            rows.append((f"  {name}", _first_sentence(path) + (f" Also: {aliases}." if aliases else "")))
        print(f"{title}\n{terminal.columns(rows)}\n")
    others = {
        "Micro-workloads (--model)": ", ".join(micro.NAMES),
        "Flow sizes (--model flows --sizes)": ", ".join(sizes.BUNDLED),
        "GPUs (--gpu)": ", ".join(GPUS),
        "Examples": str(locations.bundled("examples")),
    }
    print(terminal.columns(others.items()))
    return 0


def _first_sentence(path: Path) -> str:
    comment = re.match(r"(?:(?:#|/\*| \*).*\n)*", path.read_text(encoding="utf-8"))
    text = " ".join(line.strip("#/* ") for line in comment[0].splitlines()) if comment else ""
    return re.split(r"\.(?: |$)|: ", text)[0] + "."
