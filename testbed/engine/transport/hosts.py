"""Hosts on a network: messages go in, and news of their delivery comes out."""

from __future__ import annotations

import functools
import socket
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from testbed.base.errors import InputError, RunError
from testbed.engine.cc import parameters, user_c
from testbed.engine.cc.base import Hop, read_hops
from testbed.engine.cc.hooks import Hooks
from testbed.engine.cc.user_class import load_classes
from testbed.engine.core import binding
from testbed.engine.core.binding import PICOSECONDS, CData, picoseconds, records
from testbed.engine.core.build import ffi
from testbed.engine.net.network import PacketNetwork
from testbed.engine.transport.members import Member, group_of
from testbed.engine.transport.tuning import Tuning
from testbed.job import Flow, Tree
from testbed.topology.graph import Host, Link, Topology
from testbed.topology.routes import Routes

MAX_FLOWS = 2**24 - 2  # queue pair numbers have 24 bits

NextHopMac = Callable[[Host, Host], str]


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
    trims: int  # packets that arrived cut short
    sums: int  # values that a tree's member has checked
    wrong_sums: int  # results
    slots_peak: int
    slot_time: int  # in picoseconds, over all its slots


class HostCounts(NamedTuple):
    """The totals of all hosts."""

    progress: int  # packets acknowledged
    foreign: int  # frames that arrived and were not of the transport
    misdelivered: int  # frames for another host
    damaged: int  # frames whose lengths or headers made no sense
    bad_checksum: int
    late: int  # for a flow that has closed, which is nobody's mistake

    @property
    def refused(self) -> int:
        """The frames that hosts got and threw away."""
        return self.foreign + self.misdelivered + self.damaged + self.bad_checksum


