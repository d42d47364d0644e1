"""A run as frames to play: each link's load and queue, under the phase and the faults of the moment."""

from __future__ import annotations

import contextlib

import numpy as np

from testbed.analysis.traffic import Traffic
from testbed.base.errors import InputError
from testbed.plan.open_loop import CATEGORY as FLOWS
from testbed.report import blocks
from testbed.report.blocks import Edge, FaultMark, Frame, Playback, Span
from testbed.report.charts import network, timing
from testbed.report.wording import plural, show
from testbed.runfolder.files import Json
from testbed.runfolder.run import Run
from testbed.runfolder.tables import Array
from testbed.runner.faults.resolve import server_named
from testbed.runner.faults.spec import parse_fault
from testbed.topology.graph import Link, Topology

_MOST_FRAMES = 400
_MOST_LINKS = 3072
_MOST_CELLS = 250_000  # ports times frames
_MOST_JOBS = 4
_LEAST_COUNT = 1e-6  # below this, a share of a counter is an error of rounding


def of(run: Run, carried: Traffic) -> Playback:
    """The run's traffic, with as many bins in a frame as the page's size demands."""
    topology = run.topology
    links = _shown_links(run, carried)
    rows = [carried.row[end] for link in links for end in _ends(link)]
    bins = len(carried.edges_s) - 1
    firsts = np.arange(0, bins, -(-bins // min(_MOST_FRAMES, _MOST_CELLS // len(rows))))
    edges_s = np.r_[carried.edges_s[firsts], carried.edges_s[-1]]

    def total(values: Array) -> Array:
        return np.add.reduceat(values[rows], firsts, axis=1).T

    def happened(*columns: str) -> Array:
        return np.sum([total(carried.series[name]) for name in columns], axis=0) > _LEAST_COUNT

    queues = np.nan_to_num(np.fmax.reduceat(carried.series["queue_max"][rows], firsts, axis=1)).T
    nodes, ends = network.layout(topology), {name for link in links for name in (link.a, link.b)}
    caption = f"Space plays and pauses, and the arrows step. A frame covers {show(edges_s[1])} of real time."
    if len(links) < len(topology.links):
        caption += f" The leading {len(links):,} of {len(topology.links):,} links are shown."
    if run.shrunk:
        caption += " Queues, marks and drops are the shrunk run's own, and not the real network's."
    return Playback(
        caption=caption,
        fabric=blocks.Graph(
            name="playback",
            title="",
            value_label="emulated packets" if run.shrunk else "packets",
            nodes=[node for name, node in nodes.items() if name in ends],
            edges=[Edge(nodes[link.a], nodes[link.b], 0, "") for link in links],
        ),
        frames=_frames(run, carried, firsts, edges_s),
        faults=[_mark(fault, topology, links, edges_s) for fault in run.summary["faults"]],
        loads=total(carried.load) / np.diff(np.r_[firsts, bins])[:, None],
        queues=queues,
        marking=happened("ecn_marks"),
        dropping=happened("drops", "trims"),
        paused=happened("paused_s"),
    )


def _ends(link: Link) -> tuple[tuple[str, int], ...]:
    return (link.a, link.a_port), (link.b, link.b_port)


def _has(fault: Json) -> set[tuple[str, int]]:
    return {(node, port) for node, port in fault.get("links", ())}


def _shown_links(run: Run, carried: Traffic) -> list[Link]:
    """All of them; or else those with a fault, then those with the deepest queues, then the busiest."""
    links = run.topology.links
    if len(links) <= _MOST_LINKS:
        return list(links)
    faulty = {end for fault in run.summary["faults"] for end in _has(fault)}
    rows = np.array([[carried.row[end] for end in _ends(link)] for link in links])
    depths = np.nan_to_num(carried.series["queue_max"]).max(axis=1)[rows].max(axis=1)
    sound = [_ends(link)[0] not in faulty for link in links]
    order = np.lexsort((-carried.mean_load[rows].max(axis=1), -depths, sound))
    return [links[place] for place in np.sort(order[:_MOST_LINKS])]


def _frames(run: Run, carried: Traffic, firsts: Array, edges_s: Array) -> list[Frame]:
    """The words of each frame. Its counts are of all ports, shown or not."""
    middles_s = (edges_s[1:] + edges_s[:-1]) / 2
    jobs = list(run.summary["jobs"])[:_MOST_JOBS] or [None]
    phases = [_at(timing.phases(run, job, edges_s), middles_s) for job in jobs]
    iterations = run.table("iterations")
    own = iterations["job"] == jobs[0] if jobs[0] is not None else slice(None)
    numbers, ends_s = iterations["iteration"][own], iterations["end_s"][own]
    words = {"ecn_marks": "mark", "drops": "queue drop", "trims": "trim"}
    counts = {
        word: np.rint(np.add.reduceat(carried.series[name].sum(axis=0), firsts).cumsum())
        for name, word in words.items()
        if name != "trims" or carried.series[name].any()
    }
    factor, unit = timing.time_unit(edges_s[-1])
    digits = max(0, int(np.ceil(-np.log10(edges_s[1] * factor))))
    frames, since = [], " in the shrunk run" if run.shrunk else " so far"
    for frame, middle_s in enumerate(middles_s):
        main, *others = (each[frame] or "" for each in phases)
        details = [f"job {jobs[0]}"] if others else []
        if len(numbers) > 1 and (place := np.searchsorted(ends_s, middle_s)) < len(numbers):
            details.append(f"iteration {numbers[place] + 1}")
        details += [f"job {job}: {phase}" for job, phase in zip(jobs[1:], others, strict=True) if phase]
        frames.append(
            Frame(
                phase=FLOWS if run.is_of_flows else main,
                detail=" · ".join(details),
                time=f"{edges_s[frame + 1] * factor:,.{digits}f} {unit}",
                counts=", ".join(plural(int(sums[frame]), word) for word, sums in counts.items()) + since,
            )
        )
    return frames


def _at(spans: list[Span], times: Array) -> Array:
    """The kind of span that holds each time, or None."""
    kinds = np.full(len(times), None)
    for span in spans:
        kinds[(span.start <= times) & (times < span.end)] = span.kind
    return kinds


def _mark(fault: Json, topology: Topology, links: list[Link], edges_s: Array) -> FaultMark:
    """A fault is in every frame that it touches, so that even one of an instant is seen."""
    first = min(len(edges_s) - 2, int(np.searchsorted(edges_s, max(0, fault["start_s"]), "right")) - 1)
    end_s = edges_s[-1] if fault["end_s"] is None else min(edges_s[-1], fault["end_s"])
    frames = range(first, max(first + 1, int(np.searchsorted(edges_s, end_s))))
    struck = _has(fault)
    edges = [place for place, link in enumerate(links) if _ends(link)[0] in struck]
    return FaultMark(fault["fault"].partition("@")[0], frames, edges, _server(fault["fault"], topology))


def _server(fault: str, topology: Topology) -> list[str]:
    """The hosts of the server that a fault slows or fails."""
    with contextlib.suppress(InputError):
        if (written := parse_fault(fault)).kind in ("slow", "fail"):
            server = server_named(written.target, topology)
            return [host.name for host in topology.hosts if host.server == server]
    return []
