"""The C side of the embedded switch, as Python reaches it: engine/c/switch/control.c and the programs."""

from __future__ import annotations

import ctypes
import functools
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char_p, c_size_t, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass
from typing import Any

from testbed.base.errors import Error
from testbed.engine import build
from testbed.p4.cgen import Program
from testbed.p4.cgen.translate import Translation, translate

SEND = CFUNCTYPE(None, c_uint32, c_void_p, c_uint32)

_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "table_insert": (c_void_p, c_void_p, c_uint32, c_uint32, c_uint64, c_char_p, c_size_t),
    "table_remove": (None, c_void_p, c_uint32, c_uint32, c_void_p),
    "table_clear": (None, c_void_p),
    "state_new": (c_void_p, c_void_p),
    "state_offset": (c_size_t, c_void_p, c_uint32),
    "device_new": (c_void_p, c_uint64),
    "device_load": (None, c_void_p, c_void_p, c_void_p),
    "device_free": (None, c_void_p),
    "device_replicas": (c_void_p, c_void_p),
    "device_counts": (c_void_p, c_void_p),
    "device_take": (c_void_p, c_void_p, c_bool, POINTER(c_uint64)),
    "device_process": (None, c_void_p, c_char_p, c_uint32, c_uint32, c_uint32, c_uint64, SEND),
}


class Refused(Error):  # noqa: N818
    """A switch would not do what its control plane asked. `code` is BMv2's name for the reason."""

    def __init__(self, code: str, detail: str = "") -> None:
        super().__init__(f"{code}: {detail}" if detail else code)
        self.code = code

    def __str__(self) -> str:
        return ": ".join(filter(None, self.args))


@functools.cache
def control() -> ctypes.CDLL:
    library = build.load(build.library("switch", [build.SOURCES / "switch" / "control.c"]))
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


@dataclass(frozen=True)
class Compiled:
    translation: Translation
    address: int  # of its struct program
    offsets: dict[tuple[str, str], int]  # of the members of its struct state


@functools.lru_cache(maxsize=64)
def compiled(program: Program, tracing: bool) -> Compiled:
    translation = translate(program, tracing)
    library = build.load(build.library("program", text=translation.text))
    address = ctypes.addressof(ctypes.c_char.in_dll(library, "program"))
    offsets = {member: control().state_offset(address, n) for n, member in enumerate(translation.members)}
    return Compiled(translation, address, offsets)


def to_words(value: int, count: int) -> bytes:
    return value.to_bytes(8 * count, "little")


def read_words(address: int, count: int) -> list[int]:
    return memoryview(ctypes.string_at(address, 8 * count)).cast("Q").tolist() if count else []


def write(address: int, data: bytes) -> None:
    ctypes.memmove(address, data, len(data))


def join_words(words: list[int]) -> int:
    return sum(word << 64 * n for n, word in enumerate(words))
