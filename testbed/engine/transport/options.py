"""The settings of the hosts' transport and congestion control."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from testbed.base import units
from testbed.base.errors import InputError, quote, suggest
from testbed.base.options import option
from testbed.engine.cc import user_c
from testbed.engine.cc.header import InBandHeader, parse_header
from testbed.engine.cc.parameters import BUNDLED, COMMON, TRANSPORT_OF, Tunable
from testbed.engine.cc.user_class import load_classes
from testbed.job import WIRES, Wire

ETHERNET_MTU = 1456  # none of RoCE's own, but with its headers the usual 1,500
_MTUS = (256, 512, 1024, ETHERNET_MTU, 2048, 4096)


def _parse_cc(text: str) -> str:
    name, path = text.replace(" ", "").lower(), os.path.expanduser(text.strip())
    if name in BUNDLED:
        return name
    if name.endswith((".py", ".c")) or os.path.isfile(path):
        return path
    hint = suggest(name, BUNDLED)
    raise InputError(f"{quote(text)} is neither a bundled algorithm nor a Python or C file.{hint}")


def _parse_mtu(text: str) -> int:
    plain = text.lower().replace(" ", "")
    size_bytes = 1024 * int(plain[0]) if re.fullmatch("[124]kb?", plain) else units.parse_size(text)
    if size_bytes not in _MTUS:
        raise InputError(f"{quote(text)} is no payload size of RoCE's. Use 256, 512, 1024, 2048 or 4096.")
    return size_bytes


def _parse_parameter(text: str) -> tuple[str, str]:
    name, equals, value = (part.strip() for part in text.partition("="))
    name = name.lower().replace("-", "_")
    if not equals or not value or not name.isidentifier():
        raise InputError(f"{quote(text)} is not NAME=VALUE, such as timeout=500us.")
    return name, value


@dataclass(frozen=True)
class TransportOptions:
    """How hosts send."""

    transport: str = option(
        "roce", units.choice("tcp", "roce", "uet"), "roce (the default), uet, or tcp on the wall clock"
    )
    pfc: bool = option(False, units.parse_bool, "make the data queues lossless, by pausing their senders")
    mtu: int = option(
        WIRES["roce"].payload_bytes, _parse_mtu, "a packet's payload, 256 to 4096 bytes", metavar="BYTES"
    )
    cc: str = option(
        "",
        _parse_cc,
        "congestion control: dcqcn or hpcc; for UET nscc, credits or nscc+credits; none; a .py or a .c file",
        path=True,
    )
    paths: str = option(
        "", units.choice("ecmp", "spray", "reps"), "UET's paths: ecmp, spray or reps (the default)"
    )
    recovery: str = option(
        "",
        units.choice("go-back-n", "selective"),
        "RoCE's loss recovery: go-back-n (the default) or selective",
    )
    cc_param: tuple[tuple[str, str], ...] = option(
        (), _parse_parameter, "set a parameter of the congestion control", metavar="NAME=VALUE", repeat=True
    )
    header: InBandHeader | None = option(
        None, parse_header, "an in-band header for your P4 program: NAME:BITS[=VALUE],...", metavar="FIELDS"
    )

    def __post_init__(self) -> None:
        usual = ("nscc", "reps", "selective") if self.transport == "uet" else ("dcqcn", "ecmp", "go-back-n")
        for name, value in zip(("cc", "paths", "recovery"), usual, strict=True):
            object.__setattr__(self, name, getattr(self, name) or value)

    @property
    def wire(self) -> Wire:
        """The packets."""
        return replace(WIRES[self.transport], payload_bytes=self.mtu)

    @property
    def is_c_file(self) -> bool:
        return self.cc.lower().endswith(".c")

    @cached_property
    def algorithm(self) -> str:
        """A bundled one, also for a copy of its file; or else `c` or `python`."""
        if self.is_c_file:
            return user_c.load(self.cc).copy_of or "c"
        return self.cc if self.cc in BUNDLED else "python"

    @property
    def tunables(self) -> Mapping[str, Tunable]:
        """The parameters that an algorithm in C reads."""
        return user_c.load(self.cc).tunables if self.is_c_file else BUNDLED.get(self.cc, {})

    @property
    def parsers(self) -> dict[str, Callable[[str], float]]:
        """Those, and the transport's own."""
        return COMMON | {name: tunable.parse for name, tunable in self.tunables.items()}

    def parameters(self) -> dict[str, float]:
        """The parameters that the engine itself reads, in real units. The rest are for a user's class."""
        known, found = self.parsers, {}
        for name, text in self.cc_param:
            if name not in known and self.algorithm != "python":
                raise InputError(
                    f"--cc-param: {self.cc} has no parameter {quote(name)}.{suggest(name, known)}"
                )
            try:
                found.update({name: known[name](text)} if name in known else {})
            except InputError as error:
                raise InputError(f"--cc-param {name}: {error}") from None
        return found

    def check(self, clock: str) -> None:
        """Refuse what cannot run. This loads a user's file."""
        if self.transport == "tcp" and clock == "virtual":
            raise InputError("the virtual clock has no TCP. Use --transport roce or uet, or --clock wall.")
        if self.transport == "tcp" and self != TransportOptions(transport="tcp", mtu=self.mtu):
            raise InputError(
                "--cc, --cc-param, --recovery, --header, --paths and --pfc are not for TCP. "
                "Use --transport roce or uet."
            )
        if self.transport not in ("tcp", needed := TRANSPORT_OF.get(self.cc, self.transport)):
            raise InputError(f"--cc {self.cc} needs --transport {needed}.")
        if self.transport == "roce" and self.paths != "ecmp":
            raise InputError(f"--paths {self.paths} needs --transport uet. For RoCE, --p4 spray sprays.")
        if self.transport == "uet" and self.recovery != "selective":
            raise InputError("UET's recovery is always selective. Leave out --recovery.")
        self.parameters()
        grants = self.is_c_file and user_c.load(self.cc).grants
        if self.algorithm == "python":
            grants = bool(load_classes(self.cc, self.cc_param).receiver)
        if grants and self.transport != "uet":
            raise InputError("has a receiver's side, which needs --transport uet.", self.cc)
