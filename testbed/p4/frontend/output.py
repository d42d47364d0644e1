"""What a compiler makes of a program."""

from __future__ import annotations

from typing import Literal, NamedTuple

from testbed.base.notes import Note

Compiler = Literal["p4c", "embedded"]
NAMES: dict[Compiler, str] = {"p4c": "p4c", "embedded": "the embedded compiler"}
EMBEDDED_MARK = "testbed"  # how the JSON of the embedded compiler names its maker


class Output(NamedTuple):
    """The texts of the two files, and what the compiler had to say."""

    json: str
    p4info: str
    notes: tuple[Note, ...] = ()
