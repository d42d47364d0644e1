"""What P4Runtime cannot reach of the embedded switch's process: links, registers, captures and totals."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from testbed.base.errors import RunError
from testbed.base.notes import Note
from testbed.engine.net.network import LinkModel, Totals
from testbed.engine.net.wall import DriverHealth
from testbed.engine.switch import Drop
from testbed.engine.switch.trace import TraceEvent
from testbed.runner.faults.controls import LinkState
from testbed.topology.graph import Link, QueueLimit, Topology

_ANSWER_S = 60.0


@dataclass(frozen=True)
class Config:
    """What `daemon.serve` runs. A switch's CPU port comes from the topology."""

    topology: Topology
    links: Mapping[Link, LinkModel]  # as emulated
    interfaces: Mapping[tuple[str, int], str]  # by host and port: the end of its veth that faces the fabric
    grpc_ports: Mapping[str, int] = field(default_factory=dict)  # by switch; any free one if missing
    seed: int = 0
    queue_limits: tuple[QueueLimit, ...] = ()  # as emulated


class Stats(NamedTuple):
    """What the network has counted, and how well the process has kept up."""

    totals: Totals
    health: DriverHealth


class SideChannel:
    """Calls to a daemon, from any thread. Making one waits until every switch listens."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = threading.Lock()
        self._last_error = "it has ended."
        self.addresses: dict[str, str] = self._call(None)  # of P4Runtime, by switch

    def set_link(self, link: Link, state: LinkState) -> None:
        """Change a link's health, without telling the switches."""
        self._call("set_link", link, state.up, state.rate_share, state.loss)

    def tamper(self, link: Link, source_port: int, nth: int, action: str) -> None:
        """`drop` or `mark` the nth data packet from a source port on a host's link, from now on."""
        self._call("tamper", link, source_port, nth, action)

    def capture(self, link: Link, path: Path) -> None:
        """Write a link's frames to a pcap file from now on."""
        self._call("capture", link, path)

    def flush(self) -> None:
        """Bring the capture files up to date."""
        self._call("flush")

    def read_register(self, switch: str, name: str) -> list[int]:
        """Every cell of a register."""
        return self._call("read_register", switch, name)

    def write_register(self, switch: str, name: str, index: int, value: int) -> None:
        """Set one cell of a register."""
        self._call("write_register", switch, name, index, value)

    def stats(self) -> Stats:
        """The counts since the start."""
        return self._call("stats")

    def anomalies(self) -> list[Note]:
        """A sentence for each thing that a program did and should not have."""
        return self._call("anomalies")

    def take_messages(self) -> dict[str, list[TraceEvent]]:
        """See `Fleet`."""
        return self._call("take_messages")

    def take_first_drops(self) -> dict[str, Drop]:
        """See `Fleet`."""
        return self._call("take_first_drops")

    def last_words(self) -> str:
        """Why a daemon that has ended by itself did so."""
        with suppress(EOFError, OSError):
            self._last_error = self._connection.recv()[1]
        return self._last_error

    def close(self) -> None:
        """Finish the captures and end the daemon."""
        with self._connection:
            self._call("close")

    def _call(self, name: str | None, *arguments: object) -> Any:
        try:
            with self._lock:
                if name:
                    self._connection.send((name, arguments))
                if not self._connection.poll(_ANSWER_S):
                    raise RunError(f"the embedded switch has not answered for {_ANSWER_S:g} s.")
                result, error = self._connection.recv()
        except (EOFError, OSError):
            raise RunError("the embedded switch has ended.") from None
        if error:
            self._last_error = error
            raise RunError(f"the embedded switch: {error}")
        return result
