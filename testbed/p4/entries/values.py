"""Values of match fields and parameters, as the tutorials and BMv2's CLI write them."""

from __future__ import annotations

import ipaddress
import re

from testbed.base.errors import InputError, quote

_MAC = re.compile(r"[0-9a-f]{1,2}([:-][0-9a-f]{1,2}){5}", re.IGNORECASE)
_LEADING_ZEROS = re.compile(r"(?<=\.)0+(?=[0-9])")  # BMv2's CLI takes 10.0.01.1


def parse_value(value: object, bits: int) -> int:
    """A number in any base, or an IPv4, IPv6 or MAC address. A negative number is two's complement."""
    if isinstance(value, list | tuple) and len(value) == 1:
        value = value[0]
    number = _number(value, bits)
    if not -(1 << bits >> 1) <= number < 1 << bits:
        raise InputError(f"{quote(value)} does not fit in {bits} bits.")
    return number % (1 << bits)


def _number(value: object, bits: int) -> int:
    if isinstance(value, int):
        return int(value)
    if isinstance(value, bytes):
        return int.from_bytes(value, "big")
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    text = str(value).strip()
    try:
        if _MAC.fullmatch(text):
            number, width = int("".join(part.zfill(2) for part in re.split("[:-]", text)), 16), 48
        elif "." in text or ":" in text:
            address = ipaddress.ip_address(_LEADING_ZEROS.sub("", text))
            number, width = int(address), address.max_prefixlen
        else:
            return int(text, 0)
    except ValueError:
        raise InputError(f"{quote(value)} is not a number or an IPv4, IPv6 or MAC address.") from None
    if width != bits:
        raise InputError(f"{quote(value)} is an address of {width} bits, but {bits} bits are expected.")
    return number


def to_bytes(number: int) -> bytes:
    """P4Runtime's canonical form: the shortest that is not empty (section 8.4)."""
    return number.to_bytes(max(1, (number.bit_length() + 7) // 8), "big")


def format_value(data: bytes, bits: int) -> str:
    """For people: 32 bits as an IPv4 address if they could be one, 48 as a MAC address, else a number."""
    number = int.from_bytes(data, "big")
    if bits == 32 and number >> 24:
        return str(ipaddress.IPv4Address(number))
    return number.to_bytes(6, "big").hex(":") if bits == 48 else str(number)
