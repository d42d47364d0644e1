"""The faults' controls on the wall clock."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Literal

from testbed.job import FiveTuple, Job
from testbed.live.agent.host import Status
from testbed.live.agent.team import Team
from testbed.live.bringup import LiveFabric
from testbed.runner.faults.controls import LinkState
from testbed.topology.graph import Link


class LiveControls:
    """See `faults.controls.Controls`."""

    def __init__(self, fabric: LiveFabric, team: Team, job: Job, status: Mapping[str, Status]) -> None:
        self._fabric, self._team, self._job = fabric, team, job
        self._earlier_drops = fabric.switches.fault_drops()
        self._changed: set[Link] = set()
        self._status, self._attempts = status, dict.fromkeys(job.hosts, 0)

    def have_finished(self, hosts: Collection[str]) -> bool:
        """Whether these hosts have said that they are done, since their last restart."""
        return all(self._status[h].done and self._status[h].attempt == self._attempts[h] for h in hosts)

    def set_link(self, link: Link, state: LinkState) -> None:
        self._changed.add(link)
        self._fabric.switches.set_link(link, state)
        if host := self._fabric.network.host_of(link):
            rate_bps = self._fabric.blueprint.shapes[link].rate_bps * state.rate_share
            self._fabric.network.set_host_rate(link, rate_bps)
            self._order(host, "rate", link, state.rate_share)

    def tamper(self, link: Link, flow: int, nth: int, action: Literal["drop", "mark"]) -> None:
        topology, chosen, wire = self._fabric.blueprint.topology, self._job.flows[flow], self._job.wire
        addresses = topology.host[chosen.source].ip, topology.host[chosen.destination].ip
        packets = FiveTuple(*addresses, wire.protocol, chosen.source_port, wire.port)
        self._fabric.switches.tamper(link, packets, nth, action)

    def reroute(self, down: Collection[Link]) -> None:
        self._fabric.plane.reroute(down)
        for host in self._fabric.network.route_hosts(down):
            self._order(host, "reroute", down)

    def set_slowness(self, host: str, factor: float) -> None:
        self._order(host, "slow", factor)

    def restart(self, team: int, iteration: int, delay_s: float) -> bool:
        if self.have_finished(self._job.teams[team]):
            return False
        for host in self._job.teams[team]:
            self._attempts[host] += 1
            self._order(host, "restart", iteration, delay_s)
        return True

    def fault_drops(self, link: Link) -> int:
        return self._fabric.switches.fault_drops().get(link, 0) - self._earlier_drops.get(link, 0)

    def release(self) -> None:
        """Heal the links and the routes, for a fabric that outlives the job."""
        for link in tuple(self._changed):
            self.set_link(link, LinkState())
        self.reroute(())

    def _order(self, host: str, name: str, *arguments: object) -> None:
        if host in self._team.connections:
            self._team.order(host, name, *arguments)
