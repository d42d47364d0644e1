"""The charts of the fabric: its drawing, the traffic matrix, and the ports over time."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from testbed.analysis import traffic
from testbed.base.units import format_rate, format_size
from testbed.report import blocks, wording
from testbed.report.blocks import Block, Edge, Graph, Heatmap, Lines, Node, Series, Table, TimeAxis
from testbed.report.wording import percent, show
from testbed.runfolder import tables
from testbed.runfolder.files import Json
from testbed.runfolder.run import Run
from testbed.runfolder.tables import Array
from testbed.topology.graph import Topology

_MOST_MATRIX_ROWS = 256
_MOST_HEAT_ROWS = 160
_MOST_HEAT_CELLS = 100_000
_MOST_LINES = 4
_MOST_TABLE_ROWS = 50

Pairs = Iterable[tuple[str, str, float]]


def layout(topology: Topology) -> dict[str, Node]:
    """Tier above tier, each node in the order of the nodes below it."""
    tiers: dict[int, list[str]] = defaultdict(list)
    for switch in topology.switches:
        tiers[switch.tier + 1].append(switch.name)
    order = {name: i for i, name in enumerate(topology.switch)}
    hosts = sorted(topology.host, key=lambda name: order[topology.uplink(name).peer])
    nodes = {name: Node(name, (i + 0.5) / len(hosts), 0, False) for i, name in enumerate(hosts)}
    for tier, names in sorted(tiers.items()):
        below = {n: [nodes[p.peer].x for p in topology.ports[n].values() if p.peer in nodes] for n in names}
        names.sort(key=lambda name: round(float(np.mean(below[name] or 0)), 6))
        nodes.update((name, Node(name, (i + 0.5) / len(names), tier, True)) for i, name in enumerate(names))
    return nodes


def measured_drawing(run: Run) -> Graph:
    """A run's fabric, with each link that had a fault marked."""
    loads = {(link["node"], link["port"]): link["mean_load"] for link in tables.rows(run.table("links"))}
    faults = {
        (node, port): each["fault"] for each in run.summary["faults"] for node, port in each.get("links", ())
    }
    marks = f" Yellow marks a fault: {', '.join(dict.fromkeys(faults.values()))}." if faults else ""
    return drawing(run.topology, loads, f"Measured over the whole run.{marks}", faults)


def drawing(
    topology: Topology,
    loads: Mapping[tuple[str, int], float],
    what: str,
    faults: Mapping[tuple[str, int], str],
) -> Graph:
    """The fabric, with each link in the colour of its busier direction. `loads` is by sending port."""
    nodes, edges = layout(topology), []
    for link in topology.links:
        forth, back = loads.get((link.a, link.a_port), 0), loads.get((link.b, link.b_port), 0)
        label = f"{link.a} → {link.b}: {percent(forth)}\n{link.b} → {link.a}: {percent(back)}"
        edges.append(
            Edge(
                nodes[link.a],
                nodes[link.b],
                100 * max(forth, back),
                f"{label}\nof {format_rate(link.rate_bps)}",
                faults.get((link.a, link.a_port), ""),
            )
        )
    return Graph(
        name="fabric",
        title="Load on each link",
        caption=f"{what} A link has the colour of its busier direction.",
        value_label="mean load (% of link rate)",
        nodes=list(nodes.values()),
        edges=edges,
    )


def planned_pairs(plan: Json) -> Pairs:
    """The plan's traffic matrix."""
    return [(a, b, size) for a, row in plan["traffic_matrix"].items() for b, size in row.items()]


