"""An embedded switch's counters, meters and registers, read and written in place."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple

from testbed.engine import native
from testbed.engine.native import Refused
from testbed.p4.ir.model import words_for

# Holds the switch's packets back, and refuses if the memory has gone with its program.
Guard = Callable[[], AbstractContextManager[Any]]

METER = struct.Struct("=Q" + 2 * "dQQQ")  # struct meter in c/switch/externs.h


class Count(NamedTuple):
    packets: int
    bytes: int


class Rate(NamedTuple):
    per_second: float  # bytes or packets, as the meter is declared
    burst: int


@dataclass(frozen=True)
class _Array:
    guard: Guard
    address: int
    size: int

    def _read(self, cell_bytes: int, start: int, count: int | None) -> bytes:
        count = self.size - start if count is None else count
        if not 0 <= start <= start + count <= self.size:
            raise Refused("INVALID_INDEX", f"{start} in an array of {self.size}")
        with self.guard():
            return ctypes.string_at(self.address + start * cell_bytes, count * cell_bytes)

    def _write(self, index: int, cell: bytes) -> None:
        if not 0 <= index < self.size:
            raise Refused("INVALID_INDEX", f"{index} in an array of {self.size}")
        with self.guard():
            native.write(self.address + index * len(cell), cell)


class Counter(_Array):
    def raw(self, start: int = 0, count: int | None = None) -> bytes:
        """Packets, then bytes, for each cell, as native 64-bit words."""
        return self._read(16, start, count)

    def read(self, start: int = 0, count: int | None = None) -> list[Count]:
        return [Count(*cell) for cell in struct.iter_unpack("=QQ", self.raw(start, count))]

    def write(self, index: int, count: Count) -> None:
        self._write(index, struct.pack("=QQ", count.packets % 2**64, count.bytes % 2**64))


class Meter(_Array):
    def rates(self, index: int) -> tuple[Rate, ...]:
        """The committed rate and the peak rate, or nothing for a meter that is always green."""
        is_set, *buckets = METER.unpack(self._read(METER.size, index, 1))
        return (Rate(*buckets[0:2]), Rate(*buckets[4:6])) if is_set else ()

    def set_rates(self, index: int, rates: Sequence[Rate]) -> None:
        """Both buckets start full."""
        if not rates:
            self._write(index, bytes(METER.size))
            return
        in_order = len(rates) == 2 and 0 <= rates[0].per_second <= rates[1].per_second < 2**64
        if not in_order or not all(0 <= rate.burst < 2**64 for rate in rates):
            raise Refused("INVALID_RATES", "give a committed rate, and a peak rate that is no lower")
        self._write(index, METER.pack(1, *(n for rate in rates for n in (*rate, rate.burst, 0))))


@dataclass(frozen=True)
class Register(_Array):
    bits: int

    def read(self, start: int = 0, count: int | None = None) -> list[int]:
        size = 8 * words_for(self.bits)
        data = self._read(size, start, count)
        return [int.from_bytes(data[at : at + size], "little") for at in range(0, len(data), size)]

    def write(self, index: int, value: int) -> None:
        """Only the low bits are kept."""
        self._write(index, native.to_words(value % 2**self.bits, words_for(self.bits)))
