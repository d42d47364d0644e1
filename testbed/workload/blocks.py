"""What the embedding, a layer and the head each compute and exchange for one micro-batch."""

from __future__ import annotations

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from testbed.workload.kernels import Cost, Kernels, Modules
from testbed.workload.model import Experts, Linear
from testbed.workload.operations import Axis, CollectiveKind, Routing
from testbed.workload.training import Held, Training

_LOSS_REDUCTIONS = 3  # the largest logit, the target's logit and the sum of exponentials, in fp32


@dataclass(frozen=True)
class Exchange:
    """A collective that the pass waits for."""

    kind: CollectiveKind
    group: str
    axis: Axis
    size_bytes: int
    shares: tuple[float, ...] = ()
    returning: bool = False
    calls: int = 1
    beside_s: float = 0.0  # compute that runs meanwhile
    routing: Routing | None = None


Step = float | Exchange  # a float is seconds of compute


@dataclass(frozen=True)
class Block:
    """Steps in the order that each pass takes them, and the parameters that they use."""

    name: str
    forward: tuple[Step, ...]
    backward: tuple[Step, ...]
    held: Held = Held()
    fetched: tuple[Held, Held] = (Held(), Held())  # what ZeRO-3 gathers for each pass


def fold(blocks: Sequence[Block]) -> Block:
    """Several blocks as one with the same bytes and compute: each kind of step is summed."""
    return Block(
        name=blocks[0].name if len(blocks) == 1 else f"{blocks[0].name} to {blocks[-1].name}",
        forward=_summed(step for block in blocks for step in block.forward),
        backward=_summed(step for block in blocks for step in block.backward),
        held=sum((block.held for block in blocks), Held()),
        fetched=(
            sum((block.fetched[0] for block in blocks), Held()),
            sum((block.fetched[1] for block in blocks), Held()),
        ),
    )


def _summed(steps: Iterable[Step]) -> tuple[Step, ...]:
    compute_s = 0.0
    sums: dict[object, Exchange] = {}
    for step in steps:
        if not isinstance(step, Exchange):
            compute_s += step
            continue
        key = step.kind, step.group, step.shares, step.returning
        if seen := sums.get(key):
            step = replace(
                step,
                size_bytes=seen.size_bytes + step.size_bytes,
                calls=seen.calls + step.calls,
                beside_s=seen.beside_s + step.beside_s,
            )
        sums[key] = step
    return (compute_s, *sums.values())


def _chain(name: str, held: Held, *pieces: Block) -> Block:
    """Pieces one after another; the backward pass meets them in reverse."""
    forward = _joined(step for piece in pieces for step in piece.forward)
    return Block(name, forward, _joined(step for piece in reversed(pieces) for step in piece.backward), held)


def _joined(steps: Iterable[Step]) -> tuple[Step, ...]:
    result: list[Step] = []
    for step in steps:
        if result and not isinstance(step, Exchange) and not isinstance(result[-1], Exchange):
            result[-1] += step
        else:
            result.append(step)
    return tuple(result)


def _piece(forward: Sequence[Step] = (), backward: Sequence[Step] = ()) -> Block:
    return Block("", tuple(forward), tuple(backward))


def _work(cost: Cost) -> Block:
    return _piece([cost.forward_s], [cost.backward_s])


def _again(pieces: list[Block], recomputed: bool) -> list[Block]:
    """Pieces whose backward pass starts by repeating their forward pass, if it does."""
    if not recomputed:
        return pieces
    return [*pieces, _piece(backward=[step for piece in pieces for step in piece.forward])]


def _beside(exchanges: Block, cost: Cost) -> Block:
    """Collectives with some compute spread over them."""

    def spread(steps: Sequence[Step], seconds: float) -> list[Step]:
        return [replace(step, beside_s=seconds / len(steps)) for step in steps if isinstance(step, Exchange)]

    return _piece(spread(exchanges.forward, cost.forward_s), spread(exchanges.backward, cost.backward_s))


