"""A fabric in memory: links, queues and switches in one event loop. A driver gives it time."""

from __future__ import annotations

import bisect
import contextlib
import graphlib
import math
import struct
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from testbed.base.errors import RunError
from testbed.base.notes import Note, warning
from testbed.engine.core import binding
from testbed.engine.core.binding import PICOSECONDS, picoseconds, records
from testbed.engine.core.build import ffi
from testbed.engine.net.pools import Pool
from testbed.engine.switch import P4Switch
from testbed.scaling import EmulatedLink
from testbed.topology.graph import Link, QueueLimit

_EVENTS_PER_CALL = 1_000_000  # then Python runs again, and sees Ctrl-C
# Sizes for the agenda's wheel, which decide only the speed: a slot is best about half a frame long.
_SLOT_BITS, _JUMBO_BITS = 8 * 2048, 8 * 9000
_MOST_CAPTURED_BYTES = 2**31  # of all links: at true size, one link can carry a disk's worth
_PCAP_HEADER = struct.pack("=IHHiIII", 0xA1B23C4D, 2, 4, 0, 0, 2**18, 1)  # nanoseconds, Ethernet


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
    trims: int  # frames that ingress cut short, and sent on as control frames
    pauses: int  # sent from here
    pause_frames: int  # those and the resumes, which the counts of packets leave out
    pause_time: int  # in picoseconds, for which they held the other end


class OutputFrame(NamedTuple):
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


