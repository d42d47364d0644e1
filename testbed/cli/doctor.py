"""Say what is installed, what is missing, and which ways of running work on this machine."""

from __future__ import annotations

import argparse
import os
import platform
import shutil
from collections.abc import Callable

from testbed.base import locations, terminal
from testbed.base.errors import Error, InputError
from testbed.base.version import VERSION
from testbed.engine.core import binding
from testbed.live import launch
from testbed.live.fabric import bmv2, sandbox
from testbed.live.shell import TOOLS
from testbed.p4.frontend import p4c
from testbed.p4.frontend.sources import read_sources


def configure(parser: argparse.ArgumentParser) -> None:
    """This command has no flags."""


def _c_compiler() -> str:
    binding.core()
    return " ".join(locations.c_compiler())


def _inside(outside: object) -> str:
    return "private namespaces can be made"


def _mininet() -> str:
    launch.choose_switch("embedded")
    return sandbox.call(_inside)


def _bmv2() -> str:
    bmv2.check()
    return f"{bmv2.version()}, with Thrift"


def _tools() -> str:
    missing = [
        package for tool, package in TOOLS.items() if not shutil.which(tool, path=sandbox.search_path())
    ]
    if missing:
        raise InputError(f"only the shell's hosts use them: sudo apt-get install {' '.join(missing)}")
    return ", ".join(TOOLS)


def _p4c() -> str:
    if command := p4c.command():
        p4c.compile_sources(read_sources(locations.find("P4 program", "fabric", "p4src", ".p4")))
        return command
    raise InputError("the embedded compiler takes its place. To have both, install p4lang-p4c or set P4C.")


_CHECKS: dict[str, Callable[[], str]] = {
    "cache": lambda: str(locations.cache("")),
    "C compiler": _c_compiler,
    "Mininet": _mininet,
    "BMv2": _bmv2,
    "p4c": _p4c,
    "host tools": _tools,
}
_WAYS = {
    "--clock virtual": ("cache", "C compiler"),
    "--switch embedded": ("cache", "C compiler", "Mininet"),
    "--switch bmv2": ("cache", "C compiler", "Mininet", "BMv2"),
    "--compiler embedded": ("cache", "C compiler"),
    "--compiler p4c": ("cache", "p4c"),
}


def run(args: argparse.Namespace) -> int:
    """Try each part. The exit code is 1 only if nothing can run."""
    print(f"testbed {VERSION}, Python {platform.python_version()}, {os.cpu_count()} cores\n")
    parts, ways, missing = [], [], set()
    for name, check in _CHECKS.items():
        if check is _c_compiler and "cache" in missing:
            parts.append(("untried", name, "it builds in the cache"))
            continue
        try:
            parts.append(("ok", name, check()))
        except Error as error:
            parts.append(("missing", name, str(error)))
            missing.add(name)
    for way, needs in _WAYS.items():
        lacking = [name for name in needs if name in missing]
        ways.append((way, f"needs: {', '.join(lacking)}" if lacking else "ready"))
    print(terminal.columns(parts), terminal.columns(ways), sep="\n\n")
    return int(bool(missing.intersection(_WAYS["--clock virtual"])))
