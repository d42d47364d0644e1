"""Compiles the engine's C into shared libraries, once for each content, and loads them.

TESTBED_SANITIZE=1 builds with the address and undefined-behaviour sanitizers. Python must then have been
started with `sanitizer_environment()`.
"""

from __future__ import annotations

import ctypes
import fcntl
import functools
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from testbed.base import locations
from testbed.base.errors import InputError, RunError, quote

SOURCES = Path(__file__).resolve().parent / "c"

_FLAGS = ("-std=gnu11", "-shared", "-fPIC", "-pipe", "-Wall", "-Wextra", "-fno-strict-aliasing")
_FAST = ("-O2", "-fno-plt", "-fno-semantic-interposition")
_SANITIZED = ("-O0", "-g", "-Werror", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")


def compiler() -> list[str]:
    """The C compiler's command: $CC where that is a program, or else the first usual one."""
    # `make run CC=dcqcn` exports CC too, so a value that is no program is passed over.
    for command in (os.environ.get("CC", ""), "gcc", "cc", "clang"):
        try:
            words = shlex.split(command)
        except ValueError:
            continue
        if words and not words[0].endswith(".py") and shutil.which(words[0]):
            return words
    raise InputError(
        "the embedded switch and the virtual clock need a C compiler, and none is installed. "
        "Install one: sudo apt-get install gcc libc6-dev"
    )


def sanitizer_environment() -> dict[str, str]:
    """The environment for a Python process that builds and runs the engine under gcc's sanitizers."""
    found = subprocess.run(["gcc", "-print-file-name=libasan.so"], capture_output=True, text=True, check=True)
    return {
        **os.environ,
        "CC": "gcc",
        "TESTBED_SANITIZE": "1",
        "LD_PRELOAD": found.stdout.strip(),
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",
    }


def library(name: str, sources: Iterable[Path] = (), text: str = "", flags: Sequence[str] = ()) -> Path:
    """The shared library made of these C files and this C text, which is kept beside it for reading."""
    files = sorted(sources)
    mode = _SANITIZED if os.environ.get("TESTBED_SANITIZE") == "1" else _FAST
    command = [*compiler(), *_FLAGS, *mode, *flags]
    folders = {SOURCES / "switch"} if text else {file.parent for file in files}
    headers = {SOURCES / "packet.h", SOURCES / "switch.h"}.union(*(f.glob("*.h") for f in folders))
    digest = hashlib.sha256(repr((command, _identity(command[0]), text)).encode())
    for file in (*files, *sorted(headers)):
        digest.update(file.name.encode() + b"\0" + file.read_bytes())
    target = locations.cache("engine") / f"{name}-{digest.hexdigest()[:20]}.so"
    if not _is_whole(target):
        try:
            _compile(command, files, text, target)
        except OSError as error:
            raise InputError(f"{target.parent}: cannot build there: {error}. Set TESTBED_CACHE.") from None
    return target


def core() -> ctypes.CDLL:
    """The network core: every C file directly in engine/c."""
    return load(library("core", SOURCES.glob("*.c")))


@functools.cache
def load(path: Path, mode: int = ctypes.RTLD_LOCAL) -> ctypes.CDLL:
    """A built library, loaded once."""
    try:
        return ctypes.CDLL(str(path), mode)
    except OSError as error:
        raise RunError(
            f"cannot load {error}. Delete that file, or set TESTBED_CACHE to another folder."
        ) from None


def _is_whole(library: Path) -> bool:
    """A library ends with the hash of the rest. The loader would map a damaged one, and die of a signal."""
    content = library.read_bytes() if os.access(library, os.R_OK) else b""
    return hashlib.sha256(content[:-32]).digest() == content[-32:]


def _identity(program: str) -> tuple[str, str, int]:
    """What tells one machine's compiler from another's, without the cost of running it."""
    path = os.path.realpath(shutil.which(program) or program)
    return platform.machine(), path, os.stat(path).st_size


def _compile(command: list[str], files: list[Path], text: str, target: Path) -> None:
    """The lock spares concurrent runs the same work; the rename keeps half a library from ever being seen."""
    with target.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if _is_whole(target):
            return
        if text:
            target.with_suffix(".c").write_text(text)
            files = [*files, target.with_suffix(".c")]
        environment = {key: value for key, value in os.environ.items() if key != "LD_PRELOAD"}
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            output = Path(scratch) / target.name
            arguments = [*command, f"-I{SOURCES}", *map(str, files), "-o", str(output), "-lm"]
            done = subprocess.run(
                arguments, capture_output=True, text=True, errors="replace", env=environment
            )
            if done.returncode != 0 or not output.exists():
                hint = " Install its headers: sudo apt-get install libc6-dev" * (
                    "stdint.h: No" in done.stderr
                )
                raise RunError(
                    f"{quote(command[0])} could not compile the engine.{hint}\n{done.stderr[:4000]}"
                )
            built = output.read_bytes()
            output.write_bytes(built + hashlib.sha256(built).digest())
            output.replace(target)
        target.with_suffix(".lock").unlink(missing_ok=True)