class Blocks:
    """Builds a job's blocks, as Megatron-LM runs them."""

    def __init__(self, training: Training, seed: int) -> None:
        self._training = training
        self._layout = training.layout
        self._kernels = Kernels(training)
        self._seed = seed

    def of_part(self, part: int) -> list[Block]:
        """The blocks of one chunk of one stage."""
        parts = self._training.parts
        first = [self._embedding()] if part == 0 else []
        last = [self._head()] if part == len(parts) - 1 else []
        return [*first, *map(self._layer, parts[part]), *last]

    def _embedding(self) -> Block:
        looked_up = _piece(
            forward=[] if self._training.framework.whole_embedding else self._tensor("all_reduce")
        )
        return _chain("embedding", self._training.held_embedding, _work(self._kernels.norm()), looked_up)

    def _head(self) -> Block:
        training = self._training
        loss = self._tensor("all_reduce", 4 * training.tokens) * _LOSS_REDUCTIONS
        if training.framework.gathers_logits:
            logits = training.tokens * training.vocabulary_rows * self._layout.tp
            loss = self._tensor("all_gather", logits * training.value_bytes)
        once = [
            _piece(backward=self._tensor("all_reduce")),
            _work(self._kernels.norm() + self._kernels.head()),
            _piece(forward=loss),
        ]
        return _chain("head", training.held_head, *once * (1 + training.model.mtp_layers))

    def _layer(self, index: int) -> Block:
        training, model, recomputed = self._training, self._training.model, self._training.recomputed(index)
        norm, pieces = _work(self._kernels.norm(recomputed)), []
        if index >= model.layers:
            looked_up = _piece(forward=self._tensor("all_reduce"))
            pieces += [looked_up, *self._split(self._kernels.joining(), [], Cost())]
        if linear := model.linear_in(index):
            pieces += [norm, *self._linear(linear)]
        elif index not in model.without_attention:
            pieces += [norm, *self._attention(index)]
        if experts := model.experts_in(index):
            pieces += [norm, *_again(self._mixture(experts, index, recomputed), "moe" in recomputed)]
        elif index not in model.without_mlp:
            pieces += [norm, *_again(self._mlp(model.mlp_size), "mlp" in recomputed)]
        pieces = _again(pieces, "full" in recomputed)
        if "full" in recomputed and training.framework.splits_checkpoints and not training.sequence_parallel:
            pieces.append(_piece(backward=self._tensor("all_gather")))
        return _chain(f"layer {index}", training.held(model.layer(index)), *pieces)

    def _tensor(self, kind: CollectiveKind, size_bytes: int = 0) -> list[Step]:
        size_bytes = size_bytes or self._training.activation_bytes
        return [Exchange(kind, "tp", "tp", size_bytes)] if self._layout.tp > 1 else []

    def _split(self, opening: Cost, middle: Sequence[Block], closing: Cost, inputs: int = 1) -> list[Block]:
        """Work that tensor parallel ranks divide, from the `inputs` projections that open it to the last."""
        work = [_work(opening), *middle, _work(closing)]
        if not self._training.sequence_parallel:
            reduce = self._tensor("all_reduce")
            summed = reduce * (inputs if self._training.framework.autotp else 1)
            return [_piece(backward=summed), *work, _piece(forward=reduce)]
        gather = Exchange("all_gather", "tp", "tp", self._training.activation_bytes)
        scatter = replace(gather, kind="reduce_scatter")
        # The gathered input is not kept, so the backward pass gathers it again for the weights' gradient.
        first, last = _piece([gather], [gather, scatter]), _piece([scatter], [gather])
        if self._training.tp_overlap:
            return [_beside(first, opening), *middle, _beside(last, closing)]
        return [first, *work, last]

    def _attention(self, layer: int) -> list[Block]:
        training, model, kernels = self._training, self._training.model, self._kernels
        middle = self._over_context(kernels.attention(layer))
        if self._layout.tp > model.kv_heads:
            # The weights stay divided, so the ranks that share a head gather the projection's output.
            size_bytes = training.tokens * model.qkv_size * training.value_bytes
            gather, scatter = (
                self._tensor("all_gather", size_bytes),
                self._tensor("reduce_scatter", size_bytes),
            )
            middle = [_piece(gather, scatter), *middle]
        return self._split(
            kernels.qkv(training.recomputed(layer)),
            middle,
            kernels.attention_output(),
            model.attention_inputs,
        )

    def _over_context(self, cost: Cost) -> list[Block]:
        """With context parallelism, keys and values go round the group while attention runs on them."""
        training, model, tp, cp = self._training, self._training.model, self._layout.tp, self._layout.cp
        if cp == 1:
            return [_work(cost)]
        kv_heads, width = max(1, model.kv_heads // tp), model.head_size + model.value_size
        if training.framework.ulysses:
            heads = model.heads // tp
            inputs = heads * model.head_size + max(kv_heads, cp) * width
            return self._by_heads(inputs, cost, heads * model.value_size)
        size_bytes = training.micro_batch * training.seq_len * kv_heads * width * training.value_bytes
        gather = Exchange("all_gather", "cp", "cp", size_bytes, beside_s=cost.forward_s)
        again = replace(gather, beside_s=cost.backward_s / 2)
        return [_piece([gather], [again, replace(again, kind="reduce_scatter")])]

    def _by_heads(self, inputs: int, cost: Cost, outputs: int) -> list[Block]:
        """Context parallel ranks trade their tokens of all heads for all tokens of some heads, and back."""
        if self._layout.cp == 1:
            return [_work(cost)]
        each_bytes = self._training.tokens * self._training.value_bytes
        there, back = (
            [Exchange("all_to_all", "cp", "cp", width * each_bytes)] for width in (inputs, outputs)
        )
        return [_piece(there, there), _work(cost), _piece(back, back)]

    def _linear(self, linear: Linear) -> list[Block]:
        opening, recurrence, closing = self._kernels.linear(linear)
        tp = self._layout.tp
        middle = self._by_heads(linear.input_size // tp, recurrence, linear.output_size // tp)
        return self._split(opening, middle, closing)

    def _mlp(self, columns: int) -> list[Block]:
        up, down = self._kernels.mlp(self._training.tokens, columns / self._layout.tp)
        return self._split(up, [], down, self._training.model.mlp_inputs)

    def _mixture(self, experts: Experts, layer: int, recomputed: Modules) -> list[Block]:
        """Each rank sends its tokens to their experts and gets the results back."""
        training, layout = self._training, self._layout
        # Without sequence parallelism, tensor parallel ranks hold the same tokens, and need not gather them.
        gathered = layout.expert_tp if training.sequence_parallel or layout.expert_tp != layout.tp else 1
        routed = training.own_tokens * experts.active
        routed_bytes = routed * training.model.hidden_size * training.value_bytes
        shares = self._shares(experts, layer)
        load = max(shares) * layout.ep if shares else 1.0  # all wait for the busiest rank
        local = experts.count // layout.ep
        tokens, columns = routed * gathered * load / local, experts.mlp_size / layout.expert_tp
        pieces = [_work(self._kernels.experts(local, tokens, columns, recomputed))]
        if layout.expert_tp > 1 and gathered > 1:
            gather = Exchange("all_gather", "expert-tp", "tp", routed_bytes * gathered)
            scatter = replace(gather, kind="reduce_scatter")
            pieces = [_piece([gather], [scatter]), *pieces, _piece([scatter], [gather])]
        if layout.ep > 1:
            out = Exchange("all_to_all", "ep", "ep", routed_bytes, shares)
            if training.dispatch == "deepep":
                routing = Routing(experts.count, experts.active, experts.groups, experts.active_groups)
                out = replace(out, routing=routing)
            back = replace(out, returning=bool(shares or out.routing))
            if out.routing:  # tokens go out as the experts' products take them; sums come back at full size
                out = replace(
                    out, size_bytes=round(routed_bytes * training.operand_bytes / training.value_bytes)
                )
            pieces = [_piece([out], [back]), *pieces, _piece([back], [out])]
        if layout.expert_tp > 1 and gathered == 1:
            pieces = self._split(Cost(), pieces, Cost())
        shared = self._mlp(experts.shared_size) if experts.shared_size else []
        return [
            _work(self._kernels.router(experts)),
            *pieces,
            *_again(shared, "shared_experts" in recomputed),
        ]

    def _shares(self, experts: Experts, layer: int) -> tuple[float, ...]:
        """Each rank's share of the routed tokens, when experts in a seeded order follow Zipf's law."""
        skew, ranks = self._training.expert_skew, self._layout.ep
        if not skew or ranks == 1:
            return ()
        popularity = _capped([place**-skew for place in range(1, experts.count + 1)], 1 / experts.active)
        random.Random(f"{self._seed} experts {layer}").shuffle(popularity)
        local = experts.count // ranks
        return tuple(sum(popularity[rank * local : (rank + 1) * local]) for rank in range(ranks))


def _capped(falling: list[float], cap: float) -> list[float]:
    """Shares in proportion to `falling`, but none over `cap`: a token visits an expert at most once."""
    rest = sum(falling)
    for full, weight in enumerate(falling):
        scale = (1 - full * cap) / rest
        if weight * scale <= cap * (1 + 1e-9):
            return [cap] * full + [value * scale for value in falling[full:]]
        rest = sum(falling[full + 1 :])
    raise AssertionError("the cap leaves room for all tokens")
