"""The C as Python sees it: what api.h declares, and nothing else."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from testbed.engine.core import build

T = TypeVar("T")
CData = Any  # a pointer, a structure or an array of cffi's

PICOSECONDS = 10**12
LONGEST_S = 2**63 / PICOSECONDS  # 106 days; the other half of the range is for deadlines


def picoseconds(time_s: float) -> int:
    """The core's unit of time."""
    return round(min(max(time_s, 0.0), LONGEST_S) * PICOSECONDS)


@functools.cache
def core() -> Any:
    """The functions and constants, built if need be. Call it before forking, so that children have them."""
    return build.load(build.library("core", build.SOURCES.rglob("*.c")))


def copy(kind: type[T], structure: CData) -> T:
    """A named tuple, with the structure's fields of the same names."""
    return kind(*(getattr(structure, name) for name in kind._fields))  # type: ignore[attr-defined]


def take(log: CData) -> bytes:
    """Empty a log."""
    used, log.used = log.used, 0
    return build.ffi().buffer(log.bytes, used)[:] if used else b""


@functools.cache
def dtype(name: str) -> np.dtype[Any]:
    """A structure of unsigned numbers and doubles for NumPy. The fields of one within it count as its own."""
    ffi = build.ffi()

    def fields(kind: Any) -> Iterator[tuple[str, str]]:
        for own, field in kind.fields:
            if field.type.kind == "struct":
                yield from fields(field.type)
            else:
                yield own, f"{'f' if field.type.cname == 'double' else 'u'}{ffi.sizeof(field.type)}"

    return np.dtype(list(fields(ffi.typeof(f"struct {name}"))), align=True)


def peek(log: CData, kind: Any) -> NDArray[Any]:
    """A copy of a log's items, which stay in it."""
    return np.frombuffer(build.ffi().buffer(log.bytes, log.used)[:] if log.used else b"", kind)


def records(taken: bytes) -> Iterator[tuple[CData, bytes]]:
    """Each `struct log_record` that a log held, and its bytes. A record lasts only as long as `taken`."""
    ffi, at = build.ffi(), 0
    while at < len(taken):
        record = ffi.cast("struct log_record *", ffi.from_buffer(taken) + at)
        at += ffi.sizeof(record[0])
        yield record, taken[at : at + record.size]
        at += (record.size + 7) // 8 * 8
