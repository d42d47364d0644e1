"""Plain text for a terminal or a pipe."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

_NEVER_WRAP = 10**9


def printable(text: str) -> str:
    """Text that cannot move a terminal's cursor."""
    return "".join(c if c.isprintable() or c == "\n" else "?" for c in text)


def columns(
    rows: Iterable[Sequence[str]], right: Container[int] = (), gap: int = 2, first_width: int = 0
) -> str:
    """Aligned rows, with the columns in `right` set to the right. A cell may have several lines."""
    grid = Table.grid(padding=(0, gap))
    grid.add_column(min_width=first_width)
    for row in rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    for place, column in enumerate(grid.columns):
        column.justify = "right" if place in right else "left"
    lines = Console(width=_NEVER_WRAP, force_terminal=False).render_lines(grid, pad=False)
    return "\n".join("".join(part.text for part in line).rstrip() for line in lines)
