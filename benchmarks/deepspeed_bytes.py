"""Trains small models with real DeepSpeed on gloo, and compares the bytes that it sends with the plan's.

Needs torch, transformers and deepspeed, which the testbed does not. It runs in a network namespace of its
own, so the loopback interface counts its traffic, TCP/IP headers included, and nothing else.

gloo sends more than NCCL would for a reduce-scatter and a reduce, so those two are built here from others.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import transformers
from pytorch_bytes import RANKS, TOLERANCE, loopback_bytes

from testbed.plan import planning
from testbed.plan.document import describe
from testbed.workload.options import WorkloadOptions

SEQ_LEN = 16
AUTOTP_SEQ_LEN = 1024  # there, activations are all the traffic
SIZES = {"num_hidden_layers": 4, "hidden_size": 512, "num_attention_heads": 8, "vocab_size": 4096}
LLAMA = {"model_type": "llama", "intermediate_size": 1408, "num_key_value_heads": 1, **SIZES}
GPT2 = {"model_type": "gpt2", **SIZES}
TIED = LLAMA | {"tie_word_embeddings": True}
BF16, TWICE = {"bf16": {"enabled": True}}, {"gradient_accumulation_steps": 2}
AUTOTP = {"tensor_parallel": {"autotp_size": RANKS}}
AUTOCAST = {"torch_autocast": {"enabled": True, "dtype": "bfloat16"}}


def _keeping(reuse: float, live: float) -> dict[str, Any]:
    """Limits that a small model meets as a large one meets the defaults."""
    return {"stage": 3, "stage3_max_reuse_distance": reuse, "stage3_max_live_parameters": live}


# The model, the keys of zero_optimization, and the other keys.
CASES: dict[str, tuple[dict[str, Any], dict[str, Any], dict[str, Any]]] = {
    "stage 0": (LLAMA, {"stage": 0}, TWICE),
    "stage 1": (LLAMA, {"stage": 1}, BF16 | TWICE),
    "stage 1, summed in fp32": (LLAMA, {"stage": 1}, BF16 | {"data_types": {"grad_accum_dtype": "fp32"}}),
    "stage 2": (LLAMA, {"stage": 2}, BF16 | TWICE),
    "stage 2, no reduce_scatter": (TIED, {"stage": 2, "reduce_scatter": False}, BF16),
    "stage 2, sent in fp32": (LLAMA, {"stage": 2}, BF16 | {"communication_data_type": "fp32"}),
    "stage 2, to the owners": (LLAMA, {"stage": 2, "use_multi_rank_bucket_allreduce": False}, BF16),
    "stage 0, autocast": (LLAMA, {"stage": 0}, AUTOCAST),
    "stage 2, GPT-2, autocast": (GPT2, {"stage": 2}, AUTOCAST),
    "stage 2, autocast": (LLAMA, {"stage": 2}, AUTOCAST),
    "stage 2, autocast, fp32": (LLAMA, {"stage": 2}, AUTOCAST | {"communication_data_type": "fp32"}),
    "stage 3": (LLAMA, {"stage": 3}, BF16 | TWICE),
    "stage 3, tied": (TIED, {"stage": 3}, BF16 | TWICE),
    "stage 3, prefetching": (LLAMA, {"stage": 3, "stage3_max_reuse_distance": 0}, BF16),
    "stage 3, nothing kept": (LLAMA, _keeping(0, 0), BF16 | TWICE),
    "stage 3, tied, nothing kept": (TIED, _keeping(0, 0), BF16),
    "stage 3, some reused": (LLAMA, _keeping(1e7, 0), BF16),
    "stage 3, some kept": (LLAMA, _keeping(5e6, 5e6), BF16),
    "stage 3, tied, some kept": (TIED, _keeping(5e6, 5e6), BF16),
    "stage 3, GPT-2": (GPT2, _keeping(5e6, 5e6), BF16 | TWICE),
    "stage 3, persistent": (LLAMA, {"stage": 3, "stage3_param_persistence_threshold": 3e5}, BF16 | TWICE),
    "stage 3, no reduce_scatter": (LLAMA, {"stage": 3, "reduce_scatter": False}, BF16),
    "stage 3, autocast": (LLAMA, {"stage": 3}, AUTOCAST),
    "stage 3, hpZ": (LLAMA, _keeping(0, 0) | {"zero_hpz_partition_size": 2}, BF16 | TWICE),
    # Last, as DeepSpeed keeps its groups for the rest of the process.
    "AutoTP": (LLAMA | {"num_key_value_heads": 4}, {"stage": 1}, BF16 | AUTOTP),
}


def configuration(case: str) -> dict[str, Any]:
    _, zero, others = CASES[case]
    return {"train_micro_batch_size_per_gpu": 1, "zero_optimization": zero, **others}


def sizes(case: str) -> dict[str, int]:
    return {"dp": 1, "seq_len": AUTOTP_SEQ_LEN} if case == "AutoTP" else {"dp": RANKS, "seq_len": SEQ_LEN}


def reduce_scatter(output: torch.Tensor, input: torch.Tensor, group: Any = None, **_: Any) -> None:
    parts = torch.empty_like(input)
    dist.all_to_all_single(parts, input, group=group)
    output.copy_(parts.view(dist.get_world_size(group), -1).sum(0))


def reduce(tensor: torch.Tensor, dst: int, group: Any = None, **_: Any) -> None:
    parts = [torch.empty_like(tensor) for _ in range(RANKS)] if dist.get_rank() == dst else None
    dist.gather(tensor, parts, dst, group)
    if parts:
        tensor.copy_(sum(parts))


def train(rank: int, folder: Path, cases: list[str]) -> None:
    """Each case's third iteration: ZeRO-3 first records the order of the model's parts."""
    torch.set_num_threads(1)
    os.environ |= {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": str(RANKS)}
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=RANKS)
    dist.reduce_scatter_tensor = dist.reduce_scatter_single = reduce_scatter
    dist.reduce = reduce
    import deepspeed

    deepspeed.comm.torch.build_shm_op = lambda: None  # shared memory would hide traffic from the count
    sent = {}
    for case in cases:
        model = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.for_model(**CASES[case][0])
        )
        engine = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW, config=configuration(case))[0]
        torch.manual_seed(1)
        tokens = torch.randint(SIZES["vocab_size"], (1, sizes(case)["seq_len"]))
        for _ in range(3):
            before = loopback_bytes()
            for _ in range(engine.gradient_accumulation_steps()):
                engine.backward(engine(input_ids=tokens, labels=tokens).loss)
                engine.step()
            sent[case] = loopback_bytes() - before
    if rank == 0:
        (folder / "sent.json").write_text(json.dumps([deepspeed.__version__, sent]))
    dist.destroy_process_group()


def planned_bytes(case: str, folder: Path) -> int:
    model, settings = folder / "config.json", folder / "ds.json"
    model.write_text(json.dumps(CASES[case][0]))
    settings.write_text(json.dumps(configuration(case)))
    options = WorkloadOptions(str(model), deepspeed=str(settings), **sizes(case))
    return sum(describe(planning.make(options, None))["bytes_sent"].values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--record", type=Path, help="save the measured bytes here, for the tests")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if not args.inside:
        isolate = ["unshare", "--user", "--map-root-user", "--net"]
        command = [*isolate, sys.executable, __file__, "--inside", *sys.argv[1:]]
        return subprocess.run(command, check=False).returncode
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "DS_ACCELERATOR": "cpu"}
    with tempfile.TemporaryDirectory() as name:
        folder, cases = Path(name), args.cases
        torch.multiprocessing.start_processes(train, (folder, cases), nprocs=RANKS, start_method="fork")
        version, measured = json.loads((folder / "sent.json").read_text())
        print(f"DeepSpeed {version}\n{'':28}{'on the wire':>14}{'planned':>14}  difference")
        worst = 0.0
        for case, sent in measured.items():
            planned = planned_bytes(case, folder)
            worst = max(worst, abs(planned / sent - 1))
            print(f"{case:28}{sent:14,}{planned:14,}{planned / sent - 1:+12.2%}")
    if args.record:
        rows = {
            case: {
                "model": CASES[case][0],
                "deepspeed": configuration(case),
                "sizes": sizes(case),
                "sent_bytes": sent,
            }
            for case, sent in measured.items()
        }
        lines = (f"{json.dumps(case)}: {json.dumps(row)}" for case, row in rows.items())
        args.record.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return int(worst > TOLERANCE)


if __name__ == "__main__":
    raise SystemExit(main())
