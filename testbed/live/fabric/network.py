"""A topology as a live Mininet network: hosts, veths, addresses and shaped host interfaces."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Collection, Iterable, Mapping, Sequence
from ipaddress import IPv4Network

from testbed.base.errors import RunError, quote
from testbed.base.notes import Note
from testbed.job import WIRES
from testbed.live.fabric import linux, nodes
from testbed.live.fabric.switches import MTU_HEADROOM_BYTES
from testbed.topology.graph import Host, Link, Topology
from testbed.topology.routes import Routes

_ETHERNET_BYTES = 14
_LONGEST_INTERFACE_NAME = 15
_COMMAND_TIMEOUT_S = 20
_LEAST_TIMEOUT_PACKETS = 128
_SILENT = {"ipv6/conf/all/disable_ipv6": 1, "ipv6/conf/default/disable_ipv6": 1, "ipv4/ip_forward": 0}
_CLIENT_PORTS = {"ipv4/ip_local_port_range": "20000 50000"}  # none that a switch is about to listen on
_HOST_SYSCTLS = {
    "ipv4/conf/all/rp_filter": 0,
    "ipv4/conf/default/rp_filter": 0,
    "ipv4/tcp_ecn": 1,
    "ipv4/tcp_ecn_fallback": 0,
    "ipv4/tcp_timestamps": 0,  # so that a data segment's headers always have one size
    "ipv4/tcp_slow_start_after_idle": 0,
    "ipv4/tcp_no_metrics_save": 1,
    "ipv4/tcp_autocorking": 0,
    "ipv4/tcp_retries2": 30,
}


class Network:
    """The hosts and links of a topology, for switches that will run in the caller's network namespace."""

    def __init__(
        self,
        topology: Topology,
        neighbours: Mapping[str, Mapping[str, str]],
        *,
        wire_trunks: bool,
        relayed: Collection[Link] = (),
        frame_bytes: int,
    ) -> None:
        """`neighbours` maps each host's peers' IP addresses to MAC addresses.

        Without `wire_trunks`, the links between switches are left to the switch process.
        """
        self.topology = topology
        self.packet_bytes = frame_bytes - _ETHERNET_BYTES  # the most that a host's own stack sends
        self.mtu = self.packet_bytes + MTU_HEADROOM_BYTES
        self.notes: list[Note] = []
        self.mininet = nodes.empty_network()
        self.interfaces = _name_interfaces(topology)
        self.relay_ends = {link: (f"relay{i}a", f"relay{i}b") for i, link in enumerate(relayed)}
        self._home = os.open("/proc/self/ns/net", os.O_RDONLY)
        self.namespaces = {host.name: linux.new_network() for host in topology.hosts}
        self._least_timeout_ms: dict[str, int] = {}
        self._neighbours = neighbours
        self._gateways: dict[str, str] = {}
        self._add_nodes()
        self._wire(link for link in topology.links if wire_trunks or self.host_of(link))
        for host in topology.hosts:
            self._address(host, neighbours[host.name])
            self._run_commands(host)

    def host_of(self, link: Link) -> str | None:
        """The host at one end of a link, if any."""
        return next((node for node in (link.a, link.b) if node in self.namespaces), None)

    def switch_end(self, link: Link) -> tuple[str, int]:
        """A switch and its port on a link."""
        return (link.b, link.b_port) if link.a in self.namespaces else (link.a, link.a_port)

    def _host_end(self, link: Link) -> tuple[str, int]:
        return (link.a, link.a_port) if link.a in self.namespaces else (link.b, link.b_port)

    def host_counts(self, host: str) -> dict[int, linux.InterfaceCounts]:
        """What each of a host's ports has sent and received."""
        counts = linux.interface_counts(self.mininet[host].pid)
        return {port: counts[self.interfaces[host, port]] for port in self.topology.ports[host]}

    def protocol_counts(self, host: str) -> dict[str, int]:
        """What a host's IP and TCP have counted."""
        return linux.protocol_counts(self.mininet[host].pid)

    def shape_host(self, link: Link, rate_bps: float) -> None:
        """Limit a host's rate. Bare TCP acknowledgements pass freely, as do RoCE and UET, which are paced."""
        host, port = self._host_end(link)
        device = f"dev {self.interfaces[host, port]}"
        bypass = f"filter add {device} parent 1: protocol ip prio 1 u32"
        lines = [
            f"qdisc add {device} root handle 1: htb default 1",
            f"class add {self._data_class(link, rate_bps)}",
            f"qdisc add {device} parent 1:1 pfifo limit 100000",
            *(
                f"{bypass} match ip protocol 17 0xff match ip dport {WIRES[name].port} 0xffff flowid 1:0"
                for name in ("roce", "uet")
            ),
            *(
                f"{bypass} match ip protocol 6 0xff match u16 {20 + 4 * words} 0xffff at 2 "
                f"match u8 {words << 4} 0xf0 at 32 flowid 1:0"
                for words in range(5, 16)  # each length of a TCP header
            ),
        ]
        self._batch("tc", lines, host)
        # On a slow link a short queue outlasts TCP's usual 200 ms, and it would send again what is not lost.
        self._least_timeout_ms[host] = round(
            1000 * min(max(0.2, _LEAST_TIMEOUT_PACKETS * 8 * self.packet_bytes / rate_bps), 30)
        )
        self._batch("ip", [self._route(host, "default", [0])], host)

    def set_host_rate(self, link: Link, rate_bps: float) -> None:
        """Change the rate of a link that `shape_host` has shaped."""
        self._batch("tc", [f"class change {self._data_class(link, rate_bps)}"], self._host_end(link)[0])

    def route_hosts(self, down: Collection[Link]) -> list[str]:
        """Have each host with several ports spread its flows over those that lead somewhere. Names them."""
        hosts = [name for name in self.topology.host if len(self.topology.ports[name]) > 1]
        routes = Routes(self.topology, down)
        for host in hosts:
            with linux.visiting(self.namespaces[host]):
                linux.set_network_sysctls({"ipv4/fib_multipath_hash_policy": 1})  # by the five-tuple
            hops = {
                peer.ip: routes.next_hops(host, peer.name)
                for peer in self.topology.hosts
                if peer.name != host
            }
            lines = [
                self._route(host, ip, [port.number for port in ports]) for ip, ports in hops.items() if ports
            ]
            self._batch("ip", lines, host)
        return hosts

    def forget_peers(self) -> None:
        """Leave hosts with what the topology gives them: ARP finds their subnet, and a gateway the rest."""
        for host in self.topology.hosts:
            lines = [
                f"neighbour delete {ip} dev {self.interfaces[host.name, port]}"
                for port in self.topology.ports[host.name]
                for ip in self._neighbours[host.name]
                if ip != host.gateway_ip
            ]
            if host.gateway_ip:
                self._gateways[host.name] = host.gateway_ip
            subnet = IPv4Network((host.ip, host.prefix_length), strict=False)
            lines += [self._route(host.name, each, [0]) for each in (str(subnet), "default")]
            self._batch("ip", lines, host.name)

    def set_passing(self, link: Link, passing: bool) -> None:
        """Have both ends of a wired link discard what they send, or stop that. Shape a host again afterwards.

        Taking an interface down would stall the whole of the BMv2 that reads it.
        """
        for node, port in (link.a, link.a_port), (link.b, link.b_port):
            device = f"dev {self.interfaces[node, port]}"
            lines = [f"qdisc replace {device} root handle 2: pfifo limit 0", f"qdisc delete {device} root"]
            self._batch("tc", lines if passing else lines[:1], node if node in self.namespaces else None)

    def _route(self, host: str, destination: str, ports: Sequence[int]) -> str:
        hops = " ".join(f"{'nexthop ' * (len(ports) > 1)}dev {self.interfaces[host, port]}" for port in ports)
        if destination == "default" and host in self._gateways:
            hops += f" via {self._gateways[host]} onlink"
        # The route's MTU is smaller than the interface's, which leaves the headroom free.
        limits = f"mtu {self.packet_bytes} rto_min {self._least_timeout_ms.get(host, 200)}ms"
        # Without a source in the route, scapy sends from 0.0.0.0.
        return f"route replace {destination} src {self.topology.host[host].ip} {limits} {hops}"

    def _data_class(self, link: Link, rate_bps: float) -> str:
        # A full bucket loses the time by which a timer is late, so it holds half a packet or 2 ms.
        burst_bytes = round(max(self.packet_bytes / 2, rate_bps / 8 * 0.002))
        return (
            f"dev {self.interfaces[self._host_end(link)]} parent 1: classid 1:1 htb "
            f"rate {max(8, round(rate_bps))}bit burst {burst_bytes} cburst {burst_bytes} quantum {self.mtu}"
        )

    def _add_nodes(self) -> None:
        linux.set_network_sysctls(_SILENT | _CLIENT_PORTS)
        for name, namespace in self.namespaces.items():
            with linux.visiting(namespace):
                linux.set_network_sysctls(_SILENT | _HOST_SYSCTLS)
            self.mininet.addHost(name, namespace=namespace)
        for switch in self.topology.switches:
            self.mininet.addSwitch(switch.name, namespace=self._home, dpid=f"{switch.id:x}")
        for link in self.topology.links:
            names = self.interfaces[link.a, link.a_port], self.interfaces[link.b, link.b_port]
            self.mininet.addLink(
                link.a, link.b, link.a_port, link.b_port, intfName1=names[0], intfName2=names[1]
            )
        for host in self.topology.hosts:
            interface = self.mininet[host.name].defaultIntf()
            interface.ip, interface.prefixLen, interface.mac = host.ip, host.prefix_length, host.mac

    def _wire(self, links: Iterable[Link]) -> None:
        lines, own = ["link set dev lo up"], []
        sizes = f"mtu {self.mtu} gso_max_segs 1"

        def end(node: str, port: int) -> str:
            name = self.interfaces[node, port]
            if node in self.namespaces:
                mac, pid = self.topology.host[node].mac, self.mininet[node].pid
                return f"name {name} {sizes} address {mac} netns {pid}"
            return own_end(name)

        def own_end(name: str) -> str:
            own.append(name)
            return f"name {name} {sizes}"

        for link in links:
            ends = [end(link.a, link.a_port), end(link.b, link.b_port)]
            ends[1:1] = map(own_end, self.relay_ends.get(link, ()))
            lines += [f"link add {a} type veth peer {b}" for a, b in zip(ends[::2], ends[1::2], strict=True)]
        self._batch("ip", [*lines, *(f"link set dev {name} up" for name in own)])
        for name in own:
            linux.turn_offloads_off(name)

    def _address(self, host: Host, neighbours: Mapping[str, str]) -> None:
        """A host's ports share its addresses, as those of a bond do."""
        for port in self.topology.ports[host.name]:
            interface = self.interfaces[host.name, port]
            lines = [
                "link set dev lo up",
                f"address add {host.ip}/{host.prefix_length} dev {interface} noprefixroute",
                f"link set dev {interface} up",
                self._route(host.name, "default", [0]),
                *(
                    f"neighbour add {ip} lladdr {mac} dev {interface} nud permanent"
                    for ip, mac in neighbours.items()
                ),
            ]
            self._batch("ip", lines, host.name)
            with linux.visiting(self.namespaces[host.name]):
                linux.turn_offloads_off(interface)

    def _run_commands(self, host: Host) -> None:
        for command in host.commands:
            # Those that name the gateway repeat what is done already, and need tools that may be missing.
            if (
                host.gateway_mac
                and command.split()[:1] in (["route"], ["arp"])
                and host.gateway_ip in command.split()
            ):
                continue
            quiet = subprocess.DEVNULL
            shell = self.mininet[host.name].popen(
                ["bash", "-c", command], stdin=quiet, stdout=quiet, stderr=quiet
            )
            try:
                if shell.wait(_COMMAND_TIMEOUT_S):
                    self.notes.append(
                        Note(f"On {host.name}, {quote(command)} ended with status {shell.returncode}.")
                    )
            except subprocess.TimeoutExpired:
                self.notes.append(Note(f"On {host.name}, {quote(command)} was left running."))

    def _batch(self, tool: str, lines: list[str], host: str | None = None) -> None:
        with linux.visiting(self.namespaces[host] if host else self._home):
            done = subprocess.run(
                [tool, "-batch", "-"], input="\n".join(lines) + "\n", capture_output=True, text=True
            )
        if done.returncode:
            raise RunError(
                f"`{tool}` could not set up {host or 'the links'}: {' '.join(done.stderr.split())}. "
                "The kernel needs the modules veth, sch_htb and cls_u32; --clock virtual needs none."
            )


def _name_interfaces(topology: Topology) -> dict[tuple[str, int], str]:
    """Mininet's `h1-eth0` where it fits, or the tutorials' `eth0`. A host's commands may name either."""
    names = {}
    for index, (node, ports) in enumerate(topology.ports.items()):
        host = topology.host.get(node)
        words = " ".join(host.commands).split() if host else []
        is_plain = host and ("eth0" in words or (host.has_plain_interfaces and f"{node}-eth0" not in words))
        for port in ports:
            name = f"eth{port}" if is_plain else f"{node}-eth{port}"
            names[node, port] = name if len(name) <= _LONGEST_INTERFACE_NAME else f"_{index}-eth{port}"
    return names
