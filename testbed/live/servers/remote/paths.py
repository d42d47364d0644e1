"""A server's part in trying its paths before a job: whom it hears, and how fast."""

from __future__ import annotations

import socket
import threading
import time
from collections.abc import Collection, Mapping
from contextlib import suppress

from testbed.base.errors import RunError
from testbed.job import Wire
from testbed.live.servers.protocol import Flood
from testbed.live.servers.remote.interface import Interface

PORT = 4792

_HEADER_BYTES = 42  # Ethernet, IPv4 and UDP
_IP_MTU_DISCOVER, _NEVER_FRAGMENT = 10, 2
_ROUND_S = 0.3
_TURN_S, _LEAST_TURN_BYTES, _MOST_TURN_BYTES = 0.002, 4096, 2**18
_WARM_UP = 0.3  # of a flood: slow start, and a shaper's saved-up burst


class Prober:
    """Datagrams as large as the job's frames."""

    def __init__(self, host: str, interface: Interface, addresses: Mapping[str, str], wire: Wire) -> None:
        self._addresses, self._payload = addresses, bytes(wire.frame_bytes - _HEADER_BYTES)
        self._hosts = {ip: name for name, ip in addresses.items()}
        self._heard: set[str] = set()
        self._socket = interface.tie(socket.socket(type=socket.SOCK_DGRAM))
        self._socket.setsockopt(socket.IPPROTO_IP, _IP_MTU_DISCOVER, _NEVER_FRAGMENT)
        try:
            self._socket.bind((interface.ip, PORT))
        except OSError as error:
            raise RunError(
                f"{host} cannot use UDP port {PORT}: {error.strerror}. Is another run using that address?"
            ) from None

    def round(self, peers: Collection[str]) -> tuple[str, ...]:
        """See `protocol.Probe`."""
        deadline_s = time.monotonic() + _ROUND_S
        for peer in peers:
            with suppress(OSError):  # as good as lost
                self._socket.sendto(self._payload, (self._addresses[peer], PORT))
        while not self._heard.issuperset(peers) and (left_s := deadline_s - time.monotonic()) > 0:
            self._socket.settimeout(left_s)
            with suppress(TimeoutError):
                if sender := self._hosts.get(self._socket.recvfrom(1)[1][0]):
                    self._heard.add(sender)
        return tuple(self._heard)

    def close(self) -> None:
        """Free the port."""
        self._socket.close()


def flood(sender: socket.socket, receiver: socket.socket, limits: Flood) -> float:
    """Send on one connection, and give the rate at which payload comes on the other."""
    start_s = time.monotonic()
    sending = threading.Thread(target=_send, args=(sender, limits, start_s))
    sending.start()
    discarded, total, arrivals = bytearray(_MOST_TURN_BYTES), 0, [(start_s, 0)]
    with suppress(OSError):
        while (left_s := start_s + limits.duration_s - time.monotonic()) > 0:
            receiver.settimeout(left_s)
            if not (count := receiver.recv_into(discarded, 0, socket.MSG_TRUNC)):
                break
            total += count
            arrivals.append((time.monotonic(), total))
    sending.join()
    end_s = arrivals[-1][0]
    warm_s, before = max(each for each in arrivals if each[0] <= start_s + _WARM_UP * (end_s - start_s))
    return 8 * (total - before) / (end_s - warm_s) if total else 0.0


def _send(sender: socket.socket, limits: Flood, start_s: float) -> None:
    turn_bytes = min(max(round(limits.most_bps / 8 * _TURN_S), _LEAST_TURN_BYTES), _MOST_TURN_BYTES)
    zeros, sent = memoryview(bytes(turn_bytes - turn_bytes % _LEAST_TURN_BYTES)), 0
    with suppress(OSError):
        while sent < limits.most_bytes and (due_s := 8 * sent / limits.most_bps) < limits.duration_s:
            if (early_s := start_s + due_s - time.monotonic()) > 0:
                time.sleep(early_s)
            if (left_s := start_s + limits.duration_s - time.monotonic()) <= 0:
                return
            sender.settimeout(left_s)
            sent += sender.send(zeros[: limits.most_bytes - sent])
