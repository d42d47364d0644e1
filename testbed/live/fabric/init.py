"""The inside of a sandbox: makes the namespaces, is their first process, and starts the work in them.

When the first process of a PID namespace ends, the kernel ends all the others, and the links go with them.
"""

from __future__ import annotations

import os
import pickle
import resource
import select
import signal
import socket
import struct
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

from testbed.base import interrupts
from testbed.base.errors import Error, RunError
from testbed.live.fabric import linux
from testbed.live.fabric.forwarding import Guard

MACHINE_PROCESSES = "/proc/1/cwd"  # the first process keeps the machine's own /proc as its folder

_KINDS = linux.NEW_NETWORK | linux.NEW_PID | linux.NEW_MOUNT


@dataclass(frozen=True)
class Caller:
    """Who asked for the sandbox. sudo would otherwise hide all of this."""

    uid: int
    gid: int
    groups: list[int]
    environment: dict[str, str]
    import_path: list[str]
    ports: tuple[int, ...]  # to listen on, on the machine's loopback; 0 or a taken port means any


@dataclass(frozen=True)
class Outside:
    """What work in a sandbox can reach of the machine's own namespaces."""

    listeners: list[socket.socket]
    guard: Guard
    _connection: Connection

    def tell(self, message: object) -> None:
        """Hand a message to the caller."""
        self._connection.send(("message", message))


def peer_of(channel: socket.socket) -> tuple[int, int]:
    """The process and the user at the other end of a Unix socket."""
    pid, uid, _ = struct.unpack("iII", channel.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return pid, uid


def main(address: str, caller_pid: str) -> NoReturn:
    """Connect to the caller, enter new namespaces, and wait for their first process."""
    interrupts.ignore()
    channel = socket.socket(socket.AF_UNIX)
    try:
        channel.connect("\0" + address)
        if peer_of(channel)[0] != int(caller_pid):
            os._exit(1)
        connection = Connection(channel.detach())
        caller: Caller = connection.recv()
    except (OSError, EOFError):
        os._exit(1)
    outside = Outside([_listen(port) for port in caller.ports], Guard(caller.uid), connection)
    try:
        _unshare()
        if first := os.fork():
            connection.close()
            os.waitpid(first, 0)
            os._exit(0)
        machine_processes = os.open("/proc", os.O_RDONLY)
        linux.mount_own_processes()
        if caller.uid and os.environ.get("SUDO_UID") == str(caller.uid):
            linux.become(caller.uid, caller.gid, caller.groups)
        linux.new_network()  # AppArmor may allow a user namespace, and then nothing in it
    except OSError as error:
        connection.send(("refused", error.strerror))
        os._exit(1)
    linux.die_with_parent(signal.SIGKILL)
    os.environ.clear()
    os.environ.update(caller.environment)
    sys.path[:] = caller.import_path
    _supervise(outside, connection, machine_processes)


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError:
        return socket.create_server(("127.0.0.1", 0))


def _unshare() -> None:
    try:
        linux.unshare(_KINDS)
    except PermissionError:
        uid, gid = os.getuid(), os.getgid()
        linux.unshare(_KINDS | linux.NEW_USER)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"0 {uid} 1")
        Path("/proc/self/gid_map").write_text(f"0 {gid} 1")


def _supervise(outside: Outside, connection: Connection, folder: int) -> NoReturn:
    """Last as long as both the work and the caller do. A byte from the caller asks the work to stop."""
    try:
        connection.send(("entered", None))
        work = connection.recv_bytes()
    except (OSError, EOFError):
        os._exit(1)
    caller, (alive, held) = connection.fileno(), os.pipe()
    if not (worker := os.fork()):
        _work(work, outside, connection)
    os.close(held)
    os.fchdir(folder)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel reaps the orphans
    try:
        while alive not in select.select([alive, caller], [], [])[0] and os.read(caller, 1):
            os.kill(worker, signal.SIGTERM)
    finally:
        os._exit(0)


def _interrupt_once(*_: object) -> None:
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: None)
    raise KeyboardInterrupt


def _work(pickled: bytes, outside: Outside, connection: Connection) -> NoReturn:
    ending: tuple[str, Any]
    try:
        interrupts.repeat_lost()
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, _interrupt_once)
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        work: Callable[[Outside], object] = pickle.loads(pickled)
        ending = "returned", work(outside)
    except (Error, KeyboardInterrupt) as error:
        ending = "raised", error
    except OSError as error:  # a full disk, or a limit of the machine
        place = f"{error.filename}: " if error.filename else ""
        ending = "raised", RunError(f"{place}{error.strerror or error}.")
    except BaseException:
        ending = "raised", RuntimeError(f"in the fabric's namespaces:\n{traceback.format_exc()}")
    try:
        sys.stdout.flush()
        connection.send(ending)
    finally:
        os._exit(0)
