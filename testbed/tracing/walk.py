"""Follows a frame, and each copy of it, from switch to switch until none is left."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from testbed.engine.switch import Drop
from testbed.topology.graph import Topology
from testbed.tracing import frames
from testbed.tracing.switches import Arrival, TracingSwitches, Visit

_MOST_VISITS = 2000  # more than a TTL allows, or a flood of a large fabric needs
_HOP_NS = 1000


@dataclass(frozen=True)
class End:
    """Where a frame's way ends. The text is a sentence about that node, without its name."""

    node: str
    text: str
    is_final: bool = True  # a controller may send on what it gets


@dataclass
class Way:
    """All that one frame set off."""

    start: Arrival
    visits: list[Visit] = field(default_factory=list)
    losses: list[End] = field(default_factory=list)
    route: tuple[str, ...] = ()  # the switches by which it first reached its destination

    @property
    def arrived(self) -> bool:
        """Whether the destination took it."""
        return bool(self.route)


def dropping(drop: Drop | None) -> str:
    """Where in its program a switch dropped a frame."""
    if drop is None:
        return "dropped it."
    return f"dropped it in {drop.stage}{drop.place and f', at {drop.place}'}."


def follow(
    switches: TracingSwitches,
    start: Arrival,
    destination: str,
    refusal: Callable[[Arrival], str | None] = lambda arrival: None,
) -> Way:
    """`refusal` gives the transport's own reason, if it has one, not to take what reaches `destination`."""
    topology, way = switches.topology, Way(start)
    waiting: deque[tuple[Arrival, tuple[str, ...]]] = deque([(start, ())])
    while waiting:
        arrival, route = waiting.popleft()
        node = arrival.node
        if node == destination:
            if reason := frames.refusal(topology.host[node], start.frame, arrival.frame) or refusal(arrival):
                way.losses.append(End(node, f"refused it {reason}"))
            else:
                way.route = way.route or route
        elif node in topology.host:
            way.losses.append(End(node, f"got it, in place of {destination}."))
        elif len(way.visits) == _MOST_VISITS:
            way.losses.append(End(node, f"got it after {_MOST_VISITS:,} hops. Look for a forwarding loop."))
            break
        else:
            way.visits.append(visit := switches.visit(arrival))
            switches.now_ns += _HOP_NS
            route = (*route, node)
            way.losses += _losses(topology, visit)
            links = ((topology.ports[node].get(number), frame) for number, frame in visit.sent)
            waiting += [(Arrival(port.peer, port.peer_number, frame), route) for port, frame in links if port]
        if not waiting and not way.arrived:
            waiting += [(each, (*route, "the controller")) for each in switches.poll()]
    return way


def _losses(topology: Topology, visit: Visit) -> list[End]:
    node = visit.arrival.node
    losses = [] if visit.sent else [End(node, dropping(visit.drop))]
    if losses and visit.events and (last := visit.events[-1].text).startswith("multicast"):
        losses = [End(node, f"lost it in a {last}, which has no ports.")]
    for port, _ in visit.sent:
        if port == topology.switch[node].cpu_port:
            losses.append(End(node, "sent it to the controller.", is_final=False))
        elif port not in topology.ports[node]:
            hint = " That is the port of a packet whose egress_spec was never set." * (port == 0)
            losses.append(End(node, f"sent it to port {port}, which has no link.{hint}"))
    return losses
