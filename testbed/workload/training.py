"""A training job with every choice made."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from testbed.base.errors import InputError
from testbed.base.notes import Note
from testbed.workload.gpus import GPUS, Gpu
from testbed.workload.layout import Layout, check, split_layers
from testbed.workload.model import Model, Weights
from testbed.workload.operations import CollectiveKind
from testbed.workload.options import DTYPE_BYTES, WorkloadOptions

MAX_DEFAULT_SEQ_LEN = 8192
MICRO_BATCHES_PER_STAGE = 4  # of the default batch: the bubble is then under a quarter of the ideal time
BUCKET_GRADIENTS = 40_000_000  # Megatron-LM's default


@dataclass(frozen=True)
class Residency:
    """How long DeepSpeed's ZeRO-3 keeps the weights that it has gathered. All are counts of parameters."""

    reuse_distance: int  # weights stay if they are needed again within so many others
    prefetch_size: int  # each module gathers so many more ahead of time,
    most_live: int  # until so many are gathered
    persistent_size: int  # tensors of at most this size are gathered only after the optimiser,
    persistent_total: int  # up to so many in all


@dataclass(frozen=True)
class Framework:
    """What the training software does in its own way. The defaults are Megatron-LM's and FSDP's."""

    all_reduces: bool = False  # ZeRO sums all gradients on every rank, which then keeps only its share
    residency: Residency | None = None  # without it, ZeRO-3 gathers and reduces each layer in each pass
    fetch: CollectiveKind = "all_gather"
    shard_ranks: int = 0  # MiCS: ZeRO-3 divides among only so many neighbours
    secondary_ranks: int = 0  # hpZ: so many neighbours keep a second copy of the weights to gather from
    quantized_weights: bool = False  # qwZ
    quantized_gradients: bool = False  # qgZ
    muon_gathers: int = 0  # of the layers' matrices in each step, which Muon needs whole
    autocast: bool = False  # weights are kept in fp32
    accumulation_bytes: int = 0  # of a gradient in memory, if not as on the wire
    optimizer_bytes: int = 0  # for each parameter, if not Adam's in fp32
    autotp: bool = False  # each projection into attention or the MLP sums its input's gradient alone
    whole_embedding: bool = False  # tensor parallelism does not divide the embedding table
    gathers_logits: bool = False  # the loss is taken on all of them, on every tensor parallel rank
    ulysses: bool = False  # context parallel ranks trade tokens for heads
    splits_checkpoints: bool = False  # tensor parallel ranks divide the inputs kept for recomputation
    offloaded_optimizer: float = 0.0  # the share kept outside GPU memory
    offloaded_weights: bool = False
    offloaded_checkpoints: bool = False


@dataclass(frozen=True)
class Request:
    """What the user asked for, in flags and files."""

    model: Model
    options: WorkloadOptions
    accumulation: int | None = None  # micro-batches for each data parallel rank
    framework: Framework = Framework()
    notes: tuple[Note, ...] = ()


@dataclass(frozen=True)
class Held:
    """The parameters on one rank."""

    dense: int = 0
    expert: int = 0
    wide: int = 0  # of the dense ones: those outside PyTorch's Linear modules, which autocast leaves in fp32

    def __add__(self, other: Held) -> Held:
        return Held(self.dense + other.dense, self.expert + other.expert, self.wide + other.wide)

    @property
    def total(self) -> int:
        """All of them."""
        return self.dense + self.expert


