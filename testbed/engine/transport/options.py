"""The settings of the hosts' transport and congestion control."""

from __future__ import annotations

import os
from dataclasses import dataclass

from testbed.base import units
from testbed.base.errors import InputError, quote, suggest
from testbed.base.options import option
from testbed.engine.cc.header import InBandHeader, parse_header
from testbed.engine.cc.parameters import BUNDLED, parsers
from testbed.engine.cc.user_class import load_class


def _parse_cc(text: str) -> str:
    name, path = text.strip().lower(), os.path.expanduser(text.strip())
    if name in BUNDLED:
        return name
    if name.endswith(".py") or os.path.isfile(path):
        return path
    hint = suggest(name, BUNDLED)
    raise InputError(f"{quote(text)} is neither a bundled algorithm nor a Python file.{hint}")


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
        "roce", units.choice("tcp", "roce"), "roce (the default), or tcp on the wall clock"
    )
    cc: str = option(
        "dcqcn", _parse_cc, "RoCE's congestion control: dcqcn, hpcc, none or a Python file", path=True
    )
    recovery: str = option(
        "go-back-n", units.choice("go-back-n", "selective"), "RoCE's loss recovery: go-back-n or selective"
    )
    cc_param: tuple[tuple[str, str], ...] = option(
        (), _parse_parameter, "set a parameter of the congestion control", metavar="NAME=VALUE", repeat=True
    )
    header: InBandHeader | None = option(
        None, parse_header, "an in-band header for your P4 program: NAME:BITS[=VALUE],...", metavar="FIELDS"
    )

    @property
    def algorithm(self) -> str:
        """A bundled one, or `python`."""
        return self.cc if self.cc in BUNDLED else "python"

    def parameters(self) -> dict[str, float]:
        """The parameters that the engine itself reads, in real units. The rest are for a user's class."""
        known, found = parsers(self.cc), {}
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
        """Refuse what cannot run. This loads a user's class."""
        if self.transport == "tcp" and clock == "virtual":
            raise InputError("the virtual clock has RoCE only. Use --transport roce, or --clock wall.")
        if self.transport == "tcp" and self != TransportOptions(transport="tcp"):
            raise InputError("--cc, --cc-param, --recovery and --header are RoCE's. Use --transport roce.")
        self.parameters()
        if self.algorithm == "python":
            load_class(self.cc, self.cc_param)
