"""What one operation sends between hosts, for all the groups that run it side by side."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from testbed.plan.collectives.algorithms import Ints
from testbed.plan.network import Pairs

Groups = tuple[tuple[int, ...], ...]


@dataclass(frozen=True, eq=False)
class Stage:
    """`repeat` steps in which the same pairs send. Sizes and times are totals over the steps."""

    pairs: Pairs
    sizes_bytes: Ints
    repeat: int = 1
    latencies: int = 1  # how often the steps wait for the fabric's latency
    wait_s: float = 0.0  # what the scale-up links take beyond the hosts' links


@dataclass(frozen=True, eq=False)
class Pattern:
    """The stages of one operation, in order."""

    stages: tuple[Stage, ...] = ()
    sent_bytes: int = 0  # by all ranks, inside servers too
    drive_s: Mapping[int, float] = field(default_factory=dict)  # how long each storage node is busy with it
    paced_s: float = 0.0  # the least that the senders' limit on requests in flight allows


SILENCE = Pattern()  # of a barrier


@dataclass(frozen=True, eq=False)
class Team:
    """Groups of ranks that run an operation side by side. For a message, each is a sender and a receiver."""

    groups: Groups
