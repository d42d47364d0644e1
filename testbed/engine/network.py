"""A fabric in memory: links, queues and switches in one event loop. A driver gives it time."""

from __future__ import annotations

import contextlib
import ctypes
import math
import struct
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from testbed.base.errors import RunError
from testbed.base.notes import Note, warning
from testbed.engine import binding
from testbed.engine.binding import PICOSECONDS, picoseconds
from testbed.topology.graph import Link, QueueLimit

if TYPE_CHECKING:
    from testbed.engine.switch import Switch

FRAME_BYTES = 4154  # a full RoCE data frame
_EVENTS_PER_CALL = 1_000_000  # then Python runs again, and sees Ctrl-C
_SLOTS_PER_FRAME = 16
_COARSEST_SLOT_S = 4e-6
_MOST_CAPTURED_BYTES = 2**31  # of all links: at true size, one link can carry a disk's worth
_PCAP_HEADER = struct.pack("=IHHiIII", 0xA1B23C4D, 2, 4, 0, 0, 2**18, 1)  # nanoseconds, Ethernet


class Wire(Protocol):
    """A link as it is emulated."""

    @property
    def rate_bps(self) -> float: ...
    @property
    def delay_s(self) -> float: ...
    @property
    def buffer_packets(self) -> int: ...


class PortCounts(NamedTuple):
    """One end of a link, since the start."""

    rx_packets: int
    rx_bytes: int
    tx_packets: int
    tx_bytes: int
    queue_drops: int
    fault_drops: int  # on the way to this port
    ecn_marks: int  # frames that came to the switch unmarked and left here marked
    served: int  # packets that left a data queue
    depth_sum: int  # of the queues behind them
    depth_max: int


class Output(NamedTuple):
    """A frame that left the fabric: to a host that is not in it, or to a switch's CPU port."""

    node: str
    port: int
    frame: bytes
    time_s: float


@dataclass(frozen=True)
class Totals:
    """Everything that the network has counted."""

    ports: Mapping[tuple[str, int], PortCounts]  # by node and port number
    program_drops: Mapping[str, int]  # by switch
    unconnected: Mapping[str, int]  # those of them that were sent to a port with no link
    under_way: int  # frames in queues and on links

    def fault_drops(self, link: Link) -> int:
        """The frames that faults took from a link, in both directions."""
        return self.ports[link.a, link.a_port].fault_drops + self.ports[link.b, link.b_port].fault_drops


