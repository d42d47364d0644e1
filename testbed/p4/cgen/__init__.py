"""BMv2 JSON to a typed form, and that to C; or a refusal that names the construct and its P4 line."""

from __future__ import annotations

import functools
import json
from pathlib import Path

from testbed.base import reading
from testbed.base.errors import InputError
from testbed.p4.cgen.translate import translate
from testbed.p4.ir.model import Program
from testbed.p4.ir.read_program import read_program

__all__ = ["Program", "load", "parse"]


def load(path: Path) -> Program:
    """The program in a BMv2 JSON file. Raises InputError if the embedded switch cannot run it."""
    return parse(reading.read_bytes(path), path.name)


@functools.lru_cache(maxsize=64)
def parse(data: bytes, source: str = "the program's JSON") -> Program:
    """Like `load`. The same bytes give the same object, so that switches share its compiled code."""
    try:
        root = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"is not valid JSON: {str(error)[:200]}. Compile it again.", source) from None
    program = read_program(root, source)
    translate(program, False)
    return program
