"""Multicast groups and mirroring sessions as BMv2 keeps them, and as the lists of replicas of P4Runtime."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from testbed.base.errors import InputError
from testbed.p4.entries import entities
from testbed.p4.entries.handles import Handles
from testbed.p4.p4info import Message

_LAG_HASH = 0xFF  # BMv2 picks a link aggregation group's port with this constant, whatever the packet


@dataclass(eq=False)
class MulticastNode:
    """Ports and link aggregation groups that get a copy with one instance number."""

    instance: int
    ports: Sequence[int]
    lags: Sequence[int] = ()


@dataclass(frozen=True)
class MulticastGroup:
    """Nodes, in the order in which they are served."""

    place: str
    nodes: list[MulticastNode] = field(default_factory=list)


@dataclass(frozen=True)
class Mirror:
    """Where clones go: to `nodes`, and to those of a multicast `group`."""

    place: str
    nodes: Sequence[MulticastNode] = ()
    group: int | None = None
    length_bytes: int = 0


class Replication:
    """A switch's packet replication engine."""

    def __init__(self) -> None:
        self.mirrors: dict[int, Mirror] = {}
        self.reset()

    def reset(self) -> None:
        """Forget all but the mirroring sessions, as `reset_state` does."""
        self.nodes: Handles[MulticastNode] = Handles("node")
        self.groups: dict[int, MulticastGroup] = {}
        self.lags: dict[int, Sequence[int]] = {}

    def group_of(self, node: MulticastNode) -> int | None:
        """A node is in one group at most."""
        return next((number for number, group in self.groups.items() if node in group.nodes), None)

    def entities(self) -> Iterator[tuple[str, Message]]:
        """Each group and session as a `p4.v1.Entity`, with the place that made it."""
        place = ""
        try:
            for number, group in self.groups.items():
                place = group.place
                yield place, entities.multicast_group(number, self._replicas(group.nodes))
            for number, mirror in self.mirrors.items():
                place = mirror.place
                nodes = self.groups[mirror.group].nodes if mirror.group in self.groups else mirror.nodes
                yield place, entities.clone_session(number, self._replicas(nodes), mirror.length_bytes)
        except InputError as error:
            raise InputError(str(error), place) from None

    def _replicas(self, nodes: Sequence[MulticastNode]) -> Iterator[tuple[int, int]]:
        for node in nodes:
            chosen = [ports[_LAG_HASH % len(ports)] for lag in node.lags if (ports := self.lags.get(lag))]
            yield from ((port, node.instance) for port in (*node.ports, *chosen))
