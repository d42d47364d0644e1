"""The wall clock: a network behind packet sockets, and the driver of the embedded switches."""

from __future__ import annotations

import contextlib
import fcntl
import math
import mmap
import os
import socket
import struct
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from testbed.base.errors import RunError
from testbed.engine.core.build import ffi
from testbed.engine.net.network import PacketNetwork

_SWITCH_TICK_NS = 400_000
_RING_FRAMES = 2048  # 70 ms at 1 Gbit/s
_HEADERS_BYTES = 512  # all that a host reads of a frame, unless it checks sums
_ALL_RINGS_BYTES = 512 * 2**20

# From linux/if_packet.h, linux/if_ether.h and linux/sockios.h.
_SOL_PACKET, _ETH_P_ALL, _TPACKET_V2, _SIOCGIFMTU = 263, 3, 1, 0x8921
_RX_RING, _STATISTICS, _VERSION, _VNET_HDR, _QDISC_BYPASS, _IGNORE_OUTGOING = 5, 6, 10, 15, 20, 23


class DriverHealth(NamedTuple):
    """How well a driver has kept up. Lateness is from when a frame was due out to when it went."""

    frames: int
    lateness_sum_s: float
    socket_drops: int  # frames that a full ring or a failed send lost
    oversize_drops: int  # frames larger than an interface's MTU


class _Outlet:
    """A packet socket on one interface, with a receive ring that the C loop reads without system calls."""

    def __init__(self, interface: str, most_bytes: int, headers_only: bool) -> None:
        self.socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
        self._drops = 0
        request = struct.pack("16si20x", interface.encode(), 0)
        mtu = struct.unpack_from("i", fcntl.ioctl(self.socket, _SIOCGIFMTU, request), 16)[0]
        # A slot holds the kernel's header too. Sixteen of them fill whole pages, so they lie end to end.
        unit = mmap.PAGESIZE // 16
        self.frame_bytes = math.ceil(((_HEADERS_BYTES if headers_only else mtu) + 128) / unit) * unit
        blocks = max(8, min(_RING_FRAMES, most_bytes // self.frame_bytes) // 16)
        self.frame_count = 16 * blocks
        for name, value in (_VERSION, _TPACKET_V2), (_VNET_HDR, 1), (_QDISC_BYPASS, 1), (_IGNORE_OUTGOING, 1):
            self.socket.setsockopt(_SOL_PACKET, name, value)
        layout = struct.pack("4I", 16 * self.frame_bytes, blocks, self.frame_bytes, self.frame_count)
        self.socket.setsockopt(_SOL_PACKET, _RX_RING, layout)
        self.ring = mmap.mmap(self.socket.fileno(), self.frame_bytes * self.frame_count)
        self.socket.bind((interface, _ETH_P_ALL))

    def drops(self) -> int:
        """The frames that found the ring full. The kernel forgets them once it has told us."""
        self._drops += struct.unpack("2I", self.socket.getsockopt(_SOL_PACKET, _STATISTICS, 8))[1]
        return self._drops

    def close(self) -> None:
        """Release the ring and the socket."""
        self.ring.close()
        self.socket.close()


class WallLoop:
    """wall.c, with an interface for each of some outside ends. The network's time starts now."""

    def __init__(
        self,
        network: PacketNetwork,
        interfaces: Mapping[tuple[str, int], str],
        tick_ns: int,
        headers_only: bool = False,
    ) -> None:
        self.core = network.core
        origin_ns = time.monotonic_ns()
        self.origin_s = origin_ns / 1e9
        self.address = self.core.wall_new(network.address, origin_ns, tick_ns)
        self._outlets: list[_Outlet] = []
        most_bytes = _ALL_RINGS_BYTES // max(1, len(interfaces))
        for end, interface in interfaces.items():
            index = network.port_index[end]
            try:
                outlet = _Outlet(interface, most_bytes, headers_only)
            except OSError as error:
                raise RunError(f"cannot open a packet socket on {interface}: {error.strerror}.") from None
            self._outlets.append(outlet)
            ring = ffi().cast("void *", ffi().from_buffer(outlet.ring))
            layout = ring, outlet.frame_bytes, outlet.frame_count
            self.core.wall_add_outlet(self.address, index, outlet.socket.fileno(), *layout)

    def run(self, until_s: float, wake_fds: Sequence[int]) -> None:
        """See wall_run."""
        until_ns = math.ceil(min(max(until_s, 0.0), 1e10) * 1e9)
        self.core.wall_run(self.address, until_ns, list(wake_fds), len(wake_fds))

    def health(self) -> DriverHealth:
        """The counts so far."""
        counts = self.core.wall_counts(self.address)
        drops = counts.send_drops + sum(outlet.drops() for outlet in self._outlets)
        return DriverHealth(counts.frames, counts.lateness_sum_ns / 1e9, drops, counts.oversize)

    def __enter__(self) -> None:
        """Hold the packet thread between two passes. The thread that holds it can enter again."""
        self.core.wall_lock(self.address)

    def __exit__(self, *exception: object) -> None:
        self.core.wall_unlock(self.address)

    def close(self) -> None:
        """Release everything but the network."""
        self.core.wall_free(self.address)
        for outlet in self._outlets:
            outlet.close()


class SwitchDriver:
    """Runs a network of switches in a thread of its own, with each host's port behind an interface.

    While it runs, the network's and the switches' methods may be called from any thread. Call the network's
    `flush_captures` and `take_output` now and then.
    """

    def __init__(self, network: PacketNetwork, interfaces: Mapping[tuple[str, int], str]) -> None:
        self._network = network
        self._loop = WallLoop(network, interfaces, _SWITCH_TICK_NS)
        self.origin_s = self._loop.origin_s  # time 0 of the network, on the monotonic clock
        self._stop_fd = os.eventfd(0)
        self._thread = threading.Thread(target=self._serve, name="packets", daemon=True)
        self._stopping = False
        self._set_lock(self._loop)

    def _set_lock(self, lock: AbstractContextManager[Any]) -> None:
        self._network.lock = lock
        for switch in self._network.switches.values():
            switch.lock = lock

    def _serve(self) -> None:
        while not self._stopping:
            self._loop.run(math.inf, [self._stop_fd])

    def start(self) -> None:
        """Begin forwarding."""
        self._thread.start()

    def health(self) -> DriverHealth:
        """Loss and lateness so far."""
        with self._network.lock:
            return self._loop.health()

    def stop(self) -> None:
        """End the thread and close the sockets. No other thread may be using the network."""
        self._stopping = True
        os.eventfd_write(self._stop_fd, 1)
        if self._thread.is_alive():
            self._thread.join()
        self._set_lock(contextlib.nullcontext())
        self._loop.close()
        os.close(self._stop_fd)
