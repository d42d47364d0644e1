"""A client for a switch in this process: no sockets and no threads, so virtual runs repeat exactly."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from testbed.p4.p4info import Message
from testbed.p4.programs import Program
from testbed.p4runtime.client.cells import CellQuery, RawCells
from testbed.p4runtime.client.client import Client


class LocalClient(Client):
    """`stub` has P4Runtime's calls, and those of `LocalStub` that need no request to be built."""

    def start_read(self, query: CellQuery) -> Callable[[], RawCells]:
        arrays = [self.stub.counter_array(counter)[list(cells)] for counter, cells in query.indices.items()]
        cells = np.concatenate(arrays).astype(np.int64)
        return lambda: cells

    def send(self, request: Message) -> None:
        self.stub.send(request)

    def receive(self) -> list[Message]:
        return list(self.stub.receive())

    def step_down(self) -> None:
        """No other controller can reach this switch."""

    def close(self) -> None:
        """Nothing is open."""

    def _load(self, program: Program) -> None:
        self.stub.load(program.info.message, program.json)

    def _write(self, updates: Sequence[Message]) -> None:
        self.stub.apply(updates)
