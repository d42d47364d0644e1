"""What a way of running hands to the run folder. Times are emulated seconds since the job started."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from testbed.base.notes import Note

Level = Literal["faithful", "degraded", "invalid"]


class PortSample(NamedTuple):
    """One switch port at one time. Counts are emulated and cumulative."""

    time_s: float
    switch: str
    port: int
    rx_packets: int
    rx_bytes: int
    tx_packets: int
    tx_bytes: int
    drops: int  # by this port's full queue
    ecn_marks: int
    queue_mean: float | None  # packets, as seen by those that left since the last sample
    queue_max: int | None
    trims: int = 0
    pauses_sent: int = 0
    pausing_s: float = 0.0  # for how long those have held the other end


class StepRecord(NamedTuple):
    """A finished step of the job. A message ends when it is acknowledged."""

    step: int
    iteration: int
    start_s: float
    end_s: float
    attempt: int = 0  # rises with each restart after a failed server


class FlowTotals(NamedTuple):
    """One flow over the whole run. Bytes are emulated payload."""

    flow: int
    delivered_bytes: int
    packets: int
    retransmits: int
    reordered: int
    congestion_signals: int
    trims: int = 0
    sums: int = 0  # this and the rest are of a tree's member
    wrong_sums: int = 0
    slots_peak: int = 0
    slot_time: int = 0  # emulated picoseconds, over all its slots


class InBandRecord(NamedTuple):
    """One hop of one acknowledged packet."""

    time_s: float
    flow: int
    switch_id: int
    port: int
    queue_packets: int
    hop_latency_s: float


class UserSample(NamedTuple):
    """One value of a user's counter, register, digest or in-band header."""

    time_s: float
    node: str
    kind: str  # "counter", "direct_counter", "register", "digest" or "header"
    name: str
    key: str  # the index, the match key, or the flow
    field: str  # "packets", "bytes", "value", or the field's name
    value: int


class FaultRecord(NamedTuple):
    """A fault as it happened."""

    fault: str  # as the user wrote it
    start_s: float
    end_s: float | None  # None if it lasted to the end
    drops: int
    repaired_s: float | None = None  # when routes were rewritten


class WriteRecord(NamedTuple):
    """A change that a controller outside the run asked a switch for."""

    time_s: float
    switch: str
    request: str
    status: str
    change: str


@dataclass(frozen=True)
class Drops:
    """Every lost frame, by its owner."""

    queue: int = 0
    program: int = 0
    fault: int = 0
    emulator: int = 0


@dataclass(frozen=True)
class Finding:
    """A check of the verdict that did not hold."""

    level: Level
    reason: str
    advice: str = ""  # the setting to try next


@dataclass(frozen=True)
class Outcome:
    """The totals of a run, whether or not it finished."""

    drops: Drops = Drops()
    packet_hops: int = 0
    ecn_marks: int = 0
    port_source: str = "p4runtime"  # or "interfaces", or "engine"
    findings: tuple[Finding, ...] = ()
    notes: tuple[Note, ...] = ()
    measurements: Mapping[str, float] = field(default_factory=dict)  # what the checks saw
    versions: Mapping[str, str] = field(default_factory=dict)
    time_lost_s: Mapping[str, Mapping[str, float]] = field(default_factory=dict)  # by fault and job
    outside_writes: int = 0
    burst_packets: int | None = None  # the threshold of bursts, if they were looked for
    false_reports: int = 0  # of a queue at that threshold, where there was no burst
    error: str | None = None  # why the run ended early