class Network:
    """The given links, with the given switches at their ends.

    An end that is neither a switch nor one of a `Transport`'s hosts is outside: it sends with `inject`, and
    what reaches it comes from `take_output`. A switch's CPU port is outside too.
    """

    def __init__(
        self,
        wires: Mapping[Link, Wire],
        switches: Mapping[str, Switch],
        seed: int = 0,
        cpu_ports: Mapping[str, int] | None = None,
    ) -> None:
        self.core = binding.core()
        self.wires = dict(wires)
        self._links = list(wires)
        self.switches = dict(switches)
        self.lock: AbstractContextManager[Any] = contextlib.nullcontext()
        self.ends = [end for link in wires for end in ((link.a, link.a_port), (link.b, link.b_port))]
        self.port_index = {end: index for index, end in enumerate(self.ends)}
        self._cpu_ends = list((cpu_ports or {}).items())
        self._captures: dict[int, Path] = {}
        self._captured_bytes = self._cut_frames = 0

        frame_s = [8 * FRAME_BYTES / wire.rate_bps for wire in wires.values()] or [1.0]
        grain_s = min(min(frame_s) / _SLOTS_PER_FRAME, _COARSEST_SLOT_S)
        horizon_s = 2 * (max(frame_s) + max((wire.delay_s for wire in wires.values()), default=0.0))
        links = len(wires) + len(self._cpu_ends)
        self.address = self.core.network_new(
            links, len(switches), picoseconds(grain_s), picoseconds(horizon_s), seed
        )
        self._counts = (ctypes.c_uint64 * (2 * links * len(PortCounts._fields)))()
        for link in wires:
            self.set_link(link)
        for index in range(len(wires), links):
            self.core.link_configure(self.address, index, math.inf, 0, 2**32 - 1, 0.0)
        self._attach_switches()

    def _attach_switches(self) -> None:
        nodes = {name: index for index, name in enumerate(self.switches)}
        cpu = {2 * (len(self.wires) + index): end for index, end in enumerate(self._cpu_ends)}
        for index, (node, number) in (*enumerate(self.ends), *cpu.items()):
            if node in nodes:
                self.core.network_attach(
                    self.address, index, nodes[node], self.switches[node].address, number
                )

    def _link_index(self, link: Link) -> int:
        return self.port_index[link.a, link.a_port] // 2

    @property
    def now_s(self) -> float:
        """The time that the network has reached."""
        return self.core.network_now(self.address) / PICOSECONDS

    @property
    def under_way(self) -> int:
        """The frames in queues and on links."""
        return self.core.network_packets_under_way(self.address)

    def run(self, until_s: float) -> bool:
        """Advance virtual time. Returns False if it stopped early, perhaps with news for the caller."""
        reached = self.core.network_run(self.address, picoseconds(until_s), _EVENTS_PER_CALL)
        if self._captures:
            self.flush_captures()
        return reached

    def set_link(self, link: Link, up: bool = True, rate_share: float = 1.0, loss: float = 0.0) -> None:
        """Set a link's health, in both directions. Its ports go on sending while it is down."""
        wire = self.wires[link]
        settings = wire.rate_bps * rate_share, picoseconds(wire.delay_s), min(wire.buffer_packets, 2**32 - 1)
        with self.lock:
            self.core.link_configure(self.address, self._link_index(link), *settings, loss if up else 1.0)

    def limit_queue(self, limit: QueueLimit) -> None:
        """Slow one of a switch port's queues, or set its depth."""
        index = self.port_index[limit.switch, limit.port]
        usual = self.wires[self._links[index // 2]].buffer_packets
        packets = min(usual if limit.depth_packets is None else limit.depth_packets, 2**32 - 1)
        with self.lock:
            self.core.link_limit_queue(
                self.address, index, limit.priority, picoseconds(1 / limit.rate_pps), packets
            )

    def tamper(self, link: Link, source_port: int, nth: int, action: str) -> None:
        """`drop` or `mark` the nth RoCE or TCP data packet, from now, of a source port on a host's link."""
        end = (link.a, link.a_port) if link.a in self.switches else (link.b, link.b_port)
        with self.lock:
            self.core.link_tamper(self.address, self.port_index[end], source_port, nth, action == "drop")

    def inject(self, node: str, port: int, frame: bytes, time_s: float = 0.0) -> None:
        """Send a frame from an outside end, or into a switch's CPU port, now or at a later time."""
        if (node, port) in self._cpu_ends:
            index = 2 * (len(self.wires) + self._cpu_ends.index((node, port))) + 1
        else:
            index = self.port_index[node, port]
        with self.lock:
            self.core.network_inject(self.address, index, frame, len(frame), len(frame), picoseconds(time_s))

    def take_log(self, kind: int) -> bytes:
        """The records of one of the core's logs since the last call."""
        start = ctypes.c_void_p()
        with self.lock:
            size = self.core.network_take_log(self.address, kind, ctypes.byref(start))
            return ctypes.string_at(start, size) if size else b""

    def take_output(self) -> list[Output]:
        """The frames that have reached the outside since the last call."""
        found = []
        for (time, index, _), frame in records(self.take_log(binding.LOG_OUTPUT), "=3Q", 2):
            end = self.ends[index] if index < len(self.ends) else self._cpu_ends[index // 2 - len(self.wires)]
            found.append(Output(*end, frame, time / PICOSECONDS))
        return found

    def capture(self, link: Link, path: Path) -> None:
        """Write a link's frames, in both directions, to a pcap file."""
        _append(path, _PCAP_HEADER, "wb")
        self._captures[self._link_index(link)] = path
        with self.lock:
            self.core.link_set_captured(self.address, self._link_index(link), True)

    def flush_captures(self) -> None:
        """Write the frames that wait in memory."""
        by_link: dict[int, list[bytes]] = {}
        for (link, *header), frame in records(self.take_log(binding.LOG_CAPTURE), "=5I", 3):
            self._captured_bytes += len(frame)
            self._cut_frames += len(frame) < header[3]
            by_link.setdefault(link, []).extend((struct.pack("=4I", *header), frame))
        for link, pieces in by_link.items():
            _append(self._captures[link], b"".join(pieces), "ab")
        if self._captured_bytes > _MOST_CAPTURED_BYTES and by_link:
            with self.lock:
                for link in self._captures:
                    self.core.link_set_captured(self.address, link, False)

    def capture_notes(self) -> Iterator[Note]:
        """What the captures leave out."""
        self.flush_captures()
        if self._cut_frames:
            yield Note(
                f"In the captures, {self._cut_frames:,} later frames are cut short after their headers."
            )
        if self._captured_bytes > _MOST_CAPTURED_BYTES:
            yield warning(f"the captures end early, at their limit of {_MOST_CAPTURED_BYTES // 2**30} GiB.")

    def fault_drops(self, link: Link) -> int:
        """The frames that faults have taken from a link, in both directions."""
        with self.lock:
            return self.core.link_fault_drops(self.address, self._link_index(link))

    def read_ports(self, new_period: bool = False) -> memoryview:
        """The fields of `PortCounts` for each of `ends`, as one row. A new period resets `depth_max`."""
        with self.lock:
            self.core.network_read_ports(self.address, self._counts, new_period)
            return memoryview(bytes(self._counts)).cast("Q")[: len(self.ends) * len(PortCounts._fields)]

    def totals(self) -> Totals:
        """The counts so far, all of one instant."""
        with self.lock:
            values, under_way = self.read_ports(), self.under_way
            dropped = [switch.counts()["dropped"] for switch in self.switches.values()]
            nowhere = [self.core.network_unconnected(self.address, node) for node in range(len(dropped))]
        width = len(PortCounts._fields)
        ports = {end: PortCounts(*values[i * width : (i + 1) * width]) for i, end in enumerate(self.ends)}
        drops = {name: a + b for name, a, b in zip(self.switches, dropped, nowhere, strict=True)}
        return Totals(ports, drops, dict(zip(self.switches, nowhere, strict=True)), under_way)

    def close(self) -> None:
        """Finish the captures and free the network. Close the switches afterwards."""
        if self.address:
            try:
                self.flush_captures()
            finally:
                self.core.network_free(self.address)
                self.address = None


def records(log: bytes, layout: str, size_field: int) -> Iterator[tuple[tuple[int, ...], bytes]]:
    """The records of a log, each of which is fixed fields and then as many bytes as one of them says."""
    fixed, at = struct.Struct(layout), 0
    while at < len(log):
        fields = fixed.unpack_from(log, at)
        at += fixed.size + fields[size_field]
        yield fields, log[at - fields[size_field] : at]


def _append(path: Path, data: bytes, mode: str) -> None:
    try:
        path.parent.mkdir(exist_ok=True)
        with path.open(mode) as file:
            file.write(data)
    except OSError as error:
        raise RunError(f"{path}: cannot be written: {error.strerror}.") from None
