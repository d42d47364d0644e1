"""Parsers of the values that topology files of every kind hold."""

from __future__ import annotations

import ipaddress
import os
import re
from pathlib import Path

from testbed.base import inputs, units
from testbed.base.errors import InputError, quote
from testbed.base.reading import Node

MIN_RATE_BPS, MAX_RATE_BPS = 10e3, 1e15
MIN_BUFFER_BYTES, MAX_BUFFER_BYTES = 4096, 2**30
MAX_DELAY_S = 10.0
P4RUNTIME_PORT = 9559


def rate(text: str) -> float:
    """A link's rate. `400` alone is far more likely a missing unit than 400 bit/s."""
    rate_bps = units.parse_rate(text)
    if not MIN_RATE_BPS <= rate_bps <= MAX_RATE_BPS:
        raise InputError(
            f"{quote(text)} is {units.format_rate(rate_bps)}, outside 10 kbit/s to 1,000 Tbit/s."
            " Give it with its unit, such as 400Gbit/s."
        )
    return rate_bps


def megabit_rate(text: str) -> float:
    """A rate as Mininet takes it: a plain number is in Mbit/s."""
    return rate(text if text[-1:].isalpha() else f"{text} Mbit/s")


def delay(text: str) -> float:
    """A link's propagation delay."""
    delay_s = units.parse_duration(text)
    if delay_s > MAX_DELAY_S:
        raise InputError(f"{quote(text)} is over the limit of {MAX_DELAY_S:g} s for a link's delay.")
    return delay_s


def buffer(text: str) -> int:
    """A port's buffer, or a switch's."""
    size_bytes = units.parse_size(text)
    if not MIN_BUFFER_BYTES <= size_bytes <= MAX_BUFFER_BYTES:
        raise InputError(f"{quote(text)} is outside 4 KiB (one packet) to 1 GiB. Give bytes, such as 2MiB.")
    return size_bytes


def alpha(text: str) -> float:
    """A dynamic threshold's factor, which data sheets give as a fraction."""
    above, _, below = text.partition("/")
    value = units.parse_positive(above.strip()) / units.parse_positive(below.strip() or "1")
    if not 1 / 128 <= value <= 64:
        raise InputError(f"{quote(text)} is outside 1/128 to 64.")
    return value


def address(text: str) -> tuple[str, int | None]:
    """An IPv4 address, and its prefix length if it has one."""
    try:
        interface = ipaddress.IPv4Interface(text)
    except ValueError:
        raise InputError(f"{quote(text)} is not an IPv4 address such as 10.0.1.1 or 10.0.1.1/24.") from None
    if interface.ip.is_multicast or interface.ip.is_loopback or interface.ip.is_unspecified:
        raise InputError(f"{quote(text)} cannot be a host's address. Use one such as 10.0.1.1.")
    return str(interface.ip), interface.network.prefixlen if "/" in text else None


def endpoint(text: str) -> str:
    """Where a switch listens for P4Runtime. Without a port, at the one that IANA gives it."""
    found = re.fullmatch(r"(\w[\w.-]*|\[[0-9a-fA-F:.]+\])(?::(\d{1,5}))?", text, re.ASCII)
    if not found or not 0 < int(found[2] or P4RUNTIME_PORT) < 2**16:
        raise InputError(f"{quote(text)} is not a host and a port, such as switch1:{P4RUNTIME_PORT}.")
    return f"{found[1]}:{found[2] or P4RUNTIME_PORT}"


def mac(text: str) -> str:
    """A MAC address, in lower case with colons."""
    if not re.fullmatch(r"[0-9a-fA-F]{1,2}([:-][0-9a-fA-F]{1,2}){5}", text):
        raise InputError(f"{quote(text)} is not a MAC address such as 08:00:00:00:01:11.")
    return ":".join(part.zfill(2) for part in re.split("[:-]", text.lower()))


def locate(name: str, beside: Path) -> Path | None:
    """A file that a topology names. The tutorials name theirs from the folder above the topology's."""
    path = Path(name.replace("\\", "/"))
    folder = beside.absolute().parent
    for candidate in (
        folder / path,
        folder.parent / path,
        folder / path.name,
        inputs.from_cwd(beside, str(path)),
    ):
        if os.path.isfile(found := inputs.seen_from(beside, candidate)):
            return found
    return None


def existing(node: Node, beside: Path) -> str:
    """The path of a file that must be there."""
    path = locate(node.text(), beside)
    if path is None:
        node.fail(f"the file {quote(node.text())} is not beside the topology, nor in the folder above it.")
    return str(path)
