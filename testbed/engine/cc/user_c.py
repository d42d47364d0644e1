"""Builds and loads the congestion control of a user's C file."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from testbed.base import reading, units
from testbed.base.errors import InputError, RunError, quote, suggest
from testbed.engine.cc import parameters
from testbed.engine.cc.parameters import BUNDLED, COMMON, Tunable
from testbed.engine.core import build
from testbed.engine.core.binding import PICOSECONDS, CData

_DEFINITION = re.compile(r"^(?:static +)?struct +algorithm +(\w+)\s*=", re.MULTILINE)
_UNITS = {"_ps": parameters.time, "_bps": parameters.rate, "_bytes": parameters.size}
_MOST_PARAMETERS = 32  # as in struct host_settings


@dataclass(frozen=True)
class Loaded:
    algorithm: CData
    copy_of: str | None  # the bundled algorithm whose name it has, and so whose parameters
    tunables: Mapping[str, Tunable]

    @property
    def grants(self) -> bool:
        """Whether it has a receiver's side."""
        return bool(self.algorithm.on_listen or self.algorithm.on_data or self.algorithm.on_grant_timer)


def parameter_names(algorithm: CData) -> list[str]:
    """In the order of its `struct parameters`."""
    names = build.ffi().string(algorithm.parameters).decode() if algorithm.parameters else ""
    return re.findall(r"\w+", names.lower())


def load(path: str) -> Loaded:
    """The file's first `struct algorithm`."""
    source = reading.read_text(Path(path))
    if not (found := _DEFINITION.search(source)):
        raise InputError("must define one `struct algorithm NAME = {...};`. See examples/delay_cc.c.", path)
    name = json.dumps(path, ensure_ascii=False)
    text = (
        f'#define USERS_FILE {name}\n#include "cc/users.h"\n#line 1 {name}\n{source}\n'
        f"struct algorithm *users_algorithm = &{found[1]};\n"
    )
    try:
        algorithm = build.load(build.library("cc", text=text)).users_algorithm
    except RunError as error:
        said = str(error).partition("\n")[2] or str(error).partition(". Delete")[0].partition(": ")[2]
        raise InputError(f"does not compile.\n{said}", path) from None
    if not algorithm.state_bytes and re.search(r"flow->state\b", source):
        raise InputError("uses flow->state, and has no room for it. Set `.state_bytes`.", path)
    algorithm.wants_rtt |= bool(re.search(r"->\s*rtt\b", source))
    copy_of = next((each for each in BUNDLED if parameters.symbol(each) == found[1]), None)
    return Loaded(algorithm, copy_of, _tunables(algorithm, BUNDLED.get(copy_of or "", {}), path))


def _tunables(algorithm: CData, bundled: Mapping[str, Tunable], path: str) -> dict[str, Tunable]:
    names, defaults = parameter_names(algorithm), build.ffi().cast("double *", algorithm.defaults)
    if len(names) > _MOST_PARAMETERS:
        raise InputError(f"has {len(names)} parameters. Keep to {_MOST_PARAMETERS}.", path)
    tunables = {}
    for index, name in enumerate(names):
        parse: Callable[[str], float] = next(
            (parse for suffix, parse in _UNITS.items() if name.endswith(suffix)), _number
        )
        default = defaults[index] if defaults else None
        if name in COMMON:
            raise InputError(f"the parameter {quote(name)} is the transport's own. Rename yours.", path)
        if name in bundled and not default:
            tunables[name] = bundled[name]
        elif default is None:
            hint = (
                suggest(name, bundled)
                if bundled
                else " A copy of a bundled file has them while its struct keeps its name."
            )
            raise InputError(f"the parameter {quote(name)} has no default. Set `.defaults`.{hint}", path)
        else:
            parse = bundled[name].parse if name in bundled else parse
            tunables[name] = Tunable(parse, default / PICOSECONDS if parse is parameters.time else default)
    return tunables


def _number(text: str) -> float:
    return units.parse_share(text) if text.endswith("%") else units.parse_number(text)
