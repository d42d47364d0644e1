"""A job's agents as their supervisor sees them, whether they were forked here or launched on servers."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Protocol

from testbed.base.errors import Error
from testbed.job import Job
from testbed.live.agent.messages import Lost, Order, Report, Restart, Slow, Status


class Team(Protocol):
    """One agent for each of `hosts`."""

    hosts: tuple[str, ...]

    @property
    def latency_s(self) -> float:
        """What a word from one agent to another takes, beyond a pipe's time."""

    def start(self, epoch_s: float) -> None:
        """Have every agent begin at this time of our `time.monotonic`."""

    def order(self, host: str, order: Order) -> None:
        """Give an agent an order. That it has died shows in `listen`."""

    def listen(self, timeout_s: float) -> Iterator[tuple[str, Report | Lost | Error]]:
        """Some of what agents have said, each with its host. What is not taken is given again."""


class HostControls:
    """Those of `faults.controls.Controls` that need only the agents."""

    def __init__(self, team: Team, job: Job) -> None:
        self._team, self._job = team, job
        self.status: dict[str, Status] = {}  # each agent's latest, which the supervisor keeps here
        self._attempts = dict.fromkeys(team.hosts, 0)

    def have_finished(self, hosts: Collection[str]) -> bool:
        """Whether these hosts have said that they are done, since their last restart."""
        return all(self.status[h].done and self.status[h].attempt == self._attempts[h] for h in hosts)

    def set_slowness(self, host: str, factor: float) -> None:
        self._order(host, Slow(factor))

    def restart(self, team: int, iteration: int, delay_s: float) -> bool:
        if self.have_finished(self._job.teams[team]):
            return False
        for host in self._job.teams[team]:
            self._attempts[host] += 1
            self._order(host, Restart(iteration, delay_s))
        return True

    def _order(self, host: str, order: Order) -> None:
        if host in self._attempts:
            self._team.order(host, order)
