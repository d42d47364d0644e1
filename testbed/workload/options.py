"""The settings that choose a workload. `None` leaves a choice to the model, its files or the fabric."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Collection
from dataclasses import dataclass

from testbed.base import units
from testbed.base.errors import InputError, quote
from testbed.base.notes import Note, warning
from testbed.base.options import option
from testbed.workload.gpus import GPUS
from testbed.workload.model import MAX_LAYERS, parse_mtp_layers

MAX_RANKS = 2**18
MAX_SIZE_BYTES = 2**50
DTYPE_BYTES = {"bf16": 2, "fp16": 2, "fp32": 4, "fp8": 2}  # fp8 is for matrix products; all else is bf16
# What a layer can recompute alone, by Megatron-LM's names.
MODULES = ("core_attn", "layernorm", "moe_act", "mla_up_proj", "mlp", "shared_experts", "moe")
CHEAP_MODULES = "layernorm,moe_act,mla_up_proj"
AXES = ("tp", "cp", "ep", "dp", "pp")
POISSON_SETTINGS, INCAST_SETTINGS = ("sizes", "load", "duration", "incast"), ("incast_size", "incast_load")

_DTYPE_NAMES = {"bfloat16": "bf16", "float16": "fp16", "float32": "fp32"}
_ranks = units.auto_or(units.integer(1, MAX_RANKS))


def parse_dtype(text: str) -> str:
    """A data type, by our name or PyTorch's."""
    return units.choice(*DTYPE_BYTES)(_DTYPE_NAMES.get(text.strip().lower(), text))


def parse_grad_dtype(text: str) -> str:
    """A type that gradients are summed in."""
    if (dtype := parse_dtype(text)) == "fp8":
        raise InputError("gradients are not reduced in fp8. Use bf16, fp16 or fp32.")
    return dtype


def parse_recompute(text: str) -> str:
    """`none`, `selective`, `full`, or some modules with commas between."""
    words = re.split(r"[, ]+", text.strip())
    parse = units.choice(*(("none", "selective", "full") if len(words) == 1 else ()), *MODULES)
    return ",".join(dict.fromkeys(map(parse, words)))


def parse_gpu(text: str) -> str:
    """A GPU, by our name or as nvidia-smi gives it: `NVIDIA A100-SXM4-40GB`."""
    words = re.split(r"[-_ ]+", text.strip().lower())
    kept = [word for word in words if not re.fullmatch(r"nvidia|tesla|sxm\d?|80gb|hbm3", word)]
    return units.choice(*GPUS)("-".join(kept) or text)


def parse_buffer(text: str) -> int:
    """A size of at least one byte."""
    size_bytes = units.parse_size(text)
    if not 1 <= size_bytes <= MAX_SIZE_BYTES:
        raise InputError(f"{quote(text)} is out of range. Use a size from 1 byte to 1PiB.")
    return size_bytes


