"""The CSV files of a run folder: their columns, and how they are written and read back."""

from __future__ import annotations

import csv
import io
import itertools
import math
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from testbed.base.errors import InputError
from testbed.runfolder import files

Array = NDArray[Any]
Columns = dict[str, Array]

_CHUNK_ROWS = 10_000
_IF_ABSENT: dict[str, object] = {  # columns that not every run has
    **dict.fromkeys(("trims", "pauses", "paused_s", "pauses_sent", "pausing_s", "is_incast"), 0),
    **dict.fromkeys(("sums", "wrong_sums", "slots_peak", "slot_time"), 0),
    **dict.fromkeys(("size_bytes", "ideal_s", "slowdown"), math.nan),
    **dict.fromkeys(("source_ip", "destination_ip", "address"), ""),
}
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
    "telemetry.csv", "time_s node:str kind:str name:str key:str field:str value:wide real_time_s address:str"
)
FINAL = CsvFile("raw/final.csv", TELEMETRY.columns)
TRUTH = _table("truth.csv", "switch:str flow:int packets:int bytes:int")
ESTIMATES = _table("estimates.csv", "switch:str flow:int bytes:int estimate_bytes")
MICROBURSTS = _table("microbursts.csv", "switch:str port:int start_s end_s peak_packets:int reported:int")
QUEUE_REPORTS = _table("queue_reports.csv", "real_time_s switch:str port:int queue_packets")
QUEUES = _table("queues.csv", "switch:str port:int queue_packets:int packets:int")
ROUND_TRIPS = _table("round_trips.csv", "rtt_s packets:int")
SAMPLES = _table(
    "samples.csv",
    """real_time_s switch:str port:int peer:str tx_bytes:int drops:int ecn_marks:int queue_packets:int
    queue_bytes:int queue_max:int""",
)
FLOW_SAMPLES = _table("flow_samples.csv", "real_time_s flow:int goodput_bps rate_bps window_bytes")
FLOWS = _table(
    "flows.csv",
    """flow:int job:str source:str destination:str source_port:int ecmp_path:str planned_bytes:int
    delivered_bytes:int packets:int retransmits:int reordered:int congestion_signals:int messages:int start_s
    end_s busy_s goodput_bps trims:int source_ip:str destination_ip:str size_bytes ideal_s slowdown
    is_incast:int""",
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
    """flow:int delivered_bytes:int packets:int retransmits:int reordered:int congestion_signals:int trims:int
    sums:int wrong_sums:int slots_peak:int slot_time:int""",
)
FLOW_ENDS = _table("raw/flow_ends.csv", "flow:int end_s")
FAULTS = _table("raw/faults.csv", "fault:str start_s end_s drops:int repaired_s")

