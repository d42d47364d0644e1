"""Places in a program, and the errors that point at them."""

from __future__ import annotations

import bisect
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from testbed.base.errors import InputError

_LINE_MARKER = re.compile(r'# (\d+) "(.*)"')
_MAX_SHOWN = 160  # characters of a line


@dataclass(frozen=True)
class SourceFile:
    """One file of a program."""

    name: str  # as the user knows it
    short_name: str  # for the output, which must name no local path
    text: str
    is_bundled: bool


class Listing:
    """The preprocessor's output, and where each of its lines came from."""

    def __init__(self, text: str, files: Mapping[str, SourceFile]) -> None:
        self.text = text
        self._starts: list[int] = []
        self._origins: list[tuple[SourceFile, int]] = []
        file, number, offset = next(iter(files.values())), 1, 0
        for line in text.split("\n"):
            self._starts.append(offset)
            self._origins.append((file, number))
            offset += len(line) + 1
            marker = _LINE_MARKER.match(line)
            number = int(marker[1][:9]) if marker else number + 1
            file = files.get(marker[2].removeprefix("./"), file) if marker else file

    def locate(self, offset: int) -> tuple[SourceFile, int, int]:
        """The file and the line of an offset, and its column in the listing."""
        index = bisect.bisect_right(self._starts, offset) - 1
        return *self._origins[index], offset - self._starts[index]


class Span(NamedTuple):
    """A stretch of a listing."""

    listing: Listing
    start: int
    end: int

    @property
    def text(self) -> str:
        """On one line."""
        return " ".join(re.sub(r"\n#.*", "", self.listing.text[self.start : self.end]).split())

    @property
    def file(self) -> SourceFile:
        return self.listing.locate(self.start)[0]

    @property
    def place(self) -> str:
        file, line, _ = self.listing.locate(self.start)
        return f"{file.name}:{line}"

    def through(self, last: Span) -> Span:
        return Span(self.listing, self.start, last.end)

    def excerpt(self) -> str:
        """The line as the user wrote it, with carets below."""
        file, number, column = self.listing.locate(self.start)
        listed = self.listing.text[self.start - column :].partition("\n")[0]
        width = max(1, min(self.end - self.start, len(listed) - column))
        written = "".join(file.text.split("\n")[number - 1 : number])
        # The preprocessor changes spaces and expands macros, so find the same words again.
        words = r"\s*".join(map(re.escape, listed[column : column + width].split()[:_MAX_SHOWN]))
        found = list(re.finditer(words, written)) if words else []
        if not found:
            return underlined(listed, column, width)
        match = found[min(len(re.findall(words, listed[:column])), len(found) - 1)]
        return underlined(written, match.start(), len(match[0]))


def underlined(line: str, column: int, width: int) -> str:
    """Two lines for a message."""
    first = max(min(column, len(line) - len(line.lstrip())), column - _MAX_SHOWN // 2)
    shown = "".join(c if c.isprintable() else " " for c in line[first : first + _MAX_SHOWN]).rstrip()
    return f"    {shown}\n    {' ' * (column - first)}{'^' * min(width, _MAX_SHOWN // 2)}"


class CompileError(InputError):
    """A mistake in a program, or something in it that cannot be compiled."""

    def __init__(self, at: Span, message: str) -> None:
        super().__init__(f"{message}\n{at.excerpt()}", at.place)


def unsupported(at: Span, what: str, way_out: str = "Say it in another way, or use p4c.") -> CompileError:
    """For P4 that this compiler leaves out."""
    return CompileError(at, f"the embedded compiler does not support {what}. {way_out}")
