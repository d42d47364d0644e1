"""Draws a chart as a plotly.js figure.

Figures are plain dictionaries, and large sets of shapes are single paths, so that big fabrics stay quick.
"""

from __future__ import annotations

import base64
import html
from collections.abc import Sequence
from functools import singledispatch
from typing import Any

import numpy as np

from testbed.report import blocks
from testbed.report.blocks import Bars, Chart, Graph, Heatmap, Lines, Span, TimeAxis, Timeline
from testbed.runfolder.files import Json

_GRID = "#e6eaef"
_BAND_PX = 14
_MARGIN = {"l": 70, "r": 20, "t": 34, "b": 48}
# Equal margins put the same instant at the same place in every chart over time.
_TIME_MARGIN = {"l": 170, "r": 110, "t": 26, "b": 76, "autoexpand": False}
_LOAD_SHADES = 24
_DASHES = ("dot", "dash", "dashdot", "solid")


def _text(text: str) -> str:
    """plotly.js reads tags and TeX in its labels, so a user's name is escaped."""
    return html.escape(text, quote=False).replace("$", "&#36;")


def numbers(values: Any, dtype: str = "f4") -> Json:
    """An array in plotly's packed form."""
    array = np.ascontiguousarray(values, dtype="<" + dtype)
    shape = {"shape": ",".join(map(str, array.shape))} if array.ndim > 1 else {}
    return {"dtype": dtype, "bdata": base64.b64encode(array.tobytes()).decode(), **shape}


def _axis(label: str, **more: Any) -> Json:
    title = {"text": _text(label), "standoff": 8}
    return {
        "title": title,
        "gridcolor": _GRID,
        "zeroline": False,
        "automargin": True,
        "ticklabelstandoff": 4,
        **more,
    }


def _row_axis(rows: Sequence[str], every: int = 1) -> Json:
    shown = range(0, len(rows), every)
    ticks = {"tickvals": list(shown), "ticktext": [_text(rows[i]) for i in shown]}
    return _axis("", range=[len(rows) - 0.5, -0.5], showgrid=False, fixedrange=True, **ticks)


def _scale(colors: Sequence[str]) -> list[tuple[float, str]]:
    return [(i / (len(colors) - 1), color) for i, color in enumerate(colors)]


def _colorbar(label: str) -> Json:
    return {"title": {"text": _text(label), "side": "right"}, "thickness": 12, "outlinewidth": 0}


def _figure(data: list[Json], height: int, x: TimeAxis | Json, y: Json, **more: Any) -> Json:
    layout = {
        "height": height,
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": "#27313c"},
        "margin": _MARGIN,
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal"},
        "hovermode": "closest",
        "xaxis": x,
        "yaxis": y,
        **more,
    }
    figure = {"data": data, "layout": layout}
    if isinstance(x, TimeAxis):
        _add_time(figure, x)
    return figure


def _add_time(figure: Json, axis: TimeAxis) -> None:
    layout = figure["layout"]
    layout.update(xaxis=_axis(axis.label, range=[0, axis.end], automargin=False), margin=_TIME_MARGIN)
    layout["yaxis"].update(fixedrange=True, automargin=False)
    figure["linked"] = True
    layout["legend2"] = layout["legend"]
    layout["legend"] = {**layout["legend"], "y": 0, "yref": "container"}
    layout["shapes"] = [
        {
            **{"type": "rect", "x0": fault.start, "x1": fault.end, "yref": "y domain", "y0": 0, "y1": 1},
            "line": {"color": blocks.FAULT_COLOR, "width": 1.5, "dash": _DASHES[i % len(_DASHES)]},
            "name": _text(f"fault {fault.label}"),
            "showlegend": True,
        }
        for i, fault in enumerate(axis.faults)
    ]
    if axis.phases:
        band = _BAND_PX / (layout["height"] - _TIME_MARGIN["t"] - _TIME_MARGIN["b"])
        layout["yaxis"]["domain"] = [0, 1 - 1.4 * band]
        ticks = {"tickvals": [0.5], "ticktext": ["phase"], "showgrid": False}
        layout["yaxis2"] = _axis("", domain=[1 - band, 1], range=[0, 1], fixedrange=True, **ticks)
        figure["data"] += _rectangles(
            axis.phases, blocks.phase_colors(axis.phases), yaxis="y2", legend="legend2"
        )