PUBLIC = {
    table.file.removesuffix(".csv"): table
    for table in (
        *(PORTS, LINKS, FLOWS, COLLECTIVES, ITERATIONS, BURSTS, COMPLETION),
        *(TIMELINE, CRITICAL_PATH, STEPS, IN_BAND, TELEMETRY, WRITES, LOG_MSG),
        *(TRUTH, ESTIMATES, MICROBURSTS, QUEUE_REPORTS, QUEUES, ROUND_TRIPS, SAMPLES, FLOW_SAMPLES),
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


def quoted(text: str) -> str:
    """Inert text as it stands in a line."""
    return '"' + text.replace('"', '""') + '"' if "," in text or '"' in text else text


def cells(values: Array) -> str | list[Any]:
    """A column as `Writer.add_lines` takes it."""
    if values.dtype.kind in "iu":
        return values.tolist() if np.count_nonzero(values) else "0"
    items = values.tolist()
    if values.dtype.kind == "f":
        return [f"{value:.12g}" if math.isfinite(value) else "" for value in items]
    texts = {item: "" if (made := cell(item)) is None else quoted(str(made)) for item in set(items)}
    return list(map(texts.__getitem__, items))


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

    def add_columns(self, columns: Mapping[str, Any]) -> None:
        """Append rows that are given as columns. A single value fills its column."""
        arrays = np.broadcast_arrays(*(np.atleast_1d(columns[name]) for name in self._header))
        for start in range(0, len(arrays[0]), _CHUNK_ROWS):
            parts = [array[start : start + _CHUNK_ROWS] for array in arrays]
            self.add_lines(len(parts[0]), list(map(cells, parts)))

    def add_lines(self, count: int, columns: Sequence[str | Sequence[object]]) -> None:
        """Append rows from columns of whole numbers and `quoted` text. A single number fills its column."""
        line = ",".join(column if isinstance(column, str) else "%s" for column in columns) + "\n"
        varying = [column for column in columns if not isinstance(column, str)]
        values: list[object] = [None] * (count * len(varying))
        for place, column in enumerate(varying):
            values[place :: len(varying)] = column
        self.append((line * count % tuple(values)).encode(errors="replace"))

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


def _parse(lines: list[str], kinds: Sequence[type | None]) -> Array:
    """A record for each line. A column whose kind is None is only counted."""
    fields: dict[type | None, str] = {float: "f8", int: "i8", str: "O", object: "O", None: "U1"}
    dtype = np.dtype([("", fields[kind]) for kind in kinds])
    load = partial(np.loadtxt, lines, dtype, comments=None, delimiter=",", quotechar='"', ndmin=1)
    with warnings.catch_warnings():
        warnings.simplefilter("error", DeprecationWarning)  # all that NumPy 2.2 says of 1.5 as an integer
        try:
            return load(encoding=None)
        except ValueError:  # it knows no empty float, and calling Python for each one takes twice as long
            floats = [place for place, kind in enumerate(kinds) if kind is float]
            return load(encoding=None, converters=dict.fromkeys(floats, lambda text: float(text or "nan")))


def _column(values: Array, kind: type) -> Array:
    if kind in (float, int):
        return values.astype(kind)
    texts = values.tolist()
    meant = {text: restore(text) if kind is str else int(text) for text in set(texts)}
    return np.fromiter(map(meant.__getitem__, texts), object, len(texts))


def chunks(folder: Path, table: CsvFile, names: Iterable[str] = ()) -> Iterator[Columns]:
    """A table's columns, some rows at a time. A missing file has no rows, and a cut last row is left out."""
    path, wanted = folder / table.file, list(names or table.columns)
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            whole = (line for line in file if line[-1] == "\n" and not line.isspace())
            header = next(csv.reader(whole), list(table.columns))
            if missing := [name for name in wanted if name not in (*header, *_IF_ABSENT)]:
                raise ValueError(f"it has no column {missing[0]}")
            kinds = [table.columns[name] if name in wanted else None for name in header]
            while lines := list(itertools.islice(whole, _CHUNK_ROWS)):
                records = _parse(lines, kinds)
                found = {name: records[f"f{place}"] for place, name in enumerate(header)}
                found |= {
                    name: np.full(len(records), _IF_ABSENT[name]) for name in wanted if name not in found
                }
                yield {name: _column(found[name], table.columns[name]) for name in wanted}
    except FileNotFoundError:
        return
    except (OSError, ValueError, OverflowError, csv.Error) as error:
        problem = re.sub(r" at row .*", "", str(error)).replace("the dtype passed", "a row")
        raise InputError(f"is damaged: {problem}. Repeat the run.", path) from None


def read(folder: Path, table: CsvFile, names: Iterable[str] = ()) -> Columns:
    """A whole table, or some of its columns."""
    wanted = list(names or table.columns)
    empty = {name: _column(np.zeros(0), table.columns[name]) for name in wanted}
    parts = [empty, *chunks(folder, table, wanted)]
    return {name: np.concatenate([part.pop(name) for part in parts]) for name in wanted}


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
