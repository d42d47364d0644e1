"""Real BMv2: one `simple_switch_grpc` for each switch, with its queues set over Thrift."""

from __future__ import annotations

import functools
import math
import re
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from testbed.base.errors import InputError, RunError
from testbed.base.notes import Note
from testbed.engine.switch import Drop
from testbed.engine.switch.trace import TraceEvent
from testbed.live.fabric import bmv2_log, linux, thrift
from testbed.live.fabric.children import Child
from testbed.live.fabric.network import Network
from testbed.live.fabric.relay import Relay, Span
from testbed.live.fabric.switches import (
    FIRST_GRPC_PORT,
    MTU_HEADROOM_BYTES,
    Blueprint,
    FiveTuple,
    Health,
    PortKey,
    WireCounts,
)
from testbed.p4.programs import CONTROL_PRIORITY, PRIORITY_QUEUES
from testbed.runner.faults.controls import LinkState
from testbed.topology.graph import Link, Switch

PROGRAM = "simple_switch_grpc"
LEAST_DELAY_S = 0.0005  # the relay itself takes a good part of this

_FIRST_THRIFT_PORT = 9090
_START_TIMEOUT_S = 20.0
_NOTABLE_ROUNDING = 0.02
_CONTROL_QUEUE_PACKETS = 4096
_KNOWN_QUEUE_ORDER = (1, 15, 5)  # some builds before this one keep priority p in queue 7 - p
_NO_THRIFT = (
    f"this {PROGRAM} was built without Thrift, which alone can set link rates and buffers. "
    "Build it with --with-thrift, or use --switch embedded."
)


def installed() -> bool:
    """Whether BMv2 is on the PATH."""
    return shutil.which(PROGRAM) is not None


@functools.cache
def _output_of(program: str, flag: str) -> str:
    try:
        done = subprocess.run([program, flag], capture_output=True, text=True, errors="replace", timeout=20)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InputError(f"{program} cannot be run: {error}. Repair it, or use --switch embedded.") from None
    if done.returncode and "--device-id" not in done.stdout:
        said = " ".join((done.stderr or done.stdout).split())[-400:] or f"status {done.returncode}"
        raise InputError(f"{program} ends at once: {said}. Repair it, or use --switch embedded.")
    return done.stdout


def _ask(flag: str) -> str:
    return _output_of(shutil.which(PROGRAM) or PROGRAM, flag)


def version() -> str:
    """What the installed BMv2 calls itself."""
    return _ask("--version").strip()


def check() -> None:
    """Refuse a BMv2 that is missing, or that cannot shape its links."""
    if not installed():
        raise InputError(f"{PROGRAM} is not on the PATH. Install p4lang-bmv2, or use --switch embedded.")
    if "--thrift-port" not in _ask("--help"):
        raise InputError(_NO_THRIFT)
    if "--priority-queues" not in _ask("--help"):
        raise InputError(
            f"this {PROGRAM} has no priority queues. Install 1.15 or newer, or use --switch embedded."
        )


def _limits(blueprint: Blueprint) -> Iterator[Note]:
    yield Note(
        f"BMv2 limits ports in packets a second: bit rates hold for {blueprint.frame_bytes:,}-byte frames."
    )
    rates_pps = [1 / blueprint.packet_s(link) for link in blueprint.shapes]
    rates_pps += [limit.rate_pps for limit in blueprint.queue_limits if limit.rate_pps < math.inf]
    if (rounding := max(abs(max(1, round(rate)) / rate - 1) for rate in rates_pps)) > _NOTABLE_ROUNDING:
        yield Note(
            f"BMv2 takes whole numbers of packets a second, so a port's rate is off by {rounding:.0%}."
        )
    if any(link.delay_s and not shape.delay_s for link, shape in blueprint.shapes.items()):
        yield Note(f"On BMv2, link delays of under {LEAST_DELAY_S * 1000:g} ms (emulated) were not applied.")


def relayed_links(blueprint: Blueprint) -> list[Link]:
    """BMv2 can neither delay nor lose frames, so the links that must do so pass through a relay."""
    return [link for link, shape in blueprint.shapes.items() if shape.delay_s or link in blueprint.faulty]


