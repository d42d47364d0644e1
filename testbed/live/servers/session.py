"""One launcher, and the supervisor's end of its channel."""

from __future__ import annotations

import queue
import shlex
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from testbed.base.errors import RunError, quote
from testbed.base.version import VERSION
from testbed.live.agent.messages import Lost
from testbed.live.fabric.children import Child
from testbed.live.fabric.linux import InterfaceCounts
from testbed.live.servers import protocol
from testbed.live.servers.clock import Clock
from testbed.topology.servers import Server

SILENCE_S = 8.0  # longer than an agent outlives its channel, so that one that is given up has ended
_LAST_WORDS_S = 0.5

# Every version of the testbed can say which it is.
_ENTRY = (
    f"import testbed; print('\\n{protocol.GREETING}', testbed.__version__, flush=True); "
    "from testbed.live.servers.remote.main import main; main()"
)


def _script(python: str) -> bytes:
    """ssh hands its words to a shell, and others do not. So the only word is `sh`, and this is its input."""
    program = "~/" + shlex.quote(python[2:]) if python.startswith("~/") else shlex.quote(python)
    return f"exec {program} -B -c {shlex.quote(_ENTRY)}\n".encode(errors="surrogateescape")


class Session:
    """Threads read and write, so no server holds up another. `take` gets each message, then a `Lost`."""

    def __init__(
        self, launcher: Sequence[str], server: Server, log: Path | None, take: Callable[[object], None]
    ) -> None:
        self.clock, self.counts = Clock(), InterfaceCounts()
        self.answered_s = 0.0  # when the latest ping that was answered went out
        self._heard_s, self._greeted, self._take = time.monotonic(), False, take
        self._python = server.python or sys.executable
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        command = [*launcher, server.login, "sh"]
        self._child = Child(f"`{shlex.join(command[:-1])}`", command, log, piped=True)
        self._greeting = threading.Event()
        self._reader = threading.Thread(target=self._read, args=[self._child.stdout], daemon=True)
        self._reader.start()
        threading.Thread(target=self._write, args=[self._child.stdin], daemon=True).start()

    def send(self, message: object) -> None:
        """Without waiting."""
        self._outbox.put(protocol.encode(message))

    def ping(self) -> None:
        """Now, beside the regular ones."""
        self._outbox.put(b"")

    def loss(self) -> Lost | None:
        """Why no more is to be expected, though the channel may be open."""
        if self._ending(0.0):
            self._reader.join(_LAST_WORDS_S)
            return self._ended()
        if time.monotonic() < self._heard_s + SILENCE_S:
            return None
        if self._greeted:
            return Lost(f"has not answered for {SILENCE_S:g} s")
        advice = "Is the server reachable, with no prompt for a password or a key?"
        return Lost("did not start", f"{self._child.title} gave no answer in {SILENCE_S:g} s. {advice}")

    def hang_up(self) -> None:
        """The agent ends when its input does."""
        self._outbox.put(None)
        self._greeting.set()

    def close(self, wait_s: float) -> None:
        """Give an agent that has started the time to end, and then end the launcher."""
        self._ending(wait_s if self._greeted and not self.loss() else 0.0)
        self._child.close()

    def _ending(self, wait_s: float) -> str:
        with suppress(ValueError):  # closed meanwhile
            try:
                self._child.check(wait_s)
            except RunError as error:
                return str(error)
        return ""

    def _ended(self) -> Lost:
        ending = self._ending(_LAST_WORDS_S)
        if self.answered_s:
            return Lost("died", ending)
        if self._greeted:
            return Lost("did not start", f"{ending}\n  Has it another version of the testbed?".strip())
        advice = (
            f"That command must run a shell on the server with no prompt, and {self._python} must have the "
            "testbed there. The key `python` in the servers' file names another."
        )
        return Lost("did not start", f"{ending}\n  {advice}".strip())

    def _write(self, pipe: IO[bytes]) -> None:
        with suppress(OSError), pipe:
            pipe.write(_script(self._python))
            pipe.flush()
            self._greeting.wait()  # or the shell might read what is meant for the agent
            ping_s = 0.0
            while self._greeted:
                line: bytes | None = b""
                with suppress(queue.Empty):
                    line = self._outbox.get(timeout=max(0.0, ping_s - time.monotonic()))
                if line is None:
                    return
                pipe.write(line)
                if not line or time.monotonic() >= ping_s:
                    pipe.write(protocol.encode(protocol.Ping(time.monotonic())))
                    ping_s = time.monotonic() + protocol.PING_S
                pipe.flush()

    def _read(self, pipe: IO[bytes]) -> None:
        with pipe:
            greetings = (line.split()[1:] for line in pipe if line.startswith(protocol.GREETING.encode()))
            version = b" ".join(next(greetings, [])).decode(errors="replace")
            if version and version != VERSION:
                how = f"is version {quote(version)} of the testbed, and this is {VERSION}"
                return self._take(Lost(how, "Install the same version on every server."))
            self._heard_s, self._greeted = time.monotonic(), bool(version)
            self._greeting.set()
            try:
                for line in pipe:
                    self._heard_s = time.monotonic()
                    if line.endswith(b"\n"):
                        self._hear(protocol.decode(line))
            except protocol.ProtocolError as error:
                return self._take(Lost("was not understood", f"{error}. Has it another version?"))
        self._take(self._ended())

    def _hear(self, message: object) -> None:
        if isinstance(message, protocol.Pong):
            self.clock.add(message.sent_s, message.clock_s, self._heard_s)
            self.counts, self.answered_s = message.counts, message.sent_s
        else:
            self._take(message)
