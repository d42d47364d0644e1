"""A plan ready to run: each host's steps, in emulated bytes and seconds."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from testbed.base.notes import Note
from testbed.base.units import PAYLOAD_BYTES, ROCE_HEADER_BYTES
from testbed.scaling import Scale

# The iterations that have a step: all; the first after a start or restart; that one, if it restores; those
# that end with a checkpoint; all but the last.
When = Literal["always", "start", "restore", "checkpoint", "not_last"]


@dataclass(frozen=True)
class Wire:
    """What a transport's packets look like to the hash and to a link."""

    protocol: int
    port: int  # the destination port of every flow
    payload_bytes: int
    header_bytes: int
    ack_bytes: int = 0  # a whole frame

    @property
    def frame_bytes(self) -> int:
        """A full packet on a link."""
        return self.payload_bytes + self.header_bytes


WIRES = {
    "roce": Wire(17, 4791, PAYLOAD_BYTES, ROCE_HEADER_BYTES, ROCE_HEADER_BYTES + 4),
    "uet": Wire(17, 4793, PAYLOAD_BYTES, 64, 76),
    "tcp": Wire(6, 4791, PAYLOAD_BYTES, 54, 54),  # Ethernet, IPv4, and TCP without options
}


@dataclass(frozen=True)
class Calendar:
    """How many iterations run, and which of them save or restore."""

    iterations: int = 1
    checkpoint_every: int = 0  # 0 for never
    restore: bool = False  # at the very start

    def occasions(self, iteration: int, first: int = 0) -> frozenset[When]:
        """Which steps an iteration has, in an attempt that began at iteration `first`."""
        holds: dict[When, bool] = {
            "always": True,
            "start": iteration == first,
            "restore": iteration == first and (self.restore or first > 0),
            "checkpoint": self.checkpoint_every > 0 and (iteration + 1) % self.checkpoint_every == 0,
            "not_last": iteration < self.iterations - 1,
        }
        return frozenset(when for when, held in holds.items() if held)

    def count(self, when: When) -> int:
        """How often a step runs when nothing fails."""
        return {
            "always": self.iterations,
            "start": 1,
            "restore": int(self.restore),
            "checkpoint": self.iterations // self.checkpoint_every if self.checkpoint_every else 0,
            "not_last": self.iterations - 1,
        }[when]


class Flow(NamedTuple):
    """A queue pair or a TCP connection. Its messages are sent and delivered in order."""

    source: str
    destination: str
    source_port: int  # seeded, and unique on the source host

    @property
    def is_member(self) -> bool:
        """Whether it is a host's part in a `Tree`."""
        return self.source == self.destination


@dataclass(frozen=True, eq=False)
class Arrivals:
    """Open-loop flows, in the order of their starts. Each has one message."""

    hosts: tuple[str, ...]
    jobs: tuple[str, ...]
    rows: Any  # a NumPy array of ARRIVAL


# `job`, `source` and `destination` are places in the lists of names. The first two times are real.
ARRIVAL = [
    *((name, "i4") for name in ("job", "source", "destination", "source_port")),
    *((name, "f8") for name in ("start_s", "ideal_s")),
    *((name, "i8") for name in ("size_bytes", "planned_bytes")),
    ("is_incast", "?"),
]


CHUNK_HEADER_BYTES = 58  # of in-network aggregation


class Branch(NamedTuple):
    """One switch of a tree."""

    switch: str
    parent: int  # a port; 0 at the root
    children: tuple[int, ...]
    below: tuple[int, ...]  # the members under it, by their places
    first_slot: int


@dataclass(frozen=True)
class Tree:
    """Switches that add up one kind of collective for some hosts. Each host has a flow to itself."""

    number: int  # from 1
    kind: str
    hosts: tuple[str, ...]
    ports: tuple[int, ...]  # of the hosts
    branches: tuple[Branch, ...]  # the root's first
    slots: int
    values: int  # in a full packet
    seed: int
    flows: tuple[int, ...] = ()
    collectives: tuple[str, ...] = ()  # those of an iteration, in order
    sends_zeros: bool = False  # in place of no values, as BMv2 cannot add a sum to a short packet
    least_slots: int = 0  # that keep its links busy, at true size

    def way_up(self, place: int) -> list[tuple[str, int]]:
        """The sending ports from one member to the root."""
        above = [(each.switch, each.parent) for each in self.branches[:0:-1] if place in each.below]
        return [(self.hosts[place], self.ports[place]), *above]


class FiveTuple(NamedTuple):
    """What tells one flow's packets from all others."""

    source_ip: str
    destination_ip: str
    protocol: int
    source_port: int
    port: int


