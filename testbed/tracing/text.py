"""A packet's way, as lines for a terminal."""

from __future__ import annotations

from collections.abc import Iterator

from testbed.topology.graph import Topology
from testbed.tracing import frames
from testbed.tracing.switches import Arrival, Visit
from testbed.tracing.walk import Way

_FIRST_EVENTS, _LAST_EVENTS = 400, 40  # of a packet that goes round and round in one switch
_MOST_LOSSES = 8


def packet(frame: bytes) -> Iterator[str]:
    """Its layers."""
    return (f"  {line}" for line in frames.describe(frame))


def origin(topology: Topology, arrival: Arrival) -> str:
    """Who sent a frame to a switch."""
    port = topology.ports[arrival.node].get(arrival.port)
    return port.peer if port else "the controller"


def visit(topology: Topology, step: Visit) -> Iterator[str]:
    """What one switch did, and how each frame that left differs from the one that came."""
    node, events = step.arrival.node, [f"  {event}" for event in step.events]
    yield f"{node}, from {origin(topology, step.arrival)}"
    if (omitted := len(events) - _FIRST_EVENTS - _LAST_EVENTS) > 0:
        events[_FIRST_EVENTS:-_LAST_EVENTS] = [f"  ... {omitted:,} more steps ..."]
    yield from events
    for number, frame in step.sent[:_FIRST_EVENTS]:
        port = topology.ports[node].get(number)
        same = "unchanged" if frame == step.arrival.frame else "changed past the headers that scapy knows"
        changes = ", ".join(frames.changes(step.arrival.frame, frame)) or same
        yield f"  out of port {number}{f' to {port.peer}' if port else ''}: {changes}"


def whole(topology: Topology, way: Way, destination: str) -> Iterator[str]:
    """The packet, each switch and the outcome. A loop is shown once, and then its end."""
    source = origin(topology, way.start)
    yield f"{source} sends {len(way.start.frame):,} bytes for {destination}"
    yield from packet(way.start.frame)
    seen: set[tuple[str, int]] = set()
    omitted = 0
    for step in way.visits:
        entrance = step.arrival.node, step.arrival.port
        if entrance in seen and step is not way.visits[-1]:
            omitted += 1
            continue
        if omitted:
            yield from ("", f"... {omitted:,} more hops, over links that it had already crossed ...")
        yield from ("", *visit(topology, step))
        seen, omitted = seen | {entrance}, 0
    yield ""
    if way.arrived:
        yield f"The packet arrived: {' > '.join((source, *way.route, destination))}."
    else:
        losses = list(dict.fromkeys(f"{end.node} {end.text}" for end in way.losses))
        yield f"The packet did not arrive: {' '.join(losses[-_MOST_LOSSES:])}"
