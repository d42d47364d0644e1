"""What the ranks that hold the same weights send one another, at each ZeRO stage."""

from __future__ import annotations

from collections.abc import Iterator

from testbed.workload.blocks import Exchange
from testbed.workload.layout import Groups
from testbed.workload.operations import CollectiveKind
from testbed.workload.training import Held, Training


def groups(training: Training) -> dict[str, Groups]:
    """The groups of MiCS and ZeRO++: `near` neighbours, and the ranks in one position among `far` ones."""
    framework, found = training.framework, {}
    replicas = training.layout.along("dp", "cp")
    for size in {framework.shard_ranks, framework.secondary_ranks, _quantizing_ranks(training)} - {0}:
        found[f"near-{size}"] = tuple(g[i : i + size] for g in replicas for i in range(0, len(g), size))
        found[f"far-{size}"] = tuple(g[i::size] for g in replicas for i in range(size))
    return found


def reduce(training: Training, held: Held) -> Iterator[Exchange]:
    """The summing of some gradients."""
    if near := _quantizing_ranks(training):
        # In 4 bits: summed inside each server first, and then between servers (arXiv 2306.10209, 3.3).
        yield Exchange("all_to_all", f"near-{near}", "dp", held.dense // 2)
        yield Exchange("all_to_all", f"far-{near}", "dp", held.dense // 2 // near)
        held = Held(expert=held.expert)
    whole = not training.zero or training.framework.all_reduces
    yield from _exchanges(
        training, "all_reduce" if whole else "reduce_scatter", held, training.gradient_bytes
    )


def across_shards(training: Training, held: Held) -> Iterator[Exchange]:
    """With MiCS, each group of neighbours has summed only its own gradients."""
    if (near := training.shards) < training.layout.replicas:
        yield Exchange("all_reduce", f"far-{near}", "dp", training.kept(held, 2) * training.gradient_bytes)


def fetch(training: Training, held: Held, first: bool) -> Iterator[Exchange]:
    """ZeRO-3's gathering of some weights, perhaps for the `first` time since the optimiser changed them."""
    framework = training.framework
    each_bytes = 1 if framework.quantized_weights else training.value_bytes
    return _exchanges(training, framework.fetch, held, each_bytes, 0 if first else framework.secondary_ranks)


def new_weights(training: Training, held: Held) -> Iterator[Exchange]:
    """After the optimiser, the gathering of weights that every rank keeps whole."""
    return _exchanges(training, "all_gather", held, training.weight_bytes)


def for_muon(training: Training, stage: int) -> Iterator[Exchange]:
    """Gradients and momentum go to the rank that updates a matrix, and both come back."""
    model, layers = training.model, training.layers_of(stage)
    dense = sum(size // training.layout.tp for layer in layers for size in model.matrices(layer))
    for _ in range(training.framework.muon_gathers):
        held = Held(dense, training.held_by(stage).expert)
        yield from _exchanges(training, "all_gather", held, training.gradient_bytes)


def _quantizing_ranks(training: Training) -> int:
    """The replicas in a server, where gradients are quantized. DeepSpeed does so only between servers."""
    near, replicas = training.gpu.gpus_per_server, training.layout.replicas
    return near if training.framework.quantized_gradients and replicas > near and replicas % near == 0 else 0


def _exchanges(
    training: Training, kind: CollectiveKind, held: Held, each_bytes: int, near: int = 0
) -> Iterator[Exchange]:
    """A collective on `held` among the ranks that hold the same, or among so many `near` ones."""
    layout, framework = training.layout, training.framework
    near = near or framework.shard_ranks
    dense = f"near-{near}" if near else "dp-cp" if layout.cp > 1 else "dp"
    wider_bytes = held.wide * (4 - each_bytes) if framework.autocast and training.zero else 0
    apart = layout.ep > 1 or layout.expert_tp != layout.tp
    for group, count, more_bytes, ranks in (
        (dense, held.dense if apart else held.total, wider_bytes, near or layout.replicas),
        ("expert-dp", held.expert * apart, 0, layout.expert_replicas),
    ):
        if count and ranks > 1:
            buckets = max(1, count * training.gradient_bytes // training.bucket_bytes)
            calls = 1 if training.zero == 3 else buckets
            yield Exchange(kind, group, "dp", count * each_bytes + more_bytes, calls=calls)
