"""Draws charts with Matplotlib, as files for papers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import singledispatch
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter

from testbed.base import outputs
from testbed.report import blocks
from testbed.report.blocks import Bars, Chart, Graph, Heatmap, Lines, Span, TimeAxis, Timeline
from testbed.runfolder import files

_COLUMN_INCHES, _PAGE_INCHES = 3.4, 7.0
_MOST_TICKS = 24
_LINE_STYLES = {"solid": "-", "dash": "--", "dot": ":", "dashdot": "-.", "points": "none"}
_STYLE: Any = {
    "font.size": 8,
    "legend.fontsize": 7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "text.parse_math": False,  # a dollar sign in a user's name is a dollar sign
}


def save(figures: Iterable[Chart], folder: Path, suffix: str) -> list[Path]:
    """Write each chart to `folder`, one or two columns wide and without a title."""
    paths = []
    with matplotlib.rc_context(_STYLE):
        for chart in figures:
            rows = len(getattr(chart, "rows", ()))
            size = _COLUMN_INCHES if chart.half else _PAGE_INCHES, min(4.2, max(2.4, 1 + 0.13 * rows))
            figure = Figure(figsize=size, layout="constrained")
            axes = figure.add_subplot()
            _draw(chart, axes)
            handles, labels = axes.get_legend_handles_labels()
            if len(labels) > 1:
                columns = 2 if chart.half else 6
                figure.legend(handles, labels, loc="outside upper center", ncols=columns, frameon=False)
            paths.append(folder / f"{chart.name}.{suffix}")
            with files.writing(paths[-1]), outputs.replacing(paths[-1]):
                folder.mkdir(parents=True, exist_ok=True)
                figure.savefig(paths[-1], dpi=200)
    return paths


def _rectangles(axes: Axes, spans: Sequence[Span], colors: dict[str, str], above: bool = False) -> None:
    for kind, color in colors.items():
        boxes = [
            [(s.start, low), (s.end, low), (s.end, high), (s.start, high)]
            for s in spans
            if s.kind == kind
            for low, high in [(1.02, 1.07) if above else (s.low, s.high)]
        ]
        if boxes:
            shapes = PolyCollection(boxes, facecolors=color, linewidths=0, label=kind, clip_on=not above)
            shapes.set_transform(axes.get_xaxis_transform() if above else axes.transData)
            axes.add_collection(shapes, autolim=False)


def _x_axis(axes: Axes, x: TimeAxis | str) -> None:
    if isinstance(x, str):
        axes.set_xlabel(x)
        return
    axes.set(xlabel=x.label, xlim=(0, x.end))
    if x.phases:
        axes.set_title(" ")  # makes room for the band
        _rectangles(axes, x.phases, blocks.phase_colors(x.phases), above=True)
    for fault in x.faults:
        axes.axvspan(fault.start, fault.end, fill=False, color=blocks.FAULT_COLOR, ls=":", label=fault.label)


def _ticks(names: Sequence[str]) -> tuple[range, Sequence[str]]:
    every = -(-len(names) // _MOST_TICKS)
    return range(0, len(names), every), names[::every]


def _rows(axes: Axes, names: Sequence[str]) -> None:
    axes.set_yticks(*_ticks(names))
    axes.set_ylim(len(names) - 0.5, -0.5)


def _label_logarithms(axis: Axis) -> None:
    """The usual labels are TeX, which is turned off."""
    low, high = axis.get_view_interval()
    axis.set_major_formatter(EngFormatter(sep=""))
    axis.set_minor_formatter(NullFormatter())
    if high < 300 * low:
        axis.set_major_locator(MaxNLocator(5) if high < 5 * low else LogLocator(subs=(1, 2, 5)))


@singledispatch
def _draw(chart: Chart, axes: Axes) -> None:
    raise TypeError(type(chart))


@_draw.register
def _lines(chart: Lines, axes: Axes) -> None:
    for i, series in enumerate(chart.series):
        axes.plot(
            series.x,
            series.y,
            label=series.name,
            color=series.color or blocks.PALETTE[i % len(blocks.PALETTE)],
            linewidth=1,
            linestyle=_LINE_STYLES[series.style],
            marker="." if chart.points or len(series.x) == 1 or series.style == "points" else "",
            markersize=3,
            drawstyle="steps-post" if chart.steps else "default",
        )
    axes.set(ylabel=chart.y_label, xscale="log" if chart.log_x else "linear")
    if chart.log_x:
        _label_logarithms(axes.xaxis)
    if chart.log_y:
        axes.set_yscale("log")
        _label_logarithms(axes.yaxis)
    else:
        axes.set_ylim(bottom=0)
    _x_axis(axes, chart.x)


@_draw.register
def _bars(chart: Bars, axes: Axes) -> None:
    left = [0.0] * len(chart.rows)
    for part in chart.parts:
        errors = part.errors or None
        axes.barh(range(len(left)), part.values, left=left, xerr=errors, color=part.color, label=part.name)
        left = [start + value for start, value in zip(left, part.values, strict=True)]
    _rows(axes, chart.rows)
    _x_axis(axes, chart.x_label)


@_draw.register
def _heatmap(chart: Heatmap, axes: Axes) -> None:
    last = len(chart.rows) - 0.5
    left, right = (0, chart.x.end) if isinstance(chart.x, TimeAxis) else (-0.5, last)
    image = axes.imshow(
        chart.shown,
        cmap=LinearSegmentedColormap.from_list("", chart.colors),
        vmin=0,
        vmax=chart.top or 1,
        aspect="auto",
        interpolation="nearest",
        extent=(left, right, last, -0.5),
    )
    axes.figure.colorbar(image, ax=axes, label=chart.value_label)
    if isinstance(chart.x, str):
        axes.set_xticks(*_ticks(chart.rows), rotation=90)
    axes.set_ylabel(chart.y_label)
    _rows(axes, chart.rows)
    _x_axis(axes, chart.x)


@_draw.register
def _timeline(chart: Timeline, axes: Axes) -> None:
    _rectangles(axes, chart.spans, chart.colors)
    _rows(axes, chart.rows)
    _x_axis(axes, chart.x)


@_draw.register
def _graph(chart: Graph, axes: Axes) -> None:
    edges = sorted(chart.edges, key=lambda edge: edge.load)
    links = LineCollection(
        [[(edge.a.x, edge.a.y), (edge.b.x, edge.b.y)] for edge in edges],
        array=[edge.load for edge in edges],
        cmap=LinearSegmentedColormap.from_list("", blocks.LOAD_COLORS),
        clim=(0, chart.top),
        linewidths=0.4 if chart.crowded else 2,
    )
    axes.add_collection(links)
    for edge in (edge for edge in edges if edge.fault):
        axes.plot([edge.a.x, edge.b.x], [edge.a.y, edge.b.y], color=blocks.FAULTY_LINK_COLOR, lw=7, zorder=0)
    axes.figure.colorbar(links, ax=axes, label=chart.value_label)
    axes.scatter([node.x for node in chart.nodes], [node.y for node in chart.nodes], s=4, c="black", zorder=2)
    for node in chart.labelled():
        box = {"facecolor": "white", "linewidth": 0.5, "pad": 2}
        axes.text(node.x, node.y, node.name, ha="center", va="center", fontsize=6, bbox=box)
    axes.set_axis_off()
