"""p4-utils' p4app.json, with the addresses and ports that p4-utils would assign."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from testbed.base import extra_keys, units
from testbed.base.errors import InputError
from testbed.base.notes import Note, warning
from testbed.base.reading import Fields, Node
from testbed.topology import values
from testbed.topology.draft import MAX_PORT, Cable, Draft, HostDraft, SwitchDraft, mac_of
from testbed.topology.graph import Topology
from testbed.topology.tutorials import (
    DEFAULT_CABLE,
    DEFAULT_RATE_NOTE,
    FRAME_BYTES,
    name_of,
    natural,
    nodes_of,
)

_CABLE = ("bw", "delay", "loss", "max_queue_size", "queue_length")
_LINK = (*_CABLE, "port1", "port2", "addr1", "addr2", "params1", "params2")
_TOPOLOGY = ("assignment_strategy", "default", "links", "hosts", "switches", "routers")
_NOT_RUN = ("exec_scripts", "tasks_file")
_TOP = ("p4_src", "program", "topology", "cpu_port", "compiler_module", "options", *_NOT_RUN)
# Keys that change nothing about the fabric here: logs, names, addresses of control channels, and the like.
_HARMLESS = (
    *("weight", "default_link_weight", "intfName1", "intfName2", "sw_ip1", "sw_ip2"),
    *("auto_arp_tables", "auto_gw_arp", "priority_queues_num", "thrift_port", "grpc_port", "switch_node"),
    *("log_enabled", "log_dir", "pcap_dump", "pcap_dir", "enable_debugger", "scheduler", "socket_path"),
)
_CPU_BRIDGE = "sw-cpu"


def read(root: Node, path: Path) -> Topology:
    """The topology in a parsed file. One with "program" for "p4_src" follows p4-utils' old rules."""
    top = root.fields(_TOP, ignore_others=True)
    is_old = "program" in top and "p4_src" not in top
    draft = Draft(str(path), notes=_left_out(top))
    keys = (*_TOPOLOGY, *(f"default_{key}" for key in _CABLE))
    fields = extra_keys.fields(top["topology"], keys, draft.notes, _HARMLESS)
    if "routers" in fields and fields["routers"].value:
        fields["routers"].fail("the testbed runs P4 switches only. Replace the routers with switches.")
    keys = ("p4_src", "cli_input", "cpu_port", "device_id", *(() if "p4_src" in top else ("program",)))
    switches = {}
    for name, body in nodes_of(fields["switches"]):
        switches[name.text()] = extra_keys.fields(body, keys, draft.notes, _HARMLESS)
        draft.add_switch(name.text(), _switch(name, switches[name.text()], path))
    for name, body in nodes_of(fields["hosts"]):
        draft.add_host(name.text(), _host(name, body, draft.notes))
    defaults = {key: fields[f"default_{key}"] for key in _CABLE if f"default_{key}" in fields}
    if "default" in fields:
        defaults |= extra_keys.fields(fields["default"], _LINK, draft.notes, _HARMLESS).found
    items = fields["links"].items()
    if not is_old:  # ports are then numbered in the order of the links' names, not of the file
        items.sort(key=lambda link: natural(end.text() for end in link.items()[:2]))
    links = [_link(draft, item, defaults) for item in items]
    for switch, given in switches.items():
        if given.get("cpu_port", units.parse_bool, is_old and top.get("cpu_port", units.parse_bool, False)):
            draft.switches[switch].cpu_port = _cpu_port(draft, switch, is_old)
    strategies = units.choice("l2", "mixed", "l3", "manual")
    strategy = fields.get("assignment_strategy", strategies, "mixed" if is_old else "manual")
    device_ids = {} if is_old else _device_ids(switches)
    for switch, number in device_ids.items():
        draft.switches[switch].own_device_id = number
    if strategy == "manual":
        _fill_in(draft, is_old)
    else:
        _assign(draft, strategy, _numbers(switches, "s") if is_old else device_ids)

    draft.notes += [] if all("bw" in link for link in links) else [DEFAULT_RATE_NOTE]
    losses = [link.get("loss", units.parse_number, 0) for link in links]
    return draft.finish(
        name_of(path),
        rates_are_emulated=True,
        notes=tuple(draft.notes),
        program=_program(top, path),
        faults=tuple(
            f"loss:{'-'.join(link.ends)}:{loss:g}%"
            for link, loss in zip(draft.links, losses, strict=True)
            if loss
        ),
    )


def _left_out(top: Fields) -> list[Note]:
    notes = [Note(f'The file\'s "{key}" is not run.') for key in _NOT_RUN if key in top]
    flags = top.found.get("compiler_module") or top.found.get("options")
    for key in ("options", "opts"):
        if flags and flags.is_mapping:
            flags = flags.fields((key,), ignore_others=True).found.get(key)
    if flags and re.search(r"(^|\s)-[DUI]|p4[-_]14", str(flags.value)):
        notes.append(warning("these flags are not given to the compiler.", flags.place))
    return notes


def _program(fields: Fields, path: Path) -> str | None:
    name = next((fields[key].text() for key in ("p4_src", "program") if key in fields), None)
    return name and str(values.locate(name, path) or path.absolute().parent / name)


def _switch(name: Node, fields: Fields, path: Path) -> SwitchDraft:
    entries = (values.existing(fields["cli_input"], path),) if "cli_input" in fields else ()
    return SwitchDraft(name.place, None, _program(fields, path), entries)


