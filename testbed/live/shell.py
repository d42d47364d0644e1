"""The Mininet prompt on a live fabric, with commands for the workload and for P4Runtime."""

from __future__ import annotations

import codecs
import io
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, suppress
from typing import Any

from testbed.base.errors import Error, InputError, quote, suggest
from testbed.live.bringup import LiveFabric
from testbed.live.fabric.nodes import CLI, log
from testbed.runner.faults.controls import LinkState
from testbed.topology import names

# What users of Mininet expect on a host, and the Debian package of each.
TOOLS = {"ping": "iputils-ping", "iperf": "iperf", "tcpdump": "tcpdump", "xterm": "xterm"}

# Mininet's versions would end every iperf on the machine, drive Open vSwitch, or open the display to root.
_LEFT_OUT = {
    "iperfudp": 'Use "h2 iperf -s -u &" and "h1 iperf -u -c h2".',
    "dpctl": 'Use "p4rt SWITCH".',
    "switch": 'Use "link NODE NODE down".',
    "gterm": 'Use "xterm HOST".',
    "x": 'Use "HOST COMMAND &".',
}
_IPERF_PORT, _IPERF_S = 5099, 5  # not iperf's usual port, which a server of the user's may have
_CONNECT_S, _DRAIN_S = 3, 60


