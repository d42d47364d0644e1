"""What each rank does in one iteration, in real units. Ranks that do the same share one program."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from testbed.base.notes import Note
from testbed.workload.gpus import GPUS, Gpu
from testbed.workload.offer import Offer

CollectiveKind = Literal["all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast", "reduce"]
Axis = Literal["tp", "pp", "dp", "cp", "ep"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Operation:
    """A node of a rank's graph. It starts when all of `after` have finished on that rank."""

    name: str
    phase: str  # "forward", "backward", "gradients", "optimizer", "parameters", ...
    after: tuple[int, ...] = ()  # earlier indices in the same program


@dataclass(frozen=True, slots=True, kw_only=True)
class Compute(Operation):
    """Time on the GPU."""

    duration_s: float


@dataclass(frozen=True, slots=True)
class Routing:
    """How tokens choose among experts that lie evenly, in order, on a group's members."""

    experts: int
    active: int
    groups: int = 1
    active_groups: int = 1


@dataclass(frozen=True, slots=True, kw_only=True)
class Collective(Operation):
    """The nth collective on a group in one member's program meets the nth in every other's."""

    kind: CollectiveKind
    group: str  # a key of `Workload.groups`
    axis: Axis  # where its bytes are counted
    size_bytes: int  # the whole buffer, as nccl-tests counts it
    root: int = 0  # a position in the group
    shares: tuple[float, ...] = ()  # all-to-all: each member's share of every buffer; even if empty
    returning: bool = False  # all-to-all: `shares` says what each member sends back instead
    calls: int = 1  # `size_bytes` is the sum of this many calls, which were folded into one operation
    # All-to-all: the buffer has a copy of a token for each of its experts, and only one goes to each server.
    routing: Routing | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Send(Operation):
    """A message. The nth send from one rank to another with a tag meets the nth such receive."""

    group: str
    peer: int  # a position in the group
    axis: Axis
    size_bytes: int
    tag: int = 0
    relative: bool = False  # `peer` counts from the rank's own position, round the group


@dataclass(frozen=True, slots=True, kw_only=True)
class Receive(Operation):
    """Finishes when its message has arrived."""

    group: str
    peer: int
    tag: int = 0
    relative: bool = False
    size_bytes: int = 0  # only for exports: the sender's size is the one that counts


@dataclass(frozen=True)
class Cluster:
    """What a workload may know of the fabric that it will run on."""

    hosts: int  # with GPUs
    gpus: int
    gpus_per_server: int


@dataclass(frozen=True)
class Workload:
    """A job, apart from any fabric. A rank's next iteration starts when its whole program has finished."""

    name: str
    programs: tuple[tuple[Operation, ...], ...]
    program_of: tuple[int, ...]  # for each rank, an index into `programs`
    groups: Mapping[str, tuple[tuple[int, ...], ...]]  # each name: disjoint lists of ranks
    one_rank_per_host: bool = False
    notes: tuple[Note, ...] = ()  # assumptions and warnings, for the user
    description: Mapping[str, object] = field(default_factory=dict)  # goes into `plan --json`
    gpu: Gpu = GPUS["h100"]
    summary: str = ""  # the layout and the batch in one line, for the user
    checkpoint_bytes: tuple[int, ...] = ()  # each rank's shard of exactly one copy; empty without a model
    restore_bytes: tuple[int, ...] = ()  # the state that each rank holds, replicas included
    sample_bytes: tuple[int, ...] = ()  # the training data that each rank reads in one iteration
    samples: float = 1.0  # how many samples that is, on a rank that reads any
    sizes_bytes: tuple[int, ...] = ()  # a micro-workload's buffer sizes, in the order that it sends them
    offer: Offer | None = None  # open-loop flows, in place of any ranks

    @property
    def ranks(self) -> int:
        """How many GPUs take part."""
        return len(self.program_of)
