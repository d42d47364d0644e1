"""Predicted iteration times beside published ones. The GPU presets were set by the runs marked "fit".

Sources:
  2021  Narayanan et al., arXiv 2104.04473, table 1, with the micro-batches of Megatron-LM's scripts for it
  2022  Korthikanti et al., arXiv 2205.05198, table 5, as quoted by the Calculon project
  core  the weak-scaling table of Megatron-LM's README; it gives no micro-batch or chunks, so we chose them
  mpt   the benchmarks of MosaicML's llm-foundry (FSDP and flash attention)
  zoo   best_practice/ of yanring/Megatron-MoE-ModelZoo at e865051
  nemo  the performance summaries of NVIDIA-NeMo/Megatron-Bridge, with the recomputation and overlap of its
        recipes at 067f987; its routing is forced to be even
  v3    DeepSeek-AI, arXiv 2412.19437: 180,000 GPU hours for each trillion tokens

`python benchmarks/published_runs.py zoo nemo v3` runs only those sources.
"""

from __future__ import annotations

import math
import statistics
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from testbed import workload
from testbed.plan import planning
from testbed.workload.options import CHEAP_MODULES, WorkloadOptions


@dataclass(frozen=True)
class Run:
    """A model, how it was trained, and how long an iteration took."""

    source: str
    model: str | tuple[int, int, int, int]  # a preset, or a GPT's hidden size, layers, heads and vocabulary
    settings: dict[str, Any]
    iteration_s: float
    fitted: bool


def runs_of_2021() -> Iterator[Run]:
    for hidden, layers, heads, tp, pp, gpus, batch, micro_batch, chunks, tflops, fitted in (
        (2304, 24, 24, 1, 1, 32, 512, 16, 1, 137, True),
        (3072, 30, 32, 2, 1, 64, 512, 16, 1, 138, False),
        (4096, 36, 32, 4, 1, 128, 512, 16, 1, 142, True),
        (6144, 40, 48, 8, 1, 256, 1024, 8, 1, 135, False),
        (8192, 48, 64, 8, 2, 512, 1536, 4, 1, 138, True),
        (10240, 60, 80, 8, 4, 1024, 1792, 2, 3, 140, False),
        (12288, 80, 96, 8, 8, 1536, 2304, 2, 2, 148, True),
        (16384, 96, 128, 8, 16, 1920, 2160, 1, 2, 155, False),
        (20480, 105, 128, 8, 35, 2520, 2520, 1, 3, 163, False),
        (25600, 128, 160, 8, 64, 3072, 3072, 1, 1, 163, True),
    ):
        flops = (
            96 * batch * 2048 * layers * hidden**2 * (1 + 2048 / 6 / hidden + 51200 / 16 / layers / hidden)
        )
        settings = _megatron(tp, pp, gpus, batch, micro_batch, chunks) | {"recompute": "full"}
        yield Run("2021", (hidden, layers, heads, 51200), settings, flops / (gpus * tflops * 1e12), fitted)


def runs_of_2022() -> Iterator[Run]:
    for hidden, layers, heads, pp, batch, micro_batch, chunks, full_s, selective_s in (
        (6144, 48, 64, 1, 4, 4, 1, 1.42, 1.10),
        (12288, 96, 96, 8, 64, 1, 3, 18.13, 13.75),
        (20480, 105, 128, 35, 280, 1, 3, 49.05, 37.83),
        (25600, 128, 160, 64, 512, 1, 1, 94.42, 71.49),
    ):
        shape, settings = (hidden, layers, heads, 51200), _megatron(8, pp, 8 * pp, batch, micro_batch, chunks)
        yield Run("2022", shape, settings | {"recompute": "full"}, full_s, False)
        yield Run(
            "2022",
            shape,
            settings | {"recompute": "selective", "sequence_parallel": True},
            selective_s,
            False,
        )


def runs_of_megatron_core() -> Iterator[Run]:
    for hidden, layers, heads, tp, pp, batch, micro_batch, chunks, tflops in (
        (2048, 24, 16, 1, 1, 192, 2, 1, 408.8),
        (4096, 30, 32, 2, 1, 192, 2, 1, 465.9),
        (6144, 32, 48, 4, 1, 192, 2, 1, 489.1),
        (7168, 48, 56, 8, 1, 192, 2, 1, 459.6),
        (8192, 84, 64, 8, 2, 384, 1, 6, 419.7),
        (10240, 92, 80, 8, 4, 768, 1, 23, 420.5),
        (12288, 96, 96, 8, 6, 1152, 1, 8, 432.8),
        (16384, 96, 128, 8, 8, 1536, 1, 6, 474.4),
        (18432, 112, 144, 8, 16, 3072, 1, 7, 459.9),
    ):
        flops = (
            72 * batch * 4096 * layers * hidden**2 * (1 + 4096 / 6 / hidden + 131072 / 12 / layers / hidden)
        )
        settings = _megatron(tp, pp, 48 * tp * pp, batch, micro_batch, chunks)
        settings |= {"gpu": "h100", "dtype": "bf16", "seq_len": 4096, "zero": 1}
        settings |= {"sequence_parallel": True, "tp_overlap": True}
        iteration_s = flops / (48 * tp * pp * tflops * 1e12)
        yield Run("core", (hidden, layers, heads, 131072), settings, iteration_s, hidden <= 8192)


