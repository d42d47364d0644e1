"""The CSV files of a run folder: their columns, and how they are written and read back."""

from __future__ import annotations

import csv
import io
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from testbed.base.errors import InputError
from testbed.runfolder import files

Array = NDArray[Any]
Columns = dict[str, Array]

_CHUNK_ROWS = 10_000
_ZERO_IF_ABSENT = ("trims", "pauses", "paused_s", "pauses_sent", "pausing_s")  # not every run has these
_FORMULA_STARTS = ("=", "+", "-", "@", "'")


@dataclass(frozen=True)
class CsvFile:
    """A CSV file. A float may be empty, which reads as NaN. `object` is a whole number of any width."""

    file: str
    columns: dict[str, type]


def _table(file: str, columns: str) -> CsvFile:
    kinds = {"": float, "int": int, "str": str, "wide": object}
    pairs = (column.partition(":") for column in columns.split())
    return CsvFile(file, {name: kinds[kind] for name, _, kind in pairs})


PORTS = _table(
    "ports.csv",
    """time_s switch:str port:int peer:str rx_packets:int rx_bytes:int tx_packets:int tx_bytes:int drops:int
    ecn_marks:int queue_mean queue_max real_time_s trims:int pauses_sent:int pausing_s""",
)
STEPS = _table(
    "steps.csv",
    "step:int iteration:int attempt:int host:str activity:int flow emulated_bytes:int start_s end_s",
)
IN_BAND = _table(
    "in_band.csv", "time_s flow:int switch:str port:int queue_packets:int hop_latency_s real_time_s"
)
TELEMETRY = _table(
    "telemetry.csv", "time_s node:str kind:str name:str key:str field:str value:wide real_time_s"
)
FLOWS = _table(
    "flows.csv",
    """flow:int job:str source:str destination:str source_port:int ecmp_path:str planned_bytes:int
    delivered_bytes:int packets:int retransmits:int reordered:int congestion_signals:int messages:int start_s
    end_s busy_s goodput_bps trims:int""",
)
COLLECTIVES = _table(
    "collectives.csv",
    """activity:int iteration:int attempt:int job:str name:str category:str kind:str ranks:int merged:int
    size_bytes:int start_s end_s duration_s algbw_bytes_per_s busbw_bytes_per_s""",
)
LINKS = _table(
    "links.csv",
    """node:str port:int peer:str rate_bps ecmp_bytes:int tx_bytes:int mean_load peak_load queue_max drops:int
    ecn_marks:int trims:int pauses:int paused_s""",
)
TIMELINE = _table(
    "timeline.csv", "host:str iteration:int job:str category:str phase:str name:str start_s end_s"
)
CRITICAL_PATH = _table(
    "critical_path.csv",
    "iteration:int job:str step:int host:str flow category:str phase:str name:str start_s end_s planned_s",
)
ITERATIONS = _table("iterations.csv", "iteration:int job:str start_s end_s duration_s")
BURSTS = _table("bursts.csv", "host:str start_s end_s size_bytes:int")
COMPLETION = _table("completion.csv", "category:str share duration_s")
WRITES = _table("writes.csv", "real_time_s switch:str request:str status:str change:str")
LOG_MSG = _table("log_msg.csv", "switch:str line:str text:str")
FLOW_TOTALS = _table(
    "raw/flows.csv",
    "flow:int delivered_bytes:int packets:int retransmits:int reordered:int congestion_signals:int trims:int",
)
FAULTS = _table("raw/faults.csv", "fault:str start_s end_s drops:int repaired_s")

PUBLIC = {
    table.file.removesuffix(".csv"): table
    for table in (
        *(PORTS, LINKS, FLOWS, COLLECTIVES, ITERATIONS, BURSTS, COMPLETION),
        *(TIMELINE, CRITICAL_PATH, STEPS, IN_BAND, TELEMETRY, WRITES, LOG_MSG),
    )
}


