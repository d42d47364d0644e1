"""What a supervisor and an agent say to each other about a job, however the agent was started."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from testbed.base.errors import RunError
from testbed.live.fabric.switches import Health
from testbed.runfolder.records import FlowTotals, InBandRecord, StepRecord, UserSample
from testbed.topology.graph import Link


class Start(NamedTuple):
    """The job begins at this time of the agent's `time.monotonic`."""

    epoch_s: float


class Slow(NamedTuple):
    """See `Runner.set_slowness`."""

    factor: float


class Restart(NamedTuple):
    """See `Runner.restart`."""

    iteration: int
    delay_s: float


class SetRate(NamedTuple):
    """See `Transport.set_rate_share`."""

    link: Link
    share: float


class Reroute(NamedTuple):
    """See `Transport.reroute`."""

    down: tuple[Link, ...]


class Stop(NamedTuple):
    """The job is over, finished or not."""


Order = Start | Slow | Restart | SetRate | Reroute | Stop


class Telemetry(NamedTuple):
    """What acknowledgements have carried back."""

    in_band: Sequence[InBandRecord] = ()
    user: Sequence[UserSample] = ()


class Status(NamedTuple):
    """Sent when the agent is ready, a few times a second, and when the host has finished."""

    progress: float
    done: bool
    attempt: int
    computing: bool
    under_way: tuple[int, ...]  # see `Runner.under_way`
    activity: int
    steps: list[StepRecord]
    telemetry: Telemetry


class Started(NamedTuple):
    """A watched step has started."""

    step: int
    iteration: int


class FinalReport(NamedTuple):
    """The answer to `Stop`."""

    flows: list[FlowTotals]
    stuck: list[str]
    late_s: float  # for how long, in all, a message or a signal was overdue
    health: Health


Report = Status | Started | FinalReport


class Lost(NamedTuple):
    """What a team says in the place of an agent that will say no more."""

    how: str = "died"
    details: str = ""  # lines that follow the sentence

    def error(self, host: str, work: str = "") -> RunError:
        """For the user, with what the host had not finished."""
        return RunError(f"the agent of {host} {self.how}{work}." + (self.details and f"\n  {self.details}"))
