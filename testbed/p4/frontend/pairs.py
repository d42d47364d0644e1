"""A compiled pair: `X.json` and `X.p4info.txtpb`.

Those that the testbed writes are stamped with their sources' key: in the cache, in a run's folder, and for
`testbed compile`.
"""

from __future__ import annotations

import hashlib
import os
from pathlib import Path

from testbed.base import reading
from testbed.base.errors import InputError
from testbed.p4.frontend.output import Output

WITH_FLAGS = "with flags"  # in place of a key, where the sources alone do not fix the output
_STAMP = "# format: 1, sources:"
_P4INFO_ENDINGS = (
    ".p4info.txtpb",
    ".p4.p4info.txtpb",
    ".p4info.txt",
    ".p4.p4info.txt",
    ".p4info",
    "_p4rt.txt",
)


def files_of(program: Path) -> tuple[Path, Path]:
    """Where the testbed keeps a program's pair."""
    return program.with_suffix(".json"), program.with_suffix(_P4INFO_ENDINGS[0])


def p4info_beside(json_path: Path) -> Path | None:
    """A compiled program's P4Info, under any of the names that p4c's users give it."""
    candidates = (json_path.with_name(json_path.stem + ending) for ending in _P4INFO_ENDINGS)
    return next(filter(os.path.isfile, candidates), None)


def key_of(json_path: Path) -> str | None:
    """The key of the pair's sources, if the testbed compiled it."""
    p4info_path = p4info_beside(json_path)
    text = reading.read_text(p4info_path) if p4info_path else ""
    return text.removeprefix(_STAMP).partition(",")[0].strip() if text.startswith(_STAMP) else None


def is_fresh(json_path: Path, key: str) -> bool:
    """Whether the pair is whole, and was compiled from the sources with this key."""
    p4info_path = p4info_beside(json_path)
    if p4info_path is None or not os.path.isfile(json_path):
        return False
    stamp, _, p4info = reading.read_text(p4info_path).partition("\n")
    return stamp == _stamp(key, reading.read_text(json_path), p4info)


def stamped(key: str, program: str, p4info: str) -> tuple[str, str]:
    """The texts of a pair's two files."""
    return program, f"{_stamp(key, program, p4info)}\n{p4info}"


def write(json_path: Path, key: str, output: Output, *p4info_copies: Path) -> None:
    """Store a pair. Runs that share the cache never see half of a file."""
    program, p4info = stamped(key, output.json, output.p4info)
    program_path, p4info_path = files_of(json_path)
    texts = {program_path: program, **dict.fromkeys((p4info_path, *p4info_copies), p4info)}
    for path, text in texts.items():
        draft = path.with_name(f".{path.name}.{os.getpid()}")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_text(text, encoding="utf-8")
            draft.replace(path)
        except OSError as error:
            raise InputError(f"cannot be written: {error.strerror}.", path) from None


def _stamp(key: str, program: str, p4info: str) -> str:
    return f"{_STAMP} {key}, output: {hashlib.sha256((program + p4info).encode()).hexdigest()[:16]}"
