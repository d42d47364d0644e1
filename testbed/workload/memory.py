"""What a rank keeps: an estimate of its GPU memory, and its share of a checkpoint."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from testbed.workload import schedule
from testbed.workload.training import Training

USABLE_SHARE = 0.92  # the rest goes to the runtime, communication buffers and fragmentation


@dataclass(frozen=True)
class Memory:
    """One rank's memory at its peak."""

    weights_bytes: int
    gradients_bytes: int
    optimizer_bytes: int
    activations_bytes: int

    @property
    def total_bytes(self) -> int:
        """All four."""
        return self.weights_bytes + self.gradients_bytes + self.optimizer_bytes + self.activations_bytes


def estimate(training: Training) -> Memory:
    """The memory of the fullest rank."""
    stages = (_on_stage(training, stage) for stage in range(training.layout.pp))
    return max(stages, key=lambda memory: memory.total_bytes)


def fits(training: Training) -> bool:
    """Whether the estimate leaves the GPU its headroom."""
    return estimate(training).total_bytes <= USABLE_SHARE * training.gpu.memory_bytes


def _optimizer_bytes(training: Training) -> int:
    """For each parameter: Adam's two moments, and an fp32 master copy of a 16-bit weight."""
    return training.framework.optimizer_bytes or (8 if training.weight_bytes == 4 else 12)


def _on_stage(training: Training, stage: int) -> Memory:
    held, framework = training.held_by(stage), training.framework
    weights = 0 if framework.offloaded_weights else training.kept(held, 3)
    if training.zero == 3:  # the layer at work and the one prefetched, or all that wait for their reuse
        layer = training.held(training.model.layer(training.model.layers - 1))
        rules = framework.residency
        live = max(rules.reuse_distance // 2, rules.most_live if rules.prefetch_size else 0) if rules else 0
        weights += max(2 * layer.total, min(live, held.total))
        weights += held.dense // framework.secondary_ranks if framework.secondary_ranks else 0
    optimized = round(training.kept(held, 1) * (1 - framework.offloaded_optimizer))
    return Memory(
        weights_bytes=weights * training.weight_bytes,
        gradients_bytes=training.kept(held, 2) * (framework.accumulation_bytes or training.gradient_bytes),
        optimizer_bytes=optimized * _optimizer_bytes(training),
        activations_bytes=_activations(training, stage),
    )


def _activations(training: Training, stage: int) -> int:
    layout, model = training.layout, training.model
    ahead = schedule.warm_up(stage, layout.pp, layout.chunks, training.micro_batches, training.gpipe)
    passes = min(ahead + 1 + training.ep_overlap, training.micro_batches * layout.chunks)
    saved = rebuilt = 0.0
    for layer in training.layers_of(stage):
        recomputed = training.recomputed(layer)
        kept = _saved_by_layer(training, layer, recomputed)
        saved += kept
        if recomputed - {"core_attn"}:
            rebuilt = max(
                rebuilt, _saved_by_layer(training, layer, frozenset()) - kept * ("full" not in recomputed)
            )
    heads = 1 + model.mtp_layers if stage == layout.pp - 1 else 0
    return round(
        passes / layout.chunks * saved + rebuilt + heads * 4 * training.tokens * training.vocabulary_rows
    )


def _saved_by_layer(training: Training, layer: int, recomputed: frozenset[str]) -> float:
    """For GPT this is sbh(34 + 5as/h), divided as in arXiv 2205.05198, table 2."""
    model, framework, tp = training.model, training.framework, training.layout.tp
    if "full" in recomputed:
        tokens = training.tokens / tp if framework.splits_checkpoints else training.own_tokens
        return 0 if framework.offloaded_checkpoints else tokens * model.hidden_size * training.value_bytes
    # A token's bytes inside the parts that tensor parallelism divides, and outside them.
    inside, outside = _saved_by_mlp(training, layer, recomputed)
    inside += _saved_by_attention(training, layer, recomputed) * training.value_bytes
    norms = 2 - (layer in model.without_attention) - (layer in model.without_mlp)
    normed = 0 if "layernorm" in recomputed else training.operand_bytes
    dropout_mask = training.value_bytes / 2 if model.positions else 0  # only the older models have dropout
    outside += norms * model.hidden_size * (training.value_bytes + normed + dropout_mask)
    return training.tokens * inside / tp + training.own_tokens * outside


def _saved_by_attention(training: Training, layer: int, recomputed: frozenset[str]) -> int:
    """Values, for each token."""
    model, latent = training.model, training.model.latent
    if linear := model.linear_in(layer):
        return linear.input_size + linear.convolved_size + 2 * linear.output_size
    if layer in model.without_attention:
        return 0
    inputs = latent.query_rank + latent.kv_rank if latent and "mla_up_proj" in recomputed else model.qkv_size
    keeps_scores = not training.flash_attention and "core_attn" not in recomputed
    return inputs + model.heads * model.value_size + keeps_scores * 5 * model.heads * training.seq_len // 2


def _saved_by_mlp(training: Training, layer: int, recomputed: frozenset[str]) -> tuple[float, float]:
    model, experts = training.model, training.model.experts_in(layer)
    up, activated = model.mlp_inputs * training.value_bytes, training.operand_bytes  # bytes, for a column
    if layer in model.without_mlp or ("moe" if experts else "mlp") in recomputed:
        return 0, 0
    if not experts:
        return model.mlp_size * (up + activated), 0
    routed = experts.active * experts.mlp_size * (up + activated * ("moe_act" not in recomputed))
    shared = 0 if "shared_experts" in recomputed else experts.shared_size * (up + activated)
    # The router's weights scale the activation, so the experts' outputs need not be kept.
    return routed + shared, experts.active * model.hidden_size * training.operand_bytes


def checkpoint_shards(training: Training) -> tuple[int, ...]:
    """The bytes that each rank writes. With ZeRO all ranks write; without it, only the first replica."""
    layout = training.layout
    per_parameter = training.weight_bytes + _optimizer_bytes(training)
    dense_copies = {group[0] for group in layout.along("cp", "dp")}
    expert_copies = {group[0] for group in layout.along_experts("dp")}
    shards = [0] * layout.ranks
    for stage, ranks in enumerate(layout.stages()):
        weights = training.weights_of(stage)
        for count, first in ((weights.split + weights.whole, dense_copies), (weights.expert, expert_copies)):
            writers: Sequence[int] = ranks if training.zero else [rank for rank in ranks if rank in first]
            each, left = divmod(count, len(writers))
            for position, rank in enumerate(writers):
                shards[rank] += (each + (position < left)) * per_parameter
    return tuple(shards)


def state_bytes(training: Training, stage: int) -> int:
    """The weights and the optimiser state that a rank of a stage must have back after a failure."""
    held = training.held_by(stage)
    return training.kept(held, 3) * training.weight_bytes + training.kept(held, 1) * _optimizer_bytes(
        training
    )
