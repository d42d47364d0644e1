"""One switch's port counters, as counters.p4 keeps them, turned into samples."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from testbed.p4.contract import BINS_PER_PORT, DEPTH_BINS, PORT_COUNTERS, QUEUE_DEPTH, TRIMMED_BYTES, TRIMS
from testbed.p4.p4info import P4Info
from testbed.p4runtime.client.cells import CellQuery, Cells, RawCells
from testbed.runfolder.records import PortSample


class PortTotals(NamedTuple):
    """One port's counts since the baseline. Bytes are whole frames, at the length with which they came."""

    rx_packets: int
    rx_bytes: int
    tx_packets: int
    tx_bytes: int
    queue_drops: int  # exact in a final reading; before, never too high
    program_drops: int  # in ingress, of what came in here; in egress, of what would have left here
    ecn_marks: int
    data_packets: int  # that left a data queue
    left_empty: int  # those of them that had none waiting behind them


class PortCounters:
    """Which cells to read for a switch's ports, given the packets that each port's queue holds."""

    def __init__(self, info: P4Info, capacities: Mapping[int, int]) -> None:
        self.ports = list(capacities)
        self.capacity = np.array(list(capacities.values()))
        least = np.array([depth for depth in DEPTH_BINS if depth <= self.capacity.max()])
        most = np.append(least[1:] - 1, self.capacity.max())
        self.bin_most = np.minimum(most, self.capacity[:, None])
        self.bin_middle = (least + self.bin_most) / 2
        self.names = [name for name in (*PORT_COUNTERS, TRIMS) if name in info.counters.by_name]
        indices = {info.counters.by_name[name].preamble.id: self.ports for name in self.names}
        bins = [port * BINS_PER_PORT + index for port in self.ports for index in range(len(least))]
        self.query = CellQuery({**indices, info.counters.by_name[QUEUE_DEPTH].preamble.id: bins})


class PortSeries:
    """Successive readings of one switch.

    A full queue drops silently, so its drops are what entered it, less what left it, less what still waits.
    What waited at one reading is bounded by the depths that packets saw just before and just after it.
    """

    def __init__(self, switch: str, counters: PortCounters, baseline: RawCells | None) -> None:
        self._switch = switch
        self._counters = counters
        self._baseline: Cells | int = 0 if baseline is None else counters.query.decode(baseline)
        self._histogram = np.zeros_like(counters.bin_most)
        self._missing, self._deepest, self._drops = np.zeros((3, len(counters.ports)), dtype=np.int64)

    def advance(self, time_s: float, raw: RawCells, final: bool) -> list[tuple[PortSample, PortTotals]]:
        """Each port's figures at the next reading."""
        counters = self._counters
        cells = counters.query.decode(raw) - self._baseline
        split = len(counters.names) * len(counters.ports)
        by_name = cells[:split].reshape(len(counters.names), -1, 2)
        rx, ingress_drops, queued, tx, egress_drops, marks, trims = (*by_name, 0 * by_name[0])[:7]
        tx[:, 1] -= (
            trims[:, 1] - TRIMMED_BYTES * trims[:, 0]
        )  # counters add the length with which a frame came
        histogram = cells[split:, 0].reshape(self._histogram.shape)

        recent = histogram - self._histogram
        left = recent.sum(axis=1)
        deepest = np.where(recent > 0, counters.bin_most, 0).max(axis=1)
        mean = (recent * counters.bin_middle).sum(axis=1) / np.maximum(left, 1)
        missing = queued[:, 0] - tx[:, 0] - egress_drops[:, 0]
        self._drops = (
            np.maximum(missing, 0) if final else self._least_drops(missing, deepest, left, histogram)
        )
        self._histogram, self._missing, self._deepest = histogram, missing, deepest

        columns = (*rx.T, *tx.T, self._drops, ingress_drops[:, 0] + egress_drops[:, 0], marks[:, 0])
        rows = np.column_stack((*columns, histogram.sum(axis=1), histogram[:, 0])).tolist()
        figures = []
        for n, (port, row) in enumerate(zip(counters.ports, rows, strict=True)):
            totals = PortTotals(*row)
            queue = float(mean[n]), int(deepest[n]), int(trims[n, 0])
            sample = PortSample(time_s, self._switch, port, *totals[:5], totals.ecn_marks, *queue)
            figures.append((sample, totals))
        return figures

    def _least_drops(self, missing: Cells, deepest: Cells, left: Cells, histogram: Cells) -> Cells:
        capacity = self._counters.capacity
        waited = np.where(left > 0, np.maximum(deepest, self._deepest) + 1, 0)
        has_filled = np.where(histogram > 0, self._counters.bin_most, 0).max(axis=1) * 2 >= capacity
        idle_or_seen = (left > 0) | (missing == self._missing)
        before = np.where(has_filled & idle_or_seen, self._missing - waited, 0)
        return np.maximum.reduce([self._drops, before, missing - capacity - 1])
