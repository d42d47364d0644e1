"""An agent's end of its launcher's standard input and output. The process lives no longer than it."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

from testbed.live.agent.mail import Notice
from testbed.live.fabric import linux
from testbed.live.servers import protocol


class _Inbox:
    """A queue between threads, whose descriptor is readable while something waits."""

    def __init__(self) -> None:
        self.descriptor = os.eventfd(0, os.EFD_SEMAPHORE)
        self.waiting: deque[Any] = deque()

    def put(self, message: object) -> None:
        self.waiting.append(message)
        os.eventfd_write(self.descriptor, 1)

    def get(self) -> Any:
        os.eventfd_read(self.descriptor)
        return self.waiting.popleft()


class Channel:
    """Both `agent.host.Connection` and `agent.mail.Mail`. A thread reads, and answers pings itself."""

    def __init__(self) -> None:
        self.interface = ""  # whose counts go with each pong
        self._input, self._output = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)  # what a user's Python prints goes to the log
        self._orders, self._notices, self._sending = _Inbox(), _Inbox(), threading.Lock()
        # The alarm's default action ends the process, whatever its threads are waiting for.
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(protocol.ORPHAN_S)
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        try:
            for line in self._input:
                signal.alarm(protocol.ORPHAN_S)
                message = protocol.decode(line)
                if isinstance(message, protocol.Ping):
                    self._answer(message)
                else:
                    (self._notices if isinstance(message, Notice) else self._orders).put(message)
        except protocol.ProtocolError as error:
            print(f"{error}. Install the same version on every server.", file=sys.stderr, flush=True)
        finally:
            os._exit(0)

    def _answer(self, ping: protocol.Ping) -> None:
        clock_s, counts = time.monotonic(), linux.interface_counts()
        self.send(protocol.Pong(ping.sent_s, clock_s, counts.get(self.interface, linux.InterfaceCounts())))

    def fileno(self) -> int:
        return self._orders.descriptor

    def send(self, message: object) -> None:
        line = protocol.encode(message)
        try:
            with self._sending:
                self._output.write(line)
                self._output.flush()
        except OSError:
            os._exit(0)

    def recv(self) -> Any:
        return self._orders.get()

    def inbox(self, host: str) -> int:
        return self._notices.descriptor

    def post(self, host: str, kind: int, token: int, flow: int = 0, size_bytes: int = 0) -> None:
        self.send(protocol.Letter(host, Notice(kind, flow, size_bytes, token, time.monotonic())))

    def flush(self) -> bool:
        return True

    def collect(self, host: str) -> Iterator[Notice]:
        return (self._notices.get() for _ in range(len(self._notices.waiting)))
