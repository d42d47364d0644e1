"""Settings become a checked `Setup`. Everything that can be refused is refused here, before the start."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from testbed import codegen, inputs, plan, program, reading, topology
from testbed.engine.core import binding
from testbed.errors import InputError
from testbed.experiment import unused
from testbed.experiment.settings import Settings, flag
from testbed.experiment.setup import RunOptions, Setup
from testbed.faults.resolve import resolve
from testbed.plan import scaling
from testbed.program.paths import as_programmed
from testbed.program.programs import Programs
from testbed.results.run import Run
from testbed.topology import Topology, names
from testbed.usercode import Scripting

DEFAULT_TOPOLOGY = "leafspine"


def load_topology(settings: Settings) -> Topology:
    """The fabric that a run of these settings has."""
    with inputs.recording(inputs.active() or settings.record()):
        return topology.load(settings.run.topo or DEFAULT_TOPOLOGY)


def fabric_to_plan(settings: Settings) -> Topology | None:
    """The fabric that was named or run on. Without one, a plan takes a non-blocking one."""
    return load_topology(settings) if settings.run.topo or settings.repeats else None


def make_plan(settings: Settings) -> plan.Plan:
    """The plan alone. It runs none of the user's Python, and needs no compiler."""
    with inputs.recording(settings.record()):
        _check_unchanged(settings)
        planned = _plan(settings, fabric_to_plan(settings))
        fabric = planned.topology
        own = any(switch.program or switch.entries for switch in fabric.switches)
        if not (own or fabric.program or settings.program.p4 or settings.program.entries):
            return planned
        try:
            programs = program.load(replace(settings.program, controller=None), fabric)
        except InputError as error:
            note = f"warning: paths are taken to be ECMP's, as the program is not ready: {error}"
            return _plan(settings, replace(fabric, notes=(*fabric.notes, note.splitlines()[0])))
        return _routed(settings, planned, programs)


def _plan(settings: Settings, fabric: Topology | None) -> plan.Plan:
    run, transport = settings.run, settings.transport.transport
    options = settings.plan, settings.storage
    return plan.make(
        settings.workload, fabric, *options, transport=transport, seed=run.seed, iterations=run.iterations
    )


def _routed(settings: Settings, planned: plan.Plan, programs: Programs) -> plan.Plan:
    """The plan for the paths that these programs take."""
    if (fabric := as_programmed(planned.topology, programs)) is not planned.topology:
        planned = _plan(settings, fabric)
    return (
        planned if all(each.has_known_paths for each in programs.distinct) else replace(planned, hashed=False)
    )


def read(settings: Settings, record: inputs.Record) -> tuple[plan.Plan, Programs]:
    """All that a run takes from files. `record` gets those files, also when one is refused."""
    with Scripting(record, settings.run.seed, settings.run.hook_limit).applied():
        _check_unchanged(settings)
        settings.transport.check(settings.run.clock)
        planned = _plan(settings, load_topology(settings))
        programs = program.load(settings.program, planned.topology, settings.transport.algorithm)
        return _routed(settings, planned, programs), programs


def _check_unchanged(settings: Settings) -> None:
    """A run that has no copies of its files can be repeated only while they are as they were."""
    if not settings.repeats or (settings.repeats / inputs.NOTE).exists():
        return
    for name, digest in Run(settings.repeats).summary["input_files"].items():
        paths = () if name in settings.anew else settings.paths().get(name, ())
        if paths and digest != inputs.digest(b"".join(reading.read_bytes(Path(path)) for path in paths)):
            raise InputError(
                f"{paths[0]} has changed since {settings.repeats} was run, and that run has no copy of it. "
                f"To use it as it is now, give it with {flag(name)}."
            )


def prepare(settings: Settings, folder: Path) -> Setup:
    """Read, plan, compile and scale. Nothing is written to `folder`."""
    run, record = settings.run, settings.record()
    switch = _choose_switch(run)
    if run.twin and settings.transport.transport == "tcp":
        raise InputError("a twin runs in virtual time, which has RoCE only. Leave out --twin, or TCP.")
    planned, programs = read(settings, record)
    fabric = planned.topology
    if not planned.run_s:
        raise InputError(f"{planned.workload.name} has nothing to send or to compute. Give it more ranks.")
    for link in run.pcap:
        if link.lower() != "all":
            names.links(fabric, link)
    for each in programs.distinct if switch == "embedded" else ():
        codegen.parse(each.json, each.name)
    if run.clock == "virtual":
        binding.core()
        scale = scaling.for_virtual_clock(planned, run.scale, run.slowdown)
    else:
        from testbed.experiment import wall

        wall.check_machine(switch)
        scale = wall.choose_scale(settings, planned, fabric, switch, programs)
    job = plan.lower(planned, scale)
    faults = resolve(settings.faults, fabric, job, planned.run_s)
    with inputs.recording(record):
        job = replace(job, notes=(*job.notes, *unused.in_run(settings, job)))
    return Setup(settings, switch, fabric, programs, planned, job, faults, folder, record)


def _choose_switch(run: RunOptions) -> str:
    if run.clock == "virtual":
        if run.switch == "bmv2":
            raise InputError("BMv2 runs on the wall clock only. Leave out --switch, or use --clock wall.")
        return "embedded"
    from testbed.fabric import bmv2

    return run.switch if run.switch != "auto" else "bmv2" if bmv2.installed() else "embedded"
