"""Opens flows as TCP connections, each from its seeded port."""

from __future__ import annotations

import socket
import struct
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress

from testbed.base.errors import RunError
from testbed.job import Flow

_RESET_ON_CLOSE = struct.pack("ii", 1, 0)  # so that nothing is sent afterwards, and the ports are free


def new_socket() -> socket.socket:
    """A socket for either end."""
    handle = socket.socket()
    handle.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    handle.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
    handle.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # The machine's default may be BBR, which ignores ECN. Every kernel has Reno.
    for algorithm in b"reno", b"cubic":
        with suppress(OSError):
            handle.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, algorithm)
    return handle


class Connections:
    """The ends that some hosts have of `flows`. They listen from the start, until `stop_listening`."""

    def __init__(
        self,
        addresses: Mapping[str, str],
        flows: Sequence[Flow],
        port: int,
        hosts: Collection[str],
        socket_on: Callable[[str], socket.socket],
    ) -> None:
        self._addresses, self._flows, self._port, self._socket_on = addresses, flows, port, socket_on
        self._ends: dict[str, dict[int, socket.socket]] = {host: {} for host in hosts}
        self._listeners = {}
        for host in self._ends.keys() & {flow.destination for flow in flows}:
            self._listeners[host] = self._bound(host, port, "Is another run using that address?")
            self._listeners[host].listen(socket.SOMAXCONN)

    def open(self, indices: Iterable[int], timeout_s: float, advice: str) -> None:
        """Connect these flows. Those who hold their other ends must be doing the same."""
        awaited: dict[str, dict[tuple[str, int], int]] = {}
        for index in indices:
            flow = self._flows[index]
            if flow.source in self._ends:
                sender = self._bound(flow.source, flow.source_port, "Another --seed picks other ports.")
                sender.setblocking(False)
                sender.connect_ex((self._addresses[flow.destination], self._port))
                self._ends[flow.source][index] = sender
            if flow.destination in self._ends:
                origin = self._addresses[flow.source], flow.source_port
                awaited.setdefault(flow.destination, {})[origin] = index
        for host, origins in awaited.items():
            self._accept(host, origins, timeout_s)
            if origins:
                source = self._flows[min(origins.values())].source
                raise RunError(f"{source} cannot open a TCP connection to {host}. {advice}")

    def stop_listening(self) -> None:
        """Every flow is open."""
        for listener in self._listeners.values():
            listener.close()

    def keep(self, host: str) -> dict[int, socket.socket]:
        """One host's ends, by flow. The others' are closed."""
        for other in self._ends.keys() - {host}:
            for handle in self._ends.pop(other).values():
                handle.close()
        return self._ends[host]

    def _bound(self, host: str, port: int, advice: str) -> socket.socket:
        handle = self._socket_on(host)
        try:
            handle.bind((self._addresses[host], port))
        except OSError as error:
            raise RunError(f"{host} cannot use TCP port {port}: {error.strerror}. {advice}") from None
        return handle

    def _accept(self, host: str, origins: dict[tuple[str, int], int], timeout_s: float) -> None:
        """Take out of `origins` those that arrive. A stranger is turned away."""
        listener, deadline_s = self._listeners[host], time.monotonic() + timeout_s
        while origins and (left_s := deadline_s - time.monotonic()) > 0:
            listener.settimeout(left_s)
            with suppress(TimeoutError):
                receiver, origin = listener.accept()
                if origin in origins:
                    self._ends[host][origins.pop(origin)] = receiver
                    deadline_s = time.monotonic() + timeout_s
                else:
                    receiver.close()
