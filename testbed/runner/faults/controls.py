"""What a fault can do to a running fabric. Each way of running provides these."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, Protocol

from testbed.topology.graph import Link


@dataclass(frozen=True)
class LinkState:
    """A link's health, in both directions. A frame that it loses is a fault drop."""

    up: bool = True
    rate_share: float = 1.0
    loss: float = 0.0


class Controls(Protocol):
    """What a fault can change in a running fabric."""

    def set_link(self, link: Link, state: LinkState) -> None:
        """Change a link, without telling the switches."""

    def tamper(self, link: Link, flow: int, nth: int, action: Literal["drop", "mark"]) -> None:
        """Drop or mark the nth data packet that a flow sends on its host's link from now on, from 1."""

    def reroute(self, down: Collection[Link]) -> None:
        """Have the generated routes, and hosts with several ports, avoid these links."""

    def set_slowness(self, host: str, factor: float) -> None:
        """Make a host's compute take `factor` times as long from now on."""

    def restart(self, team: int, iteration: int, delay_s: float) -> bool:
        """Stop one of `Job.teams`; after `delay_s`, restore, and go on from `iteration` (from 0).

        False if that job has finished already.
        """

    def fault_drops(self, link: Link) -> int:
        """The frames that faults have dropped on a link so far."""
