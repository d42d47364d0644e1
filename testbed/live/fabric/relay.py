"""A process beside BMv2 that sits in the middle of links to delay or lose frames, and that captures them."""

from __future__ import annotations

import heapq
import random
import select
import selectors
import signal
import socket
import struct
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from testbed.base.errors import RunError
from testbed.job import FiveTuple
from testbed.live.fabric import linux
from testbed.live.fabric.children import start_python

_LARGEST_FRAME_BYTES = 65536
_ALL_PROTOCOLS, _SO_TIMESTAMP = 3, 29
_PCAP_HEADER = struct.pack("IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, _LARGEST_FRAME_BYTES, 1)
_ETHERNET_BYTES, _TCP, _CONTROL_DSCP = 14, 6, 48


def is_data_of(flow: FiveTuple, frame: bytes) -> bool:
    """Whether a frame, as a host sent it, carries a flow's payload."""
    packet = frame[_ETHERNET_BYTES:]
    if frame[12:_ETHERNET_BYTES] != b"\x08\x00" or len(packet) < 40:
        return False
    start = 4 * (packet[0] & 15)
    ports = struct.unpack("!HH", packet[start : start + 4].ljust(4))
    if flow.protocol != _TCP and any(packet[4:6]):  # it takes another path, and has its flow's port there
        ports = int.from_bytes(packet[4:6], "big"), ports[1]
    if (socket.inet_ntoa(packet[12:16]), socket.inet_ntoa(packet[16:20]), packet[9], *ports) != flow:
        return False
    if flow.protocol == _TCP:
        return len(packet) > start + 4 * (packet[start + 12] >> 4)
    return packet[1] >> 2 != _CONTROL_DSCP


def marked(frame: bytes) -> bytes:
    """An IPv4 frame with congestion experienced, and its checksum made right."""
    end = _ETHERNET_BYTES + 4 * (frame[_ETHERNET_BYTES] & 15)
    header = bytearray(frame[_ETHERNET_BYTES:end])
    header[1] |= 3
    header[10:12] = bytes(2)
    header[10:12] = (-int.from_bytes(header, "big") % 0xFFFF).to_bytes(2, "big")
    return frame[:_ETHERNET_BYTES] + header + frame[end:]


@dataclass
class _Tampering:
    flow: FiveTuple
    left: int
    action: str


@dataclass
class Gate:
    """What happens to the frames of one link. It does no I/O."""

    chance: random.Random
    loss: float = 0.0
    drops: int = 0
    _tamperings: list[_Tampering] = field(default_factory=list)

    def tamper(self, flow: FiveTuple, nth: int, action: str) -> None:
        """Drop or mark a flow's nth data packet from now."""
        self._tamperings.append(_Tampering(flow, nth, action))

    def admit(self, frame: bytes) -> bytes | None:
        """The frame as it goes on, or None."""
        lost = self.loss > 0 and self.chance.random() < self.loss
        for tampering in self._tamperings:
            if tampering.left and is_data_of(tampering.flow, frame):
                tampering.left -= 1
                if not tampering.left:
                    lost |= tampering.action == "drop"
                    frame = marked(frame)
        self.drops += lost
        return None if lost else frame


class Span(NamedTuple):
    """A link that passes through the relay, between two of its interfaces."""

    ends: tuple[str, str]
    delay_s: float


class _Server:
    def __init__(self, spans: list[Span], seed: int) -> None:
        self._selector = selectors.EpollSelector()
        self._gates = [Gate(random.Random(f"{seed} {index}")) for index in range(len(spans))]
        self._captures: list[tuple[socket.socket, BinaryIO]] = []
        self._under_way: list[tuple[float, int, socket.socket, bytes]] = []
        self._admitted, self._late_s = 0, 0.0
        for gate, span in zip(self._gates, spans, strict=True):
            a, b = map(_open, span.ends)
            self._on(a, partial(self._admit, a, gate, span.delay_s, b))
            self._on(b, partial(self._admit, b, gate, span.delay_s, a))

    def _on(self, source: Any, handle: Callable[[], object]) -> None:
        self._selector.register(source, selectors.EVENT_READ, handle)

    def serve(self, connection: Connection) -> None:
        def answer() -> None:
            method, *arguments = connection.recv()
            connection.send(getattr(self, method)(*arguments))

        self._on(connection, answer)
        while True:
            # epoll's own timeout is in whole milliseconds.
            if select.select([self._selector], [], [], self._deliver())[0]:
                for key, _ in self._selector.select(0):
                    key.data()

    def _admit(self, source: socket.socket, gate: Gate, delay_s: float, target: socket.socket) -> None:
        if frame := gate.admit(source.recv(_LARGEST_FRAME_BYTES)):
            self._admitted += 1
            heapq.heappush(self._under_way, (time.monotonic() + delay_s, self._admitted, target, frame))

    def _deliver(self) -> float | None:
        """Send the frames that are due, and give the time until the next."""
        while self._under_way:
            if (left_s := self._under_way[0][0] - time.monotonic()) > 0:
                return left_s
            _, _, target, frame = heapq.heappop(self._under_way)
            self._late_s -= left_s
            with suppress(OSError):  # a loss, which the interfaces' counts will show
                target.send(frame)
        return None

    def lateness_s(self) -> float:
        return self._late_s / max(1, self._admitted)

    def set_loss(self, index: int, loss: float) -> None:
        self._gates[index].loss = loss

    def tamper(self, index: int, flow: FiveTuple, nth: int, action: str) -> None:
        self._gates[index].tamper(flow, nth, action)

    def drops(self) -> list[int]:
        return [gate.drops for gate in self._gates]

    def capture(self, interface: str, path: Path) -> None:
        path.parent.mkdir(exist_ok=True)
        handle, file = _open(interface), path.open("wb")
        handle.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMP, 1)
        file.write(_PCAP_HEADER)
        self._captures.append((handle, file))
        self._on(handle, partial(_record, handle, file))

    def end_captures(self) -> int:
        """Returns the number of frames that were missed."""
        missed = 0
        while self._captures:
            handle, file = self._captures.pop()
            self._selector.unregister(handle)
            with handle, file:
                _record(handle, file)
                missed += linux.take_drop_count(handle)
        return missed