@dataclass(frozen=True, slots=True)
class Activity:
    """What steps belong to: a stretch of compute, a collective, a pipeline message, a checkpoint."""

    name: str
    category: str  # "compute", "tp", "pp", "dp", "cp", "ep", "checkpoint", "restore" or "data"
    phase: str
    kind: str = ""  # a collective's kind, "send", "write" or "read"
    ranks: tuple[int, ...] = ()  # all that take part; groups on the same servers run as one activity
    size_bytes: int = 0  # real: one group's buffer, or all that is written or read
    job: str = ""  # where several jobs share the fabric
    group_size: int = 0  # of a collective
    merged: int = 1  # how many of the workload's operations it stands for; `size_bytes` is their sum
    requests: int = 0  # real storage requests
    background: bool = False  # an iteration ends when its other activities have
    inside_s: tuple[tuple[str, float], ...] = ()  # of a gap: real time on scale-up links, by category


@dataclass(frozen=True, slots=True)
class Step:
    """A timed gap, or a message on a flow. It starts when the steps that it follows have finished.

    A message finishes at its destination when it is delivered, and at its source when it is acknowledged.
    Any other dependency between two hosts is a signal, which does not cross the fabric. A step that an
    iteration does not have holds nothing up.
    """

    host: str
    activity: int  # an index into `Job.activities`
    after: tuple[int, ...] = ()  # earlier steps of this iteration
    after_previous: tuple[int, ...] = ()  # steps of the iteration before
    duration_s: float = 0.0
    flow: int | None = None  # an index into `Job.flows`, for a message
    size_bytes: int = 0
    fixed_s: float = 0.0  # the part of `duration_s` that is not compute: scale-up links, latency, a drive
    when: When = "always"
    exclusive: bool = False  # such gaps take turns on their host, as requests do on a drive


@dataclass(frozen=True)
class Grain:
    """What shrinking the messages costs in accuracy."""

    short_share: float = 0.0  # of the bytes, those in bursts too short to time well
    time_error: float = 0.0  # the share by which that is expected to move the iteration time

    @property
    def holds(self) -> bool:
        """Whether the verdict's grain check passes."""
        return self.time_error <= (0.03 if self.short_share > 0.25 else 0.08)


@dataclass(frozen=True)
class Job:
    """One iteration's steps, and how often to run them."""

    scale: Scale
    iterations: int
    flows: tuple[Flow, ...]
    activities: tuple[Activity, ...]
    steps: tuple[Step, ...]
    wire: Wire = WIRES["roce"]
    checkpoint_every: int = 0
    restore: bool = False
    saved_step: int | None = None  # starts when its iteration's checkpoint is safely stored
    grain: Grain = Grain()
    notes: tuple[Note, ...] = ()
    placement: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # each job's hosts, by rank
    arrivals: Arrivals | None = None  # numbered after `flows`. For agents they are steps instead.
    trees: tuple[Tree, ...] = ()

    @cached_property
    def calendar(self) -> Calendar:
        """Which iterations have which steps."""
        return Calendar(self.iterations, self.checkpoint_every, self.restore)

    def flow(self, number: int) -> Flow:
        """One of `flows`, or of the arrivals."""
        if number < len(self.flows) or not self.arrivals:
            return self.flows[number]
        _, source, destination, port, *_ = self.arrivals.rows[number - len(self.flows)].tolist()
        return Flow(self.arrivals.hosts[source], self.arrivals.hosts[destination], port)

    def pairs(self) -> Iterator[tuple[str, str]]:
        """The source and the destination of every flow, some more than once."""
        yield from (flow[:2] for flow in self.flows if not flow.is_member)
        yield from ((host, tree.hosts[0]) for tree in self.trees for host in tree.hosts[1:])
        if self.arrivals:
            hosts, rows = self.arrivals.hosts, self.arrivals.rows
            for key in sorted(set((rows["source"].astype(int) * len(hosts) + rows["destination"]).tolist())):
                yield hosts[key // len(hosts)], hosts[key % len(hosts)]

    @cached_property
    def hosts(self) -> tuple[str, ...]:
        """Every host that has a step or receives a message."""
        names = [step.host for step in self.steps] + [flow.destination for flow in self.flows]
        return tuple(dict.fromkeys(names))

    @cached_property
    def teams(self) -> tuple[tuple[str, ...], ...]:
        """The hosts of each job on the fabric, the main one's first. Jobs share none."""
        teams: dict[str, dict[str, None]] = {name: {} for name in self.placement}
        for step in self.steps:
            team = teams.setdefault(self.activities[step.activity].job, {})
            team[step.host] = team[step.host if step.flow is None else self.flows[step.flow].destination] = (
                None
            )
        return tuple(tuple(team) for team in teams.values())

    @cached_property
    def flow_bytes(self) -> tuple[int, ...]:
        """Each flow's emulated payload over a whole run in which no server fails."""
        totals = [0] * len(self.flows)
        counts = {when: self.calendar.count(when) for when in {step.when for step in self.steps}}
        for step in self.steps:
            if step.flow is not None:
                totals[step.flow] += step.size_bytes * counts[step.when]
        return tuple(totals)

    @property
    def planned_bytes(self) -> int:
        """The emulated payload of a whole run in which no server fails."""
        return sum(self.flow_bytes) + (int(self.arrivals.rows["planned_bytes"].sum()) if self.arrivals else 0)
