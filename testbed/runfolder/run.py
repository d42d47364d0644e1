"""A run folder, for notebooks and for the report."""

from __future__ import annotations

import os
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from testbed.base.errors import InputError, quote, suggest
from testbed.runfolder import files, tables
from testbed.scaling import Scale
from testbed.topology.graph import Topology


class Run:
    """The results in one run folder.

    >>> run = testbed.load("runs/first")
    >>> run.verdict, run.iteration_s
    >>> pandas.DataFrame(run.table("ports"))
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser()
        if not os.path.isfile(self.folder / files.SUMMARY):
            absent = "it is a file" if os.path.isfile(self.folder) else "there is no such folder"
            problem = f"it has no {files.SUMMARY}" if os.path.isdir(self.folder) else absent
            raise InputError(f"is not a run folder: {problem}. Give the --out of a run.", self.folder)
        self.summary: files.Json = files.read_json(self.folder / files.SUMMARY)
        """The content of summary.json."""
        with files.interpreting(self.folder / files.SUMMARY):
            self.verdict: str = self.summary["verdict"]["level"]
            """`faithful`, `degraded` or `invalid`."""
            self.complete: bool = self.summary["complete"]
            """Whether the job ran to its end."""
            self.iteration_s: float | None = self.summary["iteration_s"]
            """The mean real time of an iteration; None if none finished."""

    @property
    def scale(self) -> Scale:
        """Converts the emulated amounts in its tables."""
        return Scale.of(self.summary)

    @property
    def shrunk(self) -> bool:
        """Whether bytes were divided, so that nothing of its queues is the real network's."""
        return self.scale.shrunk

    @property
    def is_of_flows(self) -> bool:
        """Whether its main job is open-loop flows."""
        return "flows" in self.plan

    @cached_property
    def twin(self) -> Run | None:
        """The same experiment at true size in virtual time, if it was run."""
        return Run(self.folder / self.summary["twin"]) if self.summary.get("twin") else None

    @property
    def at_true_size(self) -> Run:
        """Its twin if it has one, and else itself."""
        return self.twin or self

    @cached_property
    def plan(self) -> files.Json:
        """What `testbed plan --json` gives for this experiment."""
        return files.read_json(self.folder / files.PLAN)

    @cached_property
    def topology(self) -> Topology:
        """The fabric that the job ran on."""
        return files.read_topology(self.folder / files.TOPOLOGY)

    def table(self, name: str) -> tables.Columns:
        """One CSV file, such as `ports` or `flows`, as a NumPy array for each column."""
        table = tables.PUBLIC.get(name.lower().removesuffix(".csv"))
        if table is None:
            raise InputError(f"a run has no table {quote(name)}.{suggest(name, tables.PUBLIC)}")
        return tables.read(self.folder, table)

    def final(self, name: str) -> dict[str, Any]:
        """A register or a counter as the run left it, on each switch.

        A register is an array. A counter's cells have the fields `packets` and `bytes`, and those of a direct
        counter go by their entries' keys.
        """
        kept = files.read_json(self.folder / files.SETUP).get("finals", {})
        matches = [name] if name in kept else [full for full in kept if full.endswith(f".{name}")]
        if len(matches) > 1:
            raise InputError(f"{quote(name)} could be {' or '.join(matches)}. Write its full name.")
        if not matches:
            hint = suggest(name, [full.rpartition(".")[2] for full in kept])
            raise InputError(f"this run kept no {quote(name)}. To keep it, name it with --telemetry.{hint}")
        if not self.complete:
            raise InputError("is incomplete, and has no final values.", self.folder)
        kind, sizes = kept[matches[0]]["kind"], kept[matches[0]]["sizes"]
        cell = np.dtype(object if kind == "register" else [("packets", np.int64), ("bytes", np.int64)])
        values: dict[str, Any] = {node: np.zeros(size, cell) if size else {} for node, size in sizes.items()}
        for chunk in tables.chunks(
            self.folder, tables.FINAL if self.summary["clock"] == "virtual" else tables.TELEMETRY
        ):
            for row in tables.rows(
                tables.select(chunk, (chunk["name"] == matches[0]) & (chunk["kind"] == kind))
            ):
                own = values[row["node"]]
                if kind == "register":
                    own[int(row["key"])] = row["value"]
                elif kind == "counter":
                    own[int(row["key"])][row["field"]] = row["value"]
                else:
                    own.setdefault(row["key"], {"packets": 0, "bytes": 0})[row["field"]] = row["value"]
        if kind == "register" and all(max(own) < 2**63 for own in values.values()):
            return {node: own.astype(np.int64) for node, own in values.items()}
        return values

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r}, verdict={self.verdict!r}, iteration_s={self.iteration_s!r})"


def is_summed_up(run: Run) -> bool:
    """False for a run that is still going, or was killed before `finish`: it has only its records."""
    return "duration_s" in run.summary