def _open(interface: str) -> socket.socket:
    handle = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
    linux.enlarge_buffers(handle)
    handle.bind((interface, _ALL_PROTOCOLS))
    return handle


def _record(handle: socket.socket, file: BinaryIO) -> None:
    with suppress(BlockingIOError):
        while True:
            frame, [(_, _, stamp)], _, _ = handle.recvmsg(_LARGEST_FRAME_BYTES, 64, socket.MSG_DONTWAIT)
            file.write(struct.pack("IIII", *struct.unpack("ll", stamp), len(frame), len(frame)) + frame)


def _serve(spans: list[Span], seed: int, connection: Connection) -> None:
    try:
        _Server(spans, seed).serve(connection)
    except OSError as error:  # a full disk would take its log too
        connection.send(
            RunError(f"the link relay, which also writes the captures, failed: {error.strerror}.")
        )
        signal.pause()


class Relay:
    """The process. Its links are numbered as in `spans`."""

    def __init__(self, spans: list[Span], seed: int, log: Path | None) -> None:
        self.process, self._connection = start_python("the link relay", partial(_serve, spans, seed), log)
        self._failure: RunError | None = None
        self.call("drops")

    def call(self, method: str, *arguments: object) -> Any:
        """A public method of `_Server`."""
        if self._failure:
            raise self._failure
        try:
            self._connection.send((method, *arguments))
            reply = self._connection.recv()
        except (EOFError, OSError):
            self.process.check(wait_s=5)
            raise
        if isinstance(reply, RunError):
            self._failure = reply
            raise reply
        return reply