class Prompt(CLI):
    """Mininet's commands, less those that need Open vSwitch or would reach beyond this fabric."""

    helpStr = (  # noqa: N815 (Mininet's name)
        "HOST COMMAND runs a command on a host, and names of hosts become their addresses:\n"
        "  mininet> h1 ping -c 1 h2\n"
        "End it with & to leave it running. `help COMMAND` says more.\n"
    )

    def __init__(
        self,
        fabric: LiveFabric,
        addresses: Mapping[str, str],
        run_workload: Callable[[], None],
        environment: Mapping[str, str],
    ) -> None:
        self._environment = environment
        self._fabric, self._addresses, self._run_workload = fabric, addresses, run_workload
        self._topology = fabric.blueprint.topology
        self.identchars += "-."  # of node names
        self.failures = 0
        log.setLogLevel("output")
        signal.signal(signal.SIGINT, signal.default_int_handler)
        self.do_addresses("")
        print('Type "workload" to run the job, "p4rt SWITCH" for p4runtime-shell, or "help".', flush=True)
        # Mininet polls for each key that it passes to a host, so a buffer would hold back pasted text.
        keys = codecs.getreader("utf-8")(io.FileIO(0, closefd=False), "replace")
        super().__init__(fabric.network.mininet, stdin=keys)

    def onecmd(self, line: str) -> Any:
        try:
            self._fabric.switches.check()
            self._check_command(line)
            return super().onecmd(line)
        except Error as error:
            self.failures += 1
            print(f"error: {error}", file=sys.stderr)
            return line.strip() in ("exit", "quit", "EOF")
        finally:
            sys.stdout.flush()

    def _check_command(self, line: str) -> None:
        first, second, *_ = *line.split(), "", ""
        if first in _LEFT_OUT and first not in self.mn:
            raise InputError(f"this fabric does not have that command. {_LEFT_OUT[first]}")
        tool = second if first in self.mn else "ping" if first.startswith("ping") else first
        if first != "pingall" and tool in TOOLS and not shutil.which(tool):
            hint = " pingall works without it." * (tool == "ping")
            raise InputError(f"{tool} is not installed. Run: sudo apt-get install {TOOLS[tool]}.{hint}")

    def get_names(self) -> list[str]:
        """What `help` and completion offer."""
        return [name for name in super().get_names() if name.removeprefix("do_") not in _LEFT_OUT]

    def waitForNode(self, node: Any) -> None:  # noqa: N802 (Mininet's name)
        if self.isatty():
            super().waitForNode(node)
        else:  # Mininet would pass the rest of a piped script to the command
            print(node.waitOutput().replace("\r\n", "\n"), end="")

    def do_workload(self, _: str) -> None:
        """Run the experiment's job on this fabric, and write a run folder."""
        self._run_workload()

    def do_addresses(self, _: str) -> None:
        """List where controllers outside this prompt reach each switch."""
        for switch in self._topology.switches:
            print(f"{switch.name}: P4Runtime at {self._addresses[switch.name]}, device id {switch.device_id}")

    def do_p4rt(self, line: str) -> None:
        """Open p4runtime-shell on a switch.
        Usage: p4rt SWITCH"""
        switch = self._topology.switch.get(line.strip())
        if switch is None:
            raise InputError(f"p4rt takes a switch's name.{suggest(line.strip(), self._topology.switch)}")
        address = self._fabric.gateway.address(switch.name)
        target = ["--grpc-addr", address, "--device-id", str(switch.device_id)]
        # The testbed holds election id 1 while it listens for digests or runs a user's controller.
        command = [sys.executable, "-m", "p4runtime_sh", *target, "--election-id", "1,0"]
        signal.signal(signal.SIGINT, lambda *_: None)
        try:
            subprocess.run(command, env={**os.environ, "no_grpc_proxy": "127.0.0.1"})
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    def do_sh(self, line: str) -> None:
        """Run a command outside the hosts, with your own PATH.
        Usage: sh COMMAND"""
        subprocess.call(line, shell=True, env=self._environment)

    def do_link(self, line: str) -> None:
        """Bring the links between two nodes up or down. Routes are left as they are.
        Usage: link NODE NODE up|down"""
        ends, _, state = line.strip().rpartition(" ")
        if state not in ("up", "down"):
            raise InputError("use: link NODE NODE up|down")
        for link in names.links(self._topology, ends):
            self._fabric.switches.set_link(link, LinkState(up=state == "up"))

    def do_pingall(self, _: str) -> None:
        """Test who reaches whom. It sends UDP, and so needs no ping."""
        hosts = list(self._topology.host)
        lost = 0
        with self._fabric.probes() as probes:
            for source in hosts:
                pairs = [(source, destination) for destination in hosts if destination != source]
                missing = probes.unreached(pairs)
                lost += len(missing)
                print(source, "->", *("X" if pair in missing else pair[1] for pair in pairs), flush=True)
        sent = len(hosts) * (len(hosts) - 1)
        print(f"*** Results: {lost / max(1, sent):.0%} dropped ({sent - lost}/{sent} received)")

    def do_iperf(self, line: str) -> None:
        """Send TCP from one host to another for five seconds.
        Usage: iperf HOST HOST"""
        hosts = self._nodes(line, self._topology.host)
        if len(hosts) != 2:
            raise InputError("use: iperf HOST HOST")
        source, destination = hosts
        iperf = ["iperf", "--port", str(_IPERF_PORT)]
        server = destination.popen([*iperf, "--server"], stderr=subprocess.STDOUT, text=True)
        sending = [*iperf, "--client", destination.IP(), "--time", str(_IPERF_S)]
        with server, ExitStack() as stack:
            stack.callback(server.kill)
            server.stdout.readline()  # it speaks once it listens
            client = stack.enter_context(source.popen(sending, stderr=subprocess.STDOUT, text=True))
            stack.callback(client.kill)
            with suppress(subprocess.TimeoutExpired):
                client.wait(_CONNECT_S)
            if not client.poll() and self._is_connected(source):
                with suppress(subprocess.TimeoutExpired):
                    print(client.communicate(timeout=_IPERF_S + _DRAIN_S)[0], end="")
                    return
        print(f"*** {source} could not reach {destination} by TCP.")

    def _is_connected(self, host: Any) -> bool:
        return bool(host.pexec(["ss", "-Htn", "state", "established", f"dport = :{_IPERF_PORT}"])[0])

    def do_xterm(self, line: str) -> None:
        """Open a terminal on each of some nodes.
        Usage: xterm NODE..."""
        if not os.environ.get("DISPLAY", "").startswith((":", "unix:")):
            raise InputError('xterm needs a display on this machine. Use "HOST COMMAND > FILE &".')
        if not (nodes := self._nodes(line, self._topology.ports)):
            raise InputError("use: xterm NODE...")
        for node in nodes:
            node.popen(["xterm", "-title", node.name, "-e", "bash"], stdout=None, stderr=None)

    def _nodes(self, line: str, known: Collection[str]) -> list[Any]:
        for name in line.split():
            if name not in known:
                raise InputError(f"{quote(name)} is not a host.{suggest(name, known)}")
        return [self.mn[name] for name in line.split()]
