"""What an STF file's names and values mean in one program, by the rules of p4c's BMv2 test runner.

It reads the BMv2 JSON itself, so that BMv2 can test a program that the embedded switch refuses.
"""

from __future__ import annotations

import ipaddress
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from testbed.base.errors import InputError, quote, suggest
from testbed.p4.ir.entries import Call, Entry, Exact, Lpm, Match, Range, Ternary
from testbed.stf import script

PRIORITY_PIVOT = 10_000  # p4c's runner gives BMv2 this less the priority, as there the lowest wins
_DIGIT_BITS = {"0x": 4, "0o": 3, "0b": 1}


@dataclass(frozen=True)
class Field:
    """A key of a table, or a parameter of an action."""

    name: str
    bits: int
    kind: str = "exact"


@dataclass(frozen=True)
class NamedTable:
    """A table, with its actions' parameters by action."""

    name: str
    keys: tuple[Field, ...]
    actions: dict[str, tuple[Field, ...]]
    profile: str | None

    def entry(self, add: script.Add) -> Entry:
        """The entry that an `add` means. A key that it leaves out matches anything, or if exact, 0."""
        given = _unique(((self._key_name(name), text) for name, text in add.match), "key")
        key = tuple(_match(field, given.get(field.name)) for field in self.keys)
        if all(field.kind in ("exact", "valid", "lpm") for field in self.keys):
            return Entry(key, self.call(add.call))
        if add.priority is None or add.priority >= 2**31:
            raise InputError(
                f"{self.name} needs a priority below 2^31 after its name, as its entries can overlap."
            )
        return Entry(key, self.call(add.call), PRIORITY_PIVOT - add.priority)

    def call(self, call: script.Call) -> Call:
        """An action with its arguments in order."""
        action = pick("action", call.action, self.actions, self.name)
        given, parameters = _unique(call.arguments, "argument"), self.actions[action]
        names = [parameter.name for parameter in parameters]
        if stray := [name for name in given if name not in names]:
            raise InputError(f"{action} has no parameter {quote(stray[0])}.{suggest(stray[0], names)}")
        if missing := [name for name in names if name not in given]:
            raise InputError(f"{action} needs a value for {', '.join(missing)}.")
        return Call(action, tuple(_value(parameter, given[parameter.name]) for parameter in parameters))

    def _key_name(self, written: str) -> str:
        name = re.sub(r"\$([0-9]+)", r"[\1]", written)  # extra$0.h is extra[0].h
        names = [field.name for field in self.keys]
        spellings = (name, f"{name}$", f"{name}.$valid$", re.sub(r"(^|\.)valid$", r"\1$valid$", name))
        for spelling in spellings:
            if spelling in names:
                return spelling
        found = [full for full in names if full.endswith(tuple(f".{spelling}" for spelling in spellings))]
        if len(found) > 1:
            raise InputError(f"the key {quote(written)} could be {' or '.join(found)}. Write its full name.")
        if not found:
            raise InputError(f"{self.name} has no key {quote(written)}.{suggest(name, names)}")
        return found[0]


@dataclass(frozen=True)
class Array:
    """A counter, a meter or a register. A direct one has a table, and entries' handles as indices."""

    name: str
    size: int
    table: str | None
    bits: int


class Names:
    """The tables and arrays of a program."""

    def __init__(self, program: bytes, source: str) -> None:
        try:
            data = json.loads(program)
            self.tables = {table.name: table for table in _tables(data)}
            self._arrays = {
                kind: {array["name"]: _array(array) for array in data.get(f"{kind}_arrays", ())}
                for kind in ("counter", "meter", "register")
            }
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise InputError("this is not the BMv2 JSON that p4c writes. Compile it again.", source) from None

    def table(self, name: str) -> NamedTable:
        """The table with this name, or this end of its name."""
        return self.tables[pick("table", name, self.tables)]

    def array(self, kind: str, name: str) -> Array:
        """The counter, meter or register with this name, or this end of its name."""
        return self._arrays[kind][pick(kind, name, self._arrays[kind])]


def pick(what: str, name: str, known: Iterable[str], owner: str = "the program") -> str:
    """The full name: `name`, else the only one that ends with `.name`, else with `name`."""
    names = list(known)
    found = (
        [full for full in names if full == name]
        or [full for full in names if full.endswith(f".{name}")]
        or [full for full in names if full.endswith(name)]
    )
    if len(found) > 1:
        raise InputError(f"the {what} {quote(name)} could be {' or '.join(found)}. Write its full name.")
    if not found:
        last_parts = [full.rpartition(".")[2] for full in names]
        raise InputError(
            f"{owner} has no {what} {quote(name)}.{suggest(name, names if '.' in name else last_parts)}"
        )
    return found[0]


