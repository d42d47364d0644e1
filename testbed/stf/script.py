"""Reads an STF file, p4c's language of packet tests, into statements. Names are not resolved yet."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from testbed.base.errors import InputError, quote, suggest
from testbed.base.reading import read_text

MAX_PORT = 511
MAX_FRAME_BYTES = 16_000
MAX_LINE_CHARACTERS = 200_000

# The commands of BMv2's CLI that STF passes on, with their arguments. The last may repeat, with "...".
COMMANDS = {
    "counter_read": "NAME INDEX",
    "counter_write": "NAME INDEX PACKETS BYTES",
    "mc_mgrp_create": "GROUP",
    "mc_node_associate": "GROUP NODE",
    "mc_node_create": "RID PORT...",
    "mc_node_update": "NODE PORT...",
    "meter_array_set_rates": "NAME RATE:BURST...",
    "meter_get_rates": "NAME INDEX",
    "meter_set_rates": "NAME INDEX RATE:BURST...",
    "mirroring_add": "SESSION PORT",
    "mirroring_add_mc": "SESSION GROUP",
    "mirroring_delete": "SESSION",
    "mirroring_get": "SESSION",
    "no_packet": "",
    "register_read": "NAME INDEX",
    "register_reset": "NAME",
    "register_write": "NAME INDEX VALUE",
    "remove": "all",
    "wait": "",
}

_NAME = r'(?:"[^"]+"|[A-Za-z_$][\w$.\[\]]*)'
_CALL = rf"(?P<action>{_NAME}) ?\((?P<arguments>[^()]*)\)"
_PAIR = rf"({_NAME}) ?: ?([\w*.:]+(?: ?(?:/|&&&|->) ?[\w.:]+)?)"
_ADD = re.compile(
    rf"(?P<table>{_NAME}) (?:(?P<priority>\d+) )?(?P<match>(?:{_PAIR} )*){_CALL}(?: ?= ?(?P<label>{_NAME}))?"
)
_SET_DEFAULT = re.compile(rf"(?P<table>{_NAME}) {_CALL}")
_CHECK = re.compile(
    rf"(?P<counter>{_NAME}) ?\( ?(?P<index>[\w$]+) ?\)"
    r"(?: ?(?P<unit>packets|bytes) ?(?P<relation>[=!<>]=|<|>) ?(?P<value>\w+))?",
    re.IGNORECASE,
)
_UNCOMMENTED = re.compile(r'(?:[^"#]|"[^"]*")*')


@dataclass(frozen=True)
class Call:
    """An action and its arguments, as written."""

    action: str
    arguments: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Add:
    """A table entry. A higher priority wins."""

    table: str
    priority: int | None
    match: tuple[tuple[str, str], ...]
    call: Call
    label: str | None  # by which check_counter names the entry


@dataclass(frozen=True)
class SetDefault:
    """A table's default action."""

    table: str
    call: Call


@dataclass(frozen=True)
class Packet:
    """A frame to send."""

    port: int
    frame: bytes


@dataclass(frozen=True)
class Expect:
    """The next frame out of a port."""

    port: int
    digits: str  # the frame's start in lower-case hexadecimal, with * for any digit
    whole: bool  # nothing may follow the digits


@dataclass(frozen=True)
class CheckCounter:
    """A condition on one cell of a counter. With no unit, the cell is only shown."""

    counter: str
    index: int | str  # a number, or an entry's label
    unit: str | None
    relation: str
    value: int


@dataclass(frozen=True)
class Command:
    """One of COMMANDS."""

    verb: str
    name: str
    numbers: tuple[int, ...]
    rates: tuple[tuple[float, int], ...]  # per microsecond, and the burst


Statement = Add | SetDefault | Packet | Expect | CheckCounter | Command


@dataclass(frozen=True)
class Line:
    """A statement and where it stands."""

    place: str
    statement: Statement


def read(path: Path) -> tuple[Line, ...]:
    """The statements of an STF file."""
    return parse(read_text(path), str(path))


def parse(text: str, source: str = "test.stf") -> tuple[Line, ...]:
    """The statements of an STF text. `source` names it in messages."""
    lines = []
    for number, line in enumerate(text.split("\n"), 1):
        place = f"{source}:{number}"
        if len(line) > MAX_LINE_CHARACTERS:
            raise InputError(f"a line may have at most {MAX_LINE_CHARACTERS:,} characters.", place)
        try:
            if words := _uncommented(line).split():
                lines.append(Line(place, _statement(words[0].lower(), " ".join(words[1:]))))
        except InputError as error:
            raise InputError(str(error), place) from None
    return tuple(lines)


def number(text: str) -> int:
    """A whole number in decimal, or after 0x, 0o or 0b."""
    if not re.fullmatch(r"[0-9]{1,1000}|0x[0-9a-f]+|0o[0-7]+|0b[01]+", text.lower()):
        raise InputError(f"{quote(text)} is not a number such as 10, 0x0a or 0b1010.")
    return int(text, 10 if text.isdigit() else 0)