class Hosts:
    """The hosts with these `names`, and their ends of `flows`. A flow has one number in every process."""

    origin_s = 0.0  # the network's time 0, on the caller's clock

    def __init__(
        self,
        network: PacketNetwork,
        topology: Topology,
        names: Collection[str],
        flows: Sequence[Flow],
        tuning: Tuning,
        next_hop_mac: NextHopMac = lambda source, destination: destination.mac,
    ) -> None:
        if len(flows) > MAX_FLOWS:
            raise InputError(
                f"the job has {len(flows):,} flows, and queue pairs number at most {MAX_FLOWS:,}."
            )
        self._core = core = network.core
        self.network, self._header = network, tuning.options.header
        self._topology, self._names, self._next_hop_mac = topology, frozenset(names), next_hop_mac
        self._routes = Routes(topology)
        self._flows: dict[int, Flow] = {}
        self._open: dict[int, CData] = {}
        self._finished: list[NDArray[Any]] = []
        self._hooks = self._make_hooks(tuning) if tuning.options.algorithm == "python" else None
        options = self._options = tuning.options
        if self._hooks:
            cc = self._hooks.algorithm
        else:
            cc = user_c.load(options.cc).algorithm if options.is_c_file else _bundled(options.cc)
        transport = getattr(core, f"{options.transport}_transport")
        self._address = core.hosts_new(network.address, transport, cc, _settings(tuning, cc))
        for (node, _), index in network.port_index.items():
            if node in self._names:
                core.hosts_add_nic(self._address, index, network.port_index[node, 0])
        self._members: dict[int, Member] = {}
        in_trees = {number: (tree, place) for tree in tuning.trees for place, number in enumerate(tree.flows)}
        for number, flow in enumerate(flows):
            if number in in_trees and flow.source in self._names:
                self._join(number, flow, *in_trees[number])
            elif flow.source in self._names or flow.destination in self._names:
                self.open(number, flow)

    def _join(self, number: int, flow: Flow, tree: Tree, place: int) -> None:
        out = _addresses(self._topology.host[flow.source], *group_of(tree), flow.source_port)
        index = self.network.port_index[flow.source, tree.ports[place]]
        member = self._members[number] = Member(self._address, tree, place, out, index)
        self._flows[number], self._open[number] = flow, member.flow

    def _make_hooks(self, tuning: Tuning) -> Hooks:
        path, slowdown = tuning.options.cc, tuning.slowdown
        interrupt = functools.partial(self._core.network_interrupt, self.network.address)
        facts = self._header, self._flows, slowdown
        return Hooks(path, load_classes(path, tuning.options.cc_param), *facts, interrupt)

    def open(self, number: int, flow: Flow) -> None:
        """Make a flow, at any time. Give it a number that no flow has had, or it may get another's frames."""
        if number in self._open or not 0 <= number < MAX_FLOWS:
            raise ValueError(f"a new flow cannot have the number {number}")
        ends = self._topology.host[flow.source], self._topology.host[flow.destination]
        out, back = (
            _addresses(a, self._next_hop_mac(a, b), b.ip, flow.source_port) for a, b in (ends, ends[::-1])
        )
        self._flows[number], self._open[number] = flow, self._core.flow_open(self._address, number, out, back)
        self._route(number)

    def close(self, number: int) -> FlowCounts:
        """Free a flow, with any messages that it has left. Returns its totals."""
        counts = binding.copy(FlowCounts, self._core.flow_counts(self._open[number]))
        self._core.flow_close(self._open[number])
        self._forget(number)
        return counts

    def _forget(self, number: int) -> None:
        del self._flows[number], self._open[number]
        if self._hooks:
            self._hooks.forget(number)

    def _route(self, number: int) -> None:
        flow, network = self._flows[number], self.network
        out = self._routes.first_hop(flow.source, flow.destination, flow.source_port)
        back = self._routes.first_hop(flow.destination, flow.source, flow.source_port)
        ports = [network.port_index[p.node, p.number] if p.node in self._names else -1 for p in (out, back)]
        line_bps = 0.0 if ports[0] < 0 else network.wires[out.link].rate_bps
        self._core.flow_route(self._open[number], *ports, line_bps)

    def reroute(self, down: Collection[Link]) -> None:
        """Have hosts with several ports use those that still lead somewhere."""
        if any(len(self._topology.ports[name]) > 1 for name in self._names):
            self._routes = Routes(self._topology, down)
            for number in self._open.keys() - self._members.keys():
                self._route(number)

    def send(self, flow: int, size_bytes: int, tag: int = 0, time_s: float = 0.0) -> None:
        """Queue a message at a flow's source, which must be here. Both its notices carry the 64-bit tag."""
        self._core.flow_send(self._open[flow], size_bytes, tag, picoseconds(time_s - self.origin_s))
        if self._hooks:
            self._hooks.check()

    def send_once(self, number: int, flow: Flow, size_bytes: int, time_s: float) -> None:
        """Open a flow whose ends are both here, for one message at a later time. See `take_finished`."""
        self.open(number, flow)
        self._core.flow_send_once(self._open[number], size_bytes, picoseconds(time_s - self.origin_s))

    def take_finished(self) -> list[NDArray[Any]]:
        """Each `struct finished_flow` up to the last `take_notices`. Those flows have closed."""
        finished, self._finished = self._finished, []
        return finished

    def _time_s(self, record: CData) -> float:
        return self.origin_s + record.time / PICOSECONDS

    def take_notices(self) -> list[Notice]:
        """The news since the last call, in order. Raises RunError if a user's class has failed."""
        if taken := self.network.take_log(self._core.LOG_FINISHED):
            self._finished.append(np.frombuffer(taken, binding.dtype("finished_flow")))
            for number in self._finished[-1]["flow"].tolist():
                self._forget(number)
        if self._hooks:
            self._hooks.check()
        notices = []
        for record, _ in records(self.network.take_log(self._core.LOG_NOTICES)):
            if record.kind == self._core.NOTICE_STALLED:
                raise self._stalled(record.index)
            if record.kind == self._core.NOTICE_WRONG_SUM:
                raise self._members[record.index].wrong_sum()
            delivered = record.kind == self._core.NOTICE_DELIVERED
            notices.append(Notice(delivered, record.index, record.value, self._time_s(record)))
        return notices

    def _stalled(self, number: int) -> RunError:
        flow, (rate_bps, window_bytes) = self._flows[number], self.limits(number)
        who, slowdown = (self._hooks.name, self._hooks.slowdown) if self._hooks else ("it", 1)
        what = (
            f"rate_bps = {rate_bps * slowdown:g}" if window_bytes > 0 else f"window_bytes = {window_bytes:g}"
        )
        return RunError(
            f"{who} set {what} on the flow from {flow.source} to {flow.destination} and never "
            "raised it. A flow at zero gets no ACKs: keep a minimum, or raise it again in on_timer.",
            self._options.cc,
        )

    def stuck_tree(self) -> str:
        """Why a tree here gives no result, if one does not."""
        waiting = [member for member in self._members.values() if member.unanswered()]
        if not waiting:
            return ""
        first = min(waiting, key=lambda member: min(member.unanswered()))
        return first.why_stuck([member for member in self._members.values() if member.tree is first.tree])

    def take_echoes(self) -> list[Echo]:
        """A sample of the in-band records since the last call."""
        echoes = []
        for record, echo in records(self.network.take_log(self._core.LOG_IN_BAND)):
            hops, header = echo[: record.value], echo[record.value :]
            fields = self._header.unpack(header) if self._header and header else {}
            echoes.append(Echo(self._time_s(record), record.index, read_hops(hops), fields))
        return echoes

    def flow_counts(self) -> dict[int, FlowCounts]:
        """The totals of each open flow."""
        return {n: binding.copy(FlowCounts, self._core.flow_counts(flow)) for n, flow in self._open.items()}

    def counts(self) -> HostCounts:
        """The totals of all hosts here."""
        counts = self._core.hosts_counts(self._address)
        frames = (counts.frames[getattr(self._core, name.upper())] for name in HostCounts._fields[1:])
        return HostCounts(counts.progress, *frames)

    def limits(self, flow: int) -> tuple[float, float]:
        """The rate in bit/s and the window in bytes that congestion control allows a flow now."""
        limits = self._core.flow_limits(self._open[flow])
        return limits.rate_bps, limits.window_bytes

    def sample(self, flows: NDArray[np.uint32]) -> NDArray[Any]:
        """A `struct flow_sample` for each of these flows that is under way."""
        samples = np.empty(len(flows), binding.dtype("flow_sample"))
        numbers, out = (
            ffi().from_buffer("uint32_t[]", flows),
            ffi().from_buffer("struct flow_sample[]", samples),
        )
        return samples[: self._core.hosts_sample(self._address, numbers, len(flows), out)]


