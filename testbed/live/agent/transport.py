"""What an agent needs of TCP or RoCE."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence

from testbed.live.agent.mail import Notice
from testbed.live.agent.messages import Telemetry
from testbed.live.fabric.switches import Health
from testbed.runfolder.records import FlowTotals
from testbed.runner.steps import Runner
from testbed.topology.graph import Link


class Transport(ABC):
    """One host's flows. Times are those of `time.monotonic`."""

    idle_s = 0.0  # for how long the link has had nothing to send, only because this process was late

    @abstractmethod
    def send(self, flow: int, size_bytes: int, token: int) -> None:
        """Queue a message."""

    @abstractmethod
    def wait(self, until_s: float, descriptors: Sequence[int], runner: Runner) -> Sequence[int]:
        """Move packets until the time, a readable descriptor or news for the runner. Returns the readable.

        The descriptors are the same in every call.
        """

    @abstractmethod
    def activity(self) -> int:
        """A number that changes whenever new payload gets through."""

    @abstractmethod
    def totals(self) -> list[FlowTotals]:
        """This host's part of each flow's totals."""

    def take(self, note: Notice, runner: Runner) -> None:  # noqa: B027 (optional)
        """Handle a note from the other end of a flow."""

    def begin(self, epoch_s: float) -> None:  # noqa: B027 (optional)
        """The job's clock starts at this time."""

    def set_rate_share(self, link: Link, share: float) -> None:  # noqa: B027 (optional)
        """A link of the host has a new rate, which a transport that paces itself must know."""

    def reroute(self, down: Collection[Link]) -> None:  # noqa: B027 (optional)
        """These links are known to be down, which a transport that picks the host's port must know."""

    def telemetry(self) -> Telemetry:
        """The records since the last call."""
        return Telemetry()

    def health(self) -> Health:
        """Losses and lateness that only the transport can see."""
        return Health()
