"""Writing that survives a full disk or a kill, and the JSON files of a run folder."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from testbed.base import reading
from testbed.base.errors import InputError, RunError
from testbed.topology.graph import Host, Link, Storage, Switch, Topology

A = TypeVar("A", bound="Appender")
Json = dict[str, Any]

FORMAT = 1
TWIN = "twin"  # a folder, inside a shrunk run's
SUMMARY = "summary.json"
EXPERIMENT = "experiment.yaml"
PLAN = "plan.json"
ROUTES = "routes"  # a folder
FIRST_DROP = "first_drop.txt"
TOPOLOGY = "raw/topology.json"
SETUP = "raw/setup.json"
JOB = "raw/job.json"
ARRIVALS = "raw/arrivals.npy"
OUTCOME = "raw/outcome.json"


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a failure to write `path` into a message."""
    try:
        yield
    except OSError as error:
        raise RunError(f"cannot be written: {error.strerror}.", path) from None


class Appender:
    """A new file that grows by whole pieces: a piece that does not fit is taken back."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("wb", buffering=0)

    def append(self, data: bytes) -> None:
        """Add all of `data`, or none of it."""
        size = self._file.tell()
        with writing(self._path):
            try:
                while data:
                    data = data[self._file.write(data) :]
            except OSError:
                self._file.seek(size)
                self._file.truncate()
                raise

    def close(self) -> None:
        """Close the file. Nothing is buffered, so this cannot fail for want of space."""
        self._file.close()

    def __enter__(self: A) -> A:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def write_text(path: Path, text: str) -> None:
    """See `write_bytes`."""
    write_bytes(path, text.encode(errors="replace"))


def write_bytes(path: Path, data: bytes) -> None:
    """Replace a file at once. After a failure the old one is still there."""
    draft = path.parent / f".{path.name}.part"
    with writing(path):
        # Such as /dev/stdout, which must stay.
        if path.is_symlink() or (path.exists() and not path.is_file()):
            path.write_bytes(data)
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(data)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def plain(value: Any) -> Any:
    """Data as strict JSON holds it: no NumPy types, no NaN, and no digits that are only rounding."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, float):
        return float(f"{value:.12g}") if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


def write_json(path: Path, data: Json, *, indent: int | None = None) -> None:
    """Write one of the folder's JSON files."""
    separators = None if indent else (",", ":")
    write_text(path, json.dumps({"format": FORMAT, **data}, indent=indent, separators=separators) + "\n")


def read_json(path: Path) -> Json:
    """Read one of the folder's JSON files, unless a newer testbed wrote it."""
    try:  # by the library that wrote it: RapidJSON refuses its escapes for a file name that is not UTF-8
        data = json.loads(reading.read_text(path, limit_bytes=2**30))
    except (ValueError, RecursionError):  # edited by hand, or damaged
        data = reading.read_json(path, limit_bytes=2**30)
    version = data.get("format") if isinstance(data, dict) else None
    if not isinstance(version, int):
        raise InputError('was not written by testbed: it has no "format".', path)
    if version > FORMAT:
        raise InputError(f"format {version} is newer than this testbed reads ({FORMAT}). Upgrade it.", path)
    return data


@contextlib.contextmanager
def interpreting(path: Path) -> Iterator[None]:
    """Turns the surprises of an edited or foreign file into a message."""
    try:
        yield
    except (KeyError, IndexError, TypeError, AttributeError) as error:
        raise InputError(f"is damaged ({type(error).__name__}: {error}). Repeat the run.", path) from None


def _pick(item: object, names: str) -> Json:
    return {name: getattr(item, name) for name in names.split()}


def write_topology(path: Path, topology: Topology) -> None:
    """Save the graph, without the paths and commands of the machine that ran it."""
    hosts = [
        {
            **_pick(host, "name ip mac gpus server"),
            "storage": host.storage and dataclasses.asdict(host.storage),
        }
        for host in topology.hosts
    ]
    switches = [_pick(switch, "name id tier") for switch in topology.switches]
    links = [_pick(link, "a a_port b b_port rate_bps delay_s buffer_bytes") for link in topology.links]
    write_json(path, {"name": topology.name, "hosts": hosts, "switches": switches, "links": links})


def read_topology(path: Path) -> Topology:
    """The graph that `write_topology` saved."""
    data = read_json(path)
    with interpreting(path):
        hosts = [
            {**host, "storage": host["storage"] and Storage(**host["storage"])} for host in data["hosts"]
        ]
        return Topology(
            data["name"],
            tuple(Host(**host) for host in hosts),
            tuple(Switch(**switch) for switch in data["switches"]),
            tuple(Link(**link) for link in data["links"]),
        )
