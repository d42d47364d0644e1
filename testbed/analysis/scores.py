"""What only virtual time knows: queues, round trips, and the user's telemetry against the truth."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from testbed.analysis.activity import percentiles
from testbed.analysis.flows import SHARES
from testbed.runfolder import tables
from testbed.runfolder.files import Json
from testbed.runfolder.tables import Array, Columns

HEAVY_SHARE = 0.1  # of a switch's flows


def distribution(values: Array, counts: Array) -> tuple[Array, Array]:
    """The distinct values, and the share of all that are at or below each."""
    distinct, place = np.unique(values, return_inverse=True)
    totals = np.bincount(place, counts).cumsum()
    return distinct, totals / totals[-1:]


def tails(folder: Path, table: tables.CsvFile, column: str) -> Json | None:
    """The percentiles of a table that counts `packets` for each value."""
    rows = tables.read(folder, table, (column, "packets"))
    values, shares = distribution(rows[column], rows["packets"])
    wanted = {**SHARES, "max": 1.0}
    return {key: values[np.searchsorted(shares, at)] for key, at in wanted.items()} if len(values) else None


def estimated(folder: Path, flows: Columns) -> Columns:
    """The rows of estimates.csv. Flows with one five-tuple count as one, since no switch can part them."""
    rows = tables.read(folder, tables.ESTIMATES)
    if not len(rows["flow"]):
        return rows
    hosts = {
        name: place for place, name in enumerate({*flows["source"], *flows["destination"], *rows["switch"]})
    }
    columns = rows["switch"], flows["source"][rows["flow"]], flows["destination"][rows["flow"]]
    keys = flows["source_port"][rows["flow"]]
    for names in columns:
        keys = keys * len(hosts) + np.fromiter(map(hosts.__getitem__, names), np.int64)
    _, first, same = np.unique(keys, return_index=True, return_inverse=True)
    return tables.select({**rows, "bytes": np.bincount(same, rows["bytes"])[same]}, np.sort(first))


def estimates(folder: Path, flows: Columns) -> Json | None:
    """How near the estimates are, and how well they pick out each switch's heaviest flows."""
    every = estimated(folder, flows)
    rows = tables.select(every, np.isfinite(every["estimate_bytes"]))
    true, estimate = rows["bytes"], rows["estimate_bytes"]
    if not len(true):
        return {"count": 0, "unanswered": len(every["bytes"])} if len(every["bytes"]) else None
    least_heavy = np.zeros(len(true))
    for own in np.split(np.arange(len(true)), np.flatnonzero(rows["switch"][1:] != rows["switch"][:-1]) + 1):
        least_heavy[own] = np.sort(true[own])[-int(np.ceil(HEAVY_SHARE * len(own)))]
    heavy, named, errors = true >= least_heavy, estimate >= least_heavy, np.abs(estimate - true) / true
    median, tail = percentiles(errors, [0.5, 0.99])
    return {
        "count": len(true),
        "unanswered": len(every["bytes"]) - len(true),
        "mean_relative_error": errors.mean(),
        "median_relative_error": median,
        "p99_relative_error": tail,
        "mean_error_bytes": np.abs(estimate - true).mean(),
        "too_low": np.count_nonzero(estimate < true),
        "too_high": np.count_nonzero(estimate > true),
        "precision": (heavy & named).sum() / max(1, named.sum()),
        "recall": (heavy & named).sum() / heavy.sum(),
    }


def microbursts(folder: Path, outcome: Json) -> Json | None:
    """How many bursts there were, and how many of them the program did not report."""
    if not outcome.get("burst_packets"):
        return None
    reported = tables.read(folder, tables.MICROBURSTS, ["reported"])["reported"]
    return {
        "threshold_packets": outcome["burst_packets"],
        "count": len(reported),
        "missed": np.count_nonzero(reported == 0),
        "false_reports": outcome["false_reports"],
    }