class PacketNetwork:
    """The given links, with the given switches at their ends.

    An end that is neither a switch nor one of its `Hosts` is outside: it sends with `inject`, and
    what reaches it comes from `take_output`. A switch's CPU port is outside too.
    """

    def __init__(
        self,
        wires: Mapping[Link, EmulatedLink],
        switches: Mapping[str, P4Switch],
        seed: int = 0,
        cpu_ports: Mapping[str, int] | None = None,
        threads: int = 1,
    ) -> None:
        self.core = binding.core()
        self.wires = dict(wires)
        self.switches = dict(switches)
        self.lock: AbstractContextManager[Any] = contextlib.nullcontext()
        linked = [end for link in wires for end in ((link.a, link.a_port), (link.b, link.b_port))]
        self.port_index = {end: index for index, end in enumerate(linked)}
        # A CPU port has a link of its own, whose two ends go by the same name. The second is outside.
        self._ends = [*linked, *(end for end in (cpu_ports or {}).items() for _ in range(2))]
        self._entrances = {end: index for index, end in enumerate(self._ends)}
        self._captures: dict[int, Path] = {}
        self._unwritten: list[tuple[int, int, int, bytes]] = []
        self._captured_bytes = self._cut_frames = 0

        rates_bps = [wire.rate_bps for wire in wires.values()] or [1.0]
        grain_s = _SLOT_BITS / max(rates_bps)
        horizon_s = _JUMBO_BITS / min(rates_bps) + 2 * max((w.delay_s for w in wires.values()), default=0.0)
        links = len(self._ends) // 2
        lookahead_s = min(wire.delay_s for wire in wires.values()) if switches and wires else math.inf
        times = map(picoseconds, (grain_s, horizon_s, lookahead_s))
        self.address = self.core.network_new(links, len(switches), *times, seed % 2**64)
        self._counts = ffi().new("struct port_counts[]", 2 * links)
        for link in wires:
            self.set_link(link)
        for index in range(len(wires), links):
            self.core.link_configure(self.address, index, math.inf, 0, 2**31, 0.0)
        nodes = {name: index for index, name in enumerate(switches)}
        for index, (node, number) in enumerate(self._ends):
            if node in nodes and (index < len(linked) or index % 2 == 0):
                self.core.network_attach(self.address, index, nodes[node], switches[node].address, number)
        self.core.network_complete(self.address, threads)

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

    def run(self, until_s: float, undisturbed_s: float = 0.0) -> bool:
        """Advance virtual time. Returns False if it stopped early, perhaps with news for the caller.

        The switches may run ahead to `undisturbed_s`, before which the caller must not read or change them.
        """
        times = picoseconds(until_s), picoseconds(undisturbed_s)
        reached = self.core.network_run(self.address, *times, _EVENTS_PER_CALL)
        if self._captures:
            self.flush_captures(self.core.network_now(self.address))
        return reached

    def set_link(self, link: Link, up: bool = True, rate_share: float = 1.0, loss: float = 0.0) -> None:
        """Set a link's health, in both directions. Its ports go on sending while it is down."""
        wire = self.wires[link]
        settings = wire.rate_bps * rate_share, picoseconds(wire.delay_s), wire.buffer_bytes
        with self.lock:
            self.core.link_configure(self.address, self._link_index(link), *settings, loss if up else 1.0)

    def limit_queue(self, limit: QueueLimit) -> None:
        """Slow one of a switch port's queues, or set its depth."""
        index = self.port_index[limit.switch, limit.port]
        packets = min(self.core.ANY_DEPTH, math.inf if limit.depth_packets is None else limit.depth_packets)
        with self.lock:
            self.core.queue_limit(
                self.address, index, limit.priority, picoseconds(1 / limit.rate_pps), packets
            )

    def share_buffer(self, switch: str, pool: Pool) -> None:
        """Give a switch's data queues one pool, before the first frame."""
        for port, share in pool.shares.items():
            index = self.port_index[switch, port]
            self.core.buffer_share(self.address, index, pool.size_bytes, *share, pool.gap_bytes)

    def pause_cycle(self) -> list[str]:
        """Switches that each wait for the next to resume, with the first again at the end; or none."""
        ports: dict[str, list[int]] = {name: [] for name in self.switches}
        for (node, _), index in self.port_index.items():
            ports.get(node, []).append(index)
        with self.lock:
            awaited = {
                ingress ^ 1: [
                    e for e in own if self.core.buffer_blocks(self.address, e, self._ends[ingress][1])
                ]
                for own in ports.values()
                for ingress in own
            }
        try:
            graphlib.TopologicalSorter(awaited).prepare()
        except graphlib.CycleError as error:
            return [self._ends[index][0] for index in reversed(error.args[1])]
        return []

    def tamper(self, link: Link, source_port: int, nth: int, action: str) -> None:
        """`drop` or `mark` the nth data packet, from now, of a source port on a host's link."""
        end = (link.a, link.a_port) if link.a in self.switches else (link.b, link.b_port)
        with self.lock:
            self.core.link_tamper(self.address, self.port_index[end], source_port, nth, action == "drop")

    def inject(self, node: str, port: int, frame: bytes, time_s: float = 0.0) -> None:
        """Send a frame from an outside end, or into a switch's CPU port, now or at a later time."""
        index = self._entrances[node, port]
        with self.lock:
            self.core.network_inject(self.address, index, frame, len(frame), len(frame), picoseconds(time_s))

    def take_log(self, kind: int) -> bytes:
        """The records of one of the core's logs since the last call."""
        with self.lock:
            return binding.take(self.core.network_log(self.address, kind))

    def take_output(self) -> list[OutputFrame]:
        """The frames that have reached the outside since the last call."""
        log = records(self.take_log(self.core.LOG_OUTPUT))
        return [OutputFrame._make((*self._ends[r.index], frame, r.time / PICOSECONDS)) for r, frame in log]

    def capture(self, link: Link, path: Path) -> None:
        """Write a link's frames, in both directions, to a pcap file."""
        _append(path, _PCAP_HEADER, "wb")
        self._captures[self._link_index(link)] = path
        with self.lock:
            self.core.link_set_captured(self.address, self._link_index(link), True)

    def flush_captures(self, until: float = math.inf) -> None:
        """Write the frames that wait in memory, in order, up to a picosecond before which none can come."""
        taken = records(self.take_log(self.core.LOG_CAPTURE))
        self._unwritten += ((record.time, record.index, record.value, frame) for record, frame in taken)
        self._unwritten.sort(key=lambda each: each[0])
        ready = bisect.bisect(self._unwritten, until, key=lambda each: each[0])
        by_link: dict[int, list[bytes]] = {}
        for time, link, length, frame in self._unwritten[:ready]:
            self._captured_bytes += len(frame)
            self._cut_frames += len(frame) < length
            header = struct.pack("=4I", *divmod(time // 1000, 10**9), len(frame), length)
            by_link.setdefault(link, []).extend((header, frame))
        del self._unwritten[:ready]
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
        index, drops = 2 * self._link_index(link), self.read_ports()["fault_drops"]
        return drops[index] + drops[index + 1]

    def read_ports(self, new_period: bool = False) -> dict[str, memoryview]:
        """A column for each field of PortCounts, by `port_index`. A new period resets `depth_max`."""
        with self.lock:
            self.core.network_read_ports(self.address, self._counts, new_period)
            words = memoryview(ffi().buffer(self._counts)[:]).cast("Q")
        counts = ffi().typeof("struct port_counts")
        return {name: words[field.offset // 8 :: ffi().sizeof(counts) // 8] for name, field in counts.fields}

    def totals(self) -> Totals:
        """The counts so far, all of one instant."""
        with self.lock:
            columns, under_way = self.read_ports(), self.under_way
            counts = {name: self.core.device_counts(switch.address) for name, switch in self.switches.items()}
            drops = {name: each.dropped + each.unconnected for name, each in counts.items()}
            unconnected = {name: each.unconnected for name, each in counts.items()}
        rows = map(PortCounts, *(columns[name] for name in PortCounts._fields))
        return Totals(dict(zip(self.port_index, rows, strict=False)), drops, unconnected, under_way)

    def close(self) -> None:
        """Finish the captures and free the network. Close the switches afterwards."""
        if self.address:
            try:
                self.flush_captures()
            finally:
                self.core.network_free(self.address)
                self.address = None


def _append(path: Path, data: bytes, mode: str) -> None:
    try:
        path.parent.mkdir(exist_ok=True)
        with path.open(mode) as file:
            file.write(data)
    except OSError as error:
        raise RunError(f"cannot be written: {error.strerror}.", path) from None
