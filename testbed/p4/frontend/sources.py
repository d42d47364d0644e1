"""The files that make up a P4 program, and the key that names their content."""

from __future__ import annotations

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from testbed.base import inputs, locations, reading
from testbed.base.errors import InputError, quote

FLAGS = ("--target", "bmv2", "--arch", "v1model", "--std", "p4-16")
INCLUDE = re.compile(
    r'^[ \t]*#[ \t]*include[ \t]*(?:"(?P<quoted>[^"\n]+)"|<(?P<bracketed>[^>\n]+)>|(?P<macro>\w+))',
    re.MULTILINE,
)

_MAX_FILES = 1000
_COMMENT = re.compile(r'("[^"\n]*")|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)


def include_folder() -> Path:
    """Where `#include <testbed.p4>` looks."""
    return locations.bundled("p4src") / "include"


@dataclass(frozen=True)
class Sources:
    """A program's text and that of all that it may include, by absolute path, but for a compiler's own."""

    path: Path  # as the user named it
    texts: dict[Path, str]  # the program first
    folders: tuple[Path, ...] = ()  # of -I
    macros: tuple[str, ...] = ()  # of -D

    @property
    def key(self) -> str:
        """The same wherever the files lie, and whichever line ends they have."""
        parts = (*FLAGS, *self.macros, *self.texts.values())
        return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32]

    def included_file(self, file: Path, line: re.Match[str]) -> Path | None:
        """The file that an `INCLUDE` line of `file` names, unless it is the compiler's own or is missing."""
        folders = (*([file.parent] if line["quoted"] else ()), *self.folders, include_folder())
        name = line["quoted"] or line["bracketed"] or ""
        places = [Path(os.path.abspath(folder / name)) for folder in folders]
        seen = (inputs.seen_from(file, place) for place in places)
        return next(filter(os.path.isfile, [*seen, *places]), None)

    def shown_name(self, file: Path) -> str:
        """For messages."""
        return str(self.path if file == next(iter(self.texts)) else file)


def short_name(file: Path) -> str:
    """For the output, which must name no local path."""
    return str(file.relative_to(include_folder())) if file.is_relative_to(include_folder()) else file.name


def read_sources(path: Path, folders: tuple[Path, ...] = (), macros: tuple[str, ...] = ()) -> Sources:
    """Follows every include, whatever conditions surround it."""
    texts = {Path(os.path.abspath(path)): reading.read_text(path)}
    sources = Sources(path, texts, folders, macros)
    files = list(texts)
    for file in files:
        for match in INCLUDE.finditer(_COMMENT.sub(lambda match: match[1] or "", texts[file])):
            if match["macro"]:
                raise InputError(f"includes the macro {quote(match['macro'])}. Name the file there.", file)
            found = sources.included_file(file, match)
            if found and found not in texts:
                texts[found] = reading.read_text(found)
                files.append(found)
        if len(files) > _MAX_FILES:
            raise InputError(f"includes more than the limit of {_MAX_FILES} files.", path)
    return sources
