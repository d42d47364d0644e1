"""Our own topology files, format 1: a generator or an explicit graph, or a generator with amendments."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from testbed.base import units
from testbed.base.errors import quote
from testbed.base.reading import Fields, Node
from testbed.topology import fio, generators, names, values
from testbed.topology.draft import MAX_NODES, MAX_PORT, Cable, Draft, HostDraft, SwitchDraft
from testbed.topology.graph import Storage, Topology

FORMAT = 1

_CABLE = ("rate", "delay", "buffer")
_POOL = ("shared_buffer", "alpha")
_COMMON = ("format", "generator", "scale_up", "hosts", "switches", "links", "storage", *_CABLE, *_POOL)
_GENERATORS = {
    "leafspine": ("leaves", "spines", "hosts_per_leaf", "gpus_per_host", "uplink_rate"),
    "fattree": ("k", "pods", "hosts_per_edge", "gpus_per_host", "uplink_rate"),
    "rail": ("servers", "rails", "spines", "servers_per_leaf", "uplink_rate"),
    "explicit": ("gpus_per_host",),
}
_count = units.integer(1, MAX_NODES)
_gpus = units.integer(1, 1024)


def _generator(text: str) -> str:
    return units.choice(*_GENERATORS)(re.sub(r"[-_ ]", "", text))


def read(root: Node, path: Path) -> Topology:
    """The topology in a parsed file."""
    head = root.fields(("format", "generator"), ignore_others=True)
    head.check_format(FORMAT)
    kind = head.get("generator", _generator, "explicit")
    if "generator" not in head and "links" not in root.fields(("links",), ignore_others=True):
        root.fields(key for keys in (_COMMON, *_GENERATORS.values()) for key in keys)
        root.fail('a topology needs "links", or a "generator": leafspine, fattree or rail.')
    fields = root.fields((*_COMMON, *_GENERATORS[kind]))
    draft, cable = Draft(str(path)), _cable(fields, Cable())
    gpus = fields.get("gpus_per_host", _gpus, 1 if kind == "rail" else 8)
    _generate(draft, kind, fields, gpus, cable)
    generated_nodes, generated_links = set(draft.spellings), len(draft.links)
    for name, body in _named(fields, "switches"):
        _switch(draft, name, body, generated_nodes, path)
    for switch in draft.switches.values():
        _pool(switch, fields)
    for name, body in _named(fields, "hosts"):
        _host(draft, name, body, generated_nodes, gpus)
    for item in fields["links"].items() if "links" in fields else ():
        _link(draft, item, cable, generated_links)
    for name, body in _named(fields, "storage"):
        _storage(draft, name, body, cable, path)
    scale_up_bps = fields.get("scale_up", values.rate, None)
    return draft.finish(path.stem, scale_up_bps=scale_up_bps, notes=tuple(draft.notes))


def _cable(fields: Fields, base: Cable) -> Cable:
    return Cable(
        fields.get("rate", values.rate, base.rate_bps),
        fields.get("delay", values.delay, base.delay_s),
        fields.get("buffer", values.buffer, base.buffer_bytes),
    )


def _generate(draft: Draft, kind: str, fields: Fields, gpus: int, cable: Cable) -> None:
    uplink = replace(cable, rate_bps=fields.get("uplink_rate", values.rate, cable.rate_bps))
    if kind == "leafspine":
        leaves, spines = fields["leaves"].parse(_count), fields["spines"].parse(units.integer(0, MAX_PORT))
        generators.leaf_spine(
            draft, leaves, spines, fields["hosts_per_leaf"].parse(_count), gpus, cable, uplink
        )
    elif kind == "fattree":
        k = fields["k"].parse(units.integer(2, 48))
        if k % 2:
            fields["k"].fail(f"k: a fat-tree needs an even k, not {k}. Use {k - 1} or {k + 1}.")
        pods, per_edge = (
            fields.get("pods", units.integer(1, k), k),
            fields.get("hosts_per_edge", units.integer(1, 254), k // 2),
        )
        generators.fat_tree(draft, k, pods, per_edge, gpus, cable, uplink)
    elif kind == "rail":
        servers, rails = fields["servers"].parse(_count), fields.get("rails", _gpus, 8)
        spines = fields["spines"].parse(units.integer(0, MAX_PORT))
        per_leaf = fields.get("servers_per_leaf", _count, servers)
        generators.rail(draft, servers, rails, spines, per_leaf, cable, uplink)


def _named(fields: Fields, key: str) -> list[tuple[Node, Node]]:
    """Names with their settings, from a mapping or from a list of names and one-key mappings."""
    if key not in fields:
        return []
    if fields[key].is_mapping:
        return fields[key].pairs()
    found = []
    for item in fields[key].items():
        found += item.pairs() if item.is_mapping else [(item, Node(None, item.place))]
    return found


def _switch(draft: Draft, name: Node, body: Node, generated: set[str], path: Path) -> None:
    fields = body.fields(("p4", "entries", "cpu_port", "p4runtime", "device_id", *_POOL))
    switch = (
        draft.switches.get(draft.spellings[name.text().lower()]) if name.text().lower() in generated else None
    )
    switch = switch or draft.add_switch(name.text(), SwitchDraft(name.place))
    if "p4" in fields:
        switch.program = str(values.locate(fields["p4"].text(), path) or fields["p4"].text())
    if "entries" in fields:
        files = fields["entries"].items() if fields["entries"].is_list else [fields["entries"]]
        switch.entries = tuple(values.existing(file, path) for file in files)
    switch.cpu_port = fields.get("cpu_port", units.integer(1, MAX_PORT), None)
    switch.p4runtime = fields.get("p4runtime", values.endpoint, None)
    switch.own_device_id = fields.get("device_id", units.integer(0, 2**63 - 1), None)
    _pool(switch, fields)


def _pool(switch: SwitchDraft, fields: Fields) -> None:
    """What is set already stays."""
    size_bytes, alpha = (
        fields.get("shared_buffer", values.buffer, None),
        fields.get("alpha", values.alpha, None),
    )
    switch.shared_buffer_bytes, switch.alpha = switch.shared_buffer_bytes or size_bytes, switch.alpha or alpha


def _host(draft: Draft, name: Node, body: Node, generated: set[str], gpus: int) -> None:
    fields = body.fields(("gpus", "server", "ip", "mac"))
    host = draft.hosts.get(draft.spellings[name.text().lower()]) if name.text().lower() in generated else None
    host = host or draft.add_host(name.text(), HostDraft(name.place, gpus))
    host.gpus = fields.get("gpus", _gpus, host.gpus)
    host.server = fields.get("server", str, host.server)
    host.ip, prefix_length = fields.get("ip", values.address, (None, None))
    host.prefix_length = prefix_length or 32
    host.mac = fields.get("mac", values.mac, None)


def _link(draft: Draft, item: Node, cable: Cable, generated: int) -> None:
    """Add a link, or amend the generated one between the same nodes."""
    fields = item.fields(("between", *_CABLE)) if item.is_mapping else Fields(item, {"between": item})
    between = fields["between"]
    if between.is_list:
        ends = [end.text() for end in between.items()]
    else:
        ends = names.split_ends(between.text(), lambda end: end.partition(":")[0].lower() in draft.spellings)
    if len(ends) != 2:
        between.fail(f'a link joins two nodes, such as "h1 - leaf1", not {quote(" - ".join(ends))}.')
    (a, _, a_port), (b, _, b_port) = (end.partition(":") for end in ends)
    port = units.integer(1, MAX_PORT)
    ports = [Node(text, item.place, key="port").parse(port) if text else None for text in (a_port, b_port)]
    wanted = {a.lower(), b.lower()}
    for link in draft.links[:generated] if not any(ports) else ():
        if {end.lower() for end in link.ends} == wanted:
            link.cable = _cable(fields, link.cable)
            return
    draft.add_link(a, b, _cable(fields, cable), item.place, (ports[0], ports[1]))


def _storage(draft: Draft, name: Node, body: Node, cable: Cable, path: Path) -> None:
    fields = body.fields(("switch", "fio", "read", "write", "latency", "queue_depth", "block_size", *_CABLE))
    base = Storage()
    if "fio" in fields:
        base, notes = fio.read(Path(values.existing(fields["fio"], path)), given=fields.found)
        draft.notes += notes
    storage = Storage(
        fields.get("read", values.rate, base.read_bps),
        fields.get("write", values.rate, base.write_bps),
        fields.get("latency", values.delay, base.latency_s),
        fields.get("queue_depth", units.integer(1, 65_536), base.queue_depth),
        fields.get("block_size", units.parse_block_size, base.block_bytes),
    )
    draft.add_host(name.text(), HostDraft(name.place, gpus=0, storage=storage))
    draft.add_link(name.text(), fields["switch"].text(), _cable(fields, cable), name.place)
