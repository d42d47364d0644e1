"""Settings become a checked `Experiment`. All that can be refused is refused here, before the start."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from testbed import topology
from testbed.base import inputs, reading
from testbed.base.errors import InputError
from testbed.base.notes import Note, warning
from testbed.base.usercode import Scripting
from testbed.driver import sampling
from testbed.driver.setup import RunOptions, Setup
from testbed.engine.net import pools
from testbed.experiment import idle_settings
from testbed.experiment.settings import Settings, flag
from testbed.job import Arrivals, Job
from testbed.p4 import cgen
from testbed.p4.entries.trees import with_trees
from testbed.p4.loading import load_programs
from testbed.p4.paths import as_programmed
from testbed.p4.programs import Programs
from testbed.plan import planning
from testbed.plan.lower import arrivals
from testbed.plan.lower.lowering import lower
from testbed.plan.planning import Plan
from testbed.runfolder.run import Run
from testbed.runner.faults.resolve import resolve
from testbed.runner.faults.spec import parse_fault
from testbed.scaling import TRUE_SIZE
from testbed.topology import Topology, names, servers, tutorials

if TYPE_CHECKING:
    from testbed.live.servers.survey import Survey

DEFAULT_TOPOLOGY = "leafspine"

Say = Callable[[str], None]  # is told what is about to be done to real servers


@dataclass(frozen=True)
class Experiment(Setup):
    """A set-up, with the settings that it came from."""

    settings: Settings
    arrivals: Arrivals | None = None  # the open-loop flows, also where the job has them as steps
    survey: Survey | None = None  # of real servers


def driver_of(run: RunOptions) -> ModuleType:
    """`live.launch` or `virtual.launch`. Mininet and gRPC would add 0.2 s to every run in virtual time."""
    package = "live.servers" if run.on_servers else "live" if run.clock == "wall" else "virtual"
    return importlib.import_module(f"testbed.{package}.launch")


def load_topology(settings: Settings) -> Topology:
    """The fabric that a run of these settings has."""
    with inputs.recording(inputs.active() or settings.record()):
        fabric, file = topology.load(settings.run.topo or DEFAULT_TOPOLOGY), settings.run.servers
        if settings.program.bare and fabric.rates_are_emulated:
            fabric = tutorials.with_frames_of(fabric, settings.transport.wire.frame_bytes)
        return servers.addressed(fabric, servers.read(file, fabric)) if file else fabric


def fabric_to_plan(settings: Settings) -> Topology | None:
    """The fabric that was named or run on. Without one, a plan takes a non-blocking one."""
    return load_topology(settings) if settings.run.topo or settings.repeats else None


def make_plan(settings: Settings) -> Plan:
    """The plan alone. It runs none of the user's Python."""
    with inputs.recording(settings.record()):
        _check_unchanged(settings)
        planned = _plan(settings, fabric_to_plan(settings))
        fabric = planned.topology
        own = any(switch.program or switch.entries for switch in fabric.switches)
        if not (own or fabric.program or settings.program.p4 or settings.program.entries):
            return planned
        try:
            programs = load_programs(replace(settings.program, controller=None, estimator=None), fabric)
        except InputError as error:
            reason = str(error).splitlines()[0]
            note = warning(f"paths are taken to be ECMP's, as the program is not ready: {reason}")
            return _plan(settings, replace(fabric, notes=(*fabric.notes, note)))
        return _routed(settings, planned, programs)


def _plan(settings: Settings, fabric: Topology | None) -> Plan:
    run, transport = settings.run, settings.transport
    options = settings.plan, settings.storage
    return planning.make(
        *(settings.workload, fabric, *options),
        wire=transport.wire,
        seed=run.seed,
        iterations=run.iterations,
        hashed=transport.paths == "ecmp",
    )


def _routed(settings: Settings, planned: Plan, programs: Programs) -> Plan:
    """The plan for the paths that these programs take."""
    if (fabric := as_programmed(planned.topology, programs)) is not planned.topology:
        planned = _plan(settings, fabric)
    return (
        planned if all(each.has_known_paths for each in programs.distinct) else replace(planned, hashed=False)
    )


def read(settings: Settings, record: inputs.Record) -> tuple[Plan, Programs]:
    """All that a run takes from files. `record` gets those files, also when one is refused."""
    with Scripting(record, settings.run.seed, settings.run.hook_limit).applied():
        _check_unchanged(settings)
        settings.transport.check(settings.run.clock)
        planned = _plan(settings, load_topology(settings))
        transport = settings.transport
        if (adds := bool(planned.problem.network.trees)) and transport.transport == "tcp":
            raise InputError("--algorithm in-network needs the hosts of --transport roce or uet.")
        if adds and settings.run.on_servers:
            raise InputError("--algorithm in-network does not run on real servers. Leave out --servers.")
        options = settings.program
        if settings.run.on_servers and not settings.run.write_switches:  # the switches' own programs have it
            options = replace(options, telemetry=())
        programs = load_programs(options, planned.topology, transport.algorithm, transport.transport, adds)
        programs = replace(programs, options=settings.program)
        return _routed(settings, planned, programs), programs


