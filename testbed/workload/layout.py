"""How ranks divide a model: the sizes, the groups that they form, and each stage's layers."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from testbed.base.errors import InputError
from testbed.workload.model import Model
from testbed.workload.options import AXES, MAX_RANKS

Groups = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Layout:
    """Parallel sizes. Experts regroup each stage's ranks, so `ep` and `expert_tp` add none."""

    tp: int = 1
    pp: int = 1
    dp: int = 1
    cp: int = 1
    ep: int = 1
    expert_tp: int = 1
    chunks: int = 1
    order: tuple[str, ...] = AXES

    @property
    def stage_ranks(self) -> int:
        """The ranks of one pipeline stage."""
        return self.tp * self.cp * self.dp

    @property
    def ranks(self) -> int:
        """All ranks."""
        return self.stage_ranks * self.pp

    @property
    def replicas(self) -> int:
        """The ranks that hold the same dense weights."""
        return self.dp * self.cp

    @property
    def expert_replicas(self) -> int:
        """The ranks that hold the same experts."""
        return self.stage_ranks // (self.ep * self.expert_tp)

    def __str__(self) -> str:
        rare = {"cp": self.cp, "ep": self.ep, "chunks": self.chunks}
        sizes = {"tp": self.tp, "pp": self.pp, "dp": self.dp} | {k: n for k, n in rare.items() if n > 1}
        return " ".join(f"{axis}={size}" for axis, size in sizes.items())

    def along(self, *axes: str) -> Groups:
        """The lists of ranks that differ only along `axes`."""
        sizes = {axis: getattr(self, axis) for axis in self.order if axis != "ep"}
        return _along(sizes, axes, range(self.ranks))

    def stages(self) -> Groups:
        """The ranks of each pipeline stage."""
        return self.along("tp", "cp", "dp")

    def stage_of(self) -> tuple[int, ...]:
        """Each rank's pipeline stage."""
        stride = math.prod(
            getattr(self, axis) for axis in self.order[: self.order.index("pp")] if axis != "ep"
        )
        return tuple(rank // stride % self.pp for rank in range(self.ranks))

    def along_experts(self, *axes: str) -> Groups:
        """As `along`, on the experts' own grid of tp, ep and dp."""
        grid = {"tp": self.expert_tp, "ep": self.ep, "dp": self.expert_replicas}
        sizes = {axis: grid[axis] for axis in self.order if axis in grid}
        return tuple(group for stage in self.stages() for group in _along(sizes, axes, stage))


def _along(sizes: Mapping[str, int], axes: Sequence[str], ranks: Sequence[int]) -> Groups:
    """`ranks` fill a grid of `sizes`, first axis fastest. Cut it into lines, or planes, along `axes`."""
    inside, starts, stride = [0], [0], 1
    for axis, size in sizes.items():
        offsets = inside if axis in axes else starts
        offsets[:] = [offset + step * stride for step in range(size) for offset in offsets]
        stride *= size
    return tuple(tuple(ranks[start + offset] for offset in inside) for start in starts)


def split_layers(layers: int, parts: int, heads: int = 0) -> list[range]:
    """Consecutive layers for each part. The last part, then the first, get fewer: they have other work.

    Each of the last part's further `heads` takes the place of a layer.
    """
    heads = min(heads, layers // parts)
    counts = [(layers + heads) // parts] * parts
    for part in [*range(1, parts - 1), 0][: (layers + heads) % parts]:
        counts[part] += 1
    counts[-1] -= heads
    result, start = [], 0
    for count in counts:
        result.append(range(start, start + count))
        start += count
    return result


def divisors(number: int) -> list[int]:
    """In rising order."""
    low = [n for n in range(1, math.isqrt(number) + 1) if number % n == 0]
    return sorted({*low, *(number // n for n in low)})


def alternatives(numbers: Iterable[int]) -> str:
    """`1, 2, 4 or 8`."""
    *most, last = [str(number) for number in numbers][:12]
    return f"{', '.join(most)} or {last}" if most else last


def _tensor_dimensions(model: Model) -> dict[str, int]:
    sizes = {"attention heads": model.heads, "key-value heads": model.kv_heads}
    if not model.experts or model.experts.dense_layers:
        sizes["MLP columns"] = model.mlp_size
    if model.experts and model.experts.shared_size:
        sizes["shared experts' columns"] = model.experts.shared_size
    if model.linear:
        sizes["linear attention heads"] = math.gcd(model.linear.key_heads, model.linear.value_heads)
        if model.linear.mamba and model.linear.key_heads == 1:  # every rank can work out the one group
            sizes["linear attention heads"] = model.linear.value_heads
    return sizes


def tensor_sizes(model: Model) -> list[int]:
    """The tensor parallel sizes that split a model evenly."""
    return divisors(math.gcd(*_tensor_dimensions(model).values()))


def check(layout: Layout, model: Model) -> None:
    """Refuse a layout that cannot divide this model."""
    if layout.ranks > MAX_RANKS:
        raise InputError(f"{layout} is {layout.ranks:,} ranks, and the limit is {MAX_RANKS:,}.")
    for what, size in _tensor_dimensions(model).items():
        # Several ranks may work on one key-value head.
        if size % layout.tp and (what != "key-value heads" or layout.tp % size):
            raise InputError(
                f"tp={layout.tp} does not divide the {size} {what} of {model.name}. "
                f"Use {alternatives(tensor_sizes(model))}."
            )
    if layout.chunks > 1 and layout.pp == 1:
        raise InputError(f"chunks={layout.chunks} interleaves pipeline stages, and pp is 1. Raise --pp.")
    # With interleaving, the embedding and the head may each have a chunk to themselves, as in Llama 3.
    if layout.pp * layout.chunks > model.layers + (2 if layout.chunks > 1 else 0):
        chunks = f" with chunks={layout.chunks}" if layout.chunks > 1 else ""
        raise InputError(
            f"pp={layout.pp}{chunks} makes {layout.pp * layout.chunks} parts of the {model.layers} layers "
            f"of {model.name}. Use at most {model.layers}."
        )
    _check_experts(layout, model)


def _check_experts(layout: Layout, model: Model) -> None:
    experts = model.experts
    if not experts:
        if layout.ep > 1:
            raise InputError(f"ep={layout.ep} spreads experts, and {model.name} has none. Leave out --ep.")
        return
    if experts.count % layout.ep:
        raise InputError(
            f"ep={layout.ep} does not divide the {experts.count} experts of {model.name}. "
            f"Use {alternatives(divisors(experts.count))}."
        )
    if experts.mlp_size % layout.expert_tp:
        raise InputError(
            f"expert-tp={layout.expert_tp} does not divide the {experts.mlp_size} columns of an expert of "
            f"{model.name}. Use {alternatives(divisors(experts.mlp_size))}."
        )
    if layout.stage_ranks % (layout.ep * layout.expert_tp):
        raise InputError(
            f"ep={layout.ep} with expert-tp={layout.expert_tp} does not divide the {layout.stage_ranks} "
            f"ranks of a stage (tp={layout.tp}, cp={layout.cp}, dp={layout.dp}). Experts reuse those ranks, "
            "so make --dp a multiple of --ep."
        )
