"""What a page holds, apart from how it is drawn. Every string here is plain text."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from testbed.runfolder.tables import Array

Style = Literal["solid", "dash", "dot", "dashdot", "points"]

PALETTE = ("#2f6fb5", "#e08a1e", "#2a9d78", "#c8453b", "#8763b8", "#55b3d9", "#d377ab", "#8c6d46")
LOAD_COLORS = ("#c9d1da", "#7fb2d6", "#2f6fb5", "#6b4fa0", "#c8453b")
HEAT_COLORS = ("#dbe9f5", "#9cc4e2", "#5b9bcd", "#2a5a9f", "#14264f")
ALARM_COLORS = ("#fde8c4", "#f8c173", "#ec8a3f", "#c8453b", "#6d1420")
STYLES: tuple[Style, ...] = ("solid", "dash", "dashdot", "dot")  # tell lines apart in print
FAULT_COLOR = "#b3261e"
FAULTY_LINK_COLOR = "#ffd54a"


@dataclass(frozen=True)
class Span:
    """A stretch of time, on one row of a time line or in the band above a chart."""

    start: float
    end: float
    kind: str  # spans of one kind share a colour and an entry in the legend
    label: str = ""
    low: float = 0.0  # where it is drawn: row n reaches from n - 0.5 to n + 0.5
    high: float = 1.0


@dataclass(frozen=True)
class TimeAxis:
    """The run's time from 0 to `end`, with what is drawn along it. Charts that share it zoom together."""

    label: str
    per_second: float
    end: float
    phases: Sequence[Span] = ()
    faults: Sequence[Span] = ()


@dataclass(frozen=True)
class Series:
    """One line, or else only its points."""

    name: str
    x: Array
    y: Array
    color: str | None = None
    style: Style = "solid"


@dataclass(frozen=True, kw_only=True)
class Chart:
    """A figure. `name` is its anchor in the page and its file's name in an export."""

    name: str
    title: str
    caption: str = ""
    half: bool = False  # shares its row with another chart


@dataclass(frozen=True, kw_only=True)
class Lines(Chart):
    """Lines over time, or over any other quantity."""

    x: TimeAxis | str
    y_label: str
    series: Sequence[Series]
    log_x: bool = False
    log_y: bool = False
    steps: bool = False
    points: bool = False


@dataclass(frozen=True)
class Part:
    """One colour of a bar chart, with a value for each row."""

    name: str
    values: Sequence[float]
    color: str
    errors: Sequence[float] = ()


@dataclass(frozen=True, kw_only=True)
class Bars(Chart):
    """Horizontal bars, stacked."""

    x_label: str
    rows: Sequence[str]
    parts: Sequence[Part]


@dataclass(frozen=True, kw_only=True)
class Heatmap(Chart):
    """Named rows against equal stretches of time, or against the same names."""

    x: TimeAxis | str
    y_label: str
    value_label: str
    rows: Sequence[str]
    values: Array
    top: float
    colors: Sequence[str] = HEAT_COLORS

    @property
    def shown(self) -> Array:
        """The values with gaps for zeros, so that a little looks different from nothing."""
        return np.where(self.values > 0, self.values, np.nan)


@dataclass(frozen=True, kw_only=True)
class Timeline(Chart):
    """Spans on named rows."""

    x: TimeAxis
    rows: Sequence[str]
    spans: Sequence[Span]
    colors: dict[str, str]


@dataclass(frozen=True)
class Node:
    """A host or a switch. `x` runs from 0 to 1, and `y` counts tiers."""

    name: str
    x: float
    y: float
    is_switch: bool


@dataclass(frozen=True)
class Edge:
    """A link, with the load of its busier direction."""

    a: Node
    b: Node
    load: float
    label: str
    fault: str = ""


@dataclass(frozen=True, kw_only=True)
class Graph(Chart):
    """The fabric."""

    value_label: str
    nodes: Sequence[Node]
    edges: Sequence[Edge]

    @property
    def top(self) -> float:
        """The load that gets the last colour."""
        return max((edge.load for edge in self.edges), default=0.0) or 1.0

    @property
    def crowded(self) -> bool:
        """Whether there are too many links to draw them thick."""
        return len(self.edges) > 150

    def labelled(self) -> list[Node]:
        """The nodes of the tiers that have room for names."""
        tiers = [node.y for node in self.nodes]
        roomy = {y for y in set(tiers) if tiers.count(y) <= 20}
        return [node for node in self.nodes if node.y in roomy]


@dataclass(frozen=True)
class Table:
    """Rows of text. The first `text_columns` are set to the left, and the others to the right."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    text_columns: int = 1


@dataclass(frozen=True)
class Code:
    """Text to copy."""

    title: str
    text: str


@dataclass(frozen=True)
class Frame:
    """The words above one frame of a playback."""

    phase: str
    detail: str
    time: str
    counts: str


@dataclass(frozen=True)
class FaultMark:
    """When and where a playback shows a fault."""

    label: str
    frames: range
    edges: Sequence[int]
    nodes: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class Playback:
    """The fabric over time. An array has a row for each frame, and a column for each end of each edge."""

    caption: str
    fabric: Graph  # its `value_label` is the unit of the queues
    frames: Sequence[Frame]
    faults: Sequence[FaultMark]
    loads: Array
    queues: Array
    marking: Array
    dropping: Array
    paused: Array


Block = Chart | Table | Code | Playback | str


@dataclass(frozen=True)
class Section:
    """A heading and what stands under it."""

    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Headline:
    """One large figure at the top of a page."""

    label: str
    value: str
    detail: str = ""


@dataclass(frozen=True, kw_only=True)
class Page:
    """A whole page."""

    title: str
    subtitle: str
    verdict: str = ""
    scope: str = ""  # what the verdict holds for
    warnings: Sequence[str] = ()
    headlines: Sequence[Headline] = ()
    findings: Sequence[str] = ()
    sections: Sequence[Section]

    @property
    def charts(self) -> list[Chart]:
        """Every figure, in order."""
        return [block for section in self.sections for block in section.blocks if isinstance(block, Chart)]


def phase_colors(phases: Sequence[Span]) -> dict[str, str]:
    """Pale colours for the band of phases, so that it does not compete with the data."""
    pale = ("#a9c8e8", "#a5d6c1", "#f3c488", "#c9b6e4", "#eeb0aa", "#d9d29a", "#c4c9cf", "#e9bcd8")
    kinds = dict.fromkeys(
        ("forward", "backward", "gradients", "optimizer", "parameters", *(s.kind for s in phases))
    )
    return {kind: pale[i % len(pale)] for i, kind in enumerate(kinds)}


def outline(spans: Sequence[Span]) -> tuple[list[float], list[float]]:
    """The corners of spans' rectangles as one path, with NaN between them."""
    gap = float("nan")
    x = [value for s in spans for value in (s.start, s.end, s.end, s.start, s.start, gap)]
    y = [value for s in spans for value in (s.low, s.low, s.high, s.high, s.low, gap)]
    return x, y
