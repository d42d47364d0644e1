"""Turns the words that a tracing switch records into lines that a person can read."""

from __future__ import annotations

import io
import ipaddress
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from testbed.engine.switch.tables import MatchTable
from testbed.p4.cgen import Program
from testbed.p4.cgen.unit import Event
from testbed.p4.ir.entries import Lpm, Match, Range, Ternary
from testbed.p4.ir.model import Key

# P4 has no type for an address, so a value of the right width is taken for one by its name.
_ADDRESS = re.compile(r"addr|mac|src|dst|source|dest|hop|gateway|(^|_)[sd]?ip(v[46])?($|_)|^[st][hp]a$", re.I)


@dataclass(frozen=True)
class TraceEvent:
    kind: str  # stage, state, extract, parser error, condition, hit, miss, action, set, do, log, emit or fate
    text: str
    place: str  # "my.p4:12", or empty

    def __str__(self) -> str:
        line = self.text if self.kind == "stage" else f"  {self.kind:<9} {self.text}"
        return f"{line}  ({self.place})" if self.place else line


def decode_trace(
    words: bytes, events: Sequence[Event], program: Program, tables: Mapping[str, MatchTable]
) -> list[TraceEvent]:
    errors = {code: name for name, code in program.errors.items()}
    result, rest = [], io.BytesIO(words)
    while number := rest.read(8):
        event = events[int.from_bytes(number, "little")]
        values = [int.from_bytes(rest.read(8 * count), "little", signed=True) for count in event.value_words]
        if event.kind == "hit":
            entry = tables[event.table].entries().get(values[0])
            pairs = zip(program.tables[event.table].keys, entry.key if entry else (), strict=False)
            text = f"{event.table}: " + " ".join(f"{key.name}={_match(match, key)}" for key, match in pairs)
        elif event.kind == "parser error":
            text = errors.get(values[0], str(values[0]))
        elif event.kind in ("stage", "fate", "log"):
            text = _fill(event.pieces, [_decimal(value) for value in values[: len(event.pieces) - 1]])
        else:
            shown = [_value(value, *field) for value, field in zip(values, event.fields, strict=True)]
            unchanged = event.kind == "set" and values[0] == values[1]
            text = f"{event.pieces[0]}stays {shown[0]}" if unchanged else _fill(event.pieces, shown)
        result.append(TraceEvent(event.kind, text, event.place if event.place != program.source else ""))
    return result


def _fill(pieces: Sequence[str], values: Sequence[str]) -> str:
    text = "".join(piece + value for piece, value in zip_longest(pieces, values, fillvalue=""))
    return "".join(c if c.isprintable() else " " for c in text)


def _decimal(value: int) -> str:
    return str(value) if value.bit_length() <= 1024 else hex(value)


def _value(value: int, name: str, bits: int) -> str:
    if value >= 0 and _ADDRESS.search(name.rpartition(".")[2]):
        if bits == 48:
            return value.to_bytes(6, "big").hex(":")
        if bits in (32, 128) and value >> 24:
            return str(ipaddress.IPv4Address(value) if bits == 32 else ipaddress.IPv6Address(value))
    return str(value) if abs(value) < 1024 else hex(value)


def _match(match: Match, key: Key) -> str:
    def shown(value: int) -> str:
        return _value(value, key.name, key.bits)

    match match:
        case Lpm(value, length):
            return f"{shown(value)}/{length}"
        case Ternary(value, mask):
            return f"{shown(value)}&&&{mask:#x}"
        case Range(low, high):
            return f"{shown(low)}..{shown(high)}"
    return shown(match.value)
