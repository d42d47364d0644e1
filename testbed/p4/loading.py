"""Gives each switch its program, entries and telemetry, and checks them before anything starts."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, lru_cache, partial
from pathlib import Path

from testbed.base import locations, reading
from testbed.base.errors import InputError, quote, suggest
from testbed.base.notes import Note, warning
from testbed.p4 import contract, hooks
from testbed.p4.entries.commands import read_commands
from testbed.p4.entries.entry_set import EntrySet
from testbed.p4.entries.runtime_json import read_runtime_json
from testbed.p4.finding import find_program
from testbed.p4.options import ProgramOptions
from testbed.p4.p4info import Objects, P4Info
from testbed.p4.programs import DROP_PORT, Entry, Program, Programs, SwitchProgram, TelemetryKind, Watched
from testbed.topology.graph import Switch, Topology

_ENDINGS_IN_A_FOLDER = ("-runtime.json", "-commands.txt", ".json", ".txt")
_MAX_WATCHED_CELLS = 2**20
_MOST_UNASKED_CELLS = 2**20  # of one array, on all switches together


def load_programs(
    options: ProgramOptions,
    topology: Topology,
    cc: str | None = None,
    transport: str = "roce",
    adds: bool = False,
) -> Programs:
    """A switch's own program comes first, then --p4, then the topology's, then the default."""
    find = cache(partial(find_program, compiler=options.compiler))
    usual = (
        options.p4
        or topology.program
        or ("aggregate" if adds else "uet" if transport == "uet" else "hpcc" if cc == "hpcc" else "fabric")
    )
    own = {switch.name: _own_program(switch, options.p4, topology) for switch in topology.switches}
    chosen = {name: find(program or usual) for name, program in own.items()}
    distinct = list({program.json_path: program for program in chosen.values()}.values())
    notes = [note for each in distinct for note in each.notes]
    if options.p4 and (kept := [name for name, program in own.items() if program]):
        which = "every switch" if len(kept) == len(own) else ", ".join(kept[:8])
        text = f"{options.p4} is not used where the topology gives a program: on {which}."
        notes.append(Note(text) if options.bare else warning(f"--p4 {text}"))
    controller, estimator = (
        Path(os.path.abspath(os.path.expanduser(file))) if file else None
        for file in (options.controller, options.estimator)
    )
    if controller:
        hooks.load(controller)
    if estimator:
        hooks.load_estimator(estimator, controller)
    _check_ports(topology)
    _check_thresholds(options, topology)
    notes += _unused_tuning(options, distinct)
    if cc == "hpcc" and not any(contract.IDENTITY in each.info.tables.by_name for each in distinct):
        notes.append(warning("HPCC needs in-band telemetry, and no program here applies InBandTelemetry."))
    if transport == "uet" and not any(b'"truncate"' in each.json for each in distinct):
        notes.append(
            warning("no program here trims, so UET learns of full queues only by timeouts. See uet.p4.")
        )

    watched = find_watched(options.telemetry, distinct)
    finals = {each.json_path: _finals(each, watched[each.json_path], len(chosen)) for each in distinct}
    files = _entry_files(options.entries, topology)
    read = lru_cache(maxsize=4)(_read_entries)  # switches often share their files
    switches = {}
    for switch in topology.switches:
        program = chosen[switch.name]
        listed = [Path(file) for file in switch.entries if not _is_for_another_program(Path(file), program)]
        if len(listed) < len(switch.entries):
            routes = "none" if options.bare else "generated routes"
            notes.append(
                Note(f"The topology's entries are for another program, so {program.name} gets {routes}.")
            )
        entries, updates = read((*listed, *files[switch.name]), program.info)
        notes += entries.notes
        table = contract.routing_table(program.info)
        generate_routes = table is not None and not (options.bare or entries.entries_of(table))
        if table is None and not (listed or files[switch.name] or controller or options.bare):
            _check_needs_no_entries(program, switch)
        if generate_routes and program.level == 2:
            _check_room(program, topology)
        switches[switch.name] = SwitchProgram(
            program,
            updates,
            tuple(entries.register_writes),
            generate_routes,
            watched[program.json_path],
            tuple(entries.queue_settings),
            finals[program.json_path],
        )
    return Programs(switches, options, controller, tuple(dict.fromkeys(notes)), estimator)


def _own_program(switch: Switch, p4: str | None, topology: Topology) -> str | None:
    """An exercise's topology names the program that students write, so one of that name takes its place."""
    is_exercise = topology.rates_are_emulated
    return None if is_exercise and p4 and Path(p4).stem == Path(switch.program or "").stem else switch.program


def _entry_files(paths: Iterable[str], topology: Topology) -> dict[str, list[Path]]:
    files: dict[str, list[Path]] = {name: [] for name in topology.switch}
    for path in (Path(os.path.expanduser(text)) for text in paths):
        if not os.path.isdir(path):
            for listed in files.values():
                listed.append(path)
            continue
        named = {path / f"{name}{ending}": name for name in files for ending in _ENDINGS_IN_A_FOLDER}
        present = list(filter(os.path.isfile, named))
        if not present:
            example = topology.switches[0].name
            raise InputError(
                f"has no file for a switch, such as {example}-runtime.json or -commands.txt.", path
            )
        for file in present:
            files[named[file]].append(file)
    return files


def _read_entries(files: Iterable[Path], info: P4Info) -> tuple[EntrySet, tuple[Entry, ...]]:
    entries = EntrySet(info)
    for file in files:
        is_json = reading.looks_like_json(reading.read_text(file), "{[")
        (read_runtime_json if is_json else read_commands)(file, entries)
    return entries, entries.updates()


