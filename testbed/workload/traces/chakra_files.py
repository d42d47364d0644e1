"""Finds each rank's file of a Chakra trace: beside one of them, in a folder, or in an archive."""

from __future__ import annotations

import gzip
import io
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from testbed.base import reading
from testbed.base.errors import InputError, quote

MAX_TRACE_BYTES = 2**30  # of all ranks, unpacked
HEAD_BYTES = 512  # enough to tell the formats apart

_RANK_FILE = re.compile(r"(.*?)[._-]?(\d{1,6})?\.(et|json)(?:\.gz)?", re.IGNORECASE | re.DOTALL)
_GZIP, _ZIP = b"\x1f\x8b", b"PK\x03\x04"
_TAR_MAGIC = slice(257, 262)
_DAMAGE = (EOFError, OSError, ValueError, RuntimeError, zlib.error, tarfile.TarError, zipfile.BadZipFile)


def is_binary(head: str) -> bool:
    """Whether a file that begins so cannot be text."""
    return bool(re.search("[\x00-\x08\x0e-\x1a\x1c-\x1f]", head))


def read(path: Path) -> tuple[str, list[tuple[str, bytes]]]:
    """The trace's name; and for each rank in order, a name for messages and the content."""
    try:
        files = dict(_candidates(path))
        chosen = list(files) if list(files) == [str(path)] else _in_rank_order(path, files)
        room = MAX_TRACE_BYTES
        for name in chosen:
            files[name] = _unzipped(path, files[name], room)
            room -= len(files[name])
    except _DAMAGE:
        raise InputError("cannot be unpacked. The archive seems damaged or cut short.", path) from None
    return _split(chosen[0])[0] or path.stem, [(name, files[name]) for name in chosen]


def _split(name: str) -> tuple[str, int | None]:
    """A file's prefix and rank."""
    base = PurePosixPath(name).name
    match = _RANK_FILE.fullmatch(base)
    return (match[1], int(match[2]) if match[2] else None) if match else (base, None)


def _is_rank_file(name: str, kind: str = "et") -> bool:
    base = PurePosixPath(name).name
    match = _RANK_FILE.fullmatch(base)
    return bool(match and match[3].lower() == kind) and not base.startswith("._")  # macOS adds those


def _candidates(path: Path) -> Iterator[tuple[str, bytes]]:
    kind = "json" if _is_rank_file(path.name, "json") else "et"
    if path.is_dir():
        yield from _on_disk(path, [file for file in path.iterdir() if _is_rank_file(file.name)])
    elif _is_rank_file(path.name, kind) and _split(path.name)[1] is not None:
        prefix = _split(path.name)[0]
        siblings = [file for file in path.parent.iterdir() if _is_rank_file(file.name, kind)]
        yield from _on_disk(path, [file for file in siblings if _split(file.name)[0] == prefix])
    else:
        yield from _unpacked(
            path, _unzipped(path, reading.read_bytes(path, MAX_TRACE_BYTES), MAX_TRACE_BYTES)
        )


def _on_disk(path: Path, files: Iterable[Path]) -> Iterator[tuple[str, bytes]]:
    room = MAX_TRACE_BYTES
    for file in files:
        data = reading.read_bytes(file, MAX_TRACE_BYTES)
        room -= len(data)
        _check_room(path, room)
        yield str(file), data


def _unpacked(path: Path, data: bytes) -> Iterator[tuple[str, bytes]]:
    """An archive's traces, read in memory: nothing is ever extracted."""
    room = MAX_TRACE_BYTES
    for name, member in _members(data):
        content = _within(path, member, room)
        room -= len(content)
        yield f"{path}/{name}", content
    if not data.startswith(_ZIP) and data[_TAR_MAGIC] != b"ustar":
        yield str(path), data


def _members(data: bytes) -> Iterator[tuple[str, IO[bytes]]]:
    if data.startswith(_ZIP):
        with zipfile.ZipFile(io.BytesIO(data)) as folder:
            yield from ((name, folder.open(name)) for name in folder.namelist() if _is_rank_file(name))
    elif data[_TAR_MAGIC] == b"ustar":
        if len(data) % tarfile.BLOCKSIZE or any(data[-tarfile.BLOCKSIZE :]):
            raise EOFError
        with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
            for entry in archive:
                if entry.isfile() and _is_rank_file(entry.name) and (file := archive.extractfile(entry)):
                    yield entry.name, file


def _unzipped(path: Path, data: bytes, room: int) -> bytes:
    return _within(path, gzip.GzipFile(fileobj=io.BytesIO(data)), room) if data.startswith(_GZIP) else data


def _within(path: Path, file: IO[bytes] | gzip.GzipFile, room: int) -> bytes:
    """A piece at a time, since a read sets aside all that it asks for."""
    content = io.BytesIO()
    while content.write(file.read(2**20)):
        _check_room(path, room - content.tell())
    return content.getvalue()


def _check_room(path: Path, room: int) -> None:
    if room < 0:
        raise InputError(f"the trace is larger than the limit of {MAX_TRACE_BYTES // 2**20} MiB.", path)


def _in_rank_order(path: Path, names: Iterable[str]) -> list[str]:
    found = sorted(names, key=lambda name: _split(name)[1] or 0)
    if not found:
        raise InputError("holds neither a config.json nor a Chakra trace (NAME.0.et, NAME.1.et, ...).", path)
    traces = sorted({str(PurePosixPath(name).with_name(_split(name)[0] or "_")) for name in found})
    if len(traces) > 1:
        raise InputError(
            f"holds several traces, such as {quote(traces[0])} and {quote(traces[1])}. "
            "Name a file of the one that you want.",
            path,
        )
    for rank, name in enumerate(found if len(found) > 1 else ()):
        if _split(name)[1] != rank:
            raise InputError(
                f"the trace needs exactly one file for rank {rank}, and next comes {name}.", path
            )
    return found
