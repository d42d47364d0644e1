"""A fabric as frozen data, in real units."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

from testbed.base.notes import Note


@dataclass(frozen=True)
class Storage:
    """What a storage node can serve."""

    read_bps: float = 320e9
    write_bps: float = 160e9
    latency_s: float = 100e-6  # of one request
    queue_depth: int = 128  # requests in service at once
    block_bytes: int = 4096


@dataclass(frozen=True)
class Host:
    """One network card and the GPUs behind it. A storage node has no GPUs."""

    name: str
    ip: str
    mac: str
    gpus: int
    server: str  # hosts of one server share a scale-up link; only on rails is it not the host's name
    storage: Storage | None = None
    prefix_length: int = 32
    gateway_ip: str | None = None  # as a tutorial topology names it
    gateway_mac: str | None = None
    commands: tuple[str, ...] = ()  # a tutorial topology's shell commands for this host
    has_plain_interfaces: bool = False  # `eth0` as in the tutorials, not Mininet's `h1-eth0`
    node_number: int | None = None  # in an ns-3 topology, whose lists of flows use it


@dataclass(frozen=True)
class Switch:
    """A P4 switch. Its files, where a topology names them, are paths ready to open."""

    name: str
    id: int  # from 1: the id in in-band records
    tier: int  # links to the nearest host, less one: 0 for a leaf
    program: str | None = None
    entries: tuple[str, ...] = ()
    cpu_port: int | None = None
    shared_buffer_bytes: int | None = None  # one pool, in place of its ports' own buffers
    alpha: float | None = None  # of the pool's dynamic threshold, where it is not the usual one
    p4runtime: str | None = None  # `host:port` of a real switch, which only a run on servers uses
    own_device_id: int | None = None  # where the file, or the file's own tool, numbers it otherwise

    @property
    def device_id(self) -> int:
        """What P4Runtime calls this switch."""
        return self.id if self.own_device_id is None else self.own_device_id


@dataclass(frozen=True)
class Link:
    """A full-duplex cable. A host's ports count from 0, and a switch's from 1."""

    a: str
    a_port: int
    b: str
    b_port: int
    rate_bps: float
    delay_s: float
    buffer_bytes: int  # of the switch port at each end

    @property
    def name(self) -> str:
        """As users write it: `leaf1-spine1`."""
        return f"{self.a}-{self.b}"


@dataclass(frozen=True)
class Port:
    """One end of a link, which is also one direction of it: from `node` to `peer`."""

    node: str
    number: int
    peer: str
    peer_number: int
    link: Link


@dataclass(frozen=True)
class QueueLimit:
    """What `set_queue_rate` and `set_queue_depth` have made of one of a port's priority queues."""

    switch: str
    port: int
    priority: int
    rate_pps: float = math.inf  # the link's rate holds too
    depth_packets: int | None = None  # None: the link's buffer


@dataclass(frozen=True)
class Topology:
    """A graph in which hosts link to switches, and switches alone join any two hosts."""

    name: str
    hosts: tuple[Host, ...]  # in the order that packed placement fills them
    switches: tuple[Switch, ...]
    links: tuple[Link, ...]
    rates_are_emulated: bool = False  # slow, real links, as in the tutorials: shrinking keeps their delays
    scale_up_bps: float | None = None  # per GPU and direction, where the file overrides the GPU's own
    notes: tuple[Note, ...] = ()  # what the reader assumed, for the user
    program: str | None = None  # the file's P4 program for all switches; `--p4` overrides it
    faults: tuple[str, ...] = ()  # the file's lossy links, as `--fault` writes them
    single_path: bool = False  # the switches pick a port by the destination alone, not by the flow's hash
    pinned_ports: tuple[tuple[str, str, int], ...] = ()  # a switch, a host and the port in a user's entries
    queue_limits: tuple[QueueLimit, ...] = ()  # from a user's entries

    @cached_property
    def host(self) -> dict[str, Host]:
        """Hosts and storage nodes by name."""
        return {host.name: host for host in self.hosts}

    @cached_property
    def switch(self) -> dict[str, Switch]:
        """Switches by name."""
        return {switch.name: switch for switch in self.switches}

    @cached_property
    def ports(self) -> dict[str, dict[int, Port]]:
        """Each node's ports by number, in order."""
        found: dict[str, list[Port]] = {name: [] for name in (*self.host, *self.switch)}
        for link in self.links:
            found[link.a].append(Port(link.a, link.a_port, link.b, link.b_port, link))
            found[link.b].append(Port(link.b, link.b_port, link.a, link.a_port, link))
        return {
            node: {port.number: port for port in sorted(ports, key=lambda port: port.number)}
            for node, ports in found.items()
        }

    @cached_property
    def gpu_hosts(self) -> tuple[Host, ...]:
        """The hosts that can hold ranks."""
        return tuple(host for host in self.hosts if host.gpus)

    @cached_property
    def storage_hosts(self) -> tuple[Host, ...]:
        """The storage nodes."""
        return tuple(host for host in self.hosts if host.storage)

    @property
    def gpus(self) -> int:
        """All GPUs of the fabric."""
        return sum(host.gpus for host in self.hosts)

    def uplink(self, host: str) -> Port:
        """A host's first port. In a dual-ToR fabric it has another."""
        return self.ports[host][0]

    @cached_property
    def data_limits(self) -> dict[tuple[str, int], QueueLimit]:
        """The limits of the queues that data takes, by switch and port."""
        return {(limit.switch, limit.port): limit for limit in self.queue_limits if not limit.priority}