def _rectangles(spans: Sequence[Span], colors: dict[str, str], **more: Any) -> list[Json]:
    traces = []
    for kind, color in colors.items():
        if own := [span for span in spans if span.kind == kind]:
            x, y = blocks.outline(own)
            style = {"mode": "lines", "fill": "toself", "fillcolor": color, "line": {"width": 0}}
            traces.append({"x": numbers(x), "y": numbers(y), "name": _text(kind), **style, **more})
    return [{**trace, "hoverinfo": "skip"} for trace in traces]


def _tips(x: Sequence[float], y: Sequence[float], labels: Sequence[str]) -> Json:
    """Unseen points that carry the hover text of shapes."""
    texts = [_text(label).replace("\n", "<br>") for label in labels]
    style = {"mode": "markers", "marker": {"opacity": 0, "color": "#27313c"}, "showlegend": False}
    return {"x": numbers(x), "y": numbers(y), "text": texts, "hoverinfo": "text", **style}


@singledispatch
def draw(chart: Chart) -> Json:
    """The chart as plotly.js takes it."""
    raise TypeError(type(chart))


@draw.register
def _lines(chart: Lines) -> Json:
    data = [
        {
            "x": numbers(series.x),
            "y": numbers(series.y),
            "name": _text(series.name),
            "mode": "markers"
            if series.style == "points"
            else "lines+markers"
            if chart.points or len(series.x) == 1
            else "lines",
            "marker": {"size": 5},
            "line": {
                "color": series.color or blocks.PALETTE[i % len(blocks.PALETTE)],
                "width": 1.7,
                "shape": "hv" if chart.steps else "linear",
                "dash": series.style if series.style in blocks.STYLES else "solid",
            },
            "hovertemplate": "%{x:.4~g}, %{y:.4~g}",
            "hoverlabel": {"namelength": -1},
        }
        for i, series in enumerate(chart.series)
    ]
    log = {"type": "log", "exponentformat": "SI", "minorloglabels": "complete", "nticks": 6}
    x = chart.x if isinstance(chart.x, TimeAxis) else _axis(chart.x, **(log if chart.log_x else {}))
    y = _axis(chart.y_label, **(log if chart.log_y else {"rangemode": "tozero"}))
    return _figure(data, 340, x, y, showlegend=True)


@draw.register
def _bars(chart: Bars) -> Json:
    data = [
        {
            "type": "bar",
            "orientation": "h",
            "x": numbers(part.values, "f8"),
            "name": _text(part.name),
            "marker": {"color": part.color},
            "error_x": {"array": numbers(part.errors), "visible": bool(part.errors), "color": "#27313c"},
            "hovertemplate": "%{x:.4~g}",
        }
        for part in chart.parts
    ]
    height = 100 + len(chart.rows) * (38 if len(chart.rows) < 10 else 20)
    x = _axis(chart.x_label, rangemode="nonnegative")
    return _figure(data, height, x, _row_axis(chart.rows), barmode="stack", showlegend=len(data) > 1)


@draw.register
def _heatmap(chart: Heatmap) -> Json:
    names = [_text(row) for row in chart.rows]
    trace = {
        "type": "heatmap",
        "z": numbers(chart.shown),
        "y": names,
        "zmin": 0,
        "zmax": chart.top or 1,
        "colorscale": _scale(chart.colors),
        "colorbar": _colorbar(chart.value_label),
        "hoverongaps": False,
        "hovertemplate": "%{y}, %{x}: %{z:.4~g}<extra></extra>",
    }
    frame = {"showgrid": False, "showline": True, "mirror": True, "linecolor": _GRID}
    y = _axis(chart.y_label, type="category", autorange="reversed", **frame)
    if isinstance(chart.x, TimeAxis):
        width = chart.x.end / chart.values.shape[1]
        trace.update(x0=width / 2, dx=width)
        return _figure([trace], 130 + min(500, max(140, 16 * len(names))), chart.x, y, showlegend=True)
    return _figure([{**trace, "x": names}], 440, _axis(chart.x, type="category", **frame), y)


