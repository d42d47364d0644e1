"""The files that users' Python reads: a run records them, and a repeat is given the copies."""

from __future__ import annotations

import builtins
import functools
import glob
import importlib.util
import io
import os
import pathlib
import sqlite3
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from testbed.base import inputs
from testbed.base.errors import InputError

_MOST_DATA_BYTES = 2**30
_NOT_THE_USERS = (
    *("/dev/", "/etc/", "/proc/", "/sys/", "/usr/lib/", "/usr/share/", f"{Path(__file__).parents[1]}/"),
    *(sysconfig.get_path(name) + "/" for name in ("stdlib", "platstdlib", "purelib", "platlib")),
)
_TAKING_PATHS: tuple[tuple[object, str], ...] = (
    (builtins, "open"),
    (io, "open"),
    (os, "stat"),
    (os, "lstat"),
    (os, "listdir"),
    (os, "scandir"),
    (sqlite3, "connect"),
)
# In two versions, pathlib keeps some of them for itself.
if sys.version_info < (3, 11):
    _TAKING_PATHS += tuple(
        (pathlib._normal_accessor, name) for name in ("open", "stat", "listdir", "scandir")
    )
if sys.version_info[:2] == (3, 13):
    _TAKING_PATHS += tuple((vars(glob)["_StringGlobber"], name) for name in ("lstat", "scandir"))

_EFFECTS = (
    *("os.mkdir", "os.remove", "os.rename", "os.system", "os.fork", "subprocess.Popen"),
    *("socket.connect", "socket.sendto", "sqlite3.connect"),
)

Caller = Callable[[], Path | None]  # the script whose call is under way


def is_the_users(file: str) -> bool:
    """False for the system's files, and those of installed libraries."""
    return not os.path.abspath(file).startswith(_NOT_THE_USERS) and "-packages/" not in file


@contextmanager
def from_copies(caller: Caller) -> Iterator[None]:
    """Meanwhile, a path that a stored script reads or looks for means its run's copy."""

    def redirected(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*given: Any, **named: Any) -> Any:
            mode = given[1] if len(given) > 1 else named.get("mode", "r")
            reads = given and isinstance(given[0], str | Path) and set(str(mode)).isdisjoint("wax+")
            if reads and inputs.active() and (script := caller()):
                given = _stored(script, os.fspath(given[0])), *given[1:]
            return function(*given, **named)

        return call

    with ExitStack() as stack:
        for module, name in _TAKING_PATHS:
            stack.callback(setattr, module, name, getattr(module, name))
            function = redirected(getattr(module, name))
            setattr(module, name, staticmethod(function) if isinstance(module, type) else function)
        yield


def _stored(script: Path, file: str) -> str:
    """The copy that a script's run has of a file, or else the original."""
    with inputs.recording(None):
        if not inputs.run_of(script) or not is_the_users(file):
            return file
        copy = inputs.from_cwd(script, file)
        return str(copy) if os.path.exists(copy) else inputs.original(file) if inputs.run_of(file) else file


def has_effect(event: str, arguments: tuple[Any, ...]) -> bool:
    """Whether an audited event may change something outside the process."""
    if event != "open":
        return event in _EFFECTS
    return bool(arguments[2] & (os.O_WRONLY | os.O_RDWR)) and is_the_users(str(arguments[0]))


def record(caller: Caller, event: str, arguments: tuple[Any, ...]) -> None:
    """An audit hook. Hidden files, where keys and tokens live, never get into a run folder."""
    if event not in ("open", "sqlite3.connect", "os.listdir", "os.scandir") or not (kept := inputs.active()):
        return
    if event == "open" and arguments[2] & (os.O_WRONLY | os.O_TRUNC | os.O_APPEND):
        return
    if not isinstance(arguments[0], str | bytes | Path) or not (script := caller()):
        return
    file = os.fsdecode(arguments[0])
    with suppress(ValueError):
        file = importlib.util.source_from_cache(file)
    if not is_the_users(file):
        return
    with inputs.recording(None):
        parts = Path(os.path.relpath(inputs.original(file), os.path.dirname(inputs.original(script)))).parts
        hidden = any(part.startswith(".") and part != ".." for part in parts)
        if os.path.isfile(file) and not hidden and os.path.getsize(file) <= _MOST_DATA_BYTES:
            content, copy = Path(file).read_bytes(), Path(_stored(script, file))
            if copy.is_file() and copy.read_bytes() != content:
                raise InputError(f"{file} has changed since the run. Open it by a path from __file__")
            kept.keep(Path(file), content)
        elif "importlib" not in sys._getframe(1).f_code.co_filename:  # which lists the import path
            kept.saw(file)
