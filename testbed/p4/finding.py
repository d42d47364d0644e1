"""A name or a path becomes a compiled, checked program."""

from __future__ import annotations

import hashlib
import json
import os
from dataclasses import replace
from pathlib import Path

from testbed.base import inputs, locations, reading
from testbed.base.errors import InputError
from testbed.base.notes import Note, warning
from testbed.p4 import contract
from testbed.p4.frontend import compilers, p4c, pairs
from testbed.p4.frontend.output import EMBEDDED_MARK
from testbed.p4.frontend.sources import Sources, read_sources
from testbed.p4.p4info import P4Info
from testbed.p4.programs import Program

_V1MODEL_PIPELINES = {"ingress", "egress"}
_KEPT = ".compiled.json"  # beside a run's copy of the source
# The keys of the bundled programs' sources, as they come.
AS_BUNDLED = {
    "aggregate": "020037a867b34cd627b562d4a81bb51c",
    "fabric": "37301d52623dddb2936cba1f780ab444",
    "flowlet": "55eb05928809144e1f9d96e72f1eb0d0",
    "hpcc": "b0858f8d43f0905791a9dfa79216d3d4",
    "spray": "86de3021e57aaf55ee8345a6938f0ba7",
    "uet": "23a994227d4676d8b3b020daa3f7e7dd",
}


def find_program(name_or_path: str, compiler: str = "auto") -> Program:
    """Compiles only if neither a run's copies nor the cache has the result."""
    path = locations.find("P4 program", _source_of_unbuilt(name_or_path), "p4src", ".p4")
    name = path.stem if inputs.is_bundled(path, "p4src") else path.name
    if path.suffix.lower() == ".json" or reading.looks_like_json(reading.read_text(path)):
        return _read_pair(name, path, _staleness(path))
    sources = read_sources(path)
    with inputs.recording(None):
        program = _compiled(name, sources, compiler)
        texts = program.json_path.read_text("utf-8"), program.p4info_text.partition("\n")[2]
    # The copy of the source gets its pair, so that a repeat runs the very same program.
    for file, text in zip(
        pairs.files_of(path.with_suffix(_KEPT)), pairs.stamped(sources.key, *texts), strict=True
    ):
        inputs.keep(file, text.encode())
    return replace(program, is_default=name == "fabric" and sources.key == AS_BUNDLED[name])


def _compiled(name: str, sources: Sources, asked: str) -> Program:
    kept = sources.path.with_suffix(_KEPT)
    if pairs.is_fresh(kept, sources.key) and asked in ("auto", (program := _read_pair(name, kept)).compiler):
        return program
    # The bundled programs are tested with both compilers, and p4c takes seconds.
    is_tested = asked == "auto" and AS_BUNDLED.get(name) == sources.key and not p4c.has_preprocessor_flags()
    compiler = "embedded" if is_tested else compilers.choose(asked)
    key = compilers.cache_key(sources, compiler)
    if key and pairs.is_fresh(_cached(key), key):
        return _read_pair(name, _cached(key))
    output = compilers.compile_sources(sources, compiler)
    if not key or any(note.is_warning for note in output.notes):  # not to be found, so that it warns again
        key = hashlib.sha256((output.json + output.p4info).encode()).hexdigest()
    pairs.write(_cached(key), key, output)
    return _read_pair(name, _cached(key), output.notes)


def _cached(key: str) -> Path:
    return locations.cache("p4") / key / "program.json"


def _staleness(json_path: Path) -> tuple[Note, ...]:
    source = json_path.with_suffix(".p4")
    ours = pairs.key_of(json_path) not in (None, pairs.WITH_FLAGS) and os.path.isfile(source)
    if ours and not pairs.is_fresh(json_path, read_sources(source).key):
        return (warning(f"{json_path} was compiled before {source} or its includes changed. Give the .p4."),)
    return ()


def _source_of_unbuilt(name: str) -> str:
    """The tutorials' files name `build/X.json`, which their Makefile makes anew when `X.p4` is newer."""
    path = Path(name)
    source = path.parent.parent / f"{path.stem}.p4"
    if path.suffix != ".json" or path.parent.name != "build" or not os.path.isfile(source):
        return name
    with inputs.recording(None):
        edited_s = max(map(os.path.getmtime, read_sources(source).texts))
    return name if os.path.exists(path) and os.path.getmtime(path) >= edited_s else str(source)


def _read_pair(name: str, json_path: Path, notes: tuple[Note, ...] = ()) -> Program:
    program = reading.read_json(json_path)
    if not isinstance(program, dict) or not isinstance(program.get("pipelines"), list):
        raise InputError("is not a program that was compiled for BMv2. Give that, or the .p4.", json_path)
    p4info_path = pairs.p4info_beside(json_path)
    if p4info_path is None:
        wanted = f"{json_path.stem}.p4info.txtpb"
        raise InputError(f"has no {wanted} beside it. Compile with --p4runtime-files {wanted}.", json_path)
    text = reading.read_text(p4info_path)
    info = P4Info.parse(text, str(p4info_path))
    try:
        _check_pair(program, info, p4info_path)
        level = contract.level_of(info)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    meta = program.get("__meta__")
    return Program(
        name,
        json_path.resolve(),
        p4info_path.resolve(),
        json.dumps(program, separators=(",", ":")).encode(),
        text,
        level,
        contract.has_port_counters(info),
        level == 2 or (level == 1 and contract.routes_by_flow_hash(program)),
        contract.CONTROL_QUEUE in _names(program.get("actions")),
        "embedded" if isinstance(meta, dict) and meta.get("compiler") == EMBEDDED_MARK else "p4c",
        notes,
    )


def _check_pair(program: dict[str, object], info: P4Info, p4info_path: Path) -> None:
    arch = info.message.pkg_info.arch
    if arch not in ("", "v1model"):
        raise InputError(f"is written for the architecture {arch}. The switches run v1model.")
    pipelines = program["pipelines"]
    if not _names(pipelines) >= _V1MODEL_PIPELINES or not isinstance(pipelines, list):
        raise InputError("has no ingress and egress pipelines. Compile it for v1model.")
    tables = {name for each in pipelines if isinstance(each, dict) for name in _names(each.get("tables"))}
    present = (
        (info.tables, tables),
        (info.counters, _names(program.get("counter_arrays"))),
        (info.registers, _names(program.get("register_arrays"))),
    )
    # p4c's P4Info still lists what it has optimised away, so only a pair that differs both ways is broken.
    is_foreign = any(
        "." in name and name not in objects.by_name for objects, names in present for name in names
    )
    for objects, names in present if is_foreign else ():
        if missing := sorted(objects.by_name.keys() - names):
            raise InputError(
                f"lacks the {objects.what} {missing[0]} that {p4info_path} lists. Compile both at once."
            )
    listed = {reference.id for table in info.tables for reference in table.action_refs}
    if not listed <= info.actions.by_id.keys() or not (arch or info.message.ListFields()):
        raise InputError(f"its P4Info, {p4info_path}, is incomplete. Compile it again.")


def _names(objects: object) -> set[str]:
    listed = objects if isinstance(objects, list) else []
    return {str(each.get("name")) for each in listed if isinstance(each, dict)}
