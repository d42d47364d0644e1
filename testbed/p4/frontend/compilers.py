"""Chooses between p4c and the embedded compiler, which give the same two files."""

from __future__ import annotations

import functools
import hashlib
from pathlib import Path

from testbed.base.errors import InputError
from testbed.base.units import choice
from testbed.p4.frontend import p4c
from testbed.p4.frontend.output import Compiler, Output
from testbed.p4.frontend.sources import Sources, short_name

parse_choice = choice("auto", "p4c", "embedded")
HELP = "auto, p4c or embedded; auto takes p4c where it is installed"


def from_flag(text: str) -> str:
    """The value of `--compiler`, for the commands that have no other settings."""
    try:
        return parse_choice(text)
    except InputError as error:
        raise InputError(str(error), "--compiler") from None


def choose(asked: str) -> Compiler:
    return "p4c" if asked == "p4c" or (asked == "auto" and p4c.command()) else "embedded"


def compile_sources(sources: Sources, compiler: Compiler) -> Output:
    if compiler == "p4c":
        return p4c.compile_sources(sources)
    from testbed.p4.frontend import embedded  # late: it takes 0.2 s, and most runs find their program cached

    return embedded.compile_sources(sources)


def cache_key(sources: Sources, compiler: Compiler) -> str | None:
    """Names all that decides the output; None if that cannot be known."""
    if compiler == "p4c" and p4c.has_preprocessor_flags():
        return None
    parts = (sources.key, compiler if compiler == "p4c" else _own_version(), *map(short_name, sources.texts))
    return hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()[:32]


@functools.cache
def _own_version() -> str:
    files = sorted(
        path for path in Path(__file__).parent.rglob("*") if path.suffix in (".py", ".lark", ".p4")
    )
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
