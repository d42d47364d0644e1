"""Streams a run's records into its folder, as they come."""

from __future__ import annotations

import dataclasses
import ipaddress
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from testbed.job import Job
from testbed.runfolder import files, tables
from testbed.runfolder.records import (
    FaultRecord,
    FlowTotals,
    InBandRecord,
    Outcome,
    PortSample,
    StepRecord,
    UserSample,
    WriteRecord,
)
from testbed.runfolder.tables import Array, Columns
from testbed.topology.graph import Topology


class Recorder:
    """Takes records in batches of any size, in emulated time, and keeps none of them in memory.

    Plain tuples serve as well as the named ones. A full disk raises `RunError`.
    """

    def __init__(self, folder: Path, topology: Topology, job: Job) -> None:
        self._folder = folder
        self._job = job
        self._real = job.scale.real_s
        self._names = {name: tables.inert(name) for name in topology.ports}
        self._peers = {
            (name, number): self._names[port.peer]
            for name in topology.switch
            for number, port in topology.ports[name].items()
        }
        self._places = [
            f"{tables.quoted(self._names[name])},{number},{tables.quoted(peer)}"
            for (name, number), peer in self._peers.items()
        ]
        self._switches = {switch.id: self._names[switch.name] for switch in topology.switches}
        self._addresses = {int(ipaddress.IPv4Address(host.ip)): host.ip for host in topology.hosts}
        self._addresses |= {int(host.mac.replace(":", ""), 16): host.mac for host in topology.hosts}
        self._writers: dict[str, tables.Writer] = {}
        self._writer(tables.PORTS)
        self._writer(tables.STEPS)

    def _writer(self, table: tables.CsvFile) -> tables.Writer:
        if table.file not in self._writers:
            self._writers[table.file] = tables.create(self._folder, table)
        return self._writers[table.file]

    def ports(self, samples: Iterable[PortSample]) -> None:
        """Add samples of switch ports, each port's in the order of time."""
        names, peers, real = self._names, self._peers, self._real
        self._writer(tables.PORTS).add_cells(
            (
                *(f"{time_s:.9f}", names[switch], port, peers.get((switch, port), ""), *counts),
                *(mean and f"{mean:.2f}", most, f"{real(time_s):.9f}"),
                *(trims, pauses, f"{real(pausing_s):.9f}" if pausing_s else 0),
            )
            for time_s, switch, port, *counts, mean, most, trims, pauses, pausing_s in samples
        )

    def all_ports(self, time_s: float, figures: Sequence[Array]) -> Columns:
        """Add a sample of every switch port, in the topology's order: the fields of `PortSample` that follow
        `port`, as columns. Gives the figures as ports.csv now has them, but for counters that are all zero.
        """
        columns = dict(zip(PortSample._fields[3:], figures, strict=True))
        real_s = f"{self._real(time_s):.9f}"
        means, columns["queue_mean"] = _rounded(columns["queue_mean"], 2, "0.0")
        pausing, columns["pausing_s"] = _rounded(self._real(columns["pausing_s"]), 9, "0")
        ready = {"queue_mean": means, "real_time_s": real_s, "pausing_s": pausing}
        cells = {
            name: ready.get(name) or tables.cells(columns[name]) for name in list(tables.PORTS.columns)[4:]
        }
        self._writer(tables.PORTS).add_lines(
            len(self._places), [f"{time_s:.9f}", self._places, *cells.values()]
        )
        columns["real_time_s"] = np.broadcast_to(float(real_s), len(self._places))
        return {name: columns[name] for name in columns if cells[name] != "0" or name == "queue_max"}

    def steps(self, records: Iterable[StepRecord]) -> None:
        """Add finished steps, in any order."""
        self._writer(tables.STEPS).add_cells(self._step_row(*record) for record in records)

    def _step_row(
        self, index: int, iteration: int, start_s: float, end_s: float, attempt: int = 0
    ) -> tuple[object, ...]:
        step = self._job.steps[index]
        return (
            *(index, iteration, attempt, self._names[step.host], step.activity, step.flow, step.size_bytes),
            *(f"{self._real(start_s):.9f}", f"{self._real(end_s):.9f}"),
        )

    def flows(self, totals: Iterable[FlowTotals]) -> None:
        """Add flows' totals. A flow's records add up, so its two ends may each report their own part."""
        self._writer(tables.FLOW_TOTALS).add_cells(FlowTotals(*each) for each in totals)

    def in_band(self, records: Iterable[InBandRecord]) -> None:
        """Add hops of acknowledged packets."""
        self._writer(tables.IN_BAND).add_cells(
            (
                *(f"{time_s:.9f}", flow, self._switches.get(switch_id, switch_id), port, queue_packets),
                *(f"{latency_s:.9f}", f"{self._real(time_s):.9f}"),
            )
            for time_s, flow, switch_id, port, queue_packets, latency_s in records
        )

    def user(self, samples: Iterable[UserSample], table: tables.CsvFile = tables.TELEMETRY) -> None:
        """Add values of the user's counters, registers, digests and in-band headers."""
        address = self._addresses.get
        self._writer(table).add(
            (*each, self._real(each[0]), "" if "counter" in each[2] else address(each[6], ""))
            for each in samples
        )

    def columns(self, table: tables.CsvFile, columns: Mapping[str, Any]) -> None:
        """Add rows that are in the table's own units. A single value fills its column."""
        self._writer(table).add_columns(columns)

    def faults(self, records: Iterable[FaultRecord]) -> None:
        """Add the faults that happened."""
        self._writer(tables.FAULTS).add(
            (r.fault, self._to_real(r.start_s), self._to_real(r.end_s), r.drops, self._to_real(r.repaired_s))
            for r in records
        )

    def writes(self, records: Iterable[WriteRecord]) -> None:
        """Add what outside controllers wrote."""
        self._writer(tables.WRITES).add((self._real(time_s), *rest) for time_s, *rest in records)

    def _to_real(self, time_s: float | None) -> float | None:
        return None if time_s is None else self._real(time_s)

    def close(self, outcome: Outcome) -> None:
        """End the recording, whether or not the job finished."""
        for writer in self._writers.values():
            writer.close()
        stored = {**dataclasses.asdict(outcome), "notes": list(map(str, outcome.notes))}
        files.write_json(self._folder / files.OUTCOME, files.plain(stored))


def _rounded(values: Array, digits: int, zero: str) -> tuple[str | list[str], Array]:
    """A column that is mostly zero, as cells and as the numbers that those stand for."""
    if not len(rows := values.nonzero()[0]):
        return zero, values
    cells, rounded = [zero] * len(values), values.copy()
    for row in rows.tolist():
        cells[row] = f"{values[row]:.{digits}f}"
        rounded[row] = float(cells[row])
    return cells, rounded
