"""Quantities as people write them, and as we print them.

Each parser takes text and raises `InputError` with the value and the way out. The caller adds the place.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from decimal import Decimal
from typing import TypeVar

from testbed.base.errors import InputError, quote, suggest

T = TypeVar("T")

PAYLOAD_BYTES = 4096  # of a full packet, by default. A run takes its own from its job's `wire`.
ROCE_HEADER_BYTES = 58  # Ethernet, IPv4, UDP, BTH and ICRC

_QUANTITY = re.compile(r"([+-]?(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][+-]?\d{1,2})?)\s*([^\d.,]*)", re.ASCII)
_GROUPED = re.compile(r"[1-9]\d{0,2}(,\d{3}){2,}(?![\d,])")
_POWERS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4, "p": 5}
_SECONDS = {
    unit: Decimal(factor)
    for factor, units in {
        "1e-9": "ns nsec",
        "1e-6": "us µs μs usec",
        "1e-3": "ms msec",
        "1": "s sec secs second seconds",
        "60": "min minute minutes",
        "3600": "h hour hours",
    }.items()
    for unit in units.split()
}


def _split(text: str, what: str) -> tuple[Decimal, str]:
    """The number and the unit of a quantity that is not negative."""
    plain = " ".join(text.split())
    # "1,000,000" can only be one number; "1,000" could be two, so it falls through to the error.
    plain = _GROUPED.sub(lambda match: match[0].replace(",", ""), plain)
    match = _QUANTITY.fullmatch(plain) if len(plain) < 64 else None
    if not match:
        hint = " Write it without commas, and with a point for decimals." if "," in text else ""
        raise InputError(f"{quote(text)} is not {what}.{hint}")
    value = Decimal(match[1].replace("_", ""))
    if value < 0:
        raise InputError(f"{quote(text)} is negative. Give {what}.")
    return abs(value), match[2].replace(" ", "")


def parse_rate(text: str) -> float:
    """Bits per second, from `400G`, `400 Gbps`, `400Gbit/s`, `50GB/s` or `4e11`."""
    what = "a rate such as 400Gbit/s"
    value, unit = _split(text, what)
    match = re.fullmatch(r"([kmgtp]?)(i?)(|(?:b|bits?|bytes?)(?:ps|/s|/sec)|bits?|b?e)", unit.lower())
    if not match or (match[2] and not match[1]):
        raise InputError(f"{quote(text)} is not {what}.")
    tail = unit[len(match[1]) + len(match[2]) :]
    # A capital B means bytes, except in a unit that is all capitals, such as GBPS.
    in_bytes = tail.lower().startswith("byte") or tail in ("B/s", "Bps", "B/sec")
    if tail == "B/S":
        raise InputError(f"{quote(text)} could be bits or bytes. Write Gbit/s or GB/s.")
    if value == 0:
        raise InputError(f"{quote(text)} is zero. Give {what}.")
    return float(value * (1024 if match[2] else 1000) ** _POWERS[match[1]] * (8 if in_bytes else 1))


def parse_size(text: str) -> int:
    """Bytes, from `64MiB` (powers of 1,024), `64MB` or `64M` (powers of 1,000), or `1e9`."""
    what = "a size such as 64MiB"
    value, unit = _split(text, what)
    match = re.fullmatch(r"([kmgtp]?)(i?)(b|bytes?)?", unit.lower())
    if not match or (match[2] and not match[1]):
        raise InputError(f"{quote(text)} is not {what}.")
    size = value * (1024 if match[2] else 1000) ** _POWERS[match[1]]
    if size != int(size) and not match[1]:
        raise InputError(f"{quote(text)} is not a whole number of bytes.")
    return int(round(size))


def parse_block_size(text: str) -> int:
    """A drive's logical block. `4K` can only mean 4,096 bytes here."""
    size_bytes = 4096 if text.lower().replace(" ", "") in ("4k", "4kb") else parse_size(text)
    if size_bytes not in (512, 4096):
        raise InputError(f"{quote(text)} is not a logical block size. Use 512B or 4KiB.")
    return size_bytes


