"""Opens a run folder: all that is known before the run."""

from __future__ import annotations

import dataclasses
import platform
from collections.abc import Mapping, Sequence
from pathlib import Path

from testbed.analysis import verdict
from testbed.analysis.summary import totals
from testbed.base import inputs
from testbed.base.version import VERSION
from testbed.experiment.prepare import Experiment
from testbed.plan import document
from testbed.runfolder import files, outline
from testbed.runfolder.files import Json
from testbed.runfolder.records import Outcome


def begin(setup: Experiment, no_twin: str | None = None) -> outline.Outline:
    """Write all that is known before the run, with a summary that is marked incomplete."""
    folder, job, settings = setup.folder, setup.job, setup.settings.originals()
    plan = document.describe(setup.plan)
    known = {
        "model": plan["model"]["name"],
        "topology": setup.topology.name,
        "switch": setup.switch,
        "clock": settings.run.clock,
        "threads": setup.threads if settings.run.clock == "virtual" else None,
        "transport": settings.transport.transport,
        "pfc": settings.transport.pfc,
        "seed": settings.run.seed,
        "scale": job.scale.to_json(),
        "iterations": job.iterations,
        "predicted_iteration_s": plan["predicted"]["iteration_s"],
        "settings": dict(settings.given),
        "command": settings.command(),
        "programs": sorted({program.digest for program in setup.programs.distinct}),
        "compiler": "+".join(setup.programs.compilers),
        **_files_read(folder, setup.settings.portable().paths()),
        "versions": {"testbed": VERSION, "python": platform.python_version()},
    }
    before = {
        "known": known,
        "hashed": setup.plan.hashed,
        "no_twin": no_twin,
        "finals": _finals(setup),
        "fault_links": {
            fault.text: [(link.a, link.a_port) for link in fault.links] for fault in setup.faults
        },
        "findings": [dataclasses.asdict(finding) for finding in verdict.check_grain(job)],
        "notes": [*plan["notes"], *map(str, (*job.notes, *setup.programs.notes))],
    }
    nothing_yet = {
        "complete": False,
        "verdict": verdict.judge([verdict.unfinished(None)], job.scale),
        "twin": None,
        "iteration_s": None,
        "bytes": {"planned": job.planned_bytes, "delivered": 0},
        **totals(dataclasses.asdict(Outcome())),
        "retransmits": 0,
        "wall_s": None,
    }
    files.write_json(folder / files.SUMMARY, files.plain({**nothing_yet, **known}), indent=2)
    files.write_text(folder / files.EXPERIMENT, setup.settings.portable().originals().to_yaml())
    files.write_json(folder / files.PLAN, plan)
    files.write_topology(folder / files.TOPOLOGY, setup.topology)
    outlined = outline.write(folder, job, setup.topology, setup.arrivals)
    files.write_json(folder / files.SETUP, files.plain(before))
    return outlined


def _finals(setup: Experiment) -> Json:
    """The registers and counters whose last values the run keeps: their kinds and sizes."""
    found: Json = {}
    for switch, given in setup.programs.switches.items():
        for each in given.finals if setup.options.clock == "virtual" else given.watched:
            if each.kind != "digest":
                sizes = found.setdefault(each.name, {"kind": each.kind, "sizes": {}})["sizes"]
                sizes[switch] = given.program.cells(each)
    return found


def _files_read(folder: Path, named: Mapping[str, Sequence[str]]) -> Json:
    """The hash of each file that the run read, and of those that each setting names."""
    by_setting = {}
    for name, paths in named.items():
        if copies := [copy for path in paths if (copy := inputs.copy_in(folder, path)) and copy.is_file()]:
            by_setting[name] = inputs.digest(b"".join(copy.read_bytes() for copy in copies))
    return {"input_files": by_setting, "inputs": files.read_json(folder / inputs.NOTE)["files"]}