def _addresses(source: Host, next_mac: str, destination_ip: str, port: int) -> CData:
    fields = {
        "destination_mac": _mac_bytes(next_mac),
        "source_mac": _mac_bytes(source.mac),
        "source_ip": socket.inet_aton(source.ip),
        "destination_ip": socket.inet_aton(destination_ip),
        "source_port": port,
    }
    return ffi().new("struct addresses *", fields)


@functools.cache
def _mac_bytes(mac: str) -> bytes:
    return bytes.fromhex(mac.replace(":", ""))


def _bundled(algorithm: str) -> CData:
    return ffi().addressof(binding.core(), parameters.symbol(algorithm))


def _settings(tuning: Tuning, algorithm: CData) -> CData:
    """The structure and the algorithm each take the values that they name."""
    options, parsers = tuning.options, tuning.options.parsers
    header = options.header.pack({}) if options.header else b""
    values = {**vars(tuning), **tuning.cc, "header": header, "header_bytes": len(header)}
    for name in ("patience", *(name for name in parsers if parsers[name] is parameters.time)):
        values[name] = min(max(1, picoseconds(values[name])), 2**59)  # so that sums and doublings fit 64 bits
    values["cc_parameters"] = [values[name] for name in user_c.parameter_names(algorithm)]
    values["selective"] = options.recovery == "selective"
    values["paths"] = getattr(binding.core(), f"PATHS_{options.paths.upper()}")
    fields = ffi().typeof("struct host_settings").fields
    return ffi().new("struct host_settings *", {name: values[name] for name, _ in fields})