def runs_of_mpt() -> Iterator[Run]:
    shapes = {"1b": (2048, 24, 16), "3b": (2560, 32, 32), "7b": (4096, 32, 32), "13b": (5120, 40, 40)}
    shapes |= {"30b": (7168, 48, 56), "70b": (8192, 80, 64)}
    for gpu, size, gpus, micro_batch, batch, recompute, tokens_per_s in (
        ("a100", "1b", 8, 14, 448, "none", 164_109),
        ("a100", "7b", 8, 6, 96, "none", 37_130),
        ("a100", "13b", 8, 2, 48, "none", 18_097),
        ("a100", "70b", 64, 8, 2048, "full", 26_274),
        ("h100", "1b", 64, 20, 1280, "none", 2_841_754),
        ("h100", "7b", 128, 6, 768, "none", 1_340_830),
        ("h100", "30b", 128, 8, 1024, "full", 281_491),
        ("h100", "70b", 128, 8, 1024, "full", 135_490),
    ):
        settings = {"gpu": gpu, "dp": gpus, "zero": 3, "grad_dtype": "bf16", "flash_attention": True}
        settings |= {"micro_batch": micro_batch, "global_batch": batch, "recompute": recompute}
        yield Run("mpt", (*shapes[size], 50368), settings, batch * 2048 / tokens_per_s, gpu == "h100")


def runs_with_experts_or_fp8() -> Iterator[Run]:
    plain, bf16 = {"dispatch": "alltoall"}, {"grad_dtype": "bf16"}
    light, latent = {"recompute": "layernorm,moe_act"}, {"recompute": "mla_up_proj,mlp"}
    shown, hidden, tp_hidden = {"ep_overlap": False}, {"ep_overlap": True}, {"tp_overlap": True}
    qwen, small, oss, v3 = "qwen3-235b-a22b", "qwen3-30b-a3b", "gpt-oss-120b", "deepseek-v3"
    long, fours, tuned = {"recompute": "layernorm,moe"}, {"micro_batch": 4}, tp_hidden | bf16
    # The last figure is the step in seconds if it is a float, and else the tokens a second on each GPU.
    # fmt: off
    for source, fitted, model, gpu, dtype, (tp, pp, chunks, dp, ep), batch, others, figure in (
        ("zoo", True, "mixtral-8x22b", "h100", "bf16", (2, 8, 7, 8, 8), 256, plain | tp_hidden, 4.27),
        ("zoo", True, "mixtral-8x22b", "h100", "fp8", (2, 8, 7, 8, 8), 256, plain, 3.54),
        ("zoo", True, qwen, "h100", "bf16", (2, 8, 4, 16, 32), 2048, light | shown, 19.7),
        ("zoo", True, qwen, "h100", "bf16", (2, 8, 4, 16, 32), 2048, light | hidden, 17.6),
        ("zoo", True, qwen, "h100", "bf16", (2, 32, 3, 4, 8), 2048, light | plain, 24.2),
        ("zoo", True, qwen, "h100", "bf16", (4, 8, 4, 8, 8), 2048, {}, 29.0),
        ("nemo", True, v3, "h100", "fp8", (2, 8, 4, 64, 64), 8192, latent | bf16, 1297),
        ("v3", True, v3, "h800", "fp8", (1, 16, 1, 128, 64), 15360, {"recompute": CHEAP_MODULES}, 19.9),
        ("nemo", True, v3, "b200", "fp8", (1, 8, 2, 32, 32), 4096, latent | bf16, 3328),
        ("nemo", True, "llama70b", "h100", "fp8", (4, 8, 5, 2, 1), 256, tuned | _s(8), 1664),
        ("nemo", True, oss, "h100", "bf16", (1, 4, 1, 16, 8), 1280, light | bf16, 5824),
        ("zoo", True, qwen, "h100", "bf16", (4, 8, 4, 1, 8), 256, long | _s(128, cp=8), _qwen_s(128, 389)),
        ("zoo", False, qwen, "h100", "bf16", (4, 8, 4, 8, 8), 256, long | _s(16), _qwen_s(16, 295)),
        ("zoo", False, qwen, "h100", "bf16", (4, 8, 4, 4, 8), 256, long | _s(32, cp=2), _qwen_s(32, 335)),
        ("zoo", False, qwen, "h100", "bf16", (4, 8, 4, 2, 8), 256, long | _s(64, cp=4), _qwen_s(64, 368)),
        ("zoo", True, qwen, "h100", "bf16", (2, 1, 1, 128, 8), 2048,
            {"zero": 3, "micro_batch": 4, "recompute": "full"}, 17.6),
        ("zoo", False, "qwen3-next-80b", "h100", "bf16", (1, 4, 3, 32, 32), 256,
            {"recompute": "layernorm,moe_act,shared_experts"} | shown, 2.2),
        ("nemo", False, qwen, "h100", "fp8", (2, 8, 4, 16, 32), 8192, plain | bf16, 1712),
        ("nemo", False, qwen, "b200", "fp8", (1, 8, 1, 32, 8), 8192, bf16, 3776),
        ("nemo", False, small, "h100", "fp8", (1, 1, 1, 16, 16), 1024, shown | bf16, 8960),
        ("nemo", False, small, "h100", "fp8", (1, 2, 12, 8, 8), 1024, bf16, 9058),
        ("nemo", False, small, "b200", "fp8", (1, 1, 1, 8, 8), 512, bf16 | fours, 27136),
        ("nemo", False, oss, "b200", "bf16", (1, 1, 1, 64, 8), 1280, light | bf16 | fours, 13568),
        ("nemo", False, v3, "b200", "fp8", (1, 16, 1, 16, 8), 4096, latent | bf16, 2815),
        ("nemo", False, "llama8b", "h100", "fp8", (1, 1, 1, 8, 1), 128, bf16 | _s(8, zero=3), 14451),
        ("nemo", False, "llama8b", "b200", "fp8", (1, 1, 1, 8, 1), 128, bf16 | _s(8, micro_batch=2), 30624),
        ("nemo", False, "llama405b", "h100", "fp8", (8, 8, 8, 8, 1), 1536, tuned | _s(8, cp=2), 328),
        ("nemo", False, "llama405b", "b200", "fp8", (4, 8, 8, 2, 1), 64, tuned | _s(8, cp=2), 661),
    ):
        # fmt: on
        settings = {"gpu": gpu, "dtype": dtype, "tp": tp, "pp": pp, "chunks": chunks, "dp": dp, "ep": ep}
        settings |= {"global_batch": batch, "seq_len": 4096, "recompute": "none", "expert_tp": 1, **others}
        tokens = batch * settings["seq_len"] / _gpus(settings)
        yield Run(source, model, settings, figure if isinstance(figure, float) else tokens / figure, fitted)


