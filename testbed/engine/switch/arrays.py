"""An embedded switch's counters, meters and registers, read and written in place."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple

from testbed.base.errors import Error
from testbed.engine.core.binding import CData, copy
from testbed.engine.core.build import ffi
from testbed.p4.ir.model import words_for

# Holds the switch's packets back, and refuses if the memory has gone with its program.
Guard = Callable[[], AbstractContextManager[Any]]


class Refused(Error):  # noqa: N818
    """A switch would not do what its control plane asked. `code` is BMv2's name for the reason."""

    def __init__(self, code: str, detail: str = "") -> None:
        super().__init__(f"{code}: {detail}" if detail else code)
        self.code = code

    def __str__(self) -> str:
        return ": ".join(filter(None, self.args))


class Count(NamedTuple):
    packets: int
    bytes: int


class Rate(NamedTuple):
    per_second: float  # bytes or packets, as the meter is declared
    burst: int


@dataclass(frozen=True)
class _Array:
    guard: Guard
    cells: CData
    size: int

    def _span(self, start: int, count: int | None = 1) -> range:
        count = self.size - start if count is None else count
        if not 0 <= start <= start + count <= self.size:
            raise Refused("INVALID_INDEX", f"{start} in an array of {self.size}")
        return range(start, start + count)

    def _write(self, index: int, cell: object) -> None:
        with self.guard():
            self.cells[self._span(index).start] = cell

    def raw(self, start: int = 0, count: int | None = None) -> bytes:
        """The cells, as native 64-bit words."""
        size = len(self._span(start, count)) * ffi().sizeof(ffi().typeof(self.cells).item)
        with self.guard():
            return ffi().buffer(self.cells + start, size)[:]


class CounterArray(_Array):
    def read(self, start: int = 0, count: int | None = None) -> list[Count]:
        with self.guard():
            return [copy(Count, self.cells[index]) for index in self._span(start, count)]

    def write(self, index: int, count: Count) -> None:
        self._write(index, {"packets": count.packets % 2**64, "bytes": count.bytes % 2**64})


class MeterArray(_Array):
    def rates(self, index: int) -> tuple[Rate, ...]:
        """The committed rate and the peak rate, or nothing for a meter that is always green."""
        with self.guard():
            meter = self.cells[self._span(index).start]
            return tuple(copy(Rate, bucket) for bucket in meter.buckets) if meter.is_set else ()

    def set_rates(self, index: int, rates: Sequence[Rate]) -> None:
        """Both buckets start full."""
        in_order = len(rates) == 2 and 0 <= rates[0].per_second <= rates[1].per_second < 2**64
        if rates and not (in_order and all(0 <= rate.burst < 2**64 for rate in rates)):
            raise Refused("INVALID_RATES", "give a committed rate, and a peak rate that is no lower")
        buckets = [{**rate._asdict(), "tokens": rate.burst, "earned": 0} for rate in rates]
        self._write(index, {"is_set": bool(rates), "buckets": buckets})


@dataclass(frozen=True)
class RegisterArray(_Array):
    bits: int

    def read(self, start: int = 0, count: int | None = None) -> list[int]:
        data, size = self.raw(start, count), 8 * words_for(self.bits)
        return [int.from_bytes(data[at : at + size], "little") for at in range(0, len(data), size)]

    def write(self, index: int, value: int) -> None:
        """Only the low bits are kept."""
        self._write(index, to_words(value % 2**self.bits, words_for(self.bits)))


def to_words(value: int, count: int) -> bytes:
    return value.to_bytes(8 * count, "little")
