"""Mininet's classes, changed to need neither `mnexec`, `ifconfig` nor `distutils`."""

# ruff: noqa: N802, N815 (Mininet's names)

from __future__ import annotations

import importlib.util
import subprocess
import sys
import types
from typing import Any

from testbed.live.fabric import linux

if importlib.util.find_spec("distutils") is None:
    # Python 3.12 dropped it. Mininet imports one name from it, for Open vSwitch alone.
    sys.modules["distutils"] = types.ModuleType("distutils")
    sys.modules["distutils.version"] = types.ModuleType("distutils.version")
    vars(sys.modules["distutils.version"])["StrictVersion"] = None

from mininet import link, log, net, node
from mininet.cli import CLI

__all__ = ["CLI", "empty_network", "log"]


class _Shell(node.Node):
    """A node whose processes enter its network namespace through our own system calls."""

    isSetup = True

    def __init__(self, name: str, namespace: int, **params: Any) -> None:
        self.namespace = namespace
        super().__init__(name, **params)

    def _popen(self, cmd: list[str], **params: Any) -> subprocess.Popen[bytes]:
        # Mininet puts `mnexec -cdn` before a node's shell, and `mnexec -da PID` before other commands.
        if cmd[1] == "-da":
            command = cmd[3:]
        else:
            command, params["preexec_fn"] = cmd[2:], linux.mount_own_interfaces
        with linux.visiting(self.namespace):
            return subprocess.Popen(command, **{**params, "close_fds": True, "start_new_session": True})


class Host(_Shell, node.Host):
    """A server."""


class Switch(_Shell, node.Switch):
    """A shell beside a switch's ports. The switch itself is a process of `bmv2` or `embedded`."""

    def __init__(self, name: str, **params: Any) -> None:
        # Outside a namespace, Mininet would bring `lo` up with `ifconfig`.
        super().__init__(name, **{**params, "inNamespace": True})
        self.inNamespace = False
        self.controlIntf = Interface("lo", self, port=0)


class Interface(link.Intf):
    """An interface that `network` has already set up."""

    def config(self, **_: Any) -> dict[str, Any]:
        return {}

    def updateIP(self) -> str | None:
        return self.ip

    def status(self) -> str:
        return "OK"


class Link(link.Link):
    """A link that `network` has already made."""

    @classmethod
    def makeIntfPair(cls, *_: Any, **__: Any) -> None:
        pass


def empty_network() -> net.Mininet:
    """A Mininet that has not rewritten the machine's limits."""
    net.Mininet.inited = True
    return net.Mininet(host=Host, switch=Switch, link=Link, intf=Interface, controller=None, build=False)
