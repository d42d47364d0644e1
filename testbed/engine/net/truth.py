"""What only the engine can know of a network, as columns. See truth.h."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from testbed.engine.core import binding
from testbed.engine.core.build import ffi
from testbed.engine.net.network import PacketNetwork

Array = NDArray[Any]
PortKey = tuple[str, int]


class Truth:
    """Read it only while the network stands still."""

    def __init__(self, network: PacketNetwork) -> None:
        self._network, self._core = network, network.core
        self._nodes = {name: index for index, name in enumerate(network.switches)}
        self._sample = ffi().new("struct queue_sample *")

    def visits(self, switch: str) -> dict[str, Array]:
        """The packets and bytes of each flow that has entered a switch, in the order of the flows."""
        log = self._core.truth_visits(self._network.address, self._nodes[switch])
        table = binding.peek(log, binding.dtype("visits"))
        rows = table[np.argsort(table["flow"])[np.count_nonzero(table["flow"] == 0) :]]
        return {"flow": rows["flow"] - 1, "packets": rows["packets"], "bytes": rows["bytes"]}

    def depths(self, port: PortKey, served: int) -> Array:
        """How many of the `served` data packets left 0, 1, 2, ... behind them."""
        log = self._core.truth_depths(self._network.address, self._network.port_index[port])
        counts = binding.peek(log, np.int64)
        return np.concatenate(([served - counts.sum()], counts))

    def find_bursts(self, threshold_packets: int) -> None:
        """Keep every port's bursts from now on, and the in-band records that tell of one."""
        self._core.truth_find_bursts(self._network.address, threshold_packets)

    def bursts(self, port: PortKey) -> Array:
        """A `struct burst` for each so far."""
        log = self._core.truth_bursts(self._network.address, self._network.port_index[port])
        return binding.peek(log, binding.dtype("burst"))

    def take_deep_hops(self) -> Array:
        """Each `struct deep_hop` since the last call."""
        return np.frombuffer(self._network.take_log(self._core.LOG_DEEP_HOPS), binding.dtype("deep_hop"))

    def sample(self, port: PortKey) -> tuple[int, ...]:
        """The fields of a `struct queue_sample`."""
        self._core.truth_sample(self._network.address, self._network.port_index[port], self._sample)
        return tuple(memoryview(ffi().buffer(self._sample)).cast("Q"))

    def round_trips(self) -> tuple[Array, Array]:
        """Round trips in seconds, each within 0.4%, and how many there were of each."""
        counts = binding.peek(self._core.network_log(self._network.address, self._core.LOG_RTTS), np.int64)
        octave, part = np.divmod(cells := np.flatnonzero(counts), parts := 2**self._core.RTT_FRACTION_BITS)
        return 2.0**octave * (1 + (part + 0.5) / parts) / binding.PICOSECONDS, counts[cells]
