"""Copies of a program's sources, under plain names in one scratch folder.

The preprocessor then reads only what a run has recorded. Also, p4c hands its file's name to a shell, a
compiler in a container sees only the working folder, and the output must name no local path.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from testbed.p4.frontend.sources import INCLUDE, Sources


def stage(sources: Sources, scratch: Path, outside: Callable[[str], str]) -> dict[str, Path]:
    """The files by the names of their copies, the program first.

    `outside` gives the line that takes the place of an include which is not among the sources.
    """
    names: dict[Path, str] = {}
    for position, file in enumerate(sources.texts):
        stem = re.sub(r"\W", "_", file.stem, flags=re.ASCII)[:60]
        names[file] = f"{stem}_{position}.p4" if f"{stem}.p4" in names.values() else f"{stem}.p4"

    def include_line(file: Path, line: re.Match[str]) -> str:
        found = sources.included_file(file, line)
        if found in names:
            return f'#include "{names[found]}"'
        return line[0] if line["macro"] else outside(line["quoted"] or line["bracketed"])

    for file, text in sources.texts.items():
        (scratch / names[file]).write_text(INCLUDE.sub(partial(include_line, file), text), encoding="utf-8")
    return {name: file for file, name in names.items()}
