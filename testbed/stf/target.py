"""What a packet test needs of a switch. Each call may raise engine.switch.Refused."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from testbed.engine.switch import Anomaly, Count, Rate, Replica
from testbed.p4.ir.entries import Call, Entry
from testbed.stf.names import Array, NamedTable


class Frame(NamedTuple):
    """A frame and the port that it leaves by."""

    port: int
    data: bytes


class Target(Protocol):
    """One switch with its program loaded."""

    def send(self, port: int, frame: bytes) -> list[Frame]:
        """All that one frame makes the switch send."""

    def trace(self) -> list[str]:
        """What the program did with the last frame, if the switch was asked to tell."""

    def anomalies(self) -> list[Anomaly]:
        """What the program did and should not have, if the switch can tell."""

    def add(self, table: NamedTable, entry: Entry) -> int:
        """Add an entry, and give its handle. With an action profile, it gets a member of its own."""

    def delete(self, table: NamedTable, handle: int) -> None:
        """Remove an entry."""

    def set_default(self, table: NamedTable, call: Call) -> None:
        """Set the default action."""

    def set_group(self, group: int, replicas: Sequence[Replica]) -> None:
        """Make or replace a multicast group."""

    def set_mirror(self, session: int, port: int | None, group: int | None) -> None:
        """Send a session's clones to a port or a group, or with neither, nowhere."""

    def count(self, counter: Array, index: int) -> Count:
        """One cell of a counter."""

    def set_count(self, counter: Array, index: int, count: Count) -> None:
        """Set one cell of a counter."""

    def rates(self, meter: Array, index: int) -> tuple[Rate, ...]:
        """One cell of a meter."""

    def set_rates(self, meter: Array, index: int, rates: Sequence[Rate]) -> None:
        """Configure one cell of a meter."""

    def register(self, register: Array, index: int) -> int:
        """One cell of a register."""

    def set_registers(self, register: Array, indices: range, value: int) -> None:
        """Set cells of a register."""
