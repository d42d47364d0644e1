"""Each flow's row of flows.csv, and how much longer than alone the open-loop flows took."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from testbed.analysis.activity import Activity, percentiles
from testbed.job import Arrivals, Flow
from testbed.runfolder import outline, tables
from testbed.runfolder.files import Json
from testbed.runfolder.outline import Outline
from testbed.runfolder.tables import Array, Columns
from testbed.scaling import Scale
from testbed.topology.graph import Topology

SHORT_BYTES, LONG_BYTES = 100_000, 1_000_000
SHARES = {"p50": 0.5, "p95": 0.95, "p99": 0.99}
_MOST_BINS, _FEWEST_IN_A_BIN = 20, 50


def table(
    folder: Path, job: Outline, topology: Topology, done: Activity, scale: Scale
) -> tuple[Columns, Counter[tuple[str, int]]]:
    """The columns of flows.csv, and the payload that the ECMP hash would send by each port."""
    count = job.flow_count
    flows = {name: _padded(values, name, count) for name, values in {**job.flows, **done.flows}.items()}
    flows |= {name: np.full(count, np.nan) for name in ("size_bytes", "ideal_s")}
    flows |= {name: np.zeros(count, np.int64) for name in (*tables.FLOW_TOTALS.columns, "is_incast")}
    if job.arrivals:
        _add_arrivals(flows, job.arrivals, folder, scale)
    reported = False
    for chunk in tables.chunks(folder, tables.FLOW_TOTALS):
        reported = True
        for name in chunk.keys() - {"flow"}:
            np.add.at(flows[name], chunk["flow"], chunk[name])
    if not reported:
        flows["delivered_bytes"] = flows["acknowledged_bytes"]
    for end in "source", "destination":
        flows[f"{end}_ip"] = np.array([topology.host[name].ip for name in flows[end]], object)
    ecmp_bytes: Counter[tuple[str, int]] = Counter()
    flows["ecmp_path"] = np.empty(count, object)
    for flow, (path, size_bytes) in enumerate(
        zip(_paths(job, flows, topology), flows["planned_bytes"], strict=True)
    ):
        flows["ecmp_path"][flow] = sys.intern(" ".join([node for node, _ in path[1:]]))
        for hop in path if flows["source"][flow] != flows["destination"][flow] else ():  # not a tree's
            ecmp_bytes[hop] += int(size_bytes)
    busy_s = np.where(flows["busy_s"] > 0, flows["busy_s"], np.nan)
    flows["goodput_bps"] = 8 * scale.real_bytes(flows.pop("acknowledged_bytes")) / busy_s
    return {**flows, "flow": np.arange(count), "slowdown": busy_s / flows["ideal_s"]}, ecmp_bytes


def _padded(values: Array, name: str, count: int) -> Array:
    kind = tables.FLOWS.columns.get(name, int)
    whole: Array = np.full(count, np.nan if kind is float else 0, object if kind is str else kind)
    whole[: len(values)] = values
    return whole


def _paths(job: Outline, flows: Columns, topology: Topology) -> Iterator[tuple[tuple[str, int], ...]]:
    yield from map(tuple, job.paths)
    others = (flows[name][len(job.paths) :] for name in Flow._fields)
    yield from outline.ecmp_paths(map(Flow._make, zip(*others, strict=True)), topology, job.wire)


def _add_arrivals(flows: Columns, arrivals: Arrivals, folder: Path, scale: Scale) -> None:
    own, rows = slice(-len(arrivals.rows), None), arrivals.rows
    for name, names in ("job", arrivals.jobs), ("source", arrivals.hosts), ("destination", arrivals.hosts):
        flows[name][own] = np.array(names, object)[rows[name]]
    for name in "source_port", "start_s", "size_bytes", "planned_bytes", "is_incast":
        flows[name][own] = rows[name]
    flows["ideal_s"][own] = np.nan if scale.shrunk else rows["ideal_s"]
    for chunk in tables.chunks(folder, tables.FLOW_ENDS):
        flows["end_s"][chunk["flow"]] = chunk["end_s"]
    ended = np.isfinite(flows["end_s"][own])
    flows["busy_s"][own] = np.nan_to_num(flows["end_s"][own] - rows["start_s"])
    flows["messages"][own], flows["acknowledged_bytes"][own] = ended, ended * rows["planned_bytes"]


def job(flows: Columns, name: str, iterations: int) -> Json:
    """In place of `costs.job`, for a job of flows. Its iteration lasts until the last of them has ended."""
    own = flows["job"] == name
    ended = own & (flows["messages"] > 0)
    is_whole, times_s = ended.sum() == own.sum(), flows["busy_s"][ended]
    end_s = flows["end_s"][ended].max() if is_whole else None
    p50, p99, most = percentiles(times_s, [0.5, 0.99, 1]) if len(times_s) else (None, None, None)
    return {
        "iteration_s": end_s,
        "iterations_finished": iterations * is_whole,
        **dict.fromkeys(
            ("time_by_phase_s", "time_by_category_s", "fabric_wait_s"), {"flows": end_s} if end_s else {}
        ),
        "messages": {"count": len(times_s), "p50_s": p50, "p99_s": p99, "max_s": most},
    }


def _figures(slowdowns: Array) -> Json:
    tails = percentiles(slowdowns, list(SHARES.values()))
    return {"count": len(slowdowns), "mean": slowdowns.mean(), **dict(zip(SHARES, tails, strict=True))}


def slowdown(flows: Columns) -> Json:
    """The mean and percentiles of each kind of flow that there is. Incasts count only as their own kind."""
    known, sizes = np.isfinite(flows["slowdown"]), flows["size_bytes"]
    plain = known & (flows["is_incast"] == 0)
    kinds = {
        "all": plain,
        "short": plain & (sizes <= SHORT_BYTES),
        "long": plain & (sizes >= LONG_BYTES),
        "incast": known & ~plain,
    }
    return {kind: _figures(flows["slowdown"][own]) for kind, own in kinds.items() if own.any()}


def by_size(flows: Columns) -> list[Json]:
    """Those figures in bins of about equally many flows, each with its `least`, `median` and `most` size."""
    own = np.isfinite(flows["slowdown"]) & (flows["is_incast"] == 0)
    order = np.argsort(flows["size_bytes"][own], kind="stable")
    sizes, slowdowns = flows["size_bytes"][own][order], flows["slowdown"][own][order]
    if not len(sizes):
        return []
    count = min(_MOST_BINS, len(sizes) // _FEWEST_IN_A_BIN) or min(len(sizes), _MOST_BINS // 2)
    cuts = np.unique(np.searchsorted(sizes, percentiles(sizes, np.arange(1, count + 1) / count), "right"))[
        :-1
    ]
    return [
        {"least": some[0], "median": some[len(some) // 2], "most": some[-1], **_figures(values)}
        for some, values in zip(np.split(sizes, cuts), np.split(slowdowns, cuts), strict=True)
    ]


def fairness(folder: Path, flows: Columns) -> float | None:
    """Jain's index of the goodputs of sampled flows to one host, as a mean over their overlap."""
    samples = tables.read(folder, tables.FLOW_SAMPLES, ("real_time_s", "flow", "goodput_bps"))
    times_s, sample = np.unique(samples["real_time_s"], return_inverse=True)
    flow, rates, edges_s = samples["flow"], samples["goodput_bps"], np.r_[0, times_s]
    whole = (flows["start_s"][flow] <= edges_s[sample]) & (flows["end_s"][flow] >= edges_s[sample + 1])
    hosts, host = np.unique(flows["destination"][flow], return_inverse=True)
    keys, group = np.unique((sample * len(hosts) + host)[whole], return_inverse=True)
    count, total, squares = (np.bincount(group, rates[whole] ** power) for power in range(3))
    if not (shared := (count > 1) & (total > 0)).any():
        return None
    indices = total[shared] ** 2 / (count * squares)[shared]
    return float(np.average(indices, weights=np.diff(edges_s)[keys[shared] // len(hosts)]))
