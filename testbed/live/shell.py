"""The Mininet prompt on a live fabric, with commands for the workload and for P4Runtime."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from functools import partialmethod
from typing import Any

from testbed.base.errors import Error, InputError, suggest
from testbed.live.bringup import LiveFabric
from testbed.live.fabric.nodes import CLI, log
from testbed.runner.faults.controls import LinkState
from testbed.topology import names


class Prompt(CLI):
    """Mininet's commands, less those that need Open vSwitch or would reach beyond this fabric."""

    def __init__(
        self, fabric: LiveFabric, addresses: Mapping[str, str], run_workload: Callable[[], None]
    ) -> None:
        self._fabric, self._addresses, self._run_workload = fabric, addresses, run_workload
        self._topology = fabric.blueprint.topology
        self.identchars += "-."  # of node names
        self.failures = 0
        log.setLogLevel("output")
        signal.signal(signal.SIGINT, signal.default_int_handler)
        self.do_addresses("")
        print('Type "workload" to run the job, "p4rt SWITCH" for p4runtime-shell, or "help".', flush=True)
        super().__init__(fabric.network.mininet)

    def onecmd(self, line: str) -> Any:
        try:
            self._fabric.switches.check()
            return super().onecmd(line)
        except Error as error:
            self.failures += 1
            print(f"error: {error}", file=sys.stderr)
            return line.strip() in ("exit", "quit", "EOF")
        finally:
            sys.stdout.flush()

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
            print(f"{switch.name}: P4Runtime at {self._addresses[switch.name]}, device id {switch.id}")

    def do_p4rt(self, line: str) -> None:
        """Open p4runtime-shell on a switch.
        Usage: p4rt SWITCH"""
        switch = self._topology.switch.get(line.strip())
        if switch is None:
            raise InputError(f"p4rt takes a switch's name.{suggest(line.strip(), self._topology.switch)}")
        target = ["--grpc-addr", self._fabric.gateway.address(switch.name), "--device-id", str(switch.id)]
        # The testbed holds election id 1 while it listens for digests or runs a user's controller.
        command = [sys.executable, "-m", "p4runtime_sh", *target, "--election-id", "1,0"]
        signal.signal(signal.SIGINT, lambda *_: None)
        try:
            subprocess.run(command, env={**os.environ, "no_grpc_proxy": "127.0.0.1"})
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)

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

    def _refuse(self, instead: str, _: str) -> None:
        raise InputError(f"this fabric does not have that command. {instead}")

    # Mininet's own iperf commands end every iperf on the machine, and the others drive Open vSwitch.
    do_iperf = do_iperfudp = partialmethod(_refuse, 'Use "h2 iperf3 -s -D" and "h1 iperf3 -c h2".')
    do_dpctl = do_switch = partialmethod(_refuse, 'Use "p4rt SWITCH" or "link NODE NODE down".')
