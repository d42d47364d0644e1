"""Notes between agents: off the fabric, and in order from each sender."""

from __future__ import annotations

import os
import struct
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple, Protocol

SIGNAL, ANNOUNCEMENT, RECEIPT = range(3)

_LAYOUT = struct.Struct("IIqqd")  # far below PIPE_BUF, so writes never interleave


class Notice(NamedTuple):
    """A runner's signal; or word that a message has been sent, or has arrived."""

    kind: int
    flow: int
    size_bytes: int
    token: int
    sent_s: float


class Mail(Protocol):
    """How notes travel. `sent_s` is on the clock of the agent that collects them."""

    def inbox(self, host: str) -> int:
        """The descriptor that is readable when a host has notes."""

    def post(self, host: str, kind: int, token: int, flow: int = 0, size_bytes: int = 0) -> None:
        """Send a note, without waiting for its receiver: two that waited for each other would never go on."""

    def flush(self) -> bool:
        """Send what was held back, and say whether all is sent."""

    def collect(self, host: str) -> Iterator[Notice]:
        """Some of the notes in a readable inbox."""


class PipeMail:
    """Made once, before the agents fork, so that each can write to all."""

    def __init__(self, hosts: Iterable[str]) -> None:
        self._pipes = {host: os.pipe2(os.O_NONBLOCK) for host in hosts}
        self._unsent: deque[tuple[int, bytes]] = deque()

    def inbox(self, host: str) -> int:
        return self._pipes[host][0]

    def post(self, host: str, kind: int, token: int, flow: int = 0, size_bytes: int = 0) -> None:
        self._unsent.append(
            (self._pipes[host][1], _LAYOUT.pack(kind, flow, size_bytes, token, time.monotonic()))
        )
        self.flush()

    def flush(self) -> bool:
        with suppress(BlockingIOError):
            while self._unsent:
                os.write(*self._unsent[0])
                self._unsent.popleft()
        return not self._unsent

    def collect(self, host: str) -> Iterator[Notice]:
        return map(Notice._make, _LAYOUT.iter_unpack(os.read(self.inbox(host), 1024 * _LAYOUT.size)))
