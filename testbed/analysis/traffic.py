"""Each direction of each link over time, from the samples in ports.csv."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from testbed.runfolder import tables
from testbed.runfolder.tables import Array, Columns
from testbed.scaling import Scale
from testbed.topology.graph import Port, Topology

_MOST_BINS = 1000
_MOST_CELLS = 2_000_000
_MOST_AHEAD_SHARE, _MOST_AHEAD_BYTES = 0.1, 200_000
_COUNTERS = ("tx_bytes", "rx_bytes", "drops", "ecn_marks", "trims", "pauses_sent", "pausing_s")
_FROM_THE_PEER = {"pauses": "pauses_sent", "paused_s": "pausing_s"}
_LEVELS = ("queue_mean", "queue_max")


@dataclass(frozen=True)
class Traffic:
    """A row for each sending port. A host's row is what its switch received, and has no queue."""

    ports: list[Port]
    edges_s: Array  # real
    series: Columns  # what each counter of links.csv added in each bin, emulated; queue_mean and queue_max
    totals: Columns  # the counters' last values
    scale: Scale

    @cached_property
    def row(self) -> dict[tuple[str, int], int]:
        """The row of each (node, port number)."""
        return {(port.node, port.number): row for row, port in enumerate(self.ports)}

    @cached_property
    def rates_bps(self) -> Array:
        """Each port's real rate."""
        return np.array([port.link.rate_bps for port in self.ports])

    @cached_property
    def _sent_bits(self) -> Array:
        return 8 * self.scale.real_bytes(self.series["tx_bytes"])

    @cached_property
    def _waiting_bits(self) -> Array:
        """What each port had counted and could not yet have sent, at the end of each bin.

        A frame is counted whole as it starts, so it may reach into the bins that follow.
        """
        spare = self._sent_bits - np.outer(self.rates_bps, np.diff(self.edges_s))
        ahead = np.cumsum(spare, axis=1)
        return ahead - np.minimum(0, np.minimum.accumulate(ahead, axis=1))

    @cached_property
    def load(self) -> Array:
        """The share of its rate that each port used in each bin."""
        bits = self._sent_bits - np.diff(self._waiting_bits, axis=1, prepend=0)
        return np.clip(bits / np.outer(self.rates_bps, np.diff(self.edges_s)), 0, 1)

    @cached_property
    def mean_load(self) -> Array:
        """The share of its rate that each port used over the run."""
        return np.minimum(
            1, 8 * self.scale.real_bytes(self.totals["tx_bytes"]) / (self.rates_bps * self.edges_s[-1])
        )

    @property
    def overrun(self) -> list[Port]:
        """The ports that got further ahead of their rate than the timing of samples explains."""
        allowed_bytes = _MOST_AHEAD_SHARE * self.totals["tx_bytes"] + _MOST_AHEAD_BYTES
        ahead = self._waiting_bits.max(axis=1) > 8 * self.scale.real_bytes(allowed_bytes)
        return [self.ports[row] for row in np.flatnonzero(ahead)]

    def bins(self, start_s: float, end_s: float) -> slice:
        """The bins that a stretch of time touches."""
        count = len(self.edges_s) - 1
        first = min(count - 1, int(start_s / self.edges_s[1]))
        return slice(first, min(count, max(first + 1, int(np.ceil(end_s / self.edges_s[1])))))


def read(folder: Path, topology: Topology, end_s: float, scale: Scale) -> Traffic:
    """The traffic from 0 to `end_s`, in equal bins that are no finer than the samples."""
    own = [port for name in topology.switch for port in topology.ports[name].values()]
    rows = {(port.node, port.number): row for row, port in enumerate(own)}
    end_s = end_s or 1.0
    most = max(100, min(_MOST_BINS, _MOST_CELLS // len(own)))
    kept = _thin(folder, rows, end_s, most)
    times_s = kept["real_time_s"]
    pauses_s = np.diff(times_s[0][np.isfinite(times_s[0])])
    usual_s = np.median(pauses_s) if len(pauses_s) else end_s
    edges_s = np.linspace(0, end_s, max(1, min(most, round(end_s / usual_s))) + 1)
    series: Columns = {name: np.zeros((len(own), len(edges_s) - 1)) for name in (*_COUNTERS, *_LEVELS)}
    totals: Columns = {name: np.zeros(len(own), dtype=tables.PORTS.columns[name]) for name in _COUNTERS}
    for row in range(len(own)):
        sampled = np.flatnonzero(np.isfinite(times_s[row]))
        if len(sampled):
            # The last poll may come well after the job, but what it counts was sent by then.
            at_s = np.minimum(times_s[row, sampled], end_s)
            for name in _COUNTERS:
                values = kept[name][row, sampled]
                series[name][row] = np.diff(np.interp(edges_s, np.r_[0, at_s], np.r_[0, values]))
                totals[name][row] = values[-1]
            for name in _LEVELS:
                series[name][row] = _hold(at_s, kept[name][row, sampled], edges_s)
    uplinks = [port for name in topology.host for port in topology.ports[name].values()]
    ports = own + uplinks
    row_of = {(port.node, port.number): row for row, port in enumerate(ports)}
    facing = [row_of[port.peer, port.peer_number] for port in ports]
    return Traffic(ports, edges_s, _with_hosts(series, facing), _with_hosts(totals, facing), scale)


def last_sample_s(folder: Path) -> float:
    """The real time up to which ports were sampled."""
    chunks = tables.chunks(folder, tables.PORTS, ["real_time_s"])
    return max((float(chunk["real_time_s"].max()) for chunk in chunks), default=0.0)


def _thin(folder: Path, rows: dict[tuple[str, int], int], end_s: float, bins: int) -> Columns:
    """Each port's last counts and highest levels in each bin, and in one more after the end. NaN for none."""
    names = ("real_time_s", *_COUNTERS, *_LEVELS)
    kept: Columns = {name: np.full((len(rows), bins + 2), np.nan) for name in names}
    for chunk in tables.chunks(folder, tables.PORTS, ("switch", "port", *names)):
        row = np.array(
            [rows.get(key, -1) for key in zip(chunk["switch"], chunk["port"].tolist(), strict=True)]
        )
        column = np.clip(np.ceil(chunk["real_time_s"] / end_s * bins), 0, bins + 1).astype(int)
        cells = (row * (bins + 2) + column)[row >= 0]
        for name in names:
            np.fmax.at(kept[name].reshape(-1), cells, chunk[name][row >= 0].astype(float))
    return kept


def _hold(times_s: Array, levels: Array, edges_s: Array) -> Array:
    """Levels in bins. A sample speaks for the time since the one before, and no peak is lost."""
    held = levels[np.minimum(np.searchsorted(times_s, (edges_s[1:] + edges_s[:-1]) / 2), len(levels) - 1)]
    middles_s = (times_s + np.r_[0, times_s[:-1]]) / 2
    np.fmax.at(held, np.clip(np.searchsorted(edges_s, middles_s) - 1, 0, len(held) - 1), levels)
    return held


def _with_hosts(columns: Columns, facing: list[int]) -> Columns:
    """Adds a row for each port of a host, and gives each port the pauses that the one facing it sent."""
    received = columns.pop("rx_bytes")[facing[len(columns["tx_bytes"]) :]]
    fill = {"tx_bytes": received, **dict.fromkeys(_LEVELS, np.full(received.shape, np.nan))}
    whole = {name: np.concatenate([values, fill.get(name, received * 0)]) for name, values in columns.items()}
    return {**whole, **{name: whole[sent][facing] for name, sent in _FROM_THE_PEER.items()}}
