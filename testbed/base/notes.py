"""What a user should know of a plan or a run, though it goes on."""

from __future__ import annotations

from dataclasses import dataclass

_WARNING = "warning: "


@dataclass(frozen=True)
class Note:
    """An assumption, or a warning. Only warnings are shown before a run and beside its results."""

    text: str
    place: str = ""  # such as "lab.yaml:14"
    is_warning: bool = False

    def __str__(self) -> str:
        """As it is printed, and as plan.json and summary.json keep it."""
        return f"{_WARNING * self.is_warning}{self.place and f'{self.place}: '}{self.text}"

    @classmethod
    def stored(cls, line: str) -> Note:
        """A note of a run folder. Its place stays in its text."""
        return cls(line.removeprefix(_WARNING), is_warning=line.startswith(_WARNING))


def warning(text: str, place: str = "") -> Note:
    """A note that may change how results are to be read."""
    return Note(text, place, True)
