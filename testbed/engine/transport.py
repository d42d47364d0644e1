"""RoCE hosts on a network: messages go in, and news of their delivery comes out."""

from __future__ import annotations

import ctypes
import math
import socket
import struct
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from testbed.base.errors import InputError
from testbed.engine import binding
from testbed.engine.binding import PICOSECONDS, picoseconds
from testbed.engine.cc import Hop, read_echo
from testbed.engine.hooks import Hooks
from testbed.engine.network import Network, records
from testbed.engine.options import ALGORITHMS
from testbed.engine.tuning import TIMES, QueuePair, Tuning
from testbed.topology.graph import Host, Link, Topology
from testbed.topology.routes import Routes

MAX_FLOWS = 2**24 - 2  # queue pair numbers have 24 bits

NextHopMac = Callable[[Host, Host], str]

_DELIVERED, _STALLED = 0, 2
_NOTICE = struct.Struct("=4Q")


class Notice(NamedTuple):
    """A whole message has reached its destination, or else its source has learnt that it has."""

    delivered: bool
    flow: int
    tag: int
    time_s: float


class Echo(NamedTuple):
    """What one ACK brought back, in emulated units."""

    time_s: float
    flow: int
    hops: tuple[Hop, ...]
    header: Mapping[str, int]


class FlowCounts(NamedTuple):
    """One flow's totals, from those of its ends that are here."""

    delivered_bytes: int
    packets: int
    retransmits: int
    reordered: int  # packets that arrived ahead of a missing one
    cnps: int
    timeouts: int


class TransportCounts(NamedTuple):
    """The totals of all hosts."""

    progress: int  # packets acknowledged
    foreign: int  # frames that arrived and were not RoCE
    misdelivered: int  # RoCE frames for another host
    damaged: int  # RoCE frames whose lengths or headers made no sense
    bad_checksum: int

    @property
    def refused(self) -> int:
        """The frames that hosts got and threw away."""
        return sum(self[1:])


