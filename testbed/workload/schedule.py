"""The order of one pipeline stage's passes (Narayanan et al., arXiv 2104.04473, section 2.2)."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple


class Pass(NamedTuple):
    """One micro-batch through one of a stage's chunks."""

    forward: bool
    micro_batch: int
    chunk: int


def passes(stage: int, stages: int, chunks: int, micro_batches: int, gpipe: bool) -> Iterator[Pass]:
    """A warm-up of forward passes, then one forward and one backward in turn, then the rest backward."""
    total = micro_batches * chunks
    ahead = warm_up(stage, stages, chunks, micro_batches, gpipe)

    def nth(index: int, forward: bool) -> Pass:
        # Micro-batches go through a chunk in rounds of one for each stage.
        turn, offset = divmod(index, stages)
        chunk = turn % chunks
        return Pass(forward, turn // chunks * stages + offset, chunk if forward else chunks - 1 - chunk)

    for index in range(total + ahead):
        if index < total:
            yield nth(index, True)
        if index >= ahead:
            yield nth(index - ahead, False)


def paired(order: Sequence[Pass]) -> set[int]:
    """The places of the passes that can run side by side: a forward one, and the backward one after it."""
    # The first forward pass has no other micro-batch to run beside.
    firsts = [i for i in range(1, len(order) - 1) if order[i].forward and not order[i + 1].forward]
    return {*firsts, *(i + 1 for i in firsts)}


def warm_up(stage: int, stages: int, chunks: int, micro_batches: int, gpipe: bool) -> int:
    """How many forward passes a stage runs before they alternate with backward passes."""
    later = stages - 1 - stage
    ahead = later if chunks == 1 else 2 * later + (chunks - 1) * stages
    return micro_batches * chunks if gpipe else min(ahead, micro_batches * chunks)
