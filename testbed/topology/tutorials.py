"""The P4 tutorials' topology.json, with its names, addresses and ports kept."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from testbed.base import extra_keys, reading, units
from testbed.base.errors import quote
from testbed.base.notes import Note
from testbed.base.reading import Fields, Node
from testbed.topology import values
from testbed.topology.draft import MAX_PORT, Cable, Draft, HostDraft, SwitchDraft
from testbed.topology.graph import Topology

FRAME_BYTES = units.PAYLOAD_BYTES + units.ROCE_HEADER_BYTES  # for queues that a file gives in packets
DEFAULT_CABLE = Cable(rate_bps=5e6, delay_s=0.0, buffer_bytes=64 * FRAME_BYTES)  # BMv2's default depth
DEFAULT_RATE_NOTE = Note(f"Links without a rate run at {units.format_rate(DEFAULT_CABLE.rate_bps)}.")

_GATEWAY = re.compile(r"route\s+(?:add|replace)\s+default\s+(?:gw|via)\s+([\d.]+)")


def read(data: dict[str, Any], path: Path) -> Topology:
    """The topology in a parsed file."""
    for link in data["links"] if isinstance(data.get("links"), list) else ():
        # A latency that is a number is in milliseconds. Text goes to tc, whose own unit is the microsecond.
        if isinstance(link, list) and link[2:] and isinstance(link[2], str) and link[2][-1:].isdecimal():
            link[2] += "us"
    draft = Draft(str(path))
    fields = extra_keys.fields(reading.wrap(data, str(path)), ("hosts", "switches", "links"), draft.notes)
    for name, body in nodes_of(fields["switches"]):
        draft.add_switch(name.text(), _switch(name, body, path, draft.notes))
    for name, body in nodes_of(fields["hosts"]):
        draft.add_host(name.text(), _host(name, body, draft.notes))
    rated = [_link(draft, item) for item in fields["links"].items()]
    draft.notes += [] if all(rated) else [DEFAULT_RATE_NOTE]
    return _as_their_scripts_expect(
        draft.finish(name_of(path), rates_are_emulated=True, notes=tuple(draft.notes))
    )


def _as_their_scripts_expect(topology: Topology) -> Topology:
    """Devices count from 0 in the order of their names, and a host's interface is `eth0`."""
    order = sorted(topology.switch, key=lambda name: natural([name]))
    return replace(
        topology,
        switches=tuple(replace(each, own_device_id=order.index(each.name)) for each in topology.switches),
        hosts=tuple(replace(host, has_plain_interfaces=True) for host in topology.hosts),
    )


def with_frames_of(topology: Topology, frame_bytes: int) -> Topology:
    """These files give queues in packets, so smaller packets make smaller buffers."""
    links = (
        replace(link, buffer_bytes=link.buffer_bytes // FRAME_BYTES * frame_bytes) for link in topology.links
    )
    return replace(topology, links=tuple(links))


def natural(names: Iterable[str]) -> list[str]:
    """Mininet's order, in which `s2` comes before `s10`."""
    return [re.sub("[0-9]+", lambda number: number[0].zfill(9), name) for name in names]


def name_of(path: Path) -> str:
    """These files all have one name, so their folder's says more."""
    return (path.absolute().parent.name if path.stem in ("topology", "p4app") else "") or path.stem


def nodes_of(node: Node) -> list[tuple[Node, Node]]:
    """Names and their settings. Older files list names alone."""
    return node.pairs() if node.is_mapping else [(item, Node(None, item.place)) for item in node.items()]


def _switch(name: Node, body: Node, path: Path, notes: list[Note]) -> SwitchDraft:
    fields = extra_keys.fields(
        body, ("runtime_json", "cli_input", "program", "cpu_port"), notes, ["priority_queues"]
    )
    entries = tuple(
        values.existing(fields[key], path) for key in ("runtime_json", "cli_input") if key in fields
    )
    cpu_port = fields.get("cpu_port", units.integer(1, MAX_PORT), None)
    return SwitchDraft(name.place, None, _program(fields, path), entries, cpu_port)


def _program(fields: Fields, path: Path) -> str | None:
    """The tutorials name a file that their Makefile builds. Where it is not built, its source serves."""
    if "program" not in fields:
        return None
    name = fields["program"].text()
    found = values.locate(name, path) or values.locate(f"{Path(name).stem}.p4", path)
    return str(found or values.existing(fields["program"], path))


def _host(name: Node, body: Node, notes: list[Note]) -> HostDraft:
    fields = extra_keys.fields(body, ("ip", "mac", "commands", "gpus"), notes)
    host = HostDraft(name.place, fields.get("gpus", units.integer(1, 1024), 1))
    host.ip, prefix_length = fields.get("ip", values.address, (None, None))
    host.prefix_length = prefix_length or (8 if host.ip else 32)  # Mininet's default
    host.mac = fields.get("mac", values.mac, None)
    commands = fields["commands"].items() if "commands" in fields else []
    host.commands = tuple(command.text() for command in commands)
    for command in commands:
        if match := _GATEWAY.search(command.text()):
            host.gateway_ip = Node(match[1], command.place).parse(values.address)[0]
    for command in commands if host.gateway_ip else ():
        neighbour = rf"(?:-s|add|replace)\s+{re.escape(str(host.gateway_ip))}\s.*?(\w\w(?::\w\w){{5}})"
        if match := re.search(neighbour, command.text()):
            host.gateway_mac = Node(match[1], command.place).parse(values.mac)
    return host


def _latency(text: str) -> float:
    return values.delay(text if text[-1:].isalpha() else f"{text} ms")


def _link(draft: Draft, item: Node) -> bool:
    """Add `[node, node, latency, Mbit/s]`, and say whether it has a rate."""
    parts = item.items()
    if len(parts) < 2:
        item.fail('a link is two nodes, then an optional latency and rate: ["h1", "s1-p1", "0", 10].')
    given = Fields(
        item, {k: v for k, v in zip(("delay", "rate"), parts[2:], strict=False) if v.value is not None}
    )
    cable = Cable(
        given.get("rate", values.megabit_rate, DEFAULT_CABLE.rate_bps),
        given.get("delay", _latency, 0.0),
        DEFAULT_CABLE.buffer_bytes,
    )
    (a, a_port), (b, b_port) = (_end(draft, part) for part in parts[:2])
    draft.add_link(a, b, cable, item.place, (a_port, b_port))
    return "rate" in given


def _end(draft: Draft, node: Node) -> tuple[str, int | None]:
    text = node.text()
    match = re.fullmatch(r"(.+)-[pP]([0-9]{1,9})", text)
    if match and text.lower() not in draft.spellings:
        return match[1], int(match[2])
    if text.lower() not in draft.spellings and text.rpartition("-")[0].lower() in draft.spellings:
        node.fail(f'{quote(text)} is not a switch and a port. Write it as "s1-p1".')
    return text, None
