"""Turns the rows of an AICB `.txt` into one pipeline stage's operations, as SimAI steps through them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from testbed.base.errors import InputError
from testbed.workload import schedule
from testbed.workload.layout import Groups
from testbed.workload.operations import Collective, CollectiveKind, Compute, Operation, Receive, Send
from testbed.workload.traces import replay

_KINDS: dict[str, CollectiveKind] = {
    "ALLREDUCE": "all_reduce",
    "ALLGATHER": "all_gather",
    "REDUCESCATTER": "reduce_scatter",
    "ALLTOALL": "all_to_all",
    "BROADCAST": "broadcast",
}
_SUFFIX_GROUPS = {"EP": "ep", "DP_EP": "expert-dp"}
# The rows that AICB writes once, before and after those of the micro-batches.
_BEFORE = re.compile(r"grad_\w+|moe_grad_norm\d*|embedding_grads|layernorm|norm")
_AFTER = re.compile(r"cross_entropy\d*|optimizer\d*")

Order = Literal["collectives", "forward", "data", "overlapped", "blocking", "dlrm"]


@dataclass(frozen=True)
class Part:
    """A third of a row: compute, then perhaps a collective on `group`, unless its name gives another."""

    duration_s: float
    collective: str
    size_bytes: int
    group: str | None  # None: the policy issues no collective here


@dataclass(frozen=True)
class Row:
    """A layer."""

    name: str
    forward: Part
    input_gradient: Part
    weight_gradient: Part
    update_s: float  # follows each of the row's collectives


@dataclass(frozen=True)
class Script:
    """The rows, and what the header says about how they run."""

    place: str
    rows: Sequence[Row]
    order: Order
    micro_batches: int = 1
    chunks: int = 1
    message_bytes: int = 0
    recomputed: Mapping[int, range] = field(default_factory=dict)  # before a row's backward pass
    last_bottom_row: int = 0  # of a DLRM


class Stage:
    """Builds one stage's program."""

    def __init__(self, script: Script, groups: Mapping[str, Groups]) -> None:
        self.unsupported = replay.Unsupported()
        self.idle_groups: dict[str, None] = {}  # those that are used, and have one rank
        self._script, self._groups = script, groups
        self._stages = len(groups["pp"][0])
        self._program: list[Operation] = []
        self._ready: tuple[int, ...] = ()
        self._gradients: tuple[int, ...] = ()

    def program(self, stage: int) -> tuple[Operation, ...]:
        """All rows forward, then backward; in a pipeline, those of the micro-batches take turns."""
        rows = self._script.rows
        if self._script.order == "collectives":
            for row in rows:
                self._reduce_gradient(row)
        elif self._script.order == "dlrm":
            self._dlrm()
        elif self._stages == 1:
            self._forward(range(len(rows)))
            self._backward(range(len(rows)))
        else:
            start = next((i for i, row in enumerate(rows) if not _BEFORE.fullmatch(row.name)), len(rows))
            stop = next(
                (i + 1 for i in range(len(rows))[start:][::-1] if not _AFTER.fullmatch(rows[i].name)), start
            )
            self._forward(range(start))
            self._pipeline(stage, range(start, stop))
            self._forward(range(stop, len(rows)))
            self._backward(range(stop, len(rows)))
            self._backward(range(start))
        return tuple(self._program)

    def _pipeline(self, stage: int, body: range) -> None:
        """Interleaved 1F1B, whose messages and bubble are those that SimAI's formulas count."""
        stages, chunks, micro_batches = self._stages, self._script.chunks, self._script.micro_batches
        pieces, size_bytes = micro_batches * chunks, self._script.message_bytes
        whole_rounds = -(-micro_batches // stages) * stages if chunks > 1 else micro_batches
        for forward, micro_batch, chunk in schedule.passes(stage, stages, chunks, whole_rounds, gpipe=False):
            if micro_batch >= micro_batches:
                continue
            piece, step = micro_batch * chunks + chunk, 1 if forward else -1
            name, phase = ("activations", "forward") if forward else ("activation gradients", "backward")
            depth, tag = chunk * stages + stage, int(not forward)
            if 0 <= depth - step < chunks * stages:
                peer = (stage - step) % stages
                self._ready = self._add(
                    Receive(
                        name=name,
                        phase=phase,
                        after=self._ready,
                        group="pp",
                        peer=peer,
                        tag=tag,
                        size_bytes=size_bytes,
                    )
                )
            rows = body[len(body) * piece // pieces : len(body) * (piece + 1) // pieces]
            (self._forward if forward else self._backward)(rows)
            if 0 <= depth + step < chunks * stages:
                peer = (stage + step) % stages
                self._add(
                    Send(
                        name=name,
                        phase=phase,
                        after=self._ready,
                        group="pp",
                        peer=peer,
                        tag=tag,
                        axis="pp",
                        size_bytes=size_bytes,
                    )
                )

    def _forward(self, indices: Iterable[int], phase: str = "forward") -> None:
        for row in map(self._script.rows.__getitem__, indices):
            self._compute(row, row.forward, phase)
            self._ready = self._collective(row, row.forward, phase, self._ready)

    def _backward(self, indices: range) -> None:
        order = self._script.order
        for index in reversed(indices) if order != "forward" else ():
            row = self._script.rows[index]
            if order == "data":
                self._weights_first(index)
                continue
            self._forward(self._script.recomputed.get(index, ()), "backward")
            self._compute(row, row.input_gradient, "backward")
            exchanged = self._collective(row, row.input_gradient, "backward", self._ready)
            self._ready = exchanged if order == "blocking" else self._ready
            self._compute(row, row.weight_gradient, "backward")
            self._reduce_gradient(row)
            self._ready = _both(self._ready, exchanged) if order == "overlapped" else self._ready

    def _weights_first(self, index: int) -> None:
        row = self._script.rows[index]
        self._compute(row, row.weight_gradient, "backward")
        self._reduce_gradient(row)
        if index:  # nothing needs the first layer's input gradient
            self._compute(row, row.input_gradient, "backward")

    def _dlrm(self) -> None:
        """The first row holds the embeddings, whose all-to-alls overlap with the bottom layers."""
        rows, bottom = self._script.rows, self._script.last_bottom_row
        lookup: tuple[int, ...] = ()
        for index, row in enumerate(rows):
            self._compute(row, row.forward, "forward")
            if index == 0:
                lookup = self._collective(row, row.forward, "forward", self._ready)
            elif index == bottom:
                self._ready = _both(self._ready, lookup)
        for index in reversed(range(len(rows))):
            self._weights_first(index)
            if index == bottom + 1:
                self._collective(rows[0], rows[0].input_gradient, "backward", self._ready)

    def _compute(self, row: Row, part: Part, phase: str) -> None:
        if part.duration_s:
            work = Compute(name=row.name, phase=phase, after=self._ready, duration_s=part.duration_s)
            self._ready = self._add(work)

    def _reduce_gradient(self, row: Row) -> None:
        """These follow one another, and overlap with everything else."""
        after = _both(self._ready, self._gradients)
        if (done := self._collective(row, row.weight_gradient, "gradients", after)) != after:
            self._gradients = done

    def _collective(self, row: Row, part: Part, phase: str, after: tuple[int, ...]) -> tuple[int, ...]:
        """What to wait for to see its result."""
        if part.collective == "NONE" or not part.group:
            return after
        word, _, suffix = part.collective.partition("_")
        group = _SUFFIX_GROUPS.get(suffix) if suffix else part.group
        if word not in _KINDS or not group:
            self.unsupported.add(part.collective, part.size_bytes)
            return after
        axis = "tp" if group == "all" and phase != "gradients" else replay.AXIS_OF_GROUP.get(group, "dp")
        done = self._add(
            Collective(
                name=row.name,
                phase=phase,
                after=after,
                kind=_KINDS[word],
                group=group,
                axis=axis,
                size_bytes=part.size_bytes,
            )
        )
        if len(self._groups[group][0]) == 1:
            self.idle_groups[group] = None
        elif row.update_s:
            return self._add(Compute(name=row.name, phase=phase, after=done, duration_s=row.update_s))
        return done

    def _add(self, operation: Operation) -> tuple[int]:
        self._program.append(operation)
        if len(self._program) * self._stages > replay.MAX_OPERATIONS:
            raise InputError(
                f"makes over the limit of {replay.MAX_OPERATIONS:,} operations.", self._script.place
            )
        return (len(self._program) - 1,)


def _both(first: tuple[int, ...], second: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted({*first, *second}))