@dataclass(frozen=True)
class Training:
    """A model, its layout and its batch, checked against each other."""

    model: Model
    gpu: Gpu
    layout: Layout
    seq_len: int
    micro_batch: int
    micro_batches: int  # on each data parallel rank
    zero: int
    gpipe: bool
    sequence_parallel: bool
    tp_overlap: bool
    scatter_gather: bool
    recompute: str
    recompute_layers: int | None  # of each chunk
    flash_attention: bool
    dtype: str
    grad_dtype: str
    bucket_bytes: int
    overlap: bool
    expert_skew: float
    dispatch: str
    ep_overlap: bool
    framework: Framework

    @property
    def global_batch(self) -> int:
        """Samples in one iteration."""
        return self.micro_batch * self.micro_batches * self.layout.dp

    @property
    def tokens(self) -> int:
        """The tokens of one micro-batch that a tensor parallel group works on."""
        return self.micro_batch * self.seq_len // self.layout.cp

    @property
    def own_tokens(self) -> int:
        """The tokens that one rank holds between layers."""
        return self.tokens // self.layout.tp if self.sequence_parallel else self.tokens

    @property
    def value_bytes(self) -> int:
        """The size of an activation."""
        return DTYPE_BYTES[self.dtype]

    @property
    def weight_bytes(self) -> int:
        """The size of a weight."""
        return 4 if self.framework.autocast else self.value_bytes

    @property
    def operand_bytes(self) -> float:
        """The size of a matrix product's input. In fp8, 128 values share a scale of 4 bytes."""
        return 1 + 4 / 128 if self.dtype == "fp8" else self.value_bytes

    @property
    def gradient_bytes(self) -> int:
        """The size of a gradient."""
        return DTYPE_BYTES[self.grad_dtype]

    @property
    def activation_bytes(self) -> int:
        """One micro-batch between two layers: b·s·h."""
        return self.tokens * self.model.hidden_size * self.value_bytes

    @property
    def message_bytes(self) -> int:
        """What one rank sends to the next pipeline stage for one micro-batch."""
        parts = self.layout.tp if self.sequence_parallel or self.scatter_gather else 1
        return -(-self.activation_bytes // parts)

    @property
    def vocabulary_rows(self) -> int:
        """The rows of the embedding table on one rank, padded so that all ranks have as many."""
        return -(-self.model.vocabulary // self.layout.tp)

    @cached_property
    def parts(self) -> list[range]:
        """The layers of each chunk, in the model's order. Stage s has parts s, s + pp, and so on."""
        model = self.model
        return split_layers(
            model.layers + model.mtp_layers, self.layout.pp * self.layout.chunks, model.mtp_layers
        )

    def recomputed(self, layer: int) -> frozenset[str]:
        """The modules that a layer runs again in the backward pass; or `full`."""
        if self.recompute_layers and not any(layer in part[: self.recompute_layers] for part in self.parts):
            return frozenset()
        return frozenset(self.recompute.replace("selective", "core_attn").split(",")) - {"none"}

    @property
    def copies_table(self) -> bool:
        """Whether the last stage has a copy of the first one's embedding table."""
        return self.layout.pp > 1 and (self.model.tied_embeddings or self.model.mtp_layers > 0)

    @property
    def shards(self) -> int:
        """The ranks that ZeRO divides dense weights among."""
        return self.framework.shard_ranks or self.layout.replicas

    def layers_of(self, stage: int) -> list[int]:
        """A stage's layers."""
        return [layer for part in self.parts[stage :: self.layout.pp] for layer in part]

    def weights_of(self, stage: int) -> Weights:
        """A stage's share of the model. The shares add up to exactly one copy."""
        first = self.model.embedding if stage == 0 else Weights()
        last = self.model.head if stage == self.layout.pp - 1 else Weights()
        return sum(map(self.model.layer, self.layers_of(stage)), first + last)

    def held(self, weights: Weights) -> Held:
        """One rank's part of some layers."""
        layout = self.layout
        dense = weights.split // layout.tp + weights.whole
        return Held(dense, weights.expert // (layout.ep * layout.expert_tp), dense * self.model.conv1d)

    @property
    def held_table(self) -> Held:
        """One rank's part of the embedding table."""
        return Held(self.vocabulary_rows * self.model.hidden_size)

    @property
    def held_embedding(self) -> Held:
        """What a rank of the first stage holds beside its layers."""
        table = self.model.table.total if self.framework.whole_embedding else self.held_table.dense
        count = table + self.model.embedding.whole
        return Held(count, wide=self.model.embedding.whole if self.model.tied_embeddings else count)

    @property
    def held_head(self) -> Held:
        """What a rank of the last stage holds beside its layers."""
        tables = self.copies_table + (not self.model.tied_embeddings)
        return Held(self.model.head.whole + tables * self.held_table.dense)

    def held_by(self, stage: int) -> Held:
        """All that a rank of a stage holds, before ZeRO divides it."""
        first = self.held_embedding if stage == 0 else Held()
        last = self.held_head if stage == self.layout.pp - 1 else Held()
        return first + last + self.held(sum(map(self.model.layer, self.layers_of(stage)), Weights()))

    def kept(self, held: Held, divided_from_zero: int) -> int:
        """How many of `held` a rank keeps some state for, when ZeRO divides that state from a given stage."""
        if self.zero < divided_from_zero:
            return held.total
        return -(-held.dense // self.shards) - (-held.expert // min(self.shards, self.layout.expert_replicas))


def settle(request: Request, layout: Layout) -> Training:
    """Give each open choice its default, and refuse what does not divide."""
    model, options = request.model, request.options
    check(layout, model)
    gpu = GPUS[options.gpu]
    seq_len = options.seq_len or min(model.context, MAX_DEFAULT_SEQ_LEN)
    if seq_len % layout.cp:
        raise InputError(f"cp={layout.cp} does not divide the sequence of {seq_len} tokens. Change either.")
    micro_batch, micro_batches = _batch(request, layout)
    dtype = options.dtype or "bf16"
    if dtype == "fp8" and not gpu.fp8_speedup:
        able = ", ".join(name for name, other in GPUS.items() if other.fp8_speedup)
        raise InputError(f"the {gpu.name} has no fp8. Use another --dtype, or one of these GPUs: {able}.")
    grad_dtype = options.grad_dtype or ("fp16" if dtype == "fp16" else "fp32")
    _check_framework(request, layout)
    # An all-to-all hides behind the pass of another micro-batch.
    can_overlap = layout.ep > 1 and micro_batches > 1 and options.schedule != "gpipe"
    spans_servers = layout.ep * layout.expert_tp > gpu.gpus_per_server
    sequence_parallel = _sequence_parallel(options.sequence_parallel, seq_len // layout.cp, layout.tp)
    # Models with learned positions are as old as those GPUs, and were trained on them without it.
    unfused = gpu.predates_flash_attention and model.positions > 0
    return Training(
        model=model,
        gpu=gpu,
        layout=layout,
        seq_len=seq_len,
        micro_batch=micro_batch,
        micro_batches=micro_batches,
        zero=1 if options.zero is None else options.zero,
        gpipe=options.schedule == "gpipe",
        sequence_parallel=sequence_parallel,
        tp_overlap=options.tp_overlap and sequence_parallel,
        scatter_gather=options.scatter_gather and layout.tp > 1 and not sequence_parallel,
        recompute=options.recompute or ("full" if options.recompute_layers else "none"),
        recompute_layers=options.recompute_layers,
        flash_attention=not unfused if options.flash_attention is None else options.flash_attention,
        dtype=dtype,
        grad_dtype=grad_dtype,
        bucket_bytes=options.bucket_size or BUCKET_GRADIENTS * DTYPE_BYTES[grad_dtype],
        overlap=options.overlap is not False,
        expert_skew=options.expert_skew,
        dispatch=options.dispatch or "deepep",
        ep_overlap=can_overlap and (spans_servers if options.ep_overlap is None else options.ep_overlap),
        framework=request.framework,
    )


def _check_framework(request: Request, layout: Layout) -> None:
    framework, heads = request.framework, request.model.heads // layout.tp
    if framework.ulysses and heads % layout.cp:
        raise InputError(
            f"sequence_parallel_size: {layout.cp} does not divide a rank's {heads} attention heads.",
            request.options.deepspeed or "",
        )
    for key, ranks in (
        ("mics_shard_size", framework.shard_ranks),
        ("zero_hpz_partition_size", framework.secondary_ranks),
    ):
        if ranks and layout.replicas % ranks:
            raise InputError(
                f"{key}: {ranks} does not divide the {layout.replicas} data parallel ranks.",
                request.options.deepspeed or "",
            )


def _sequence_parallel(asked: bool | None, tokens: int, tp: int) -> bool:
    if asked and tokens % tp:
        raise InputError(
            f"sequence parallelism cannot split {tokens} tokens among tp={tp} ranks. "
            "Change --seq-len, or use --no-sequence-parallel."
        )
    return asked is not False and tp > 1 and tokens % tp == 0


def _batch(request: Request, layout: Layout) -> tuple[int, int]:
    """The size of a micro-batch, and how many each data parallel rank runs."""
    batch, size, steps = request.options.global_batch, request.options.micro_batch, request.accumulation
    if not size:
        size = max(1, batch // (steps * layout.dp)) if batch and steps else 1
    if not batch:
        count = steps or (MICRO_BATCHES_PER_STAGE * layout.pp if layout.pp > 1 else 1)
    else:
        count, left = divmod(batch, size * layout.dp)
        if left:
            nearest = [n * size * layout.dp for n in (count, count + 1) if n]
            raise InputError(
                f"a global batch of {batch} does not divide among dp={layout.dp} ranks in micro-batches of "
                f"{size}. Use {' or '.join(map(str, nearest))}."
            )
    if layout.chunks > 1 and count % layout.pp:
        raise InputError(
            f"interleaving needs a multiple of pp={layout.pp} micro-batches on each rank, and there are "
            f"{count}. Use a global batch that is a multiple of {size * layout.dp * layout.pp}."
        )
    return size, count
