"""Messages over the kernel's TCP. Sizes and receipts go by mail, so streams hold only planned bytes."""

from __future__ import annotations

import fcntl
import select
import socket
import struct
import termios
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from testbed.job import Job
from testbed.live.agent.connections import Connections, new_socket
from testbed.live.agent.mail import ANNOUNCEMENT, RECEIPT, Mail, Notice
from testbed.live.agent.transport import Transport
from testbed.live.fabric import linux
from testbed.runfolder.records import FlowTotals
from testbed.runner.steps import Runner
from testbed.topology.graph import Topology

SILENCE_S = 10.0  # for which a flow on empty queues may get nothing through, and not be stuck

_CHUNK_BYTES = 2**18
_ZEROS = memoryview(bytes(_CHUNK_BYTES))
_EPOLL_GRAIN_S = 0.001
_CONNECT_TIMEOUT_S, _HANDSHAKES_AT_ONCE = 30.0, 128
_ADVICE = "UDP gets through, so check what the program does with TCP."
_TCP_INFO = struct.Struct("100xI52xI36xI24xI")  # retransmits, data segments, CE marks, segments out of order


def prepare(
    topology: Topology, job: Job, namespaces: Mapping[str, int], mail: Mail
) -> Callable[[str], Transport]:
    """Open every flow between Mininet's hosts. See `team.Preparation`."""

    def socket_on(host: str) -> socket.socket:
        with linux.visiting(namespaces[host]):
            handle = new_socket()
        linux.enlarge_buffers(handle)
        return handle

    addresses = {host.name: host.ip for host in topology.hosts}
    connections = Connections(addresses, job.flows, job.wire.port, job.hosts, socket_on)
    for first in range(0, len(job.flows), _HANDSHAKES_AT_ONCE):
        batch = range(len(job.flows))[first : first + _HANDSHAKES_AT_ONCE]
        connections.open(batch, _CONNECT_TIMEOUT_S, _ADVICE)
    connections.stop_listening()
    return lambda host: TcpTransport(job, connections.keep(host), mail, host)


@dataclass
class Stream:
    """One end of a flow."""

    flow: int
    handle: socket.socket
    outgoing: bool
    moved_bytes: int = 0
    wanted_bytes: int = 0  # of all messages so far
    ends: deque[tuple[int, int]] = field(default_factory=deque)  # incoming messages: last byte, and token


class TcpTransport(Transport):
    """One host's connections."""

    def __init__(self, job: Job, handles: Mapping[int, socket.socket], mail: Mail, host: str) -> None:
        self._job, self._mail = job, mail
        self._streams: dict[int, Stream] = {}
        self._poller = select.epoll()
        self._watching = False
        self._discarded = bytearray(_CHUNK_BYTES)
        for index, handle in handles.items():
            handle.setblocking(False)
            stream = self._streams[index] = Stream(index, handle, job.flows[index].source == host)
            self._poller.register(
                handle, select.EPOLLET | (select.EPOLLOUT if stream.outgoing else select.EPOLLIN)
            )
        self._by_descriptor = {stream.handle.fileno(): stream for stream in self._streams.values()}

    def send(self, flow: int, size_bytes: int, token: int) -> None:
        self._mail.post(self._job.flows[flow].destination, ANNOUNCEMENT, token, flow, size_bytes)
        self._streams[flow].wanted_bytes += size_bytes
        self._write(self._streams[flow])

    def wait(self, until_s: float, descriptors: Sequence[int], runner: Runner) -> Sequence[int]:
        if not self._watching:
            self._watching = True
            for descriptor in descriptors:
                self._poller.register(descriptor, select.EPOLLIN)
        # epoll waits for whole milliseconds, and select takes no descriptor above 1,023.
        left_s = max(0.0, until_s - time.monotonic())
        ready = [descriptor for descriptor, _ in self._poller.poll(max(0.0, left_s - _EPOLL_GRAIN_S))]
        if not ready and left_s <= _EPOLL_GRAIN_S:
            time.sleep(left_s)
        for stream in filter(None, map(self._by_descriptor.get, ready)):
            if stream.outgoing:
                self._write(stream)
            else:
                self._read(stream, runner)
        return ready

    def take(self, note: Notice, runner: Runner) -> None:
        if note.kind == RECEIPT:
            runner.acknowledged(note.token)
            return
        stream = self._streams[note.flow]
        stream.wanted_bytes += note.size_bytes
        stream.ends.append((stream.wanted_bytes, note.token))
        self._read(stream, runner)

    def activity(self) -> int:
        # A receiver sleeps until a whole message is in, so ask the kernel what has come meanwhile.
        waiting = (stream for stream in self._streams.values() if stream.ends)
        return sum(stream.moved_bytes for stream in self._streams.values()) + sum(map(self._unread, waiting))

    def totals(self) -> list[FlowTotals]:
        found = []
        for stream in self._streams.values():
            info = stream.handle.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
            retransmits, packets, marks, reordered = _TCP_INFO.unpack(info.ljust(_TCP_INFO.size, b"\0"))
            delivered = 0 if stream.outgoing else stream.moved_bytes + self._unread(stream)
            found.append(FlowTotals(stream.flow, delivered, packets, retransmits, reordered, marks))
        return found

    @staticmethod
    def _unread(stream: Stream) -> int:
        return int(struct.unpack("i", fcntl.ioctl(stream.handle, termios.FIONREAD, bytes(4)))[0])

    def _write(self, stream: Stream) -> None:
        """A stream has new bytes to send, or new room for them."""
        self._write_up_to(stream, stream.wanted_bytes)

    @staticmethod
    def _write_up_to(stream: Stream, end_bytes: int) -> None:
        # A reset means that the far agent has died, which the run reports by itself.
        with suppress(BlockingIOError, ConnectionError):
            while left := end_bytes - stream.moved_bytes:
                stream.moved_bytes += stream.handle.send(_ZEROS[:left])

    def _read(self, stream: Stream, runner: Runner) -> None:
        with suppress(BlockingIOError, ConnectionError):
            while count := stream.handle.recv_into(self._discarded, 0, socket.MSG_TRUNC):
                stream.moved_bytes += count
        while stream.ends and stream.ends[0][0] <= stream.moved_bytes:
            token = stream.ends.popleft()[1]
            self._mail.post(self._job.flows[stream.flow].source, RECEIPT, token)
            runner.delivered(token)
        # Wake when the message is whole, not for each packet.
        missing = stream.ends[0][0] - stream.moved_bytes if stream.ends else _CHUNK_BYTES
        stream.handle.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, min(missing, _CHUNK_BYTES))
