"""What --bare does in `shell` and `trace` besides leaving out routes: the work of the tutorials' Makefile."""

from __future__ import annotations

import os
from pathlib import Path

from testbed.base import outputs
from testbed.base.errors import InputError
from testbed.engine.transport.options import ETHERNET_MTU
from testbed.experiment.prepare import Experiment, load_topology
from testbed.experiment.settings import Settings
from testbed.p4.frontend import pairs
from testbed.p4.frontend.output import Output
from testbed.topology import folders

_KEY = "a shell's"  # stamps its pairs, in place of their sources' key


def _exercise(settings: Settings) -> Path | None:
    topo = os.path.expanduser(settings.run.topo or "")
    return folders.exercise_of(Path(topo)) if settings.program.bare and os.path.exists(topo) else None


def with_defaults(settings: Settings) -> Settings:
    """A tutorial's or p4-utils' fabric has its own rates and Ethernet's frames; an exercise, its program."""
    if not settings.program.bare or not load_topology(settings).rates_are_emulated:
        return settings
    usual: dict[str, object] = {"slowdown": 1, "mtu": ETHERNET_MTU}
    if not settings.program.p4 and (exercise := _exercise(settings)):
        usual["p4"] = os.path.relpath(folders.program_in(exercise))
    return settings.replace(**{name: value for name, value in usual.items() if name not in settings.given})


def build(setup: Experiment) -> None:
    """An exercise's controller loads the program from build/, so that must be the one that was asked for."""
    if not (exercise := _exercise(setup.settings)):
        return
    folder, source = exercise / "build", Path(setup.settings.program.p4 or "")
    for earlier in set(folder.glob("*.json")) - {each.json_path for each in setup.programs.distinct}:
        if pairs.key_of(earlier) == _KEY:
            earlier.unlink()
    if source.suffix != ".p4" or any(switch.program for switch in setup.topology.switches):
        return
    own = list(exercise.glob("*.p4"))
    path = folder / f"{(own[0] if len(own) == 1 else source).stem}.json"
    if outputs.is_taken(path) and not pairs.key_of(path):
        raise InputError(
            "has a program that the testbed did not compile. Remove the folder, as make clean does.", folder
        )
    program = setup.programs.distinct[0]
    output = Output(program.json.decode(), program.p4info_text.partition("\n")[2])
    pairs.write(path, _KEY, output, path.with_suffix(".p4.p4info.txtpb"))
    (exercise / "logs").mkdir(exist_ok=True)