def connect(switch: Child, thrift_port: int) -> thrift.Client:
    """Wait until a switch that is starting answers over Thrift."""
    deadline_s = time.monotonic() + _START_TIMEOUT_S
    while time.monotonic() < deadline_s:
        try:
            client = thrift.Client(socket.create_connection(("127.0.0.1", thrift_port), _START_TIMEOUT_S))
            client.call("simple_switch", "get_time_elapsed_us")
            return client
        except (ConnectionError, RunError):  # it listens a moment before it has all its services
            switch.check(wait_s=0.02)
    raise RunError(f"{switch.title} does not answer on its Thrift port. Perhaps {_NO_THRIFT}")


class Bmv2Switches:
    """See `Switches`. The network must have been built with `relayed_links`."""

    def __init__(self, blueprint: Blueprint, network: Network) -> None:
        self._blueprint, self._network, self._topology = blueprint, network, blueprint.topology
        self._control_queue = CONTROL_PRIORITY
        self._processes: dict[str, Child] = {}
        self._clients: dict[str, thrift.Client] = {}
        self._relay: Relay | None = None
        self._relayed = {link: index for index, link in enumerate(network.relay_ends)}
        self._limits = {(each.switch, each.port, each.priority): each for each in blueprint.queue_limits}
        self._socket_drops = 0
        programs = {name: given.program.json for name, given in blueprint.programs.switches.items()}
        self._logging = {name: program for name, program in programs.items() if bmv2_log.formats(program)}
        self._notes = list(_limits(blueprint))
        self.version = version()
        self.addresses: Mapping[str, str] = {
            name: f"127.0.0.1:{port}" for port, name in enumerate(self._topology.switch, FIRST_GRPC_PORT)
        }
        self._thrift_ports = {
            name: port for port, name in enumerate(self._topology.switch, _FIRST_THRIFT_PORT)
        }
        for switch in self._topology.switches:
            log = blueprint.log(switch.name)
            self._processes[switch.name] = Child(f"the switch {switch.name}", self._command(switch), log)
        if self._relayed:
            self._running_relay()
        for name in self._processes:
            self._clients[name] = connect(self._processes[name], self._thrift_ports[name])
        self._shape()

    def _command(self, switch: Switch) -> list[str]:
        level = "info" if switch.name in self._logging else "warn"
        command = [PROGRAM, "--no-p4", "--device-id", str(switch.device_id)]
        command += ["--log-console", "--log-level", level]
        for port in self._topology.ports[switch.name]:
            command += ["-i", f"{port}@{self._network.interfaces[switch.name, port]}"]
        command += ["--thrift-port", str(self._thrift_ports[switch.name])]
        if "--notifications-addr" in _ask("--help"):
            # The default is a file that runs would share.
            command += ["--notifications-addr", "inproc://unused"]
        command += ["--", "--grpc-server-addr", self.addresses[switch.name]]
        command += ["--priority-queues", str(PRIORITY_QUEUES)]
        return command if switch.cpu_port is None else [*command, "--cpu-port", str(switch.cpu_port)]

    def find_queue_order(self, carries_data: Callable[[], bool]) -> None:
        """On an older build, close the control queue for a moment, to see whether data is kept there."""
        if tuple(map(int, re.findall(r"\d+", self.version)[:3])) >= _KNOWN_QUEUE_ORDER:
            return
        for name in self._clients:
            for port in self._topology.ports[name]:
                self._set_queue(name, port, CONTROL_PRIORITY, 0, 0)
        if not carries_data():
            self._control_queue = PRIORITY_QUEUES - 1 - CONTROL_PRIORITY
        self._shape()

    def _shape(self) -> None:
        for link in self._topology.links:
            self._set_queues(link, 1.0)

    def _set_queues(self, link: Link, rate_share: float) -> None:
        rate_pps = max(1, round(rate_share / self._blueprint.packet_s(link)))
        for name, port in (link.a, link.a_port), (link.b, link.b_port):
            if name not in self._clients:
                continue
            prioritises = self._blueprint.programs.switches[name].program.has_control_priority
            for queue in range(PRIORITY_QUEUES):
                rate, packets = rate_pps, self._blueprint.shapes[link].buffer_packets
                if queue == self._control_queue and prioritises:
                    rate, packets = 0, _CONTROL_QUEUE_PACKETS  # unlimited
                if limit := self._limits.get((name, port, queue)):
                    if limit.rate_pps < (rate or math.inf):
                        rate = max(1, round(limit.rate_pps))
                    packets = packets if limit.depth_packets is None else limit.depth_packets
                self._set_queue(name, port, queue, rate, packets)

    def _set_queue(self, name: str, port: int, queue: int, rate_pps: int, packets: int) -> None:
        client, where = self._clients[name], (thrift.i32(port), thrift.i32(queue))
        client.call(
            "simple_switch", "set_egress_priority_queue_rate", *where, thrift.number(thrift.I64, rate_pps)
        )
        client.call(
            "simple_switch", "set_egress_priority_queue_depth", *where, thrift.i32(min(packets, 2**31 - 1))
        )

    def set_link(self, link: Link, state: LinkState) -> None:
        if link in self._relayed:
            self._running_relay().call("set_loss", self._relayed[link], state.loss if state.up else 1.0)
        else:
            self._network.set_passing(link, state.up)
            if state.up and self._network.host_of(link):
                self._network.shape_host(link, self._blueprint.shapes[link].rate_bps)
        self._set_queues(link, state.rate_share)

    def tamper(self, link: Link, flow: FiveTuple, nth: int, action: Literal["drop", "mark"]) -> None:
        self._running_relay().call("tamper", self._relayed[link], flow, nth, action)

    def fault_drops(self) -> Mapping[Link, int]:
        return dict(zip(self._relayed, self._relay.call("drops"), strict=True)) if self._relay else {}

    def read_register(self, switch: str, name: str) -> list[int]:
        return [value % 2**64 for value in self._register(switch, "bm_register_read_all", name)]

    def write_register(self, switch: str, name: str, index: int, value: int) -> None:
        signed = (value + 2**63) % 2**64 - 2**63
        self._register(
            switch, "bm_register_write", name, thrift.i32(index), thrift.number(thrift.I64, signed)
        )

    def _register(self, switch: str, method: str, name: str, *arguments: thrift.Value) -> Any:
        return self._clients[switch].call("standard", method, thrift.i32(0), thrift.binary(name), *arguments)

    def capture(self, files: Mapping[Link, Path]) -> None:
        if self._relay and (missed := self._relay.call("end_captures")):
            self._notes.append(
                Note(f"The captures lack {missed:,} frames, which came faster than they were written.")
            )
        for link, path in files.items():
            self._running_relay().call(
                "capture", self._network.interfaces[self._network.switch_end(link)], path
            )

    def _running_relay(self) -> Relay:
        if not self._relay:
            shapes = self._blueprint.shapes
            spans = [Span(ends, shapes[link].delay_s) for link, ends in self._network.relay_ends.items()]
            self._relay = Relay(spans, self._blueprint.seed, self._blueprint.log("link relay"))
        return self._relay

    def wire_counts(self) -> dict[PortKey, WireCounts]:
        counts, names = linux.interface_counts(), self._network.interfaces
        return {
            (name, port): WireCounts(*counts[names[name, port]][:4])
            for name in self._processes
            for port in self._topology.ports[name]
        }

    def pause_cycle(self) -> list[str]:
        return []

    def health(self) -> Health:
        self._socket_drops += sum(linux.take_drop_count_of(child.pid) for child in self._processes.values())
        late_s = self._relay.call("lateness_s") if self._relay else 0.0
        return Health(self._socket_drops, late_s=late_s, notes=tuple(self._notes))

    def take_messages(self) -> dict[str, list[TraceEvent]]:
        return {
            name: bmv2_log.messages(program, self._processes[name].take_output(bmv2_log.KEPT_BYTES))
            for name, program in self._logging.items()
        }

    def take_first_drops(self) -> dict[str, Drop]:
        return {}

    def _children(self) -> list[Child]:
        return [*self._processes.values(), *([self._relay.process] if self._relay else [])]

    def check(self) -> None:
        try:
            for child in self._children():
                child.check()
            for name in self._logging:
                self._processes[name].cut_output(bmv2_log.KEPT_BYTES)
            self.fault_drops()  # the relay answers with its failure, if it has one
        except RunError as error:
            if "packet_buffer.h" not in str(error):
                raise
            raise RunError(
                f"{error}\nThe program added more to a packet than the MTU's headroom "
                f"of {MTU_HEADROOM_BYTES} bytes."
            ) from None

    def close(self) -> None:
        for client in self._clients.values():
            client.close()
        for child in self._children():
            child.close()