@draw.register
def _timeline(chart: Timeline) -> Json:
    told = [span for span in chart.spans if span.label]
    tips = _tips(
        [(span.start + span.end) / 2 for span in told],
        [(span.low + span.high) / 2 for span in told],
        [span.label for span in told],
    )
    row_px = max(4, min(38, 480 // max(1, len(chart.rows))))
    y = _row_axis(chart.rows, every=-(-15 // row_px))
    data = [*_rectangles(chart.spans, chart.colors), tips]
    return _figure(data, 125 + row_px * len(chart.rows), chart.x, y, showlegend=True)


def shade(share: float) -> str:
    """The colour of a load, from 0 to 1."""
    stops = np.array([list(bytes.fromhex(color[1:])) for color in blocks.LOAD_COLORS])
    places = np.linspace(0, 1, len(stops))
    return "#" + bytes(round(np.interp(share, places, channel)) for channel in stops.T).hex()


@draw.register
def _graph(chart: Graph) -> Json:
    top, gap = chart.top, float("nan")

    def lines(edges: Sequence[blocks.Edge], color: str, width: float) -> Json:
        return {
            "x": numbers([x for edge in edges for x in (edge.a.x, edge.b.x, gap)]),
            "y": numbers([y for edge in edges for y in (edge.a.y, edge.b.y, gap)]),
            "mode": "lines",
            "line": {"color": color, "width": width},
            "hoverinfo": "skip",
        }

    shades: dict[float, list[blocks.Edge]] = {}
    for edge in chart.edges:
        shades.setdefault(round(edge.load / top * _LOAD_SHADES) / _LOAD_SHADES, []).append(edge)
    data = [lines([edge for edge in chart.edges if edge.fault], blocks.FAULTY_LINK_COLOR, 14)]
    for share, edges in sorted(shades.items()):
        data.append(lines(edges, shade(share), 0.4 + 1.4 * share**2 if chart.crowded else 1.5 + 3 * share))
    # Links cross at their middles, so the hover points sit a third of the way along.
    tips = _tips(
        [(2 * edge.a.x + edge.b.x) / 3 for edge in chart.edges],
        [(2 * edge.a.y + edge.b.y) / 3 for edge in chart.edges],
        [f"{edge.label}\n{edge.fault}".strip() for edge in chart.edges],
    )
    nodes = {
        "x": [node.x for node in chart.nodes],
        "y": [node.y for node in chart.nodes],
        "text": [_text(node.name) for node in chart.nodes],
        "mode": "markers",
        "hoverinfo": "text",
        "marker": {
            "size": 5 if chart.crowded else 9,
            "symbol": ["square" if node.is_switch else "circle" for node in chart.nodes],
            "color": "#27313c",
        },
    }
    legend = {"cmin": 0, "cmax": top, "color": [0], "colorscale": _scale(blocks.LOAD_COLORS), "opacity": 0}
    key = {"x": [0.5], "y": [0], "mode": "markers", "hoverinfo": "skip"}
    key["marker"] = {**legend, "colorbar": _colorbar(chart.value_label)}
    box = {"showarrow": False, "bordercolor": "#27313c", "borderpad": 3}
    names = [
        {
            **box,
            "x": node.x,
            "y": node.y,
            "text": _text(node.name),
            "bgcolor": "#eef2f6" if node.is_switch else "#fff",
        }
        for node in chart.labelled()
    ]
    tiers = max(node.y for node in chart.nodes)
    x, y = {"visible": False, "range": [0, 1]}, {"visible": False, "range": [-0.2, tiers + 0.2]}
    margin = {"l": 10, "r": 20, "t": 10, "b": 10}
    height = int(min(560, 100 + 120 * tiers))
    return _figure(
        [*data, tips, nodes, key], height, x, y, showlegend=False, annotations=names, margin=margin
    )
