"""Lets the fabric's owner, and root, reach its switches from the machine's loopback."""

from __future__ import annotations

import os
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress

_SOCK_DIAG, _BY_FAMILY, _REQUEST = 4, 20, 1
_ESTABLISHED = 1


class Guard:
    """Asks the kernel whose socket is at the other end of a connection; see sock_diag(7).

    Make it before leaving the machine's namespaces, whose sockets and user ids it then goes on seeing.
    """

    def __init__(self, owner: int) -> None:
        self._users = {0, owner}
        self._kernel = socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _SOCK_DIAG)
        self._lock = threading.Lock()

    def admits(self, connection: socket.socket) -> bool:
        """Whether a connection on loopback comes from the owner or from root."""
        (peer_ip, peer_port), (ip, port) = connection.getpeername(), connection.getsockname()
        ends = struct.pack("!HH16s16s", peer_port, port, socket.inet_aton(peer_ip), socket.inet_aton(ip))
        any_cookie = struct.pack("=Iq", 0, -1)
        question = struct.pack("=BBxxi", socket.AF_INET, socket.IPPROTO_TCP, -1) + ends + any_cookie
        with self._lock:
            self._kernel.send(
                struct.pack("=IHHII", 16 + len(question), _BY_FAMILY, _REQUEST, 0, 0) + question
            )
            answer = self._kernel.recv(os.sysconf("SC_PAGE_SIZE"))
        if struct.unpack_from("=H", answer, 4)[0] != _BY_FAMILY:
            return False
        state, user, inode = struct.unpack_from("=xB62xII", answer, 16)
        # A socket that has been closed belongs to nobody, and reads as root's.
        return state == _ESTABLISHED and inode != 0 and user in self._users


def open_to(listener: socket.socket, guard: Guard, address: Callable[[], str]) -> str:
    """Pass a listener's connections on to `address()`, for as long as this process lives. Returns its own."""
    threading.Thread(target=_admit, args=(listener, guard, address), daemon=True).start()
    return "{}:{}".format(*listener.getsockname())


def _admit(listener: socket.socket, guard: Guard, address: Callable[[], str]) -> None:
    while True:
        outer = listener.accept()[0]
        with suppress(OSError):
            if guard.admits(outer):
                threading.Thread(target=_join, args=(outer, address), daemon=True).start()
                continue
        outer.close()


def _join(outer: socket.socket, address: Callable[[], str]) -> None:
    host, _, port = address().rpartition(":")
    with suppress(OSError), outer, socket.create_connection((host, int(port))) as inner:
        replies = threading.Thread(target=_copy, args=(inner, outer), daemon=True)
        replies.start()
        _copy(outer, inner)
        replies.join()


def _copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
