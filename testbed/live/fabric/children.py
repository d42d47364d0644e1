"""The processes of a fabric: each has a log, and is ended by its own id."""

from __future__ import annotations

import fcntl
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from testbed.base.errors import RunError

_ENTRY = (
    "import sys; from multiprocessing.connection import Connection; channel = Connection(int(sys.argv[1])); "
    "sys.path[:] = channel.recv(); channel.recv()(channel)"
)


class Child:
    """A process in a session of its own, so that Ctrl-C reaches only the process that manages it."""

    def __init__(
        self,
        title: str,
        command: Sequence[str],
        log: Path | None,
        descriptors: Sequence[int] = (),
        piped: bool = False,
    ) -> None:
        """Without a `log`, the output is kept only for `check`. If `piped`, that is only standard error."""
        self.title = title
        try:
            if log:
                log.parent.mkdir(exist_ok=True)
            self._output = log.open("a+b") if log else tempfile.TemporaryFile()  # noqa: SIM115 (see `close`)
            fcntl.fcntl(self._output, fcntl.F_SETFL, os.O_APPEND)  # so that it can be cut as it grows
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE if piped else subprocess.DEVNULL,
                stdout=subprocess.PIPE if piped else self._output,
                stderr=self._output,
                pass_fds=descriptors,
                start_new_session=True,
            )
        except OSError as error:
            raise RunError(f"{title} could not be started: {error}.") from None
        self.pid, self.stdin, self.stdout = self._process.pid, self._process.stdin, self._process.stdout
        self._taken_bytes = 0

    @property
    def has_left(self) -> bool:
        """Whether the process has ended of its own accord, with status 0."""
        return self._process.poll() == 0

    def check(self, wait_s: float = 0.0) -> None:
        """Raise if the process has ended, with the end of its output."""
        with suppress(subprocess.TimeoutExpired):
            status = self._process.wait(wait_s)
            how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
            self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - 1000))
            last_lines = self._output.read().decode(errors="replace").splitlines()[-5:]
            raise RunError("\n  ".join([f"{self.title} {how}.", *last_lines]))

    def cut_output(self, kept_bytes: int) -> None:
        """Keep only the start of the output that has not been taken."""
        if os.fstat(self._output.fileno()).st_size > self._taken_bytes + kept_bytes:
            os.ftruncate(self._output.fileno(), self._taken_bytes + kept_bytes)

    def take_output(self, kept_bytes: int) -> str:
        """The start of the output since the last call."""
        self.cut_output(kept_bytes)
        output = os.pread(self._output.fileno(), kept_bytes, self._taken_bytes)
        self._taken_bytes += len(output)
        return output.decode(errors="replace")

    def close(self) -> None:
        """End the process, and those that it started."""
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self._process.wait()
        self._output.close()


def start_python(
    title: str, serve: Callable[[Connection], None], log: Path | None, descriptors: Sequence[int] = ()
) -> tuple[Child, Connection]:
    """Run the picklable `serve` in a fresh interpreter, with a connection to us."""
    ours, theirs = socket.socketpair()
    with theirs:
        command = [sys.executable, "-c", _ENTRY, str(theirs.fileno()), title]
        child = Child(title, command, log, [theirs.fileno(), *descriptors])
    connection = Connection(ours.detach())
    connection.send(sys.path)
    connection.send(serve)
    return child, connection