class Transport:
    """The ends of `flows` that are on `hosts`. A flow is named by its index, in every process alike."""

    def __init__(
        self,
        network: Network,
        topology: Topology,
        hosts: Collection[str],
        flows: Sequence[QueuePair],
        tuning: Tuning,
        next_hop_mac: NextHopMac = lambda source, destination: destination.mac,
    ) -> None:
        if len(flows) > MAX_FLOWS:
            raise InputError(f"the job has {len(flows):,} flows, and RoCE at most {MAX_FLOWS:,}.")
        self._network, self._core, self._header = network, network.core, tuning.options.header
        self._topology, self._all_flows, self._hosts = topology, flows, frozenset(hosts)
        line_bps = {host: network.wires[topology.uplink(host).link].rate_bps for host in hosts}
        self._hooks = Hooks(tuning, flows, line_bps) if tuning.options.algorithm == "python" else None
        self._address = self._core.transport_new(
            network.address,
            ctypes.byref(_parameters(tuning)),
            len(flows),
            self._header.pack({}) if self._header else b"",
            self._hooks.function if self._hooks else None,
        )
        if self._hooks:
            self._hooks.transport = self._address
        for host in hosts:
            for number in topology.ports[host]:
                self._core.transport_add_host(
                    self._address, *(network.port_index[host, n] for n in (number, 0))
                )
        self.flows = [
            index for index, flow in enumerate(flows) if {flow.source, flow.destination} & self._hosts
        ]
        routes = Routes(topology)
        for index in self.flows:
            flow = flows[index]
            source, destination = topology.host[flow.source], topology.host[flow.destination]
            *ports, rate_bps = self._ports_of(flow, routes)
            self._core.transport_add_flow(
                self._address,
                index,
                *ports,
                ctypes.byref(_addresses(source, destination, flow.source_port, next_hop_mac)),
                ctypes.byref(_addresses(destination, source, flow.source_port, next_hop_mac)),
                rate_bps,
            )

    def _ports_of(self, flow: QueuePair, routes: Routes) -> tuple[int, int, float]:
        """Where a flow's data and acknowledgements leave, or -1 if that is elsewhere; and its line rate."""
        out = routes.first_hop(flow.source, flow.destination, flow.source_port)
        back = routes.first_hop(flow.destination, flow.source, flow.source_port)
        first, second = (
            self._network.port_index[p.node, p.number] if p.node in self._hosts else -1 for p in (out, back)
        )
        return first, second, 0.0 if first < 0 else self._network.wires[out.link].rate_bps

    def reroute(self, down: Collection[Link]) -> None:
        """Have hosts with several ports use those that still lead somewhere."""
        if any(len(self._topology.ports[host]) > 1 for host in self._hosts):
            routes = Routes(self._topology, down)
            for index in self.flows:
                self._core.transport_move_flow(
                    self._address, index, *self._ports_of(self._all_flows[index], routes)
                )

    def send(self, flow: int, size_bytes: int, tag: int = 0, time_s: float = 0.0) -> None:
        """Queue a message at a flow's source, which must be here. Both its notices carry the 64-bit tag."""
        self._core.transport_send(self._address, flow, size_bytes, tag, picoseconds(time_s))
        if self._hooks:
            self._hooks.check()

    def take_notices(self) -> list[Notice]:
        """The news since the last call, in order. Raises RunError if a user's class has failed."""
        if self._hooks:
            self._hooks.check()
        notices = []
        for kind, flow, tag, time in _NOTICE.iter_unpack(self._network.take_log(binding.LOG_NOTICES)):
            if kind == _STALLED and self._hooks:
                raise self._hooks.stalled(flow)
            notices.append(Notice(kind == _DELIVERED, flow, tag, time / PICOSECONDS))
        return notices

    def take_echoes(self) -> list[Echo]:
        """A sample of the in-band records since the last call."""
        log = self._network.take_log(binding.LOG_IN_BAND)
        return [
            Echo(time / PICOSECONDS, flow, *read_echo(parts, echo, self._header))
            for (time, flow, parts, _), echo in records(log, "=4Q", 3)
        ]

    def flow_counts(self) -> dict[int, FlowCounts]:
        """The totals of each flow with an end here."""
        values, found = (ctypes.c_uint64 * len(FlowCounts._fields))(), {}
        for flow in self.flows:
            self._core.transport_read_flow(self._address, flow, values)
            found[flow] = FlowCounts(*values)
        return found

    def counts(self) -> TransportCounts:
        """The totals of all hosts here."""
        values = (ctypes.c_uint64 * len(TransportCounts._fields))()
        self._core.transport_read_counts(self._address, values)
        return TransportCounts(*values)

    def limits(self, flow: int) -> tuple[float, float]:
        """The rate in bit/s and the window in bytes that congestion control allows a flow now."""
        values = (ctypes.c_double * 2)()
        self._core.transport_read_limits(self._address, flow, values)
        return values[0], values[1]


def _parameters(tuning: Tuning) -> binding.Parameters:
    options = tuning.options
    values = {
        name: getattr(tuning, name) for name, *_ in binding.Parameters._fields_ if hasattr(tuning, name)
    }
    # Sums and doublings of these times must stay within 64 bits.
    values.update({name: min(max(1, picoseconds(values[name])), 2**59) for name in TIMES})
    if options.algorithm in ("none", "python"):
        values.update(window=math.inf, jitter_share=0.0)
    values["min_rate"] = max(tuning.min_rate, 1e-5)
    return binding.Parameters(
        algorithm=ALGORITHMS.index(options.algorithm),
        selective=options.recovery == "selective",
        header_bytes=options.header.size_bytes if options.header else 0,
        **values,
    )


def _addresses(source: Host, destination: Host, port: int, next_hop_mac: NextHopMac) -> binding.Addresses:
    macs = bytes.fromhex((next_hop_mac(source, destination) + source.mac).replace(":", ""))
    ips = socket.inet_aton(source.ip) + socket.inet_aton(destination.ip)
    return binding.Addresses.from_buffer_copy(macs + ips + struct.pack("=H", port))
