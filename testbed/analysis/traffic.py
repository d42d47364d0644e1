"""Each direction of each link over time, from the samples in ports.csv."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from testbed.runfolder import tables
from testbed.runfolder.run import Run
from testbed.runfolder.tables import Array, Columns
from testbed.scaling import Scale
from testbed.topology.graph import Port, Topology

_MOST_BINS = 1000
_MOST_CELLS = 2_000_000
_MOST_AHEAD_SHARE, _MOST_AHEAD_BYTES = 0.1, 200_000
_COUNTERS = ("tx_bytes", "rx_bytes", "drops", "ecn_marks", "trims", "pauses_sent", "pausing_s")
_FROM_THE_PEER = {"pauses": "pauses_sent", "paused_s": "pausing_s"}
_LEVELS = ("queue_mean", "queue_max")
_READ = ("real_time_s", *_COUNTERS, *_LEVELS)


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


def of(run: Run) -> Traffic:
    """The traffic of a run that has been summed up."""
    return read(run.folder, run.topology, run.summary["duration_s"], run.scale)


def read(
    folder: Path, topology: Topology, end_s: float, scale: Scale, sampled: Sequence[Columns] | None = None
) -> Traffic:
    """The traffic from 0 to `end_s`, in equal bins that are no finer than the samples.

    `sampled` stands for ports.csv, where that holds just what `Recorder.all_ports` gave.
    """
    own = [port for name in topology.switch for port in topology.ports[name].values()]
    end_s = end_s or 1.0
    most = max(100, min(_MOST_BINS, _MOST_CELLS // len(own)))
    parts = ((np.arange(len(own)), sample) for sample in sampled) if sampled else _stored(folder, own)
    kept = _thin(parts, len(own), end_s, most)
    times_s = kept["real_time_s"].T
    pauses_s = np.diff(times_s[0][np.isfinite(times_s[0])])
    usual_s = np.median(pauses_s) if len(pauses_s) else end_s
    edges_s = np.linspace(0, end_s, max(1, min(most, round(end_s / usual_s))) + 1)
    series: Columns = {name: np.zeros((len(own), len(edges_s) - 1)) for name in (*_COUNTERS, *_LEVELS)}
    totals: Columns = {name: np.zeros(len(own), dtype=tables.PORTS.columns[name]) for name in _COUNTERS}
    counted = [name for name in _COUNTERS if kept[name].any()]
    together = defaultdict(list)  # the ports that were sampled at the same times
    for row, times in enumerate(times_s):
        together[times.tobytes()].append(row)
    for rows in together.values():
        if len(filled := np.flatnonzero(np.isfinite(times_s[rows[0]]))):
            # The last poll may come well after the job, but what it counts was sent by then.
            at_s, cells = np.minimum(times_s[rows[0], filled], end_s), (filled[:, None], rows)
            for name in counted:
                series[name][rows] = np.diff(_interpolate(at_s, kept[name][cells], edges_s), axis=0).T
                totals[name][rows] = kept[name][filled[-1], rows]
            for name in _LEVELS:
                series[name][rows] = _hold(at_s, kept[name][cells], edges_s).T
    del kept, times_s  # the largest arrays of a run
    uplinks = [port for name in topology.host for port in topology.ports[name].values()]
    ports = own + uplinks
    row_of = {(port.node, port.number): row for row, port in enumerate(ports)}
    facing = [row_of[port.peer, port.peer_number] for port in ports]
    return Traffic(ports, edges_s, _with_hosts(series, facing), _with_hosts(totals, facing), scale)


def last_sample_s(folder: Path) -> float:
    """The real time up to which ports were sampled."""
    chunks = tables.chunks(folder, tables.PORTS, ["real_time_s"])
    return max((float(chunk["real_time_s"].max()) for chunk in chunks), default=0.0)


def _stored(folder: Path, ports: list[Port]) -> Iterator[tuple[Array, Columns]]:
    """Samples from ports.csv, and the place of each one's port."""
    rows = {(port.node, port.number): row for row, port in enumerate(ports)}
    for chunk in tables.chunks(folder, tables.PORTS, ("switch", "port", *_READ)):
        keys = zip(chunk["switch"].tolist(), chunk["port"].tolist(), strict=True)
        row = np.array([rows.get(key, -1) for key in keys])
        yield row[row >= 0], tables.select(chunk, row >= 0)


def _thin(parts: Iterable[tuple[Array, Columns]], ports: int, end_s: float, bins: int) -> Columns:
    """Each port's last time and counts and its highest levels, in each bin and in one more after the end.

    A bin is a row, and the time is NaN where there is no sample. A counter that a part lacks is 0 in it.
    """
    kept: Columns = {name: np.zeros((bins + 2, ports)) for name in _COUNTERS}
    kept |= {name: np.full((bins + 2, ports), np.nan) for name in ("real_time_s", *_LEVELS)}
    for row, samples in parts:
        column = np.clip(np.ceil(samples["real_time_s"] / end_s * bins), 0, bins + 1).astype(int)
        cells = column * ports + row
        for name in _READ:
            if name in samples:
                np.fmax.at(kept[name].reshape(-1), cells, samples[name].astype(float))
    return kept


def _interpolate(times_s: Array, counts: Array, edges_s: Array) -> Array:
    """What `np.interp` gives for each column of counts, which are 0 at time 0."""
    times_s, counts = np.r_[0, times_s, np.inf], np.vstack([np.zeros(counts.shape[1]), counts, counts[-1]])
    last = np.searchsorted(times_s, edges_s, "right") - 1
    slopes = np.diff(counts, axis=0)[last] / np.diff(times_s)[last, None]
    return slopes * (edges_s - times_s[last])[:, None] + counts[last]


def _hold(times_s: Array, levels: Array, edges_s: Array) -> Array:
    """Columns of levels in bins. A sample speaks for the time since the one before, and no peak is lost."""
    held = levels[np.minimum(np.searchsorted(times_s, (edges_s[1:] + edges_s[:-1]) / 2), len(levels) - 1)]
    middles_s = (times_s + np.r_[0, times_s[:-1]]) / 2
    for sample, place in enumerate(np.clip(np.searchsorted(edges_s, middles_s) - 1, 0, len(held) - 1)):
        held[place] = np.fmax(held[place], levels[sample])
    return held


def _with_hosts(columns: Columns, facing: list[int]) -> Columns:
    """Adds a row for each port of a host, and gives each port the pauses that the one facing it sent."""
    received = columns.pop("rx_bytes")[facing[len(columns["tx_bytes"]) :]]
    fill = {"tx_bytes": received, **dict.fromkeys(_LEVELS, np.full(received.shape, np.nan))}
    whole = {name: np.concatenate([values, fill.get(name, received * 0)]) for name, values in columns.items()}
    return {**whole, **{name: whole[sent][facing] for name, sent in _FROM_THE_PEER.items()}}
