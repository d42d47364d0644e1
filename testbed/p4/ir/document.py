"""Checked access to BMv2 JSON. Only what passes through here can reach the generated C."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import Any, TypeVar

from testbed.base.errors import InputError, quote
from testbed.p4.ir.expressions import MAX_VALUE_BITS
from testbed.p4.ir.model import Source

T = TypeVar("T")
Json = Any


class Unsupported(Exception):  # noqa: N818
    """A construct that the embedded switch does not run. `at` adds the place."""


@contextmanager
def at(source: Source, what: str) -> Iterator[None]:
    """Turns any trouble with one part of a program into an error that names the part."""
    try:
        yield
    except Unsupported as error:
        raise InputError(
            f"{what}: the embedded switch does not support {error}. "
            "Change the program, or use --switch bmv2.",
            source.place,
        ) from None
    except RecursionError:
        raise InputError(f"{what} nests too deeply. Split the expression.", source.place) from None
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        detail = f"{quote(error.args[0])} is missing" if isinstance(error, KeyError) else str(error)[:200]
        raise InputError(
            f"{what} is not valid BMv2 JSON: {detail}. "
            "If p4c-bm2-ss wrote the file, say this part of the program in another way.",
            source.place,
        ) from None


def source_of(item: Json, outer: Source) -> Source:
    """The item's own line in the P4 program if p4c recorded one, or else that of what holds it."""
    info = item.get("source_info") if isinstance(item, dict) else None
    if not isinstance(info, dict) or not isinstance(info.get("line"), int):
        return Source(outer.place)
    place = f"{PurePosixPath(str(info.get('filename'))).name}:{info['line']}"
    return Source(_printable(place), _printable(str(info.get("source_fragment", ""))))


def _printable(value: str) -> str:
    return "".join(c if c.isprintable() else "?" for c in " ".join(value.split()))


def text(value: Json) -> str:
    if not isinstance(value, str) or not value.isprintable():
        raise ValueError(f"{quote(value)} is not a name")
    return value


def integer(value: Json, low: int, high: int, what: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < low:
        raise ValueError(f"{what} is {quote(value)}")
    if value > high:
        raise Unsupported(f"{what} of {value:,}, which is over {high:,}")
    return value


def number(value: Json) -> int:
    """A "hexstr"."""
    if not re.fullmatch(r"-?(0x)?[0-9a-fA-F]+", text(value)):
        raise ValueError(f"{quote(value)} is not a hexadecimal number")
    if len(value) > MAX_VALUE_BITS // 4:
        raise Unsupported(f"constants of over {MAX_VALUE_BITS:,} bits")
    return int(value, 16)


def items(parent: Json, key: str) -> list[Json]:
    """A list that may be left out."""
    found = parent.get(key) or []
    if not isinstance(found, list):
        raise ValueError(f"{quote(key)} is not a list")
    return found


def add_once(known: dict[Any, T], key: object, value: T) -> None:
    if key in known:
        raise ValueError(f"{quote(key)} is defined twice")
    known[key] = value


def next_node(name: Json, known: Mapping[str, object]) -> str | None:
    if name is not None and name not in known:
        raise KeyError(name)
    return None if name is None else text(name)
