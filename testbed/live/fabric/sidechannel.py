"""What P4Runtime cannot reach of the embedded switch's process: links, registers, captures and totals."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from testbed.base.errors import RunError
from testbed.engine.net.network import Totals
from testbed.engine.net.pools import Pool
from testbed.engine.net.wall import DriverHealth
from testbed.scaling import EmulatedLink
from testbed.topology.graph import Link, QueueLimit, Topology

_ANSWER_S = 60.0


@dataclass(frozen=True)
class Config:
    """What `daemon.serve` runs. A switch's CPU port comes from the topology."""

    topology: Topology
    links: Mapping[Link, EmulatedLink]  # as emulated
    interfaces: Mapping[tuple[str, int], str]  # by host and port: the end of its veth that faces the fabric
    grpc_ports: Mapping[str, int] = field(default_factory=dict)  # by switch; any free one if missing
    seed: int = 0
    queue_limits: tuple[QueueLimit, ...] = ()  # as emulated
    pools: Mapping[str, Pool] = field(default_factory=dict)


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
        self.addresses: dict[str, str] = self.call(None)  # of P4Runtime, by switch

    def last_words(self) -> str:
        """Why a daemon that has ended by itself did so."""
        with suppress(EOFError, OSError):
            self._last_error = self._connection.recv()[1]
        return self._last_error

    def call(self, name: str | None, *arguments: object) -> Any:
        """One of the calls that `daemon` lists."""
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
