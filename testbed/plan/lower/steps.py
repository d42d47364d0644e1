"""Spells a graph out as each host's steps. Sizes and times pass through a `Shrinker`, which scales them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from testbed.job import Activity, Flow, Step, Tree
from testbed.plan.iteration.framing import SAVED
from testbed.plan.iteration.graph import Exchange, Graph, Node
from testbed.plan.iteration.matching import components
from testbed.plan.iteration.stages import Stage, Team
from testbed.plan.network import Members, Network
from testbed.plan.place.tenants import Tenant
from testbed.scaling import Shrinker

STORAGE_WINDOW = 2  # pieces in flight from one host to one storage node

_Steps = tuple[int, ...]
_Ends = dict[int, _Steps]  # for each server, the steps that end a node there


class StepBuilder:
    """A server's gaps run on its first host, and its hosts' messages wait for them."""

    def __init__(self, graph: Graph, network: Network, tenants: Sequence[Tenant], shrinker: Shrinker) -> None:
        self.steps: list[Step] = []
        self.activities: list[Activity] = []
        self.flows: dict[Flow, int] = {}
        self.saved_step: int | None = None
        self._graph, self._network, self._tenants, self._shrinker = graph, network, tenants, shrinker
        self._server: list[int] = network.server.tolist()
        self._server_of = [[self._server[network.index[host]] for host in t.host_of] for t in tenants]
        self._home = {
            self._server[network.index[host]]: host for tenant in tenants for host in reversed(tenant.host_of)
        }
        self._seats = [self._by_server(unit.tenant, unit.ranks) for unit in graph.units]
        self._islands: dict[Team, list[tuple[list[int], tuple[int, ...]]]] = {}
        self._turns: Counter[tuple[str, int, int]] = Counter()
        self._contributions: dict[tuple[int, str], list[int]] = {}  # steps, by tree and host
        self._ends: list[_Ends] = []
        for node in graph.nodes:
            self._node, self._tenant = node, graph.units[node.units[0]].tenant
            self._ends.append(self._exchange(node, node.exchange) if node.exchange else self._gaps(node))
        for node, ends in zip(graph.nodes, self._ends, strict=True):
            for earlier in node.after_previous.values():
                for server, (index,) in ends.items():
                    self.steps[index] = replace(
                        self.steps[index], after_previous=self._after(earlier, server)
                    )

    def _by_server(self, tenant: int, ranks: Iterable[int]) -> dict[int, tuple[int, ...]]:
        found: dict[int, list[int]] = defaultdict(list)
        for rank in ranks:
            found[self._server_of[tenant][rank]].append(rank)
        return {server: tuple(some) for server, some in found.items()}

    def _after(self, nodes: Iterable[int], server: int) -> _Steps:
        return tuple(step for node in nodes for step in self._ends[node].get(server, ()))

    def _activity(self, activity: Activity) -> int:
        self.activities.append(activity)
        return len(self.activities) - 1

    def _describe(self, category: str, ranks: tuple[int, ...]) -> Activity:
        node, job = self._node, self._tenants[self._tenant].name
        inside_s = tuple(part for part in node.seconds.items() if part[0] != "compute")
        return Activity(
            node.name,
            category,
            node.phase,
            ranks=ranks,
            job=job,
            background=node.background,
            inside_s=inside_s,
        )

    def _gap(
        self,
        host: str,
        activity: int,
        after: _Steps,
        fixed_s: float,
        compute_s: float = 0.0,
        exclusive: bool = False,
    ) -> int:
        fixed_s, compute_s = map(self._shrinker.scale.emulated_s, (fixed_s, compute_s))
        after = tuple(dict.fromkeys(after))
        self.steps.append(
            Step(host, activity, after, (), fixed_s + compute_s, None, 0, fixed_s, self._node.when, exclusive)
        )
        return len(self.steps) - 1

    def _send(self, flow: Flow, activity: int, after: _Steps, real_bytes: int) -> int:
        index = self.flows.setdefault(flow, len(self.flows))
        size_bytes = self._shrinker.message((index, self._node.when), real_bytes)
        self.steps.append(
            Step(flow.source, activity, after, (), 0.0, index, size_bytes, 0.0, self._node.when)
        )
        return len(self.steps) - 1

    def _gate(self, server: int, activity: int, after: _Steps, wait_s: float = 0.0) -> _Steps:
        """One step that follows all of `after`."""
        if len(after) == 1 and not wait_s:
            return after
        return (self._gap(self._home[server], activity, after, wait_s),)

    def _gaps(self, node: Node) -> _Ends:
        ((unit, earlier),) = node.after.items()
        compute_s = node.seconds.get("compute", 0.0)
        category = (
            "compute" if compute_s else max(node.seconds, key=node.seconds.__getitem__, default="compute")
        )
        ends: _Ends = {}
        for server, ranks in self._seats[unit].items():
            activity, after = self._activity(self._describe(category, ranks)), self._after(earlier, server)
            ends[server] = (
                self._gap(self._home[server], activity, after, node.duration_s - compute_s, compute_s),
            )
        return ends

    def _islands_of(self, team: Team) -> list[tuple[list[int], tuple[int, ...]]]:
        """The servers that a team's groups link together, with their ranks."""
        if team not in self._islands:
            server_of = self._server_of[self._tenant]
            root = components({server_of[rank] for rank in group} for group in team.groups)
            ranks: dict[int, list[int]] = defaultdict(list)
            for rank in dict.fromkeys(rank for group in team.groups for rank in group):
                ranks[root[server_of[rank]]].append(rank)
            self._islands[team] = [(list(self._by_server(self._tenant, r)), tuple(r)) for r in ranks.values()]
        return self._islands[team]

    def _exchange(self, node: Node, exchange: Exchange) -> _Ends:
        gates: _Ends = defaultdict(tuple)
        for unit, earlier in node.after.items():
            for server in self._seats[unit]:
                gates[server] += self._after(earlier, server)
        activities: dict[int, int] = {}
        for servers, ranks in self._islands_of(exchange.team):
            activity = replace(
                self._describe(exchange.category, ranks),
                kind=exchange.kind,
                size_bytes=exchange.size_bytes,
                group_size=len(exchange.team.groups[0]),
                merged=exchange.merged,
            )
            activities |= dict.fromkeys(servers, self._activity(activity))
            if exchange.is_collective:
                arrivals = tuple(step for server in servers for step in gates[server])
                barrier = self._gap(self._home[servers[0]], activities[servers[0]], arrivals, 0.0)
                gates |= dict.fromkeys(servers, (barrier,))
                self.saved_step = barrier if node.name == SAVED else self.saved_step
        if exchange.kind in ("read", "write"):
            return self._storage(exchange, dict(gates), activities)
        return self._stages(exchange.pattern.stages, dict(gates), activities)

    def _stages(self, stages: Sequence[Stage], gates: _Ends, activities: dict[int, int]) -> _Ends:
        """A server sends each step of a stage when it has received all that was sent to it before."""
        active = [server for server in gates if server in activities]
        inbox: dict[int, dict[object, int]] = defaultdict(dict)  # the last message of each flow
        deferred: dict[int, dict[object, int]] = {}
        outbox: dict[int, dict[object, int]] = defaultdict(dict)
        for stage in stages:
            pairs = stage.pairs
            columns = (pairs.source, pairs.destination, pairs.channels, stage.sizes_bytes)
            rows = list(zip(*(column.tolist() for column in columns), strict=True))
            senders = active if stage.wait_s else list(dict.fromkeys(self._server[row[0]] for row in rows))
            for step in range(stage.repeat):
                for server in senders:
                    due = inbox.pop(server, {})
                    if step and stage.latencies < stage.repeat:
                        # A pipeline has a second chunk in flight, so it waits for the step before the last.
                        due, deferred[server] = deferred.get(server, {}), due
                    else:
                        due = deferred.pop(server, {}) | due
                    after = (*gates[server], *due.values())
                    gates[server] = self._gate(server, activities[server], after, stage.wait_s / stage.repeat)
                for row, (source, destination, channels, total_bytes) in enumerate(rows):
                    here, there = self._server[source], self._server[destination]
                    real_bytes = _part(total_bytes, step, stage.repeat)
                    if not real_bytes:
                        inbox[there][here] = gates[here][0]
                    elif isinstance(pairs, Members):
                        flow, message = self._contribute(
                            pairs, row, activities[here], gates[here], real_bytes
                        )
                        inbox[here][flow] = message
                        continue
                    for flow, part in self._stripes(pairs.lane, source, destination, channels, real_bytes):
                        message = self._send(flow, activities[here], gates[here], part)
                        inbox[there][flow] = outbox[here][flow] = message
        return {
            server: (
                *gates.get(server, ()),
                *(deferred.get(server, {}) | inbox[server] | outbox[server]).values(),
            )
            for server in gates | activities
        }

    def _contribute(
        self, members: Members, row: int, activity: int, gate: _Steps, real_bytes: int
    ) -> tuple[Flow, int]:
        """A tree's messages take turns, so that they have one order on all its hosts."""
        tree, host = members.trees[row], int(members.source[row])
        flow = self._network.flow(f"{members.lane}/{tree.number}", host, host, 0)
        before = self._contributions.setdefault((tree.number, flow.source), [])
        before.append(self._send(flow, activity, (*gate, *before[-1:]), real_bytes))
        return flow, before[-1]

    def trees(self) -> Iterator[Tree]:
        """Those that carry something, with their flows."""
        for tree in self._network.trees:
            if own := self._contributions.get((tree.number, tree.hosts[0])):
                flows = (
                    self.steps[self._contributions[tree.number, host][0]].flow or 0 for host in tree.hosts
                )
                names = (self.activities[self.steps[index].activity].name for index in own)
                yield replace(tree, flows=tuple(flows), collectives=tuple(names))

    def _stripes(
        self, lane: str, source: int, destination: int, channels: int, real_bytes: int
    ) -> list[tuple[Flow, int]]:
        """A message over all channels; one with fewer packets than that takes them in turn."""
        used = min(channels, real_bytes, max(1, int(self._shrinker.packets(real_bytes))))
        turn = self._turns[lane, source, destination]
        self._turns[lane, source, destination] += used
        return [
            (self._network.flow(lane, source, destination, (turn + n) % channels), _part(real_bytes, n, used))
            for n in range(used)
        ]

    def _storage(self, exchange: Exchange, gates: _Ends, activities: dict[int, int]) -> _Ends:
        (stage,) = exchange.pattern.stages
        writing, pairs = exchange.kind == "write", stage.pairs
        rows = list(
            zip(pairs.source.tolist(), pairs.destination.tolist(), stage.sizes_bytes.tolist(), strict=True)
        )
        node_bytes: Counter[int] = Counter()
        server_bytes: Counter[int] = Counter()
        for source, destination, real_bytes in rows:
            node_bytes[destination if writing else source] += real_bytes
            server_bytes[self._server[source if writing else destination]] += real_bytes
        for server, index in activities.items():
            requests = sum(exchange.requests[rank] for rank in self.activities[index].ranks)
            self.activities[index] = replace(
                self.activities[index], size_bytes=server_bytes[server], requests=requests
            )
            gates[server] = (self._gap(self._home[server], index, gates[server], 0.0),)
        ends = dict(gates)
        for source, destination, real_bytes in rows:
            server, node = (
                (self._server[source], destination) if writing else (self._server[destination], source)
            )
            drive_s = exchange.pattern.drive_s[node] * real_bytes / node_bytes[node]
            flow = self._network.flow(pairs.lane, source, destination, 0)
            ends[server] += self._pieces(
                exchange, flow, activities[server], gates[server], real_bytes, drive_s
            )
        return ends

    def _pieces(
        self, exchange: Exchange, flow: Flow, activity: int, gate: _Steps, real_bytes: int, drive_s: float
    ) -> _Steps:
        """One host's traffic with one storage node, in pieces that keep both the drive and the link busy."""
        packets = int(self._shrinker.packets(real_bytes))
        count = max(1, min(32, packets // 4), min(256, packets // 240))
        writing = exchange.kind == "write"
        client, node = (flow.source, flow.destination) if writing else (flow.destination, flow.source)
        finished: list[int] = []
        pace = gate
        for piece in range(count):
            after = pace + ((finished[piece - STORAGE_WINDOW],) if piece >= STORAGE_WINDOW else ())
            piece_bytes = _part(real_bytes, piece, count)
            if writing:
                sent = self._send(flow, activity, after, piece_bytes)
                finished.append(self._gap(node, activity, (sent,), drive_s / count, exclusive=True))
            else:
                fetched = self._gap(node, activity, after, drive_s / count, exclusive=True)
                finished.append(self._send(flow, activity, (fetched,), piece_bytes))
            pace = (self._gap(client, activity, pace, exchange.pattern.paced_s / count),)
        return (*finished[-STORAGE_WINDOW:], *pace)


def _part(total: int, index: int, parts: int) -> int:
    return total * (index + 1) // parts - total * index // parts
