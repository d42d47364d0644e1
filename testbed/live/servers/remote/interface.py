"""A server's interface on the network under test. Nothing here changes the machine, or needs root."""

from __future__ import annotations

import ipaddress
import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from testbed.base.errors import InputError, quote, suggest
from testbed.job import Wire
from testbed.live.agent import connections
from testbed.live.fabric.sandbox import search_path

_ETHERNET_BYTES, _TCP_HEADERS_BYTES, _TIMESTAMP_BYTES = 14, 40, 12


class Interface:
    """The one that is named, or else the one that has the address."""

    def __init__(self, host: str, ip: str, name: str | None) -> None:
        self._host, self.ip = host, ip
        known = {each["ifname"]: each for each in self._ask("address", "show")}
        owners = {own["local"]: name for name, each in known.items() for own in each.get("addr_info", ())}
        owner = "lo" if ipaddress.IPv4Address(ip).is_loopback else owners.get(ip)
        if owner is None:
            others = ", ".join(f"{each} on {owners[each]}" for each in owners if ":" not in each)
            raise InputError(f"{host} does not have the address {ip}. It has {others or 'none'}.")
        self.name: str = name or owner
        if self.name not in known:
            raise InputError(f"{host} has no interface {quote(self.name)}.{suggest(self.name, known)}")
        found = known[self.name]
        if "LOWER_UP" not in found["flags"]:
            raise InputError(f"{self.name} of {host} is down, or has no link.")
        self.mac: str = found.get("address", "")
        self._mtu, self._is_ethernet = found["mtu"], found["link_type"] == "ether"

    def check_frames(self, wire: Wire) -> None:
        """Refuse unless this process can send such frames here."""
        if not self._is_ethernet:
            raise InputError(f"{self.name} of {self._host} is not Ethernet. Use --transport tcp.")
        try:
            socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0).close()
        except OSError as error:
            raise InputError(
                f"{self._host} may not open a packet socket, which RoCE and UET need: {error.strerror}. "
                f"Use --transport tcp, log in as root, or give {sys.executable} CAP_NET_RAW."
            ) from None
        if (needed := wire.frame_bytes - _ETHERNET_BYTES) > self._mtu:
            raise InputError(
                f"{self.name} of {self._host} has an MTU of {self._mtu:,}, and packets need {needed:,}. "
                "Raise it, or give a smaller --mtu: 1024 fits an MTU of 1,500."
            )

    def tie(self, handle: socket.socket) -> socket.socket:
        """Keep a socket's packets off the machine's other networks. Before Linux 5.7 that takes root."""
        with suppress(PermissionError):
            handle.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, os.fsencode(self.name))
        return handle

    def tcp_socket(self, payload_bytes: int) -> socket.socket:
        """Its segments carry the plan's payload, where the MTU has room. Its buffers tune themselves."""
        handle = self.tie(connections.new_socket())
        stamps = Path("/proc/sys/net/ipv4/tcp_timestamps")
        options_bytes = 0 if stamps.exists() and stamps.read_text().strip() == "0" else _TIMESTAMP_BYTES
        segment_bytes = min(payload_bytes + options_bytes, self._mtu - _TCP_HEADERS_BYTES)
        handle.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, segment_bytes)
        return handle

    def next_hop_mac(self, ip: str) -> str | None:
        """Where the kernel has just sent its own packets for an address: to the peer, or to a gateway."""
        routes = self._ask("route", "get", ip, "from", self.ip, "oif", self.name)
        hop = routes[0].get("gateway", ip) if routes else ip
        neighbours = self._ask("neighbour", "show", "to", hop, "dev", self.name)
        return neighbours[0].get("lladdr") if neighbours else None

    def _ask(self, *words: str) -> Any:
        if not (program := shutil.which("ip", path=search_path())):
            raise InputError(f"{self._host} needs `ip`. Install the package iproute2 there.")
        return json.loads(subprocess.run([program, "-json", *words], capture_output=True).stdout or "[]")