def _is_for_another_program(file: Path, program: Program) -> bool:
    """A tutorial's topology names that tutorial's entries, but it is a good fabric for our includes too."""
    if program.level != 1 or program.info.tables.matching(contract.TUTORIAL_TABLE):
        return False
    text = reading.read_text(file)
    names_a_build = '"bmv2_json"' in text and "testbed." not in text
    return contract.TUTORIAL_TABLE in text or (
        names_a_build and program.name in locations.presets("p4src", ".p4")
    )


def _check_needs_no_entries(program: Program, switch: Switch) -> None:
    tables = [
        table.preamble.name
        for table in program.info.tables
        if table.match_fields and not table.is_const_table and not table.preamble.name.startswith("testbed.")
    ]
    if tables:
        raise InputError(
            f"{program.name} would run on {switch.name} with empty tables: {', '.join(tables[:4])}. Either:\n"
            "  - #include <testbed.p4> and apply Route, for multipath routes;\n"
            "  - have the tutorials' ipv4_lpm and ipv4_forward(dstAddr, port), for single paths;\n"
            "  - or give --entries or --controller. An empty file of entries says that it needs none."
        )


def _check_room(program: Program, topology: Topology) -> None:
    table = contract.routing_table(program.info)
    if table is not None and 0 < table.size < len(topology.hosts):
        raise InputError(
            f"{table.preamble.name} holds {table.size:,} entries, and {topology.name} has "
            f"{len(topology.hosts):,} hosts to route to. Raise the table's size.",
            program.name,
        )


def _check_ports(topology: Topology) -> None:
    for name in topology.switch:
        if (highest := max(topology.ports[name])) >= DROP_PORT:
            raise InputError(f"{name} has a port {highest}, and v1model's ports end at {DROP_PORT - 1}.")


def _unused_tuning(options: ProgramOptions, programs: list[Program]) -> Iterator[Note]:
    """Not errors, since a sweep may keep such a setting while it varies the program."""
    needs = {
        "--ecn-min": (options.ecn_min, contract.ECN_PROFILE, "applies MarkCongestion"),
        "--ecn-max": (options.ecn_max, contract.ECN_PROFILE, "applies MarkCongestion"),
        "--ecn-probability": (options.ecn_probability, contract.ECN_PROFILE, "applies MarkCongestion"),
        "--flowlet-gap": (
            options.flowlet_gap,
            contract.FLOWLET_GAP,
            "switches flowlets, such as --p4 flowlet",
        ),
    }
    for flag, (value, table, what) in needs.items():
        if value is not None and not any(table in program.info.tables.by_name for program in programs):
            yield warning(f"{flag} has no effect on {programs[0].name}. It needs a program that {what}.")


def _check_thresholds(options: ProgramOptions, topology: Topology) -> None:
    if options.ecn_min and options.ecn_max:
        for port in {(link.buffer_bytes, link.rate_bps) for link in topology.links}:
            if options.ecn_min.share_of(*port) > options.ecn_max.share_of(*port):
                raise InputError("--ecn-min is above --ecn-max. Swap them.")


def find_watched(names: Iterable[str], programs: list[Program]) -> Mapping[Path, tuple[Watched, ...]]:
    """What --telemetry names in each program, by its `json_path`."""
    found: dict[Path, dict[Watched, None]] = {program.json_path: {} for program in programs}
    for name in (part.strip() for listed in names for part in listed.split(",")):
        matches = {program.json_path: list(_matching(program.info, name)) for program in programs}
        if not any(matches.values()):
            known = [
                full for each in programs for kind in _kinds(each.info).values() for full in kind.by_name
            ]
            short = suggest(name, [full.rpartition(".")[2] for full in known])
            raise InputError(
                f"--telemetry: {programs[0].name} has no counter, register or digest {quote(name)}.{short}"
            )
        for path, objects in matches.items():
            if len(objects) > 1:
                choices = " or ".join(each.name for each in objects)
                raise InputError(f"--telemetry: {quote(name)} could be {choices}. Write its full name.")
            found[path].update(dict.fromkeys(objects))
    return {path: tuple(objects) for path, objects in found.items()}


def _finals(program: Program, watched: tuple[Watched, ...], switches: int) -> tuple[Watched, ...]:
    """What the user named, and the program's own arrays where they are quick to read."""
    every = (
        Watched(kind, name) for kind, objects in _kinds(program.info).items() for name in objects.by_name
    )
    own = (each for each in every if not each.name.startswith("testbed."))
    wide = {r.preamble.name for r in program.info.registers if r.type_spec.bitstring.bit.bitwidth > 128}
    small = (
        each
        for each in own
        if program.cells(each) * switches <= _MOST_UNASKED_CELLS and each.name not in wide
    )
    return tuple(each for each in dict.fromkeys((*watched, *small)) if each.kind != "digest")


def _matching(info: P4Info, name: str) -> Iterator[Watched]:
    for kind, objects in _kinds(info).items():
        for each in objects.matching(name):
            if getattr(each, "size", 0) > _MAX_WATCHED_CELLS:
                raise InputError(
                    f"--telemetry: {quote(name)} has over {_MAX_WATCHED_CELLS:,} cells, the limit."
                )
            yield Watched(kind, each.preamble.name)


def _kinds(info: P4Info) -> dict[TelemetryKind, Objects]:
    return {
        "counter": info.counters,
        "direct_counter": info.direct_counters,
        "register": info.registers,
        "digest": info.digests,
    }