def parse_duration(text: str) -> float:
    """Seconds, from `1us`, `2.5 ms` or `3s`. Only zero may go without a unit."""
    what = "a time such as 1us, 5ms or 2s"
    value, unit = _split(text, what)
    if value == 0 and not unit:
        return 0.0
    if unit.lower() not in _SECONDS:
        raise InputError(f"{quote(text)} is not {what}.{'' if unit else ' It needs a unit.'}")
    return float(value * _SECONDS[unit.lower()])


def parse_number(text: str) -> float:
    """A plain number that is not negative."""
    value, unit = _split(text, "a number")
    if unit:
        raise InputError(f"{quote(text)} is not a number.")
    return float(value)


def parse_positive(text: str) -> float:
    """A plain number above zero."""
    value = parse_number(text)
    if value == 0:
        raise InputError(f"{quote(text)} is zero. Give a number above 0.")
    return value


def parse_share(text: str) -> float:
    """A share from 0 to 1, from `1%` or `0.01`."""
    what = "a share such as 1% or 0.01"
    value, unit = _split(text, what)
    if unit == "%":
        value /= 100
    if unit not in ("", "%") or value > 1:
        raise InputError(f"{quote(text)} is not {what}.")
    return float(value)


def parse_bool(text: str) -> bool:
    """True or false, in any of the usual spellings."""
    word = text.strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise InputError(f"{quote(text)} is neither true nor false.")
    return word in ("true", "yes", "on", "1")


def integer(least: int = 1, most: int = 2**63 - 1) -> Callable[[str], int]:
    """A parser of whole numbers within bounds. `1e3` and `8.0` are whole."""

    def parse(text: str) -> int:
        value, unit = _split(text, "a whole number")
        if unit or value != int(value):
            raise InputError(f"{quote(text)} is not a whole number.")
        if re.fullmatch(r"[1-9]\d{0,2}\.000", text.strip()):
            raise InputError(
                f"{quote(text)} could be {value:.0f} or {1000 * value:.0f}. Write it with no point."
            )
        if not least <= value <= most:
            bound = f"at least {least:,}" if value < least else f"at most {most:,}"
            raise InputError(f"{quote(text)} is out of range. Use {bound}.")
        return int(value)

    return parse


def choice(*names: str) -> Callable[[str], str]:
    """A parser of one of `names`, in any letter case, with `-` and `_` alike."""
    known = {name.lower().replace("_", "-"): name for name in names}

    def parse(text: str) -> str:
        word = text.strip().lower().replace("_", "-")
        if word not in known:
            raise InputError(f"{quote(text)} is not known.{suggest(word, names)}")
        return known[word]

    return parse


def auto_or(parse: Callable[[str], T]) -> Callable[[str], T | None]:
    """A parser that gives None for `auto`."""
    return lambda text: None if text.strip().lower() == "auto" else parse(text)


def _with_prefix(value: float, units: tuple[str, ...]) -> str:
    value = float(f"{value:.3g}")
    power = min(len(units) - 1, int(math.log10(abs(value)) // 3)) if abs(value) >= 1 else 0
    scaled = value / 1000**power
    return f"{scaled:.3g} {units[power]}" if scaled < 1000 else f"{scaled:,.0f} {units[power]}"


def format_size(size_bytes: float) -> str:
    """Three digits and a decimal prefix: `1.27 TB`."""
    return _with_prefix(size_bytes, ("B", "kB", "MB", "GB", "TB", "PB"))


def format_rate(rate_bps: float) -> str:
    """Three digits and a decimal prefix: `400 Gbit/s`."""
    return _with_prefix(rate_bps, ("bit/s", "kbit/s", "Mbit/s", "Gbit/s", "Tbit/s"))


def format_duration(duration_s: float) -> str:
    """Three digits and the nearest unit: `1.5 ms`."""
    if abs(duration_s) >= 3600:
        return f"{duration_s / 3600:,.1f} h"
    return _with_prefix(duration_s * 1e9, ("ns", "µs", "ms", "s")) if duration_s else "0 s"
