"""The file of `--servers`: which real machine stands for each host of a topology."""

from __future__ import annotations

import ipaddress
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from testbed.base import reading
from testbed.base.errors import InputError, quote, suggest
from testbed.base.reading import Node
from testbed.topology import values
from testbed.topology.graph import Topology

FORMAT = 1

_LOGIN = re.compile(r"\w[\w.@:%+/-]{0,254}", re.ASCII)  # no flag, and nothing that a shell would act on


@dataclass(frozen=True)
class Server:
    """A machine, and its place on the network under test."""

    login: str  # the launcher's first argument
    ip: str
    interface: str | None = None  # None: the one that has the address
    python: str | None = None  # None: at the same path as ours


def read(file: str, topology: Topology) -> dict[str, Server]:
    """A server for every host, in the topology's order."""
    root = reading.read_yaml(Path(os.path.expanduser(file)))
    root.fields(("format",), ignore_others=True).check_format(FORMAT)
    hosts = {name.lower(): name for name in topology.host}
    servers: dict[str, Server] = {}
    for name, body in root.pairs():
        if name.text().lower() == "format":
            continue
        if (host := hosts.get(name.text().lower())) is None:
            name.fail(
                f"{topology.name} has no host {quote(name.text())}.{suggest(name.text(), topology.host)}"
            )
        if host in servers:
            name.fail(f"the host {quote(host)} is given twice. Keep one.")
        server = _server(body)
        if other := next((other for other in servers if servers[other].ip == server.ip), None):
            name.fail(f"{quote(host)} has the address {server.ip}, as {quote(other)} has.")
        servers[host] = server
    for host in topology.host:
        if host not in servers:
            root.fail(
                f"{host} of {topology.name} has no server. Add `{host}: {{login: NAME, ip: ADDRESS}}`, "
                "or give a --topo with only your hosts."
            )
    return {host: servers[host] for host in topology.host}


def addressed(topology: Topology, servers: Mapping[str, Server]) -> Topology:
    """The topology with the servers' addresses, which decide its routes and its flows' paths."""
    return replace(topology, hosts=tuple(replace(host, ip=servers[host.name].ip) for host in topology.hosts))


def _server(body: Node) -> Server:
    fields = body.fields(("login", "ip", "interface", "python"))
    return Server(
        fields["login"].parse(_login),
        fields["ip"].parse(_ip),
        fields.get("interface", str, None),
        fields.get("python", _python, None),
    )


def _login(text: str) -> str:
    if not _LOGIN.fullmatch(text):
        raise InputError(
            f"{quote(text)} is not a login such as node1 or me@node1. Options belong in --launcher."
        )
    return text


def _ip(text: str) -> str:
    """Unlike an emulated host, a server may be on the loopback, for a trial on one machine."""
    try:
        if (address := ipaddress.IPv4Address(text)).is_loopback:
            return str(address)
    except ValueError:
        pass
    return values.address(text)[0]


def _python(text: str) -> str:
    if not text.isprintable() or text.startswith("-"):
        raise InputError(f"{quote(text)} is not a program's path, such as ~/testbed/.venv/bin/python.")
    return text
