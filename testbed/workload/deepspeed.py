"""A DeepSpeed configuration, with the meaning that DeepSpeed gives it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from testbed.base import reading, units
from testbed.base.errors import InputError
from testbed.base.notes import Note, warning
from testbed.workload.model import Model, parse_experts
from testbed.workload.options import DTYPE_BYTES, MAX_RANKS, WorkloadOptions, parse_grad_dtype
from testbed.workload.training import Framework, Request, Residency

T = TypeVar("T")

_DEFAULT_BUCKET = 500_000_000  # gradients, not bytes
_BATCH_KEYS = ("train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps")
_KEYS = (
    *_BATCH_KEYS,
    "fp16",
    "bf16",
    "bfloat16",
    "torch_autocast",
    "communication_data_type",
    "zero_optimization",
)
# Sections that make one iteration differ from the next, or change the model in a way that we cannot follow.
_REFUSED_IF_ENABLED = (
    "curriculum_learning",
    "data_efficiency",
    "elasticity",
    "progressive_layer_drop",
    "quantize_training",
)
_COMPRESSING_OPTIMIZERS = ("onebitadam", "onebitlamb", "zerooneadam")
_ONE_MOMENT_OPTIMIZERS = ("adagrad", "lion", "muon", "musgd", "sgd")
_CONVOLUTIONS = {"Conv1d", "Conv2d", "Conv3d"}
_size = units.integer(0)
_ranks = units.integer(0, MAX_RANKS)


def _dtype(text: str) -> str:
    name = text.strip().lower().removeprefix("torch.")
    return parse_grad_dtype({"half": "fp16", "float": "fp32", "bfp16": "bf16"}.get(name, name))


class _Section:
    """Keys that may be absent or "auto". DeepSpeed has many more, which change nothing that we plan."""

    def __init__(self, node: reading.Node) -> None:
        self.node = node
        self.values = {key.text(): value for key, value in node.pairs() if value.value is not None}

    def get(self, keys: str, parse: Callable[[str], T], default: T | None = None) -> T | None:
        """The first of some spellings; None for "auto"."""
        key = next((key for key in keys.split() if key in self.values), None)
        return self.values[key].parse(units.auto_or(parse)) if key else default

    def value(self, keys: str, parse: Callable[[str], T], default: T) -> T:
        return _first(self.get(keys, parse), default)

    def on(self, key: str, default: bool = False) -> bool:
        return self.value(key, units.parse_bool, default)

    def section(self, key: str) -> _Section:
        return _Section(self.values.get(key) or reading.Node(None, self.node.place))


def apply(request: Request) -> Request:
    """Fill in, from the file, what the flags leave open."""
    flags = request.options
    path = Path(os.path.expanduser(flags.deepspeed or ""))
    top = _Section(reading.wrap(reading.read_json(path), str(path)))
    if not top.values.keys() & _KEYS:
        raise InputError(f"is not a DeepSpeed configuration: it has none of {', '.join(_KEYS)}.", path)
    zero = _zero_section(top)
    _refuse_what_we_cannot_plan(top, zero)
    stage = _first(flags.zero, zero.value("stage", units.integer(0, 3), 0))
    options, accumulation = _batch(_parallelism(flags, top), top)
    options, autocast = _types(options, top, stage)
    assert options.grad_dtype
    # Without ZeRO, DeepSpeed reduces after the backward pass, whatever that section says.
    tuning = zero if stage else top.section("")
    bucket = tuning.get("reduce_bucket_size", units.integer(), _DEFAULT_BUCKET)
    bucket = bucket or request.model.hidden_size**2  # "auto", as transformers' Trainer fills it in
    overlap = tuning.on("overlap_comm", stage == 3) and options.pp == 1
    options = replace(
        options,
        zero=stage,
        bucket_size=flags.bucket_size or bucket * DTYPE_BYTES[options.grad_dtype],
        overlap=_first(flags.overlap, overlap),
    )
    framework = _framework(top, tuning, options, request.model, autocast)
    model = _routed(request.model, top.section("expert_parallel"))
    notes = (*request.notes, *_notes(top, options, framework))
    return Request(model, options, accumulation, framework, notes)


def _first(given: T | None, default: T) -> T:
    return default if given is None else given


def _zero_section(top: _Section) -> _Section:
    """The oldest files say only true or false."""
    node = top.values.get("zero_optimization")
    if node and isinstance(node.value, str):
        return _Section(reading.wrap({"stage": int(node.parse(units.parse_bool))}, node.place))
    return top.section("zero_optimization")


def _refuse_what_we_cannot_plan(top: _Section, zero: _Section) -> None:
    found = [top.values[key] for key in _REFUSED_IF_ENABLED if top.section(key).on("enabled")]
    found += [
        section.values[key]
        for section, key in ((top, "sparse_attention"), (zero, "zenflow"))
        if key in section.values
    ]
    for method in top.section("compression_training").values.values():
        if any(
            part.on("enabled") for part in (_Section(method), _Section(method).section("shared_parameters"))
        ):
            found.append(method)
    if _optimizer(top) in _COMPRESSING_OPTIMIZERS:
        found.append(top.section("optimizer").values["type"])
    cast = top.section("torch_autocast")
    modules = cast.values.get("lower_precision_safe_modules") if cast.on("enabled") else None
    if modules and {each.text().rpartition(".")[2] for each in modules.items()} - _CONVOLUTIONS != {"Linear"}:
        found.append(modules)
    if found:
        found[0].fail("this changes the traffic in a way that cannot be planned. Leave it out.")


def _optimizer(top: _Section) -> str:
    return top.section("optimizer").value("type", str.lower, "adam")


def _parallelism(flags: WorkloadOptions, top: _Section) -> WorkloadOptions:
    tensor, pipeline, experts = map(top.section, ("tensor_parallel", "pipeline", "expert_parallel"))
    if not experts.on("enabled"):
        experts = top.section("")
    pp = flags.pp or pipeline.get("stages", _ranks) or 1
    checkpoints = pp > 1 and pipeline.value("activation_checkpoint_interval", _size, 0) > 0
    tp = flags.tp or tensor.get("autotp_size", _ranks) or tensor.section("tp").get("tp_size", _ranks) or 1
    splits_messages = tp > 1 and pp > 1 and (flags.sequence_parallel is False or bool(tensor.values))
    return replace(
        flags,
        tp=tp,
        pp=pp,
        dp=flags.dp or top.get("data_parallel_size", _ranks) or None,
        cp=flags.cp or top.get("sequence_parallel_size", _ranks) or None,
        ep=flags.ep or experts.get("autoep_size", _ranks) or 1,
        expert_tp=flags.expert_tp
        or experts.get("expert_tensor_parallel_size", _ranks, 1 if experts.values else None),
        dispatch=flags.dispatch
        or ("deepep" if experts.get("comm_backend", str.lower) == "deepep" else "alltoall"),
        ep_overlap=bool(flags.ep_overlap),
        sequence_parallel=bool(flags.sequence_parallel) if tensor.values else flags.sequence_parallel,
        scatter_gather=flags.scatter_gather or (splits_messages and pipeline.on("pipe_partitioned", True)),
        recompute=flags.recompute or ("full" if checkpoints else None),
    )


def _routed(model: Model, section: _Section) -> Model:
    """`expert_parallel` may override how the model routes its tokens."""
    if not model.experts or not section.on("enabled"):
        return model
    keys = {"active": "top_k", "groups": "num_expert_groups", "active_groups": "num_limited_groups"}
    given: dict[str, Any] = {
        field: n for field, key in keys.items() if (n := section.get(key, parse_experts))
    }
    if "groups" in given:
        given.setdefault("active_groups", given["groups"])
    try:
        return replace(model, experts=replace(model.experts, **given))
    except InputError as error:
        section.node.fail(str(error))


def _types(flags: WorkloadOptions, top: _Section, stage: int) -> tuple[WorkloadOptions, bool]:
    """The types of values and of gradients on the wire, and whether the weights stay in fp32 all the same."""
    fp16 = top.section("fp16").get("enabled", units.parse_bool, False)
    bf16 = _bf16_section(top).get("enabled", units.parse_bool, False)
    if fp16 and bf16:
        top.node.fail("fp16 and bf16 are both enabled. Keep one.")
    dtype = "fp16" if fp16 or (fp16 is None and bf16 is False) else "fp32" if bf16 is False else "bf16"
    cast = top.section("torch_autocast")
    autocast = (
        dtype == "fp32" and not flags.dtype and (cast.on("enabled") or top.section("amp").on("enabled"))
    )
    dtype = flags.dtype or (cast.value("dtype", _dtype, "fp16") if autocast else dtype)
    wire = top.get("communication_data_type", _dtype)
    if top.value("sequence_parallel_size", _ranks, 1) > 1:
        wire = top.value("seq_parallel_communication_data_type", _dtype, "fp32")
    if autocast:  # only ZeRO narrows what it sends, and then it asks no other key
        wire = dtype if stage else wire or "fp32"
    wire = flags.grad_dtype or wire or ("bf16" if dtype == "fp8" else dtype)
    return replace(flags, dtype=dtype, grad_dtype=wire), autocast


def _bf16_section(top: _Section) -> _Section:
    return top.section("bf16" if "bf16" in top.values else "bfloat16")


def _framework(
    top: _Section, zero: _Section, options: WorkloadOptions, model: Model, autocast: bool
) -> Framework:
    assert options.dtype
    weight_bytes = 4 if autocast else DTYPE_BYTES[options.dtype]
    accumulated = top.section("data_types").get("grad_accum_dtype", _dtype)
    checkpoints, offload = top.section("activation_checkpointing"), zero.section("offload_optimizer")
    offloads = _offloads(offload) or zero.on("cpu_offload")
    scatters, contiguous = zero.on("reduce_scatter", True), zero.on("contiguous_gradients", True)
    to_owners = scatters and (contiguous or offloads) and not zero.on("use_multi_rank_bucket_allreduce", True)
    tensor = top.section("tensor_parallel")
    autotp = bool(tensor.values) and options.tp != 1
    untied = autotp and not model.tied_embeddings
    framework = Framework(
        autotp=autotp,
        whole_embedding=untied and not tensor.on("vocab_parallel_embedding"),
        gathers_logits=untied and not tensor.on("vocab_parallel_lm_head"),
        all_reduces=not to_owners,
        autocast=autocast,
        accumulation_bytes=DTYPE_BYTES[accumulated] if accumulated else weight_bytes,
        optimizer_bytes=_optimizer_bytes(top, weight_bytes),
        ulysses="sequence_parallel_size" in top.values,
        splits_checkpoints=checkpoints.on("partition_activations"),
        offloaded_checkpoints=checkpoints.on("cpu_checkpointing"),
        offloaded_optimizer=min(1.0, offload.value("ratio", units.parse_number, 1.0)) if offloads else 0.0,
    )
    if options.zero != 3:
        return framework

    def size(key: str, default: int, auto: int | None = None) -> int:
        return _first(zero.get(f"stage3_{key} {key}", _size, default), auto or default)

    # "auto" is as transformers' Trainer fills it in.
    residency = Residency(
        reuse_distance=size("max_reuse_distance", 10**9),
        prefetch_size=size("prefetch_bucket_size", 50_000_000, int(0.9 * model.hidden_size**2)),
        most_live=size("max_live_parameters", 10**9),
        persistent_size=size("param_persistence_threshold", 100_000, 10 * model.hidden_size),
        persistent_total=size("model_persistence_threshold", 2**63 - 1),
    )
    secondary = zero.value("zero_hpz_partition_size", _ranks, 1)
    unsharded = zero.get("mics_shard_size", str) == "-1"
    return replace(
        framework,
        all_reduces=contiguous and not scatters,
        residency=residency,
        muon_gathers=0 if _optimizer(top) != "muon" else 2 if offloads else 4,
        fetch="all_reduce"
        if zero.on("stage3_use_all_reduce_for_fetch_params use_all_reduce_for_fetch_params")
        else "all_gather",
        shard_ranks=0 if unsharded else zero.value("mics_shard_size", _ranks, 0),
        secondary_ranks=secondary if secondary > 1 else 0,
        quantized_weights=zero.on("zero_quantized_weights"),
        quantized_gradients=zero.on("zero_quantized_gradients"),
        offloaded_weights=_offloads(zero.section("offload_param"))
        or zero.on("cpu_offload_param cpu_offload_params"),
    )


def _offloads(section: _Section) -> bool:
    return section.get("device", str.lower) not in (None, "none")


def _optimizer_bytes(top: _Section, weight_bytes: int) -> int:
    """For each parameter: the optimiser's moments, and the master copy of a 16-bit weight."""
    bf16 = _bf16_section(top)
    narrow = bf16.on("bf16_master_weights_and_grads") or top.section("fp16").on(
        "fp16_master_weights_and_grads"
    )
    master_bytes = 0 if weight_bytes == 4 else 2 if narrow else 4
    moments = 1 if _optimizer(top) in _ONE_MOMENT_OPTIMIZERS else 2
    return master_bytes + moments * (2 if bf16.on("bf16_optimizer_states") else 4)