def _check_unchanged(settings: Settings) -> None:
    """A run that has no copies of its files can be repeated only while they are as they were."""
    if not settings.repeats or (settings.repeats / inputs.NOTE).exists():
        return
    with inputs.recording(None):
        digests = Run(settings.repeats).summary["input_files"]
    for name, digest in digests.items():
        paths = () if name in settings.anew else settings.paths().get(name, ())
        if paths and digest != inputs.digest(b"".join(reading.read_bytes(Path(path)) for path in paths)):
            raise InputError(
                f"{paths[0]} has changed since {settings.repeats} was run, and that run has no copy of it. "
                f"To use it as it is now, give it with {flag(name)}."
            )


def _beyond_bmv2(settings: Settings, fabric: Topology) -> list[Note]:
    """Why `--switch auto` takes the embedded switch on the wall clock, even where BMv2 is installed."""
    if settings.transport.pfc:
        reason = "BMv2 cannot pause a port, which --pfc needs"
    elif any(switch.shared_buffer_bytes for switch in fabric.switches):
        reason = "BMv2 cannot share a buffer, as the topology's shared_buffer asks"
    else:
        return []
    if settings.run.switch == "bmv2":
        raise InputError(f"{reason}. Use --switch embedded, or --clock virtual.")
    is_chosen = settings.run.switch == "auto" and settings.run.clock == "wall"
    return [Note(f"This runs on the embedded switch: {reason}.")] if is_chosen else []


def _survey(settings: Settings, planned: Plan, programs: Programs, say: Say | None) -> Survey:
    from testbed.live.servers import survey  # see driver_of

    faults = *map(parse_fault, planned.topology.faults), *settings.faults.fault
    survey.check(settings.run, settings.transport, faults)
    survey.check_fabric(settings.run, planned, programs)
    if say:
        say(survey.notice(settings.run))
    return survey.take(settings.run, planned, programs)


def _refuse_shrunk_pools(job: Job) -> None:
    """Shrinking leaves fewer packets in a round trip, and as many slots."""
    for tree in job.trees if job.scale.shrunk else ():
        if tree.slots < tree.least_slots:
            raise InputError(
                f"tree {tree.number} has {tree.slots:,} slots and needs {tree.least_slots:,} to fill its "
                "links, which a shrunk run would hide. Use --clock virtual --scale 1, or more --slots."
            )


def prepare(
    settings: Settings, folder: Path, driver: ModuleType | None = None, say: Say | None = None
) -> Experiment:
    """Read, plan, compile and scale, by default for the clock's driver. Nothing is written to `folder`."""
    run, record = settings.run, settings.record()
    on_servers, driver = run.on_servers and not driver, driver or driver_of(run)
    if run.twin and settings.transport.transport == "tcp":
        raise InputError("a twin runs in virtual time, which has no TCP. Leave out --twin, or TCP.")
    planned, programs = read(settings, record)
    fabric = planned.topology
    notes = [] if on_servers else _beyond_bmv2(settings, fabric)
    switch = "outside" if on_servers else driver.choose_switch("embedded" if notes else run.switch)
    frame_bytes = planned.wire.frame_bytes
    pools.make(fabric, TRUE_SIZE.links(fabric, frame_bytes), frame_bytes, settings.transport.pfc)
    if not planned.run_s:
        raise InputError(f"{planned.workload.name} has nothing to send or to compute. Give it more ranks.")
    for link in run.pcap:
        if link.lower() != "all":
            names.links(fabric, link)
    for each in programs.distinct if switch == "embedded" else ():
        cgen.parse(each.json, each.name)
    with inputs.recording(record):
        survey = _survey(settings, planned, programs, say) if on_servers else None
    scale = survey.scale if survey else driver.choose_scale(run, planned, switch, programs)
    job = lower(planned, scale)
    _refuse_shrunk_pools(job)
    faults, open_loop = resolve(settings.faults, fabric, job, planned.run_s), job.arrivals
    if job.trees and switch == "bmv2":
        job = replace(job, trees=tuple(replace(tree, sends_zeros=True) for tree in job.trees))
    programs = with_trees(programs, job.trees)
    if job.trees and any(fault.kind == "fail" for fault in faults):
        raise InputError("a tree cannot start again after a failed server. Leave out the fail fault.")
    sampling.resolve(run.sample, fabric, planned.run_s)
    if open_loop and run.clock == "wall":
        if any(fault.kind == "fail" for fault in faults):
            raise InputError(
                "on the wall clock, a failed server would repeat its flows. Use --clock virtual."
            )
        job = arrivals.as_steps(job)
    with inputs.recording(record):
        job = replace(job, notes=(*job.notes, *notes, *idle_settings.in_run(settings, job)))
    return Experiment(
        *(run, settings.transport, switch, fabric, programs, planned, job, faults, folder, record),
        settings=settings,
        arrivals=open_loop,
        survey=survey,
    )