def _s(thousands: int, **others: int) -> dict[str, int]:
    return {"seq_len": 1024 * thousands, **others}


def _qwen_s(thousands: int, tflops: int) -> float:
    """A step of 256 samples on 256 GPUs. Megatron-LM counts the FLOPs of causal attention's lower half."""
    tokens = 1024 * thousands
    return tokens * (6 * 21.57e9 + 6 * 94 * 8192 * tokens) / (tflops * 1e12)


def _gpus(settings: dict[str, Any]) -> int:
    return math.prod(settings.get(axis, 1) for axis in ("tp", "pp", "dp", "cp"))


def _megatron(tp: int, pp: int, gpus: int, batch: int, micro_batch: int, chunks: int) -> dict[str, Any]:
    return {
        **{"gpu": "a100", "dtype": "fp16", "zero": 0, "sequence_parallel": False, "recompute": "none"},
        **{"tp": tp, "pp": pp, "dp": gpus // (tp * pp), "global_batch": batch, "micro_batch": micro_batch},
        "chunks": chunks,
    }


def predict(run: Run, folder: Path) -> tuple[float, bool]:
    """The iteration's time, and whether the job fits in memory."""
    model = run.model
    if not isinstance(model, str):
        hidden, layers, heads, vocabulary = model
        model = str(folder / "config.json")
        Path(model).write_text(
            f'{{"model_type": "gpt2", "n_embd": {hidden}, "n_layer": {layers}, "n_head": {heads}, '
            f'"vocab_size": {vocabulary}, "n_positions": {run.settings.get("seq_len", 2048)}}}'
        )
    job = workload.load(WorkloadOptions(model, **run.settings))
    return planning.estimate(job, None).iteration_s, job.description["memory"]["fits"]


def main() -> None:
    errors: dict[str, list[float]] = {}
    dense = [*runs_of_2021(), *runs_of_2022(), *runs_of_megatron_core(), *runs_of_mpt()]
    print("source gpu   model            type   GPUs  published  predicted   error")
    with tempfile.TemporaryDirectory() as folder:
        for run in (*dense, *runs_with_experts_or_fp8()):
            if sys.argv[1:] and run.source not in sys.argv[1:]:
                continue
            settings, (predicted_s, fits) = run.settings, predict(run, Path(folder))
            error, use = predicted_s / run.iteration_s - 1, "fit" if run.fitted else "held out"
            kind = f"{run.source} {settings['gpu']}" if run in dense else "experts or fp8"
            errors.setdefault(f"{kind} {use}", []).append(abs(error))
            model = f"GPT, h={run.model[0]}" if run in dense else run.model
            job = f"{run.source:7}{settings['gpu']:6}{model:17}{settings.get('dtype', 'bf16'):5}"
            times = f"{_gpus(settings):6}{run.iteration_s:9.2f} s{predicted_s:9.2f} s{error:+8.1%}"
            print(f"{job}{times}  {use}{'' if fits else ', said not to fit in memory'}", flush=True)
    for name, found in errors.items():
        print(f"{name:24}{len(found):3} runs: mean {statistics.mean(found):5.1%}, worst {max(found):5.1%}")


if __name__ == "__main__":
    main()
