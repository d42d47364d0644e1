"""The embedded switch's process: a fabric on the wall clock, with a P4Runtime server for each switch."""

from __future__ import annotations

import sys
import time
from contextlib import ExitStack, closing
from multiprocessing.connection import Connection
from typing import Any

from testbed.base.errors import Error
from testbed.engine.net.wall import SwitchDriver
from testbed.live.fabric.sidechannel import Config, Stats
from testbed.p4runtime.server.fleet import Fleet
from testbed.p4runtime.server.server import Server

_ATTENDED_POLL_S = 0.005  # while a controller waits for packets and digests
_POLL_S = 0.05
# A thread that has paused the packet loop must get the interpreter back soon, or packets are late.
_THREAD_SWITCH_S = 0.0002


def serve(config: Config, connection: Connection) -> None:
    """Run until the `SideChannel` at the other end closes."""
    sys.setswitchinterval(_THREAD_SWITCH_S)
    try:
        with ExitStack() as stack:
            _serve(config, connection, stack)
        connection.send((None, None))
    except Error as error:
        connection.send((None, str(error)))
    except (EOFError, ConnectionError):
        pass  # nobody is left to tell


def _serve(config: Config, connection: Connection, stack: ExitStack) -> None:
    def now_ns() -> int:
        return int((time.monotonic() - driver.origin_s) * 1e9)

    fleet = stack.enter_context(
        closing(Fleet(config.topology, config.links, config.seed, now_ns, config.queue_limits, config.pools))
    )
    network = fleet.network
    driver = SwitchDriver(network, config.interfaces)
    stack.callback(driver.stop)
    driver.start()
    servers = {
        name: stack.enter_context(closing(Server(device, config.grpc_ports.get(name, 0))))
        for name, device in fleet.devices.items()
    }
    calls: dict[str, Any] = {
        "set_link": network.set_link,
        "tamper": network.tamper,
        "pause_cycle": network.pause_cycle,
        "capture": network.capture,
        "flush": network.flush_captures,
        "stats": lambda: Stats(network.totals(), driver.health()),
        "read_register": fleet.read_register,
        "write_register": fleet.write_register,
        "take_messages": fleet.take_messages,
        "take_first_drops": fleet.take_first_drops,
        "anomalies": lambda: [*fleet.anomalies(), *network.capture_notes()],
    }
    connection.send(({name: server.address for name, server in servers.items()}, None))
    while True:
        attended = any(server.has_controller for server in servers.values())
        if connection.poll(_ATTENDED_POLL_S if attended else _POLL_S):
            name, arguments = connection.recv()
            if name == "close":
                return
            try:
                connection.send((calls[name](*arguments), None))
            except Error as error:
                connection.send((None, str(error)))
        network.flush_captures()
        for server in servers.values():
            server.pump()