def _array(data: Any) -> Array:
    table = data.get("binding") if data.get("is_direct") else None
    return Array(data["name"], int(data.get("size", 0)), table, int(data.get("bitwidth", 64)))


def _tables(data: Any) -> Iterable[NamedTable]:
    types = {kind["name"]: {field[0]: field[1] for field in kind["fields"]} for kind in data["header_types"]}
    widths = {header["name"]: types[header["header_type"]] for header in data["headers"]}
    actions = {action["id"]: action for action in data["actions"]}

    def key(item: Any) -> Field:
        target = item["target"]
        is_validity = item["match_type"] == "valid" or target[1] == "$valid$"
        name = item.get("name") or (target if isinstance(target, str) else ".".join(target))
        return Field(name, 1 if is_validity else int(widths[target[0]][target[1]]), item["match_type"])

    for table in (table for pipeline in data["pipelines"] for table in pipeline["tables"]):
        parameters = {
            action["name"]: tuple(
                Field(item["name"], int(item["bitwidth"])) for item in action["runtime_data"]
            )
            for action in (actions[action_id] for action_id in table["action_ids"])
        }
        yield NamedTable(
            table["name"], tuple(map(key, table["key"])), parameters, table.get("action_profile")
        )


def _unique(pairs: Iterable[tuple[str, str]], what: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, text in pairs:
        if name in found:
            raise InputError(f"the {what} {quote(name)} is given twice.")
        found[name] = text
    return found


def _address(text: str) -> int:
    if re.fullmatch(r"[0-9a-fA-F]{2}(:[0-9a-fA-F]{2}){5}", text):
        return int(text.replace(":", ""), 16)
    try:
        return int(ipaddress.ip_address(text))
    except ValueError:
        raise InputError(f"{quote(text)} is not a number, an IP address or a MAC address.") from None


def _value(field: Field, text: str) -> int:
    value = _address(text) if "." in text or ":" in text else script.number(text)
    if value.bit_length() > field.bits:
        raise InputError(f"{quote(text)} does not fit the {field.bits} bits of {field.name}.")
    return value


def _match(field: Field, text: str | None) -> Match:
    ones = 2**field.bits - 1
    if field.kind == "range":
        low, _, high = (text or f"0->{ones:#x}").partition("->")
        bounds = Range(_value(field, low), _value(field, high or low))
        if bounds.low > bounds.high:
            raise InputError(f"the range {quote(text)} ends before it starts.")
        return bounds
    if field.kind == "lpm":
        return Lpm(*_prefix(field, text or "0/0"))
    if field.kind not in ("ternary", "optional"):
        return Exact(_value(field, text or "0"))
    if text is None:
        return Ternary(0, 0)
    if "/" in text:
        value, length = _prefix(field, text)
        mask = ones & ~(ones >> length)
    elif "&&&" in text:
        value, mask = (_value(field, part) for part in text.split("&&&"))
    else:
        value, mask = _value(field, text.replace("*", "0")), _written_bits(text) & ones
    return Ternary(value & mask, mask)


def _written_bits(text: str) -> int:
    """The mask of a value's digits. As in p4c, missing leading digits match anything, like `*`."""
    bits = _DIGIT_BITS.get(text[:2].lower())
    if bits is None and "*" in text:
        raise InputError(f"{quote(text)} has a *, so it must start with 0x or 0b.")
    return int("".join(("0" if digit == "*" else "1") * bits for digit in text[2:]), 2) if bits else -1


def _prefix(field: Field, text: str) -> tuple[int, int]:
    digits, slash, length_text = text.partition("/")
    value = _value(field, digits.replace("*", "0"))
    if "*" in digits.rstrip("*"):
        raise InputError(f"{quote(text)} is a prefix, so its * must all be at the end.")
    whole_bytes = (field.bits + 7) // 8 * 8  # BMv2 counts a prefix from the top of these
    if slash:
        length = script.number(length_text)
    else:
        length = mask.bit_count() if (mask := _written_bits(digits)) >= 0 else whole_bytes
    if length > whole_bytes:
        raise InputError(f"the prefix of {quote(text)} is longer than the {field.bits} bits of {field.name}.")
    return value >> (whole_bytes - length) << (whole_bytes - length), length
