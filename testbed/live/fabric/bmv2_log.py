"""Finds what log_msg printed in BMv2's log, which mixes it with the switch's own lines."""

from __future__ import annotations

import functools
import json
import re

from testbed.engine.switch.trace import TraceEvent
from testbed.p4.ir.document import source_of
from testbed.p4.ir.model import Source

KEPT_BYTES = 2**20  # of each switch's log

_INFO_LINE = re.compile(r"^\[[\d:.]+\] \[bmv2\] \[I\] \[thread \d+\] (.*)\n", re.MULTILINE)


@functools.lru_cache(maxsize=32)
def formats(program_json: bytes) -> tuple[tuple[re.Pattern[str], str], ...]:
    """A pattern for the first line of each log_msg of a program, and its place."""
    calls = []

    def note(item: dict[str, object]) -> dict[str, object]:
        match item:
            case {"op": "log_msg", "parameters": [{"value": str(text)}, *_]}:
                pieces = text.partition("\n")[0].split("{}")
                pattern = re.compile(r"-?\d+".join(map(re.escape, pieces)))
                calls.append((pattern, source_of(item, Source("")).place))
        return item

    if b'"log_msg"' in program_json:
        json.loads(program_json, object_hook=note)
    return tuple(calls)


def messages(program_json: bytes, log: str) -> list[TraceEvent]:
    """A message has no place if several lines of the program can have printed it."""
    found = []
    for text in _INFO_LINE.findall(log):
        if places := {place for pattern, place in formats(program_json) if pattern.fullmatch(text)}:
            found.append(TraceEvent("log", text, places.pop() if len(places) == 1 else ""))
    return found
