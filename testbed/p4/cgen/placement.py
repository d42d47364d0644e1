"""Where each plain metadata field lives.

Most are p4c's temporaries, or parts of standard_metadata that the program ignores. Keeping those out of the
state that waits in a queue with each packet makes that state a few cache lines smaller.
"""

from __future__ import annotations

from collections import defaultdict
from enum import Enum

from testbed.p4.ir.headers import Field, Header

SHARED = ""  # the stage of code that runs around the parser and the controls


class Place(Enum):
    PHV = "phv"  # with the packet
    LOCAL = "local"  # on the stack of the one stage that uses it
    NOWHERE = "nowhere"  # never read


class Usage:
    """What a first translation saw, for a second one to act on."""

    def __init__(self) -> None:
        self._stages: dict[tuple[Header, Field], set[str]] = defaultdict(set)
        self._read: set[tuple[Header, Field]] = set()

    def note(self, header: Header, field: Field, stage: str, is_read: bool) -> None:
        self._stages[header, field].add(stage)
        if is_read:
            self._read.add((header, field))

    def place(self, header: Header, field: Field) -> Place:
        if (header, field) not in self._read:
            return Place.NOWHERE
        stages = self._stages[header, field]
        return Place.LOCAL if len(stages) == 1 and SHARED not in stages else Place.PHV
