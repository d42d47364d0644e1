"""What a run needs of its switches beyond P4Runtime. BMv2 and the embedded switch each provide it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from testbed.base.notes import Note
from testbed.engine.switch import Drop
from testbed.engine.switch.trace import TraceEvent
from testbed.job import FiveTuple
from testbed.p4.programs import Programs
from testbed.p4runtime.client.thresholds import Queues
from testbed.p4runtime.client.watching import Registers
from testbed.runner.faults.controls import LinkState
from testbed.scaling import EmulatedLink
from testbed.topology.graph import Link, QueueLimit, Topology

FIRST_GRPC_PORT = 50051  # inside the fabric's own namespace, where every port is free
MTU_HEADROOM_BYTES = 512  # for the headers that a program adds; BMv2 has room for no more

PortKey = tuple[str, int]


@dataclass(frozen=True)
class Blueprint:
    """What a fabric is built from."""

    topology: Topology
    programs: Programs
    queues: Queues
    seed: int = 1
    faulty: tuple[Link, ...] = ()  # the links that faults may touch
    logs: Path | None = None
    queue_limits: tuple[QueueLimit, ...] = ()  # as emulated

    @property
    def shapes(self) -> Mapping[Link, EmulatedLink]:
        return self.queues.wires

    @property
    def frame_bytes(self) -> int:
        """Of a full data packet."""
        return self.queues.frame_bytes

    def log(self, name: str) -> Path | None:
        """Where a process's output goes."""
        return self.logs and self.logs / f"{name}.log"

    def packet_s(self, link: Link) -> float:
        """The time that a full packet takes to send."""
        return self.frame_bytes * 8 / self.shapes[link].rate_bps


class WireCounts(NamedTuple):
    """What has crossed one port, whatever the program counts."""

    rx_packets: int
    rx_bytes: int
    tx_packets: int
    tx_bytes: int
    queue_drops: int | None = None  # None where only the program can know
    trims: int = 0
    pauses_sent: int = 0
    pausing_s: float = 0.0
    pause_frames: int = 0  # which a host's interface counts among its packets

    def since(self, before: WireCounts) -> WireCounts:
        """What has crossed after an earlier reading."""
        return WireCounts._make(
            None if now is None else now - (then or 0) for now, then in zip(self, before, strict=True)
        )


@dataclass(frozen=True)
class Health:
    """What the switches, or a host's transport, know of their own work so far."""

    socket_drops: int = 0  # frames that reached an interface, and not the process behind it
    oversize_drops: int = 0  # frames too long for the interface that they were to leave by
    late_s: float = 0.0  # the mean lateness of frames, where it is measured
    notes: tuple[Note, ...] = ()  # what could not be honoured, and what went wrong in a program
    refused: int = 0  # frames that a host's transport got and could not use


class Switches(Registers, Protocol):
    """Every switch of a fabric, running."""

    addresses: Mapping[str, str]  # of P4Runtime, inside the fabric's namespace
    version: str

    def set_link(self, link: Link, state: LinkState) -> None:
        """Change a link's health."""

    def tamper(self, link: Link, flow: FiveTuple, nth: int, action: Literal["drop", "mark"]) -> None:
        """Drop or mark a flow's nth data packet from now, on its sender's link."""

    def fault_drops(self) -> Mapping[Link, int]:
        """The frames that `set_link` and `tamper` have dropped."""

    def capture(self, files: Mapping[Link, Path]) -> None:
        """Write both directions of each link to a pcap file from now on. Earlier files are made whole."""

    def wire_counts(self) -> dict[PortKey, WireCounts]:
        """The counts of every port."""

    def pause_cycle(self) -> list[str]:
        """Switches that each wait for the next to resume, if there are any."""

    def health(self) -> Health:
        """Losses and lateness since the start."""

    def take_messages(self) -> dict[str, list[TraceEvent]]:
        """The first that each switch's log_msg has printed since the last call."""

    def take_first_drops(self) -> dict[str, Drop]:
        """The first frame that each program has dropped since the last call, where that is known."""

    def check(self) -> None:
        """Raise a RunError that names a switch that has died."""

    def close(self) -> None:
        """End the switches."""
