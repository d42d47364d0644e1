"""Lists of flows: our CSV, the flow files of HPCC's simulator, and htsim's connection matrices."""

from __future__ import annotations

import csv
import functools
import itertools
import re
from array import array
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from testbed.base import reading, units
from testbed.base.errors import InputError, quote, suggest
from testbed.base.notes import Note, warning
from testbed.workload.offer import MAX_FLOWS, MAX_START_S, Ends, Offer
from testbed.workload.options import parse_buffer

COLUMNS = ("start_s", "source", "destination", "size_bytes")
_MAX_FILE_BYTES = 256 * 2**20
_PLAINLY_MICROSECONDS = 100_000

_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?]).*")  # but not a spreadsheet's error
_TITLE_LINES = 5

_Flow = tuple[float, int, int, int, bool]  # the columns, and whether it is of an incast
_Format = Callable[["_Reader"], Iterator[_Flow]]


class _Reader:
    """Iterates over the lines that have content, and knows which it is at."""

    def __init__(self, text: str, ends: Ends) -> None:
        self.text, self.number, self.comment = text, 0, ""  # the last comment that had its own line
        self.notes: list[Note] = []
        self._lines, self._ends = enumerate(re.finditer(r"(.*)\n?", text), 1), ends
        self._numbered = {number: place for place, number in enumerate(ends.numbers)}

    def __iter__(self) -> Iterator[str]:
        for number, match in self._lines:
            if (line := _COMMENT.sub("", match[1]).strip()).strip(",;"):
                self.number = number
                yield line
            elif "#" in match[1]:
                self.comment = match[1].strip().lstrip("# ")

    def named(self, text: str) -> int:
        if (place := self._ends.place_of.get(text.strip().lower())) is None:
            raise InputError(f"the flows have no host {quote(text)}.{suggest(text, self._ends.names)}")
        return place

    def numbered(self, text: str) -> int:
        if (place := self._numbered.get(int(text) if text.isdecimal() and len(text) < 20 else -1)) is None:
            span = f"from {min(self._numbered)} to {max(self._numbered)}"
            raise InputError(f"{quote(text)} is no host's number: they run {span}. Check --topo.")
        return place


def _seconds(text: str) -> float:
    return units.parse_duration(text) if text.strip()[-1:].isalpha() else units.parse_number(text)


def _csv(reader: _Reader) -> Iterator[_Flow]:
    first = next(line for line in reader if _is_header(line) or _is_row(line))
    delimiter = max(",;\t", key=first.count)
    cells = functools.partial(csv.reader, delimiter=delimiter, skipinitialspace=True)
    names, unread = (reader.comment, [first]) if _is_row(first) else (first, [])  # NumPy's is a comment
    header = list(COLUMNS)
    if _is_header(names) and delimiter in names:
        header = [re.sub(r"[- ]", "_", cell.strip().lower()) for cell in next(cells([names]))]
    if unclear := [name for name in COLUMNS if header.count(name) != 1]:
        raise InputError(f"needs one column {quote(unclear[0])}. A list of flows has {', '.join(COLUMNS)}.")
    places, of_training = [header.index(name) for name in COLUMNS], 0
    incast = slice(header.index("is_incast"), None) if "is_incast" in header else slice(0)
    for row in cells(itertools.chain(unread, reader)):
        if len(row) <= max(places) or any(cell.strip() for cell in row[len(header) :]):
            raise InputError(f"has {len(row)} cells, where {len(header)} are expected.")
        start, source, destination, size = (row[place] for place in places)
        if not size and "planned_bytes" in header:
            of_training += 1
            continue
        ends = reader.named(source), reader.named(destination)
        yield _seconds(start), *ends, parse_buffer(size), row[incast][:1] == ["1"]
    if of_training:
        reader.notes.append(warning(f"the file's {of_training:,} flows of training are left out."))


def _hpcc(reader: _Reader) -> Iterator[_Flow]:
    """A count, and then for each flow: source, destination, priority, port, bytes, start in seconds."""
    count, read = units.integer()(next(iter(reader))), 0
    for read, line in enumerate(reader, 1):
        if read > count:
            reader.notes.append(warning(f"only {count:,} of the file's flows run, as its first line says."))
            return
        if len(words := line.split()) != 6:
            raise InputError("expected source, destination, priority, port, size in bytes and start.")
        ends = reader.numbered(words[0]), reader.numbered(words[1])
        yield _seconds(words[5]), *ends, parse_buffer(words[4]), False
    if read < count:
        raise InputError(f"the file seems cut short: it has {read:,} of its {count:,} flows.")


