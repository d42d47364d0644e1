"""A job's flows, as columns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray

from testbed.base.notes import Note

MAX_FLOWS = 5_000_000
MAX_START_S = 24 * 3600


class Ends(NamedTuple):
    """The hosts that flows may join."""

    names: tuple[str, ...]
    rates_bps: tuple[float, ...]  # of all a host's links
    place_of: Mapping[str, int]  # by name, in lower case, and by address
    numbers: tuple[int, ...]  # as a simulator's files count them


@dataclass(frozen=True, eq=False)
class Offer:
    """In real units, and in the order of their starts. Hosts are places in `Ends`."""

    start_s: NDArray[Any]
    source: NDArray[Any]
    destination: NDArray[Any]
    size_bytes: NDArray[Any]
    is_incast: NDArray[Any]
    summary: str
    load: float | None = None  # of Poisson arrivals: their payload over the hosts' capacity, without incasts
    notes: tuple[Note, ...] = ()
