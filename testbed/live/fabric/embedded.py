"""The embedded switch: one process for the whole fabric, with the links between switches in its memory."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Literal

from testbed.base.errors import RunError
from testbed.base.version import VERSION
from testbed.engine.core.binding import PICOSECONDS
from testbed.engine.switch import Drop
from testbed.engine.switch.trace import TraceEvent
from testbed.job import FiveTuple
from testbed.live.fabric import daemon
from testbed.live.fabric.children import start_python
from testbed.live.fabric.network import Network
from testbed.live.fabric.sidechannel import Config, SideChannel
from testbed.live.fabric.switches import FIRST_GRPC_PORT, Blueprint, Health, PortKey, WireCounts
from testbed.runner.faults.controls import LinkState
from testbed.topology.graph import Link


class EmbeddedSwitches:
    """See `Switches`."""

    version = VERSION

    def __init__(self, blueprint: Blueprint, network: Network) -> None:
        topology = self._topology = blueprint.topology
        facing = {
            (host, number): network.interfaces[port.peer, port.peer_number]
            for host in topology.host
            for number, port in topology.ports[host].items()
        }
        ports = {name: FIRST_GRPC_PORT + index for index, name in enumerate(topology.switch)}
        config = Config(
            topology,
            blueprint.shapes,
            facing,
            ports,
            blueprint.seed,
            blueprint.queue_limits,
            blueprint.queues.pools,
        )
        self._process, connection = start_python(
            "the embedded switch", partial(daemon.serve, config), blueprint.log("switches")
        )
        self._side = SideChannel(connection)
        self.addresses: Mapping[str, str] = self._side.addresses

    def set_link(self, link: Link, state: LinkState) -> None:
        self._side.call("set_link", link, state.up, state.rate_share, state.loss)

    def tamper(self, link: Link, flow: FiveTuple, nth: int, action: Literal["drop", "mark"]) -> None:
        self._side.call("tamper", link, flow.source_port, nth, action)

    def fault_drops(self) -> Mapping[Link, int]:
        totals = self._side.call("stats").totals
        return {link: totals.fault_drops(link) for link in self._topology.links}

    def read_register(self, switch: str, name: str) -> list[int]:
        return self._side.call("read_register", switch, name)

    def write_register(self, switch: str, name: str, index: int, value: int) -> None:
        self._side.call("write_register", switch, name, index, value)

    def capture(self, files: Mapping[Link, Path]) -> None:
        self._side.call("flush")
        for link, path in files.items():
            self._side.call("capture", link, path)

    def wire_counts(self) -> dict[PortKey, WireCounts]:
        ports = self._side.call("stats").totals.ports
        return {
            key: WireCounts(
                c.rx_packets,
                c.rx_bytes,
                c.tx_packets,
                c.tx_bytes,
                c.queue_drops,
                c.trims,
                c.pauses,
                c.pause_time / PICOSECONDS,
                c.pause_frames,
            )
            for key, c in ports.items()
            if key[0] in self._topology.switch
        }

    def pause_cycle(self) -> list[str]:
        return self._side.call("pause_cycle")

    def health(self) -> Health:
        # Its ports count behind its sockets, so what those lose shows as a difference between a link's ends.
        driver = self._side.call("stats").health
        return Health(
            0,
            driver.oversize_drops,
            driver.lateness_sum_s / max(1, driver.frames),
            tuple(self._side.call("anomalies")),
        )

    def take_messages(self) -> dict[str, list[TraceEvent]]:
        return self._side.call("take_messages")

    def take_first_drops(self) -> dict[str, Drop]:
        return self._side.call("take_first_drops")

    def check(self) -> None:
        if self._process.has_left:
            raise RunError(f"the embedded switch: {self._side.last_words()}")
        self._process.check()

    def close(self) -> None:
        self._process.close()