def parse_sizes(text: str) -> tuple[int, ...]:
    """One size, or `FIRST..LAST`, which doubles from the first for as long as it stays within the last."""
    first, dots, last = text.partition("..")
    least = parse_buffer(first)
    most = parse_buffer(last) if dots else least
    if most < least:
        raise InputError(f"{quote(text)} runs backwards. Put the smaller size first.")
    return tuple(least << step for step in range((most // least).bit_length()))


def _some_share(text: str) -> float:
    if not (share := units.parse_share(text)):
        raise InputError(f"{quote(text)} is zero. Give a share above 0.")
    return share


def _parse_duration(text: str) -> float:
    if not 0 < (duration_s := units.parse_duration(text)) <= 24 * 3600:
        raise InputError(f"{quote(text)} is out of range. Use a time above 0, up to 24h.")
    return duration_s


def parse_skew(text: str) -> float:
    """A Zipf exponent."""
    skew = units.parse_number(text)
    if skew > 10:
        raise InputError(f"{quote(text)} is out of range. Use 0 to 10; 1 is already very uneven.")
    return skew


def parse_rank_order(text: str) -> tuple[str, ...]:
    """Axes from the fastest to the slowest. Unless placed, `cp` follows `tp` and `ep` precedes `dp`."""
    order = re.split(r"[-_, ]+", text.strip().lower())
    if len(set(order)) != len(order) or not {"tp", "dp", "pp"} <= set(order) <= set(AXES):
        raise InputError(
            f"{quote(text)} is not a rank order. Name tp, dp and pp once each, and cp and ep if you wish, "
            "as in tp-cp-ep-dp-pp."
        )
    if "cp" not in order:
        order.insert(order.index("tp") + 1, "cp")
    if "ep" not in order:
        order.insert(order.index("dp"), "ep")
    return tuple(order)


@dataclass(frozen=True)
class WorkloadOptions:
    """What is trained, and how."""

    model: str = option(
        "llama70b",
        str,
        "a preset, a config.json, a YAML file, a trace, a list of flows, flows, or a pattern such as incast",
        metavar="MODEL",
        path=True,
    )
    size: tuple[int, ...] | None = option(
        None, parse_sizes, "a micro-workload's buffer (64MiB), or a sweep such as 1MiB..1GiB", metavar="BYTES"
    )
    sizes: str = option(
        "websearch", str, "of flows: websearch, hadoop, or a file of size and share", metavar="D", path=True
    )
    load: float = option(0.3, _some_share, "of flows, on the hosts' links (30%)", metavar="SHARE")
    duration: float = option(0.01, _parse_duration, "for which flows arrive (10ms)", metavar="TIME")
    incast: int | None = option(
        None, units.integer(1, 40_000), "add incasts of N senders to flows", metavar="N"
    )
    incast_size: int = option(500_000, parse_buffer, "from each of those senders (500kB)", metavar="BYTES")
    incast_load: float = option(0.02, _some_share, "that those incasts add (2%)", metavar="SHARE")
    gpu: str = option("h100", parse_gpu, f"the GPU: {', '.join(GPUS)}", metavar="GPU")
    tp: int | None = option(None, _ranks, "tensor parallel size", metavar="N")
    pp: int | None = option(None, _ranks, "pipeline stages", metavar="N")
    dp: int | None = option(
        None, _ranks, "data parallel size; with it the other sizes default to 1, else they fit", metavar="N"
    )
    cp: int | None = option(None, _ranks, "context parallel size", metavar="N")
    ep: int | None = option(None, _ranks, "expert parallel size; it adds no ranks", metavar="N")
    expert_tp: int | None = option(None, _ranks, "tensor parallel size inside an expert (tp)", metavar="N")
    chunks: int | None = option(None, _ranks, "interleaved model chunks on each stage (1)", metavar="N")
    schedule: str = option(
        "1f1b",
        units.choice("1f1b", "gpipe", "interleaved"),
        "the pipeline schedule: 1f1b, gpipe or interleaved (1f1b with chunks)",
        metavar="NAME",
    )
    zero: int | None = option(None, units.integer(0, 3), "ZeRO stage, 0 to 3 (1)", metavar="N")
    seq_len: int | None = option(
        None, units.integer(1, 2**24), "tokens in a sample (the model's context, up to 8192)", metavar="N"
    )
    micro_batch: int | None = option(
        None, units.integer(1, 2**20), "samples in a micro-batch (1)", metavar="N"
    )
    global_batch: int | None = option(
        None, units.integer(1, 2**30), "samples in an iteration (a short batch)", metavar="N"
    )
    sequence_parallel: bool | None = option(
        None, units.parse_bool, "split the sequence between tensor parallel ranks too (on)"
    )
    tp_overlap: bool = option(
        False, units.parse_bool, "with sequence parallelism, overlap tensor parallel traffic with compute"
    )
    scatter_gather: bool = option(
        False, units.parse_bool, "without sequence parallelism, send 1/tp of a pipeline message per rank"
    )
    recompute: str | None = option(
        None,
        parse_recompute,
        "activation recomputation: none, selective, full, or modules such as layernorm,moe_act",
        metavar="KIND",
    )
    recompute_layers: int | None = option(
        None, units.integer(1, MAX_LAYERS), "recompute only so many layers of each chunk (all)", metavar="N"
    )
    mtp_layers: int | None = option(
        None, parse_mtp_layers, "layers of multi-token prediction (the model's)", metavar="N"
    )
    flash_attention: bool | None = option(
        None, units.parse_bool, "fused attention (on, but for GPT and BERT models on a v100 or a100)"
    )
    dtype: str | None = option(
        None, parse_dtype, "weights and activations: bf16 (the default), fp16, fp32 or fp8", metavar="TYPE"
    )
    grad_dtype: str | None = option(
        None,
        parse_grad_dtype,
        "gradients on the wire (fp32 with bf16 or fp8, else as --dtype)",
        metavar="TYPE",
    )
    bucket_size: int | None = option(
        None, parse_buffer, "gradients reduced at once (40 million of them)", metavar="BYTES"
    )
    overlap: bool | None = option(None, units.parse_bool, "overlap data parallel traffic with compute (on)")
    expert_skew: float = option(
        0.0, parse_skew, "Zipf exponent of the experts' popularity; 0 is even", metavar="X"
    )
    dispatch: str | None = option(
        None,
        units.choice("deepep", "alltoall"),
        "deepep (the default) sends a token once to each server; alltoall, once to each expert",
        metavar="KIND",
    )
    ep_overlap: bool | None = option(
        None, units.parse_bool, "overlap experts' traffic with compute (on where they span servers)"
    )
    rank_order: tuple[str, ...] = option(
        AXES, parse_rank_order, "axes from fastest to slowest (tp-cp-ep-dp-pp)", metavar="ORDER"
    )
    deepspeed: str | None = option(
        None, str, "a DeepSpeed configuration; flags override it", metavar="FILE", path=True
    )
    compute: bool = option(True, units.parse_bool, "spend the compute times; without, only communicate")

    def unused(self, workload: str, used: Collection[str]) -> tuple[Note, ...]:
        """A warning of the settings that were changed, and are not among those `used`."""
        unused = [
            "--" + field.name.replace("_", "-")
            for field in dataclasses.fields(self)
            if field.name not in ("model", "gpu", "compute", *used)
            and getattr(self, field.name) != field.default
        ]
        return (warning(f"{workload} does not use {', '.join(unused)}."),) if unused else ()