def _htsim(reader: _Reader) -> Iterator[_Flow]:
    """Ultra Ethernet's htsim counts starts in microseconds, and earlier ones in picoseconds."""
    unit = re.search(r"(?im)^\s*#\s*start:\s*([up]s)\b", reader.text)
    count = read = 0
    for line in reader:
        first, *words = re.sub(r"\s*->\s*", "->", line.lower()).split()
        if first in ("nodes", "connections", "triggers", "failures") and len(words) == 1:
            count = units.integer()(words[0]) if first == "connections" else count
            continue
        if first == "failure":
            raise InputError("failures are not read. Remove them, and give each with --fault down:LINK.")
        if "trigger" in line.lower():
            raise InputError("triggers are not read: these flows start by the clock alone.")
        given = dict(zip(words[::2], words[1::2], strict=False))
        if "->" not in first or not {"start", "size"} <= given.keys() <= {"start", "size", "id", "prio"}:
            raise InputError(f"expected a flow such as 0->1 start 0 size 1000, but found {quote(line)}.")
        if (start := units.parse_number(given["start"])) >= _PLAINLY_MICROSECONDS and not unit:
            raise InputError(
                f"start {given['start']} is microseconds to one htsim, and picoseconds to another. "
                'Say which in a first line: "# start: us" or "# start: ps".'
            )
        source, _, destination = first.partition("->")
        start_s, read = start / (1e12 if unit and unit[1].lower() == "ps" else 1e6), read + 1
        yield (
            start_s,
            reader.numbered(source),
            reader.numbered(destination),
            parse_buffer(given["size"]),
            False,
        )
    if read != count:
        raise InputError(f"the file has {read:,} connections, and says that it has {count:,}.")


def _is_row(line: str) -> bool:
    return len(re.split(r"[,;\t]", line)) > 3 and bool(re.match(r'"?[-+.#\d]', line))


def _is_header(line: str) -> bool:
    names = re.findall(r'(?i)(?:^|[,;\t])[ "]*(start|source|src|destination|dst|size)', line)
    return len(names) > 2 and "comm_type" not in line.lower()


def format_of(head: str) -> _Format | None:
    """The reader for a file that starts so, if it is a list of flows."""
    lines = [text for line in head.splitlines() if (text := _COMMENT.sub("", line).strip().lower())]
    first, second, *_ = *lines, "", ""
    if re.fullmatch(r"(nodes|connections)\s+\d+", first):
        return _htsim
    if first.isdecimal() and re.fullmatch(r"\d+(\s+[-+.\de]+){3,}", second):
        return _hpcc
    return _csv if _is_row(first) or any(map(_is_header, lines[:_TITLE_LINES])) else None


def read(path: Path, form: _Format, ends: Ends) -> Offer:
    """The flows of a file in the format that `format_of` gave."""
    reader, values = _Reader(reading.read_text(path, _MAX_FILE_BYTES), ends), array("d")
    try:
        for flow in form(reader):
            if flow[1] == flow[2]:
                raise InputError(f"this flow goes from {ends.names[flow[1]]} to itself.")
            if flow[0] > MAX_START_S:
                raise InputError(
                    "this flow starts after the limit of 24 h. Count seconds from the run's start."
                )
            if len(values) == len(flow) * MAX_FLOWS:
                raise InputError(f"the file has more than the limit of {MAX_FLOWS:,} flows.")
            values.extend(flow)
    except (InputError, csv.Error) as error:
        raise InputError(str(error), f"{path}:{reader.number}") from None
    if not values:
        raise InputError("lists no flows.", path)
    rows = np.frombuffer(values).reshape(-1, len(COLUMNS) + 1)
    start_s, *others, incast = rows[np.argsort(rows[:, 0], kind="stable")].T
    if form is _hpcc and start_s[0]:
        reader.notes.append(Note(f"Times count from the first flow, {units.format_duration(start_s[0])} in."))
        start_s = np.round(start_s - start_s[0], 12)
    source, destination, size_bytes = (column.astype(np.int64) for column in others)
    summary = f"{len(rows):,} listed flow{'s' * (len(rows) > 1)}"
    return Offer(
        start_s.copy(), source, destination, size_bytes, incast > 0, summary, notes=tuple(reader.notes)
    )