def _cpu_port(draft: Draft, switch: str, is_last: bool) -> int:
    """The CPU port is one more link, to a bridge. Programs and commands name it by the number it gets."""
    bridge = natural((switch, _CPU_BRIDGE))
    ports = [
        (link.ports[link.ends.index(switch)], is_last or natural(link.ends) < bridge)
        for link in draft.links
        if switch in link.ends
    ]
    given = {port for port, _ in ports}
    free = (number for number in itertools.count(1) if number not in given)
    return next(itertools.islice(free, ports.count((None, True)), None))


def _host(name: Node, body: Node, notes: list[Note]) -> HostDraft:
    keys = ("gpus", "ip", "mac", "gw", "defaultRoute", "commands")
    fields = extra_keys.fields(body, keys, notes, _HARMLESS)
    host = HostDraft(name.place, fields.get("gpus", units.integer(1, 1024), 1))
    _set_address(host, fields)
    host.mac = fields.get("mac", values.mac, None)
    if "gw" in fields:
        host.gateway_ip = fields["gw"].parse(values.address)[0]
    if "defaultRoute" in fields and (via := re.search(r"(?:^|via\s+)(\d\S*)", fields["defaultRoute"].text())):
        host.gateway_ip = Node(via[1], fields["defaultRoute"].place).parse(values.address)[0]
    host.commands = tuple(item.text() for item in fields["commands"].items()) if "commands" in fields else ()
    return host


def _set_address(host: HostDraft, fields: Fields) -> None:
    if "ip" in fields and fields["ip"].text() != "auto":
        host.ip, prefix_length = fields["ip"].parse(values.address)
        host.prefix_length = prefix_length or 24


def _delay(text: str) -> float:
    """As tc reads it: a plain number is in microseconds."""
    return values.delay(text if text[-1:].isalpha() else f"{text} us")


def _link(draft: Draft, item: Node, defaults: dict[str, Node]) -> Fields:
    parts = item.items()
    if len(parts) < 2:
        item.fail('a link is two nodes and optional settings: ["h1", "s1", {"bw": 10}].')
    own = extra_keys.fields(parts[2], _LINK, draft.notes, _HARMLESS).found if parts[2:] else {}
    fields, depth = Fields(item, defaults | own), units.integer(1, 100_000)
    packets = fields.get("max_queue_size", depth, 0) or fields.get("queue_length", depth, 0)
    cable = Cable(
        fields.get("bw", values.megabit_rate, DEFAULT_CABLE.rate_bps),
        fields.get("delay", _delay, 0.0),
        packets * FRAME_BYTES or DEFAULT_CABLE.buffer_bytes,
    )
    port = units.integer(0, MAX_PORT)
    ports = fields.get("port1", port, None), fields.get("port2", port, None)
    draft.add_link(parts[0].text(), parts[1].text(), cable, item.place, ports)
    for end, name in enumerate(draft.links[-1].ends, 1):
        if host := draft.hosts.get(name):
            host.mac = fields.get(f"addr{end}", values.mac, host.mac)
            host.gateway_mac = fields.get(f"addr{3 - end}", values.mac, None)
            if f"params{end}" in fields:
                _set_address(host, extra_keys.fields(fields[f"params{end}"], ("ip",), draft.notes))
    return fields


def _numbers(names: Iterable[str], letter: str) -> dict[str, int]:
    """`h7` is number 7; other names take the lowest free numbers."""
    names = list(names)
    given = {name: int(name[1:]) for name in names if re.fullmatch(rf"{letter}[0-9]{{1,4}}", name)}
    used = set(given.values())
    free = (number for number in itertools.count(1) if number not in used)
    return {name: given[name] if name in given else next(free) for name in names}


def _device_ids(switches: Mapping[str, Fields]) -> dict[str, int]:
    """Switches without a "device_id" take the lowest free numbers, in the order of their names."""
    given = {name: own.get("device_id", units.integer(0), None) for name, own in switches.items()}
    used = set(given.values())
    free = (number for number in itertools.count(1) if number not in used)
    in_order = sorted(given.items(), key=lambda pair: natural(pair[:1]))
    return {name: next(free) if number is None else number for name, number in in_order}


def _fill_in(draft: Draft, is_old: bool) -> None:
    """Hosts without an address count up from 10.0.0.1/8. Old files' MAC addresses follow from their IP's."""
    used = {host.ip for host in draft.hosts.values()}
    free = (ip for n in itertools.count(1) if (ip := f"10.0.{n >> 8}.{n & 255}") not in used)
    for host in (draft.hosts[end] for link in draft.links for end in link.ends if end in draft.hosts):
        if not host.ip:
            host.ip, host.prefix_length = next(free), 8
        elif is_old:
            host.mac = host.mac or mac_of(host.ip, "00:00")


def _assign(draft: Draft, strategy: str, switch_ids: Mapping[str, int]) -> None:
    edge = draft.edges()
    for switch, switch_id in switch_ids.items():
        peers = [name for name in edge if strategy == "l2" or edge[name][0] == switch]
        for name, number in _numbers(peers, "h").items():
            host = draft.hosts[name]
            if strategy == "l2":
                host.ip, host.prefix_length = f"10.0.{number >> 8}.{number & 255}", 16
            elif number > 253 or switch_id > (2**16 - 1 if strategy == "mixed" else 253):
                raise InputError(f'"{strategy}" addresses need node numbers below 254.', host.place)
            elif strategy == "mixed":
                subnet = f"10.{switch_id >> 8}.{switch_id & 255}"
                host.ip, host.prefix_length, host.gateway_ip = f"{subnet}.{number}", 24, f"{subnet}.254"
            else:
                host.ip, host.prefix_length = f"10.{switch_id}.{number}.2", 24
                host.gateway_ip = f"10.{switch_id}.{number}.1"
            host.mac = mac_of(host.ip, "00:00")
            host.gateway_mac = host.gateway_ip and mac_of(host.ip, "00:01")
        if strategy == "l2":
            return