def inert(text: str) -> str:
    """Text that no spreadsheet takes for a formula, on one line. `restore` undoes the leading quote."""
    if not text.isprintable():
        text = "".join(c if c.isprintable() else " " for c in text)
    return "'" + text if text.lstrip().startswith(_FORMULA_STARTS) else text


def restore(text: str) -> str:
    """A cell's text as it was before `inert`."""
    return text.removeprefix("'")


def cell(value: object) -> object:
    """Any value as a cell."""
    if isinstance(value, str):
        return inert(value)
    if isinstance(value, float):
        return f"{value:.12g}" if math.isfinite(value) else None
    return value


def _encode(rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode(errors="replace")


class Writer(files.Appender):
    """Writes a CSV file in whole rows, so that a run that is cut short leaves it readable."""

    def __init__(self, path: Path, header: Iterable[str]) -> None:
        super().__init__(path)
        self._header = list(header)
        self.add([self._header])

    def add_columns(self, columns: dict[str, Any]) -> None:
        """Append rows that are given as columns. A single value fills its column."""
        arrays = np.broadcast_arrays(*(np.asarray(columns[name], dtype=object) for name in self._header))
        self.add(zip(*(np.atleast_1d(array).tolist() for array in arrays), strict=True))

    def add(self, rows: Iterable[Sequence[object]]) -> None:
        """Append rows of any values."""
        self.add_cells([cell(value) for value in row] for row in rows)

    def add_cells(self, rows: Iterable[Sequence[object]]) -> None:
        """Append rows whose text is inert already."""
        remaining = iter(rows)
        while data := _encode(itertools.islice(remaining, _CHUNK_ROWS)):
            self.append(data)


def create(folder: Path, table: CsvFile) -> Writer:
    """Start one of the folder's tables afresh."""
    return Writer(folder / table.file, table.columns)


def write(folder: Path, table: CsvFile, columns: dict[str, Any]) -> None:
    """Write a whole table from its columns."""
    with create(folder, table) as writer:
        writer.add_columns(columns)


def _column(texts: Sequence[str], kind: type) -> Array:
    if kind is str:
        names = {text: restore(text) for text in set(texts)}
        return np.array([names[text] for text in texts], dtype=object)
    if kind is float:
        return np.array([float(text) if text else math.nan for text in texts], dtype=float)
    return np.array(list(map(int, texts)), dtype=np.int64 if kind is int else object)


def chunks(folder: Path, table: CsvFile, names: Iterable[str] = ()) -> Iterator[Columns]:
    """A table's columns, some rows at a time. A missing file has no rows, and a cut last row is left out."""
    path, wanted = folder / table.file, list(names or table.columns)
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.reader(line for line in file if line.endswith("\n") and line.strip())
            header = next(reader, list(table.columns))
            if missing := [name for name in wanted if name not in (*header, *_ZERO_IF_ABSENT)]:
                raise ValueError(f"it has no column {missing[0]}")
            while rows := list(itertools.islice(reader, _CHUNK_ROWS)):
                if set(map(len, rows)) != {len(header)}:
                    raise ValueError(f"a row does not have {len(header)} values")
                texts = dict(zip(header, zip(*rows, strict=True), strict=True))
                yield {
                    name: _column(texts.get(name) or "0" * len(rows), table.columns[name]) for name in wanted
                }
    except FileNotFoundError:
        return
    except (OSError, ValueError, OverflowError, csv.Error) as error:
        raise InputError(f"is damaged: {error}. Repeat the run.", path) from None


def read(folder: Path, table: CsvFile, names: Iterable[str] = ()) -> Columns:
    """A whole table, or some of its columns."""
    wanted = list(names or table.columns)
    empty = {name: _column((), table.columns[name]) for name in wanted}
    return join([empty, *chunks(folder, table, wanted)])


def join(parts: Sequence[Columns]) -> Columns:
    """The rows of several parts, in order."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def select(columns: Columns, which: Array) -> Columns:
    """The rows that a mask or a list of indices picks."""
    return {name: values[which] for name, values in columns.items()}


def rows(columns: Columns) -> list[dict[str, Any]]:
    """Columns as one dictionary of plain values for each row."""
    values = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in values]