def _notes(top: _Section, options: WorkloadOptions, framework: Framework) -> Iterator[Note]:
    if framework.offloaded_optimizer or framework.offloaded_weights:
        yield Note("Offloading frees GPU memory in this plan, but its time is not counted.")
    if options.pp != 1 and options.zero in (2, 3):
        yield warning(f"DeepSpeed itself refuses a pipeline with ZeRO-{options.zero}.")
    if framework.muon_gathers and _zero_section(top).on("reduce_scatter", True):
        yield warning("DeepSpeed itself refuses Muon at stage 3 with reduce_scatter.")
    if top.section("compile").on("deepcompile"):
        yield warning("compile.deepcompile reorders the collectives. They are planned as without it.")
    if top.section("tensor_parallel").on("tp_overlap_comm"):
        yield warning("tensor_parallel.tp_overlap_comm hides some traffic, which this plan waits for.")


def _batch(flags: WorkloadOptions, top: _Section) -> tuple[WorkloadOptions, int | None]:
    """DeepSpeed holds batch = micro-batch × accumulation × dp. Given only one, it does not accumulate."""
    batch, micro_batch, steps = (top.get(key, units.integer(1, 2**30)) for key in _BATCH_KEYS)
    dp = flags.dp
    if batch and micro_batch and steps:
        if batch % (micro_batch * steps):
            top.values["train_batch_size"].fail(
                f"{batch} is not a multiple of the micro-batch of {micro_batch} times {steps} steps."
            )
        dp = dp or batch // (micro_batch * steps)
    if len(top.values.keys() & _BATCH_KEYS) == 1 and (batch or micro_batch):
        steps = 1
    options = replace(
        flags, dp=dp, micro_batch=flags.micro_batch or micro_batch, global_batch=flags.global_batch or batch
    )
    return options, None if flags.global_batch else steps
