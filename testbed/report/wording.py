"""The names, colours and number formats that the terminal and the pages share."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from testbed.base.terminal import columns
from testbed.base.units import format_duration
from testbed.report.blocks import Table
from testbed.runfolder.files import Json

MISSING = "-"

_CATEGORIES = {
    "compute": ("compute", "#5b8fc7"),
    "bubble": ("pipeline bubble", "#b9c1cb"),
    "tp": ("tensor parallel", "#8763b8"),
    "pp": ("pipeline parallel", "#2a9d78"),
    "dp": ("data parallel", "#e08a1e"),
    "cp": ("context parallel", "#22b3c4"),
    "ep": ("expert parallel", "#d3579b"),
    "checkpoint": ("checkpoint", "#8c6d46"),
    "restore": ("restore", "#c2a878"),
    "data": ("data loading", "#8fa31e"),
    "flows": ("flows", "#2f6fb5"),
    "restart": ("restart", "#c8453b"),
    "stall": ("stall", "#e3e7ec"),
}
CATEGORIES = tuple(_CATEGORIES)
FABRIC_CATEGORIES = ("tp", "pp", "dp", "cp", "ep")


def category_name(category: str) -> str:
    """A category of time or traffic, in words."""
    return _CATEGORIES.get(category, (category, ""))[0]


def category_color(category: str) -> str:
    """The colour that a category has in every chart."""
    return _CATEGORIES.get(category, ("", "#566372"))[1]


def show(value: float | None, formatter: Callable[[float], str] = format_duration) -> str:
    """A value that may be missing; a time unless told otherwise."""
    return MISSING if value is None or math.isnan(value) else formatter(value)


def count(value: float) -> str:
    """A count, or a mean of counts."""
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.3g}"


def percent(share: float) -> str:
    """A share, with a decimal only where it is small."""
    return f"{share:.1%}" if 0 < abs(share) < 0.095 else f"{share:.0%}"


def plural(number: float, noun: str) -> str:
    """`1 flow`, `2 flows`."""
    return f"{count(number)} {noun}{'' if number == 1 else 's'}"


def direction(link: Json) -> str:
    """One direction of a link."""
    return f"{link['node']} → {link['peer']}"


def switch(summary: Json) -> str:
    """The switch that a run had."""
    return {"bmv2": "BMv2", "outside": "outside switches"}.get(summary["switch"], "the embedded switch")


def switch_and_clock(summary: Json) -> str:
    """How a run was run."""
    transport = "RoCE" if summary["transport"] == "roce" else summary["transport"].upper()
    transport += " with PFC" * summary.get("pfc", False)
    return f"{switch(summary).removeprefix('the ')}, {summary['clock']} clock, {transport}"


def against_prediction(summary: Json) -> str:
    """The prediction, and how far the run was from it."""
    measured, predicted = summary["iteration_s"], summary["predicted_iteration_s"]
    error = f", {measured / predicted - 1:+.1%}" if measured and predicted else ""
    return f"predicted {show(predicted)}{error}"


def drops(summary: Json) -> str:
    """The drops of each owner that has some."""
    return ", ".join(f"{number:,} {owner}" for owner, number in summary["drops"].items() if number)


def bandwidth_table(summary: Json) -> Table:
    """A micro-workload's sizes, in the columns of nccl-tests."""
    least = min(row["algbw_bytes_per_s"] for row in summary["bandwidth"])
    most = max(row["algbw_bytes_per_s"] for row in summary["bandwidth"])
    per, unit = (1e9, "GB/s") if most >= 1e9 else (1e6, "MB/s") if most >= 1e6 else (1e3, "kB/s")
    digits = max(2, 1 - math.floor(math.log10(least / per)))
    per_s, time_unit = (1, "s") if min(row["time_s"] for row in summary["bandwidth"]) >= 1 else (1e6, "µs")
    rows = [
        (
            *(row["kind"], str(row["size_bytes"]), f"{row['time_s'] * per_s:.{3 if per_s == 1 else 1}f}"),
            *(f"{row[key] / per:.{digits}f}" for key in ("algbw_bytes_per_s", "busbw_bytes_per_s")),
        )
        for row in summary["bandwidth"]
    ]
    header = "type", "size (B)", f"time ({time_unit})", f"algbw ({unit})", f"busbw ({unit})"
    return Table("Bandwidth at each size", header, rows, "Real units, as nccl-tests counts them.")


def aligned(table: Table) -> str:
    """A table for the terminal."""
    return columns([table.header, *table.rows], right=range(table.text_columns, len(table.header)))


def setting(value: str | Sequence[str]) -> str:
    """A setting's text, or the texts of one that repeats."""
    return value if isinstance(value, str) else ", ".join(value)


def marks(summary: Json) -> int | None:
    """The ECN marks of a run, unless its switches would not tell."""
    return None if summary["port_source"] == "hosts" else summary["ecn_marks"]
