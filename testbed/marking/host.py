"""The checker's end of a submission's Python: starts it, asks it, and takes only plain data from it."""

from __future__ import annotations

import json
import pickle
import socket
import subprocess
import threading
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from testbed.base.errors import RunError
from testbed.marking import isolation
from testbed.marking.isolation import Limits

RELAYED: ContextVar[tuple[Guest, list[str]]] = ContextVar("relayed")  # for relay_cc.py: whom, and which hooks

_MOST_REPLY_BYTES = 2**20
_PRINTED_BYTES = 2**14  # of the start of its output, and again of the end
_ENVIRONMENT = {"PYTHONHASHSEED": "0", "PYTHONUNBUFFERED": "1", "MPLBACKEND": "agg"}


class Guest:
    """A Python file in a new interpreter, whose memory has never held a case or a seed."""

    def __init__(self, path: Path, root: Path, limits: Limits) -> None:
        self._path, self._limits = path, limits
        self._failure = ""
        self._head = self._tail = b""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self._process = subprocess.Popen(
                [*isolation.python("testbed.marking.guest"), str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                env={**isolation.environment("/tmp" if limits.isolated else root), **_ENVIRONMENT},
            )
            ours.settimeout(limits.call_s)
            self._channel = ours.makefile("rwb")
        self._reader = threading.Thread(target=self._read_output, daemon=True)
        self._reader.start()
        pickle.dump((path, root, limits), self._channel)

    def _read_output(self) -> None:
        assert self._process.stdout
        with self._process.stdout as output:
            self._head = output.read(_PRINTED_BYTES)
            while piece := output.read(_PRINTED_BYTES):
                self._tail = (self._tail + piece)[-_PRINTED_BYTES:]

    def ask(self, *request: object) -> Any:
        """The reply to one of the requests in `guest`. Raises RunError if there is none."""
        if not self._failure:
            try:
                pickle.dump(request, self._channel)
                self._channel.flush()
                if not (line := self._channel.readline(_MOST_REPLY_BYTES)):
                    raise ConnectionError
                match json.loads(line):
                    case {"value": value}:
                        return value
                    case {"error": str(reason)}:
                        raise RunError(reason)
                raise ValueError(line)
            except TimeoutError:
                self._failure = isolation.ending(None)
            except ConnectionError:
                self._failure = isolation.ending(self._exit_code())
            except (ValueError, RecursionError):
                self._failure = "gave a reply that cannot be read, or is over 1 MiB."
        raise RunError(self._failure, self._path)

    def _exit_code(self) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(self._limits.call_s)
        return self._process.returncode

    def close(self) -> str:
        """End it, and give the start and the end of what it printed."""
        with suppress(OSError):
            self._channel.close()
        self._process.kill()
        self._process.wait()
        self._reader.join(1)
        gap = b"\n...\n" * (len(self._tail) == _PRINTED_BYTES)
        return (self._head + gap + self._tail).decode(errors="replace")
