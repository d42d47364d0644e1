"""The topologies of the ns-3 simulators: HPCC's, which ASTRA-sim shares, and SimAI's.

HPCC's header counts nodes, switches and links. SimAI's has nodes, GPUs per server, NVSwitches, switches,
links and a GPU type. Then come the ids of the NVSwitches and switches, and `a b rate delay error_rate` for
each link. The simulators read word by word, so line breaks mean nothing, and stop after the last link.
"""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from testbed.base import units
from testbed.base.errors import InputError
from testbed.base.notes import Note
from testbed.base.reading import Node
from testbed.topology import values
from testbed.topology.draft import MAX_LINKS, MAX_NODES, Cable, Draft, HostDraft, SwitchDraft
from testbed.topology.graph import Topology

_HEADER = re.compile(r"\s*\d+\s+\d+\s+\d+(\s|$)")
_LINK_WORDS = 5


@dataclass(frozen=True)
class _Wire:
    place: str
    ends: tuple[int, int]
    cable: Cable
    loss: float


def recognises(text: str) -> bool:
    """Whether a file starts with either header."""
    return bool(_HEADER.match(text[:200]))


def read(text: str, path: Path) -> Topology:
    """The fabric, with a host of one GPU for each end node. GPUs that NVSwitches join are one server."""
    words = _words(text, path)
    header = _header(text, words)
    nodes, switch_count = (header[key].parse(units.integer(0, MAX_NODES)) for key in ("nodes", "switches"))
    nv_count = header["NVSwitches"].parse(units.integer(0, MAX_NODES)) if "NVSwitches" in header else 0
    listed = list(itertools.islice(words, nv_count + switch_count))
    if len(listed) < nv_count + switch_count:
        raise InputError("ends among the ids of its switches. The file seems cut short.", path)
    ids = [word.parse(units.integer(0, max(nodes - 1, 0))) for word in listed]
    wires = _wires(words, header["links"], nodes)

    draft, place = Draft(str(path)), header["nodes"].place
    if (rest := next(words, None)) and rest.text().isdecimal():
        draft.notes.append(
            Note(f"the header counts {len(wires):,} links, so the rest is not read.", rest.place)
        )
    nv_switches = set(ids[:nv_count])
    hosts = {node: f"h{n}" for n, node in enumerate(sorted(set(range(nodes)) - set(ids)), 1)}
    switches = {node: f"s{node}" for node in ids[nv_count:] if node not in nv_switches}
    name, linked = hosts | switches, {end for wire in wires for end in wire.ends}
    if idle := [name[node] for node in name if node not in linked]:
        more = ", ..." * (len(idle) > 4)
        draft.notes.append(Note(f"Nodes without a link are left out: {', '.join(idle[:4])}{more}."))
    nv_links = [wire for wire in wires if nv_switches.intersection(wire.ends)]
    server = _servers(nv_links, hosts, switches)
    for node in filter(linked.__contains__, switches):
        draft.add_switch(name[node], SwitchDraft(place))
    for node in filter(linked.__contains__, hosts):
        draft.add_host(name[node], HostDraft(place, 1, server.get(node), node_number=node))

    faults = []
    for wire in wires:
        if not nv_switches.intersection(wire.ends):
            a, b = (name[end] for end in wire.ends)
            draft.add_link(a, b, wire.cable, wire.place)
            faults += [f"loss:{a}-{b}:{wire.loss!r}"] if wire.loss else []
    if not draft.links and len(set(server.values())) == 1:
        _add_idle_switch(draft, place)
    scale_up_bps = _scale_up_bps(nv_links, hosts)
    return draft.finish(path.name, scale_up_bps=scale_up_bps, faults=tuple(faults), notes=tuple(draft.notes))


def _words(text: str, path: Path) -> Iterator[Node]:
    for number, line in enumerate(text.split("\n"), 1):
        for word in line.split():
            yield Node(word, f"{path}:{number}")


def _header(text: str, words: Iterator[Node]) -> dict[str, Node]:
    """SimAI's is told by its GPU type, or else by a first line of five numbers."""
    keys: Sequence[str] = ("nodes", "switches", "links")
    has_type = re.match(r"\s*(\d+\s+){5}[A-Za-z]", text[:200])
    if has_type or len(text[:200].lstrip().partition("\n")[0].split()) == 5:
        keys = ("nodes", "GPUs per server", "NVSwitches", "switches", "links", *["GPU type"] * bool(has_type))
    return {key: Node(word.value, word.place, key=key) for key, word in zip(keys, words, strict=False)}


def _wires(words: Iterator[Node], counted: Node, nodes: int) -> list[_Wire]:
    count, node_id = counted.parse(units.integer(0, MAX_LINKS)), units.integer(0, max(nodes - 1, 0))
    wires: list[_Wire] = []
    while len(wires) < count:
        link = list(itertools.islice(words, _LINK_WORDS))
        if len(link) < _LINK_WORDS:
            counted.fail(
                f"the header counts {count:,} links, but {len(wires):,} follow. The file seems cut short."
            )
        try:
            ends = link[0].parse(node_id), link[1].parse(node_id)
            cable = Cable(link[2].parse(values.rate), link[3].parse(_delay))
            wires.append(_Wire(link[0].place, ends, cable, link[4].parse(units.parse_share)))
        except InputError as error:
            raise InputError(
                f"{error} A link is `a b rate delay error_rate`, after the switches' ids."
            ) from None
    return wires


def _delay(text: str) -> float:
    """As ns-3 reads it: a plain number is in seconds."""
    return values.delay(text if text[-1:].isalpha() else f"{text} s")


def _servers(nv_links: Sequence[_Wire], gpus: Collection[int], switches: Collection[int]) -> dict[int, str]:
    """The server of each GPU that has NVLink. Any other reaches even its neighbours through the fabric."""
    neighbours: dict[int, list[int]] = defaultdict(list)
    for wire in nv_links:
        a, b = wire.ends
        if a in switches or b in switches:
            raise InputError("joins an NVSwitch to a switch. Only GPUs reach the fabric here.", wire.place)
        neighbours[a].append(b)
        neighbours[b].append(a)
    server: dict[int, str] = {}
    names = (f"server{n}" for n in itertools.count(1))
    for gpu in gpus:
        if gpu in neighbours and gpu not in server:
            server[gpu], reached = next(names), [gpu]
            for node in reached:
                new = set(neighbours[node]).difference(server)
                server.update(dict.fromkeys(new, server[gpu]))
                reached += new
    return server


def _scale_up_bps(nv_links: Sequence[_Wire], gpus: Collection[int]) -> float | None:
    rates_bps: dict[int, float] = defaultdict(float)
    for wire in nv_links:
        for gpu in filter(gpus.__contains__, wire.ends):
            rates_bps[gpu] += wire.cable.rate_bps
    return min(rates_bps.values(), default=None)


def _add_idle_switch(draft: Draft, place: str) -> None:
    """One server needs no network, but every host here has a link."""
    draft.add_switch("idle", SwitchDraft(place))
    for host in draft.hosts:
        draft.add_link(host, "idle", Cable(), place)
    draft.notes.append(
        Note('The file is one server with no network, so its GPUs were joined to a switch, "idle".')
    )
