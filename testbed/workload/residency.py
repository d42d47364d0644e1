"""Which weights DeepSpeed's ZeRO-3 gathers in each pass: those that it has let go since their last use.

This plays the rules of its `partitioned_param_coordinator.py` over a model's tensors.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from testbed.workload.blocks import Block
from testbed.workload.training import Held, Residency, Training

_BARE_MODULES = 6  # of a layer: its norms, its activation, and those that only hold others. Each prefetches.


@dataclass(frozen=True, eq=False)
class _Tensor:
    held: Held
    size: int  # a block's norms and biases count as one tensor of the size of each


@dataclass(frozen=True)
class _Call:
    """A module runs."""

    block: int
    backward: bool
    tensor: _Tensor | None


def with_fetches(training: Training, part: int, blocks: Sequence[Block]) -> tuple[list[Block], Held]:
    """A part's blocks with what each of their passes gathers, and the weights that are never let go."""
    if not (rules := training.framework.residency):
        return [replace(block, fetched=(block.held, block.held)) for block in blocks], Held()
    modules = _modules(training, part)
    calls = [_Call(block, False, tensor) for block, some in enumerate(modules) for tensor in some]
    for block, some in reversed(list(enumerate(modules))):
        again = some if training.recompute == "full" and None in some else []
        calls += [_Call(block, True, tensor) for tensor in (*again, *reversed(some))]
    persistent, room = set(), rules.persistent_total
    for tensor in dict.fromkeys(call.tensor for call in calls):
        if tensor and tensor.size <= rules.persistent_size and tensor.held.total <= room:
            persistent.add(tensor)
            room -= tensor.held.total
    fetched = [[Held(), Held()] for _ in blocks]
    for call in _gathering(calls, persistent, rules):
        assert call.tensor
        fetched[call.block][call.backward] += call.tensor.held
    result = [replace(block, fetched=(one, two)) for block, (one, two) in zip(blocks, fetched, strict=True)]
    return result, sum((tensor.held for tensor in persistent), Held())


def _modules(training: Training, part: int) -> list[list[_Tensor | None]]:
    """For each block, its modules' weights in the order of the forward pass."""
    model = training.model

    def with_rest(held: Held, tensors: list[_Tensor]) -> list[_Tensor | None]:
        rest = held.total - sum(tensor.held.total for tensor in tensors)
        return [_Tensor(Held(rest, wide=rest), model.hidden_size), *tensors]

    def matrix(wide: bool, size: int = training.held_table.dense) -> _Tensor:
        return _Tensor(Held(size, wide=size * wide), size)

    blocks = []
    for layer in training.parts[part]:
        held = training.held(model.layer(layer))
        tensors = [matrix(model.conv1d, size // training.layout.tp) for size in model.matrices(layer) if size]
        tensors += [_Tensor(Held(expert=held.expert), held.expert)] if held.expert else []
        bare = [None] * (_BARE_MODULES // 2)
        blocks.append([*bare, *with_rest(held, tensors), *bare])
    tokens = matrix(not model.tied_embeddings, training.held_embedding.dense - model.embedding.whole)
    if part == 0:
        blocks.insert(
            0, with_rest(training.held_embedding, [tokens, matrix(True, model.positions * model.hidden_size)])
        )
    if part == len(training.parts) - 1:
        shared = model.tied_embeddings and part == 0
        blocks.append(
            [*with_rest(training.held_head, []), tokens]
            if shared
            else with_rest(training.held_head, [matrix(False)])
        )
    return blocks


def _gathering(calls: Sequence[_Call], persistent: set[_Tensor], rules: Residency) -> list[_Call]:
    """The calls for which a tensor is gathered, at once or ahead of time."""
    passed = [0, *itertools.accumulate(call.tensor.held.total if call.tensor else 0 for call in calls)]
    next_use: list[int | None] = []
    seen: dict[_Tensor | None, int] = {}
    for index, call in reversed(list(enumerate(calls))):
        next_use.append(seen.get(call.tensor))
        seen[call.tensor] = index
    gathering, live = [], set(persistent)
    live_size = ahead = 0

    def gather(call: _Call) -> int:
        if not call.tensor or call.tensor in live:
            return 0
        gathering.append(call)
        live.add(call.tensor)
        return call.tensor.held.total

    for index, (call, again) in enumerate(zip(calls, reversed(next_use), strict=True)):
        live_size += gather(call)
        ahead, goal = max(ahead, index + 1), min(rules.most_live, live_size + rules.prefetch_size)
        while ahead < len(calls) and live_size < goal:
            live_size += gather(calls[ahead])
            ahead += 1
        # It stays if the prefetching has already come to its next use, or if that use is near.
        stays = again is not None and (
            again < ahead or passed[again] - passed[index + 1] < rules.reuse_distance
        )
        if call.tensor and call.tensor not in persistent and not stays:
            live.remove(call.tensor)
            live_size -= call.tensor.held.total
    return gathering