def matrices(topology: Topology, sides: Mapping[str, Pairs]) -> Iterator[Heatmap]:
    """Traffic matrices, in real bytes an iteration, on one colour scale."""
    names = list(topology.host)
    block = -(-len(names) // _MOST_MATRIX_ROWS)
    index = {name: i // block for i, name in enumerate(names)}
    rows = [name if block == 1 else f"{name}…" for name in names[::block]]
    values = {side: np.zeros((len(rows), len(rows))) for side in sides}
    for side, pairs in sides.items():
        for source, destination, size_bytes in pairs:
            values[side][index[source], index[destination]] += size_bytes
    top = max(matrix.max() for matrix in values.values())
    divisor, unit = (1e9, "GB") if top >= 1e9 else (1e6, "MB") if top >= 1e6 else (1e3, "kB")
    cells = f" A cell is {block} hosts by {block}." if block > 1 else ""
    for side, matrix in values.items():
        yield Heatmap(
            name=f"matrix-{side.lower()}",
            title=side,
            caption=f"{format_size(matrix.sum())} cross the fabric in an iteration.{cells}",
            half=True,
            x="to host",
            y_label="from host",
            value_label=f"real size per iteration ({unit})",
            rows=rows,
            values=matrix / divisor,
            top=top / divisor,
        )


def measured_pairs(run: Run) -> Pairs:
    """What the hosts received, in real bytes an iteration."""
    flows = tables.read(run.folder, tables.FLOWS, ("source", "destination", "delivered_bytes"))
    sizes = run.scale.real_bytes(flows["delivered_bytes"]) / run.summary["iterations"]
    return zip(flows["source"], flows["destination"], sizes.tolist(), strict=True)


def link_tables(run: Run) -> Iterator[Block]:
    """The links that the job waited for, and the busiest ones."""
    if waits := run.summary["bottlenecks"]:
        header = "Link", "Mostly in phase", "Real time waited", "Load then", "Flows on it"
        rows = [
            (wording.direction(w), w["phase"], show(w["waited_s"]), percent(w["load"]), f"{w['flows']:,}")
            for w in waits
        ]
        caption = "Each message on the critical path is charged to the fullest link on its way."
        yield Table("The links that the job waited for", header, rows, caption, text_columns=2)
    links = run.table("links")
    busiest = tables.rows(
        tables.select(links, (-links["mean_load"]).argsort(kind="stable")[:_MOST_TABLE_ROWS])
    )
    counts = {
        "tx_bytes": "Bytes sent",
        "queue_max": "Peak queue (packets)",
        "ecn_marks": "Marks",
        "drops": "Drops",
    }
    counts = {"tx_bytes": "Bytes sent, shrunk"} if run.shrunk else counts
    cells = [
        (
            *(wording.direction(link), percent(link["mean_load"]), percent(link["peak_load"])),
            *(show(link[key], wording.count) for key in counts),
        )
        for link in busiest
    ]
    columns = "Link", "Mean load", "Peak load", *counts.values()
    yield Table("The busiest links", columns, cells, "links.csv has them all.")


def ports(run: Run, carried: traffic.Traffic, axis: TimeAxis) -> Iterator[Block]:
    """Throughput, queue depth, marks and drops: of every port as a map, and of the leading ones as lines."""
    series, width_s = carried.series, carried.edges_s[1]
    names = [f"{port.node} → {port.peer}" for port in carried.ports]
    if len(set(names)) < len(names):
        names = [f"{port.node}:{port.number} → {port.peer}" for port in carried.ports]
    if run.summary["port_source"] == "interfaces":
        yield "The P4 program has no port counters, so these figures come from the switches' interfaces."
    if run.summary["port_source"] == "hosts":
        yield "Where a switch gave no counters, only the ports that face a server have figures: the server's."
    yield f"Drag across a chart to zoom them all. Each value covers {show(width_s)} of real time."

    rates_gbps = carried.load * carried.rates_bps[:, None] / 1e9
    yield _lines(
        "throughput", "Throughput", "real rate (Gbit/s)", names, rates_gbps, _interest(run, carried), axis
    )
    yield _map(
        "load", "Load", "load (% of link rate)", names, 100 * carried.load, axis, _in_turn(run, carried)
    )
    depth = np.nan_to_num(series["queue_max"])
    packets = "emulated packets" if run.shrunk else "real packets"
    if run.shrunk:
        yield "These are the shrunk run's own queues, marks and drops. They are not the real network's."
    if depth.any():
        yield _lines("queue", "Queue depth", f"peak ({packets})", names, depth, depth.sum(1), axis)
        yield _map("queues", "Queue depth", f"peak ({packets})", names, depth, axis)
    else:
        yield "No queue formed." if np.isfinite(series["queue_max"]).any() else "No queue depth was reported."
    for column, title, nothing in (
        ("ecn_marks", "ECN marks", "No port marked a packet."),
        ("drops", "Queue drops", "No queue overflowed."),
    ):
        if series[column].any():
            name = column.replace("_", "-")
            yield _map(name, title, packets, names, series[column], axis)
        else:
            yield nothing
    if series["trims"].any():
        yield _map("trims", "Trims", packets, names, series["trims"], axis)
    if series["paused_s"].any():
        yield _map("paused", "Paused", "% of the time", names, 100 * series["paused_s"] / width_s, axis)


def _interest(run: Run, carried: traffic.Traffic) -> Array:
    """Puts first the links that the job waited for most, and the busiest one between switches."""
    weights, switches = carried.mean_load.copy(), run.topology.switch
    trunks = weights * [port.node in switches and port.peer in switches for port in carried.ports]
    weights[trunks.argmax()] += trunks.any()
    for link in run.summary["bottlenecks"][:2]:
        weights[carried.row[link["node"], link["port"]]] += 2
    return weights


def _in_turn(run: Run, carried: traffic.Traffic) -> Array:
    """The busiest port of each tier and direction, then the second busiest of each, and so on."""
    tiers = {switch.name: switch.tier for switch in run.topology.switches}
    taken: Counter[tuple[int | None, int | None]] = Counter()
    places = np.zeros(len(carried.ports))
    for row in (-carried.mean_load).argsort(kind="stable"):
        kind = tiers.get(carried.ports[row].node), tiers.get(carried.ports[row].peer)
        taken[kind] += 1
        places[row] = taken[kind]
    return places.argsort(kind="stable")


def _lines(
    name: str, title: str, label: str, names: list[str], values: Array, weights: Array, axis: TimeAxis
) -> Lines:
    leading = [row for row in (-weights).argsort(kind="stable")[:_MOST_LINES] if weights[row] > 0]
    edges = np.linspace(0, axis.end, values.shape[1] + 1)
    series = [Series(names[row], edges, np.r_[values[row], values[row, -1]]) for row in leading]
    return Lines(
        name=name, title=f"{title} of the leading ports", x=axis, y_label=label, series=series, steps=True
    )


def _map(
    name: str,
    title: str,
    label: str,
    names: list[str],
    values: Array,
    axis: TimeAxis,
    order: Array | None = None,
) -> Heatmap:
    """As many ports as fit, in the fabric's order: by `order` for loads, and else those with the most."""
    totals = values.sum(axis=1)
    active = np.count_nonzero(totals) if order is None else len(names)
    most = min(_MOST_HEAT_ROWS, _MOST_HEAT_CELLS // values.shape[1], active)
    shown = np.sort(((-totals).argsort(kind="stable") if order is None else order)[:most])
    return Heatmap(
        name=name,
        title=f"{title} of each port",
        caption=""
        if most == len(names)
        else f"The leading {most} of {len(names):,} ports." + " The others have none." * bool(most == active),
        x=axis,
        y_label="",
        value_label=label,
        rows=[names[row] for row in shown],
        values=values[shown],
        top=float(values.max()) if order is None else 100,
        colors=blocks.ALARM_COLORS if order is None else blocks.HEAT_COLORS,
    )
