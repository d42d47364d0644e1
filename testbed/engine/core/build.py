"""Compiles the engine's C into shared libraries, once for each content, and loads them.

TESTBED_SANITIZE names the sanitizers to build with, as -fsanitize does. Python must have preloaded their
library.
"""

from __future__ import annotations

import fcntl
import functools
import hashlib
import os
import platform
import re
import shutil
import subprocess
from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cffi
from cffi import recompiler

from testbed.base import locations
from testbed.base.errors import InputError, RunError, quote

SOURCES = Path(__file__).resolve().parent.parent

_FLAGS: tuple[str, ...] = (
    "-std=gnu11",
    "-shared",
    "-fPIC",
    "-pipe",
    "-pthread",
    "-Wall",
    "-Wextra",
    "-fno-strict-aliasing",
)
# So that arm64 gives x86-64's results: it would fuse a multiply and an add, and its `char` has no sign.
_FLAGS += ("-ffp-contract=off", "-fsigned-char")
_FAST: tuple[str, ...] = ("-O2", "-fno-plt", "-fno-semantic-interposition")
_FAST += ("-mprfchw",) * (platform.machine() == "x86_64")  # prefetches a packet from another core for writing
_SANITIZED = ("-O0", "-g", "-Werror", "-fno-sanitize-recover=all")


def library(name: str, sources: Iterable[Path] = (), text: str = "") -> Path:
    """The shared library made of these C files and this C text, which is kept beside it for reading."""
    files = sorted(sources)
    sanitizers = os.environ.get("TESTBED_SANITIZE")
    mode = (*_SANITIZED, f"-fsanitize={sanitizers}") if sanitizers else _FAST
    command = [*locations.c_compiler(), *_FLAGS, *mode]
    contents = [(file.name, file.read_bytes()) for file in (*files, *sorted(SOURCES.rglob("*.h")))]
    key = command, _identity(command[0]), text, contents
    return _cached(name, ".so", key, functools.partial(_compile, command, files, text))


@functools.cache
def ffi() -> Any:
    """cffi's view of api.h. It is kept as Python, since parsing the header adds 60 ms to a start."""
    declarations = re.sub(r"(?m)^#(?!define \w+ \d).*", "", (SOURCES / "core" / "api.h").read_text())

    def parse(_: Path, output: Path) -> None:
        parser = cffi.FFI()
        parser.cdef(declarations)
        recompiler.make_py_source(parser, "api", str(output))

    names: dict[str, Any] = {}
    exec(_cached("api", ".py", (declarations, cffi.__version__), parse).read_bytes()[:-32], names)
    return names["ffi"]


@functools.cache
def load(path: Path) -> Any:
    """A built library, loaded once and for good."""
    try:
        return ffi().dlopen(str(path), os.RTLD_NOW | os.RTLD_NODELETE)
    except OSError as error:
        raise RunError(f"{error}. Delete that file, or set TESTBED_CACHE to another folder.") from None


def _is_whole(file: Path) -> bool:
    """A file ends with the hash of the rest. The loader would map a damaged library, and die of a signal."""
    content = file.read_bytes() if os.access(file, os.R_OK) else b""
    return hashlib.sha256(content[:-32]).digest() == content[-32:]


def _identity(program: str) -> tuple[str, str, int]:
    """What tells one machine's compiler from another's, without the cost of running it."""
    path = os.path.realpath(shutil.which(program) or program)
    return platform.machine(), path, os.stat(path).st_size


def _cached(name: str, suffix: str, key: object, make: Callable[[Path, Path], None]) -> Path:
    """The lock spares concurrent runs the same work; the rename keeps half a file from ever being seen."""
    target = (
        locations.cache("engine") / f"{name}-{hashlib.sha256(repr(key).encode()).hexdigest()[:20]}{suffix}"
    )
    if _is_whole(target):
        return target
    try:
        with target.with_suffix(".lock").open("w") as lock, TemporaryDirectory(dir=target.parent) as scratch:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not _is_whole(target):
                make(target, output := Path(scratch) / target.name)
                built = output.read_bytes()
                output.write_bytes(built + hashlib.sha256(built).digest())
                output.replace(target)
            target.with_suffix(".lock").unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot build there: {error}. Set TESTBED_CACHE.", target.parent) from None
    return target


def _compile(command: list[str], files: list[Path], text: str, target: Path, output: Path) -> None:
    if text:
        target.with_suffix(".c").write_text(text)
        files = [*files, target.with_suffix(".c")]
    environment = {key: value for key, value in os.environ.items() if key != "LD_PRELOAD"}
    arguments = [*command, f"-I{SOURCES}", f"-I{SOURCES / 'cc'}", *map(str, files), "-o", str(output), "-lm"]
    done = subprocess.run(arguments, capture_output=True, text=True, errors="replace", env=environment)
    if done.returncode != 0 or not output.exists():
        hint = " Install its headers: sudo apt-get install libc6-dev" * ("stdint.h: No" in done.stderr)
        raise RunError(f"{quote(command[0])} could not compile the engine.{hint}\n{done.stderr[:4000]}")
