"""Runs work in private network, PID and mount namespaces that end with the caller, however it ends."""

from __future__ import annotations

import os
import secrets
import shutil
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from testbed.base import interrupts
from testbed.base.errors import InputError, RunError
from testbed.base.inputs import PACKAGE
from testbed.live.fabric.init import Caller, Outside, peer_of

T = TypeVar("T")

_ENTRY = (
    "import sys; sys.path.insert(0, sys.argv[1]); "
    "from testbed.live.fabric.init import main; main(*sys.argv[2:])"
)
_SYSTEM_FOLDERS = ("/usr/local/sbin", "/usr/sbin", "/sbin", "/usr/bin", "/bin")
_GRACE_S = 10.0  # for interrupted work to save what it has


class _RefusedError(Exception):
    """The kernel or sudo would not give us the namespaces."""


def search_path() -> str:
    """PATH with the system's folders, where `tc` is and which an ordinary user's may lack."""
    return os.pathsep.join([os.environ.get("PATH", ""), *_SYSTEM_FOLDERS])


def call(
    work: Callable[[Outside], T],
    on_message: Callable[[Any], None] = lambda message: None,
    *,
    ports: Sequence[int] = (),
    terminal: bool = False,
) -> T:
    """Return what the picklable `work` returns in new namespaces, or raise what it raises.

    `ports` are opened on the machine's loopback for it. With `terminal` it may read standard input.
    """
    environment = {"GRPC_VERBOSITY": "ERROR", **os.environ, "PATH": search_path()}
    caller = Caller(os.getuid(), os.getgid(), os.getgroups(), environment, sys.path, tuple(ports))
    prefixes: list[list[str]] = [[]]
    if caller.uid and shutil.which("sudo"):
        prefixes.append(["sudo", "-p", "The fabric needs network namespaces. Password for %u: "])
        prefixes[-1] += [] if os.isatty(0) else ["-n"]
    reasons = []
    for prefix in prefixes:
        try:
            with _entered(prefix, caller, terminal) as connection:
                connection.send(work)
                return _converse(connection, on_message)
        except _RefusedError as refusal:
            reasons.append(str(refusal))
    raise InputError(
        f"this machine does not let the fabric make its namespaces ({'; '.join(reasons)}). Run as root, "
        "allow user namespaces or sudo, give a container --privileged, or use --clock virtual."
    )


@contextmanager
def _entered(prefix: list[str], caller: Caller, terminal: bool) -> Iterator[Connection]:
    # sudo closes inherited descriptors, so the two sides meet at an abstract address, which leaves no file.
    address = f"testbed-{secrets.token_hex(16)}"
    python = [sys.executable, "-B"] if prefix else [sys.executable]
    package_parent = str(PACKAGE.parent)
    command = [*prefix, *python, "-c", _ENTRY, package_parent, address, str(os.getpid())]
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("\0" + address)
        listener.listen()
        with nullcontext() if prefix else interrupts.held_back():  # sudo's prompt must take Ctrl-C
            process = subprocess.Popen(command, stdin=None if terminal else subprocess.DEVNULL)
        connection = _accept(listener, process)
    try:
        with connection:
            connection.send(caller)
            kind, reason = _receive(connection)
            if kind == "refused":
                raise _RefusedError(reason)
            yield connection
    finally:
        process.wait()


def _accept(listener: socket.socket, process: subprocess.Popen[bytes]) -> Connection:
    listener.settimeout(0.1)
    while process.poll() is None:
        with suppress(TimeoutError), listener.accept()[0] as channel:
            if peer_of(channel)[1] in (0, os.getuid()):
                return Connection(channel.detach())
    raise _RefusedError(f"the command that makes them ended with status {process.returncode}")


def _receive(connection: Connection) -> tuple[str, Any]:
    try:
        return connection.recv()
    except (EOFError, OSError):
        raise RunError("the fabric's own process was killed. The machine may be out of memory.") from None


def _converse(connection: Connection, on_message: Callable[[Any], None]) -> Any:
    try:
        while (received := _receive(connection))[0] == "message":
            on_message(received[1])
    except BaseException:
        with suppress(Exception):
            os.write(connection.fileno(), b"!")
            while connection.poll(_GRACE_S) and connection.recv()[0] == "message":
                pass
        raise
    if received[0] == "raised":
        raise received[1]
    return received[1]
