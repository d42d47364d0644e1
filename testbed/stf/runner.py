"""Runs one packet test on one switch."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from functools import partial

from testbed.engine.switch import P4Switch
from testbed.live.fabric import sandbox
from testbed.p4 import cgen
from testbed.stf import bmv2
from testbed.stf.embedded import Embedded
from testbed.stf.judging import Result, judge
from testbed.stf.names import Names
from testbed.stf.script import Line
from testbed.stf.session import Record, play


def run(
    program: bytes,
    lines: Sequence[Line],
    switch: str = "embedded",
    *,
    trace: bool = False,
    source: str = "the program",
) -> Result:
    """Test a program's BMv2 JSON on a fresh `embedded` or `bmv2` switch. Only the first can trace."""
    names = Names(program, source)
    if switch == "bmv2":
        return judge(lines, sandbox.call(partial(_play_on_bmv2, program, lines, names)))
    with closing(P4Switch(cgen.parse(program, source=source), trace=trace)) as embedded:
        return judge(lines, play(lines, names, Embedded(embedded)))


def _play_on_bmv2(program: bytes, lines: Sequence[Line], names: Names, outside: object) -> Record:
    with bmv2.started(program) as target:
        return play(lines, names, target)
