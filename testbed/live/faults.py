"""The faults' controls on a Mininet fabric."""

from __future__ import annotations

from collections.abc import Collection
from typing import Literal

from testbed.job import FiveTuple, Job
from testbed.live.agent.messages import Reroute, SetRate
from testbed.live.bringup import LiveFabric
from testbed.live.team import HostControls, Team
from testbed.runner.faults.controls import LinkState
from testbed.topology.graph import Link


class LiveControls(HostControls):
    """See `faults.controls.Controls`."""

    def __init__(self, fabric: LiveFabric, team: Team, job: Job) -> None:
        super().__init__(team, job)
        self._fabric = fabric
        self._earlier_drops = fabric.switches.fault_drops()
        self._changed: set[Link] = set()

    def set_link(self, link: Link, state: LinkState) -> None:
        self._changed.add(link)
        self._fabric.switches.set_link(link, state)
        if host := self._fabric.network.host_of(link):
            rate_bps = self._fabric.blueprint.shapes[link].rate_bps * state.rate_share
            self._fabric.network.set_host_rate(link, rate_bps)
            self._order(host, SetRate(link, state.rate_share))

    def tamper(self, link: Link, flow: int, nth: int, action: Literal["drop", "mark"]) -> None:
        topology, chosen, wire = self._fabric.blueprint.topology, self._job.flows[flow], self._job.wire
        addresses = topology.host[chosen.source].ip, topology.host[chosen.destination].ip
        packets = FiveTuple(*addresses, wire.protocol, chosen.source_port, wire.port)
        self._fabric.switches.tamper(link, packets, nth, action)

    def reroute(self, down: Collection[Link]) -> None:
        self._fabric.plane.reroute(down)
        for host in self._fabric.network.route_hosts(down):
            self._order(host, Reroute(tuple(down)))

    def fault_drops(self, link: Link) -> int:
        return self._fabric.switches.fault_drops().get(link, 0) - self._earlier_drops.get(link, 0)

    def release(self) -> None:
        """Heal the links and the routes, for a fabric that outlives the job."""
        for link in tuple(self._changed):
            self.set_link(link, LinkState())
        self.reroute(())
