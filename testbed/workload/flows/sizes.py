"""Distributions of flow sizes: bundled ones, and users' files of size and cumulative share."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from testbed.base import locations, reading, units
from testbed.base.errors import InputError, quote, suggest
from testbed.workload.options import MAX_SIZE_BYTES

# Bytes, and the percentage of flows that are no larger. The points are those of HPCC's evaluation (Li et al.,
# SIGCOMM 2019).
BUNDLED: dict[str, dict[float, float]] = {
    # Measured by Alizadeh et al., "Data Center TCP", SIGCOMM 2010.
    "websearch": {
        **{0: 0, 10e3: 15, 20e3: 20, 30e3: 30, 50e3: 40, 80e3: 53},
        **{200e3: 60, 1e6: 70, 2e6: 80, 5e6: 90, 10e6: 97, 30e6: 100},
    },
    # Measured by Roy et al., "Inside the Social Network's (Datacenter) Network", SIGCOMM 2015.
    "hadoop": {
        **{0: 0, 100: 1, 200: 2, 300: 5, 350: 15, 400: 20, 500: 30, 600: 40, 700: 50, 1e3: 60, 2e3: 67},
        **{7e3: 70, 30e3: 72, 50e3: 82, 80e3: 87, 120e3: 90, 300e3: 95, 1e6: 97.5, 2e6: 99, 10e6: 100},
    },
}
_OTHER_UNIT = re.compile(r"(?i)(?<![a-z\d])(?<!\d )([kmg]i?b(ytes?)?|(kilo|mega)bytes|packets|pkts)(?![a-z])")


class Sizes:
    """Between two points, sizes are spread evenly."""

    def __init__(self, name: str) -> None:
        path = Path(os.path.expanduser(name))
        if os.path.isfile(path):
            self.name, points = path.name, _read(path)
        elif (plain := locations.plain(name).replace(" ", "")) in BUNDLED:
            self.name, points = plain, list(BUNDLED[plain].items())
        else:
            hint = suggest(name, BUNDLED)
            raise InputError(f"--sizes: {quote(name)} is neither a file nor a bundled distribution.{hint}")
        self._sizes, shares = np.array(points, float).T
        self._shares = shares / shares[-1]

    def quantiles(self, count: int) -> NDArray[Any]:
        """One size from the middle of each of `count` equally likely stretches."""
        sizes = np.interp((np.arange(count) + 0.5) / max(count, 1), self._shares, self._sizes)
        return np.maximum(1, np.rint(sizes)).astype(np.int64)


def _read(path: Path) -> list[tuple[float, float]]:
    points: list[tuple[float, float]] = []
    unit = None
    for number, line in enumerate(reading.read_text(path).split("\n"), 1):
        unit = unit or (None if points else _OTHER_UNIT.search(line))
        line = re.sub(r"(?<=\d) +(?=[A-Za-z%])", "", line.partition("#")[0].replace('"', "")).strip()
        words = [word for word in re.split(r"[;\s]" if ";" in line else r"[,\s]", line) if word]
        if not words or (not points and not any(word[0] in "0123456789.+-" for word in words)):
            continue
        try:
            if len(words) != 2:
                raise InputError(f"expected a size and a cumulative share, but found {quote(line)}.")
            size, share = words[0], words[1].removesuffix("%")
            if unit and not size[-1].isalpha() and size != "0":
                raise InputError(f"the heading says {quote(unit[0])}. Give bytes, or units as in 10kB.")
            point = units.parse_size(size) if size[-1].isalpha() else units.parse_number(size)
            points.append((point, units.parse_number(share)))
            if len(points) > 1 and (point < points[-2][0] or points[-1][1] < points[-2][1]):
                raise InputError("sizes and cumulative shares must never fall from one line to the next.")
            if point > MAX_SIZE_BYTES:
                raise InputError(f"{quote(size)} is over the limit of 1PiB.")
        except InputError as error:
            raise InputError(str(error), f"{path}:{number}") from None
    if not points or points[-1][1] not in (1, 100) or points[-1][0] < 1:
        raise InputError(
            "must have a size in bytes and a cumulative share on each line, up to 1 or 100.", path
        )
    return points