def _uncommented(line: str) -> str:
    found = _UNCOMMENTED.match(line)
    assert found
    if line[found.end() :].startswith('"'):
        raise InputError("a quotation mark is not closed.")
    return found.group()


def _statement(verb: str, rest: str) -> Statement:
    if verb in _READERS:
        return _READERS[verb](rest)
    if verb in COMMANDS:
        return _command(verb, rest.split())
    raise InputError(f"{quote(verb)} is not an STF statement.{suggest(verb, [*_READERS, *COMMANDS])}")


def _fit(pattern: re.Pattern[str], rest: str, form: str) -> re.Match[str]:
    found = pattern.fullmatch(rest)
    if not found:
        raise InputError(f"{quote(rest)} does not have the form: {form}")
    return found


def _pairs(found: Iterator[re.Match[str]]) -> tuple[tuple[str, str], ...]:
    return tuple((pair[1].strip('"'), pair[2].replace(" ", "")) for pair in found)


def _call(found: re.Match[str]) -> Call:
    arguments = found["arguments"].split(",") if found["arguments"].strip() else []
    pairs = (_fit(re.compile(_PAIR), argument.strip(), "NAME:VALUE") for argument in arguments)
    return Call(found["action"].strip('"'), _pairs(pairs))


def _add(rest: str) -> Add:
    found = _fit(_ADD, rest, "add TABLE [PRIORITY] KEY:VALUE ... ACTION(NAME:VALUE, ...)")
    priority = number(found["priority"]) if found["priority"] else None
    match = _pairs(re.finditer(_PAIR, found["match"]))
    return Add(found["table"].strip('"'), priority, match, _call(found), found["label"])


def _set_default(rest: str) -> SetDefault:
    found = _fit(_SET_DEFAULT, rest, "setdefault TABLE ACTION(NAME:VALUE, ...)")
    return SetDefault(found["table"].strip('"'), _call(found))


def _check_counter(rest: str) -> CheckCounter:
    found = _fit(_CHECK, rest, "check_counter NAME(INDEX) [packets|bytes == NUMBER]")
    index = number(found["index"]) if found["index"][0].isdigit() else found["index"].lstrip("$")
    unit = found["unit"] and found["unit"].lower()
    value = number(found["value"] or "0")
    return CheckCounter(found["counter"].strip('"'), index, unit, found["relation"] or "==", value)


def _port(text: str) -> int:
    if number(text) > MAX_PORT:
        raise InputError(f"port {quote(text)} is not from 0 to {MAX_PORT}.")
    return number(text)


def _digits(text: str, others: str) -> str:
    digits = text.replace(" ", "").lower()
    if stray := re.search(f"[^0-9a-f{others}]", digits):
        raise InputError(f"{quote(stray.group())} is not a hexadecimal digit.")
    return digits


def _packet(rest: str) -> Packet:
    port, _, data = rest.partition(" ")
    digits = _digits(data, "")
    if len(digits) % 2 or not 0 < len(digits) <= 2 * MAX_FRAME_BYTES:
        raise InputError(
            f"the packet has {len(digits)} hexadecimal digits. "
            f"Write a port, then 1 to {MAX_FRAME_BYTES:,} bytes of two digits each."
        )
    return Packet(_port(port), bytes.fromhex(digits))


def _expect(rest: str) -> Expect:
    port, _, data = rest.partition(" ")
    return Expect(_port(port), _digits(data.removesuffix("$"), "*"), data.endswith("$"))


def _rate(text: str) -> tuple[float, int]:
    found = _fit(re.compile(r"([0-9]{1,18}(?:\.[0-9]+)?):(\w+)"), text, "RATE:BURST, such as 0.001:10")
    return float(found[1]), number(found[2])


def _command(verb: str, words: list[str]) -> Command:
    form = COMMANDS[verb].split()
    if form and form[-1].endswith("..."):
        form += form[-1:] * (len(words) - len(form))
    if len(words) != len(form) or (verb == "remove" and words[0].lower() != "all"):
        raise InputError(f"{quote(' '.join([verb, *words]))} does not have the form: {verb} {COMMANDS[verb]}")
    name, numbers, rates = "", [], []
    for kind, word in zip(form, words, strict=True):
        if kind in ("NAME", "all"):
            name = word.strip('"')
        elif kind.startswith("RATE"):
            rates.append(_rate(word))
        else:
            numbers.append(_port(word) if kind.startswith("PORT") else number(word))
    return Command(verb, name, tuple(numbers), tuple(rates))


_READERS: dict[str, Callable[[str], Statement]] = {
    "add": _add,
    "check_counter": _check_counter,
    "expect": _expect,
    "packet": _packet,
    "setdefault": _set_default,
}
