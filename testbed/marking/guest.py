"""The process of a submission's Python. Nothing in it is trusted: all that it can do is to reply."""

from __future__ import annotations

import faulthandler
import json
import math
import numbers
import pickle
import random
import signal
import socket
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

import testbed
from testbed.base import usercode
from testbed.base.errors import InputError, quote
from testbed.engine.cc.base import CongestionControl, hooks_of
from testbed.engine.cc.user_class import load_classes
from testbed.marking import isolation

_HINTS = {EOFError: "it asks for input, and marking gives none", MemoryError: "it ran out of memory"}


class _Answer:
    """Its methods are the requests."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._module: ModuleType | None = None
        self._flows: dict[int, CongestionControl] = {}

    def call(self, name: str, *arguments: object) -> object:
        self._module = self._module or usercode.load(self._path, "answer")
        if not callable(function := getattr(self._module, name, None)):
            raise InputError(f"has no function {quote(name)}. Keep the name that start/ has.")
        return function(*arguments)

    def load_control(self) -> list[str]:
        """Afresh, as for any run. Gives the hooks that it has."""
        self._control, receiver = load_classes(str(self._path), ())
        if receiver:
            raise InputError("has a Receiver, and this lab is about the sender.")
        self._flows.clear()
        hooks = hooks_of(CongestionControl)
        return [
            name for name in hooks if getattr(self._control, name) is not getattr(CongestionControl, name)
        ]

    def hook(self, flow: int, name: str, facts: dict[str, Any], *arguments: object) -> list[object]:
        if name == "on_start":
            control = self._flows[flow] = self._control.__new__(self._control)
            usual: dict[str, Any] = {
                "rate_bps": facts["line_rate_bps"],
                "window_bytes": math.inf,
                "timer_s": None,
            }
            usual["header"] = {}
            for key, value in usual.items():
                setattr(control, key, getattr(control, key, value))
        control = self._flows[flow]
        for key, value in facts.items():
            setattr(control, key, value)
        if name == "on_start":
            control.__init__()  # type: ignore[misc]
        getattr(control, name)(*arguments)
        path = getattr(arguments[0], "path", 0) if arguments else 0
        return [control.rate_bps, control.window_bytes, control.timer_s, path]


def _no_run(*_: object, **__: object) -> None:
    raise InputError('an answer cannot start runs. Put this under `if __name__ == "__main__":`.')


def _plain(value: Any) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return float(value) if isinstance(value, numbers.Real) else repr(value)


def _explain(error: BaseException, path: Path) -> str:
    if isinstance(error, InputError) and error.place:  # from loading, which has explained it
        reason, place, cause = error.message, error.place, error.__context__
    else:
        (reason, place), cause = usercode.explain(error, path), error
    return f"{place}: {next((hint for kind, hint in _HINTS.items() if isinstance(cause, kind)), reason)}"


def main(descriptor: str) -> None:
    """Confine this process, and then answer each pickled request with a line of JSON."""
    channel = socket.socket(fileno=int(descriptor)).makefile("rwb")
    path, root, limits = pickle.load(channel)
    if limits.isolated:
        isolation.enter(root, readable=[path.parent])
        isolation.disarm()
    isolation.limit(limits.cpu_s, limits.memory_bytes)
    faulthandler.enable()
    faulthandler.register(signal.SIGXCPU)  # shows the student where it was
    random.seed(0)
    np.random.seed(0)
    vars(testbed)["run"] = _no_run
    sys.argv[:] = [str(path)]
    answer = _Answer(path)
    while channel.peek(1):
        request, *arguments = pickle.load(channel)
        try:
            reply = json.dumps({"value": getattr(answer, request)(*arguments)}, default=_plain)
        except BaseException as error:
            reply = json.dumps({"error": _explain(error, path)})
        channel.write(reply.encode() + b"\n")
        channel.flush()
