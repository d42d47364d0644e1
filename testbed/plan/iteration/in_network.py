"""The pattern of a data-parallel collective that the switches add up."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from testbed.plan.iteration import trees
from testbed.plan.iteration.stages import Pattern, Stage, Team
from testbed.plan.network import Members, Network
from testbed.plan.place.tenants import Tenant
from testbed.workload.operations import Collective


class InNetwork:
    """A server first reduces its own ranks' buffers, and its interfaces take equal parts of the result.

    Groups on the same hosts share their trees.
    """

    def __init__(self, tenant: Tenant, network: Network, scale_up_bps: float) -> None:
        self._tenant, self._network, self._scale_up_bps = tenant, network, scale_up_bps
        self._planter = trees.Planter(network, tenant.options)
        self._planted: dict[tuple[Team, str], tuple[Members, list[float]] | None] = {}

    def _by_server(self, group: Sequence[int]) -> list[list[str]]:
        hosts = defaultdict(list)
        for name in (self._tenant.host_of[rank] for rank in group):
            hosts[self._network.topology.host[name].server].append(name)
        return list(hosts.values())

    def _plant(self, team: Team, kind: str, lane: str) -> tuple[Members, list[float]] | None:
        """The rows, and how many buffers each one's tree carries."""
        buffers: dict[tuple[str, ...], float] = defaultdict(float)
        for servers in map(self._by_server, team.groups):
            rails = list(zip(*map(dict.fromkeys, servers), strict=False))
            for hosts in rails if len(servers) > 1 else ():
                buffers[hosts] += 1 / len(rails)
        planted = [(self._planter.plant(kind, hosts), count) for hosts, count in buffers.items()]
        carried = [count / len(some) for some, count in planted for tree in some for _ in tree.hosts]
        return (
            (self._planter.members(lane, [t for some, _ in planted for t in some]), carried)
            if planted
            else None
        )

    def pattern(self, team: Team, op: Collective, lane: str) -> Pattern | None:
        """None for what the switches have no part in."""
        if op.axis != "dp" or op.kind not in trees.KINDS:
            return None
        if (team, op.kind) not in self._planted:
            self._planted[team, op.kind] = self._plant(team, op.kind, lane)
        if not (planted := self._planted[team, op.kind]):
            return None
        members, carried = planted
        cuts = [trees.shares(op.kind, len(tree.hosts)) for tree in members.trees]
        sizes = [
            sent * max(1, round(op.size_bytes * part / count))
            for part, (count, sent) in zip(carried, cuts, strict=True)
        ]
        sizes_bytes, phases = np.array(sizes, np.int64), 2 if op.kind == "all_reduce" else 1
        local = [len(ranks) for group in team.groups for ranks in self._by_server(group)]
        inside_s = 8 * phases * op.size_bytes * (1 - 1 / max(local)) / self._scale_up_bps
        wait_s = max(0.0, inside_s - self._network.host_s(members, sizes_bytes))
        sent_bytes = sum(sizes) + phases * op.size_bytes * (sum(local) - len(local))
        pool_s = (
            max(map(self._planter.pool_s, members.trees, (size // op.calls for size in sizes))) * op.calls
        )
        return Pattern(
            (Stage(members, sizes_bytes, op.calls, op.calls, wait_s),), sent_bytes, paced_s=pool_s + wait_s
        )
