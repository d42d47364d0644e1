"""Trains a small Llama with real PyTorch on gloo, and compares the bytes that it sends with the plan's.

Needs torch, which the testbed does not. It runs in a network namespace of its own, so the loopback
interface counts its traffic, TCP/IP headers included, and nothing else.

gloo has no reduce-scatter: it runs an all-reduce in its place, which sends twice what NCCL would. So FSDP
runs with a true one built on gloo's all-to-all, and once as it comes, against a plan with that part doubled.
"""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor import parallel as tensor_parallel

from testbed.plan import planning
from testbed.plan.document import describe
from testbed.workload.options import WorkloadOptions

RANKS, LAYERS, HIDDEN, HEADS, MLP, VOCABULARY = 4, 3, 512, 8, 1408, 4096
SEQ_LEN, MICRO_BATCH = 256, 4
AS_IT_COMES = "FSDP as it comes"
CASES = {
    "DDP": {"dp": RANKS, "zero": 0},
    "FSDP, weights kept": {"dp": RANKS, "zero": 2},
    "FSDP": {"dp": RANKS, "zero": 3},
    AS_IT_COMES: {"dp": RANKS, "zero": 3},
    "tensor parallel": {"dp": 1, "tp": RANKS, "zero": 0, "sequence_parallel": False},
}
TOLERANCE = 0.01


class Layer(nn.Module):
    """Llama's layer without rotary positions, and with its input projections fused as in Megatron-LM."""

    def __init__(self) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.RMSNorm(HIDDEN), nn.RMSNorm(HIDDEN)
        self.qkv, self.out = nn.Linear(HIDDEN, 3 * HIDDEN, bias=False), nn.Linear(HIDDEN, HIDDEN, bias=False)
        self.up, self.down = nn.Linear(HIDDEN, 2 * MLP, bias=False), nn.Linear(MLP, HIDDEN, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        heads = self.qkv(self.attention_norm(x)).unflatten(-1, (-1, 3, HIDDEN // HEADS))
        attended = nn.functional.scaled_dot_product_attention(*heads.permute(3, 0, 2, 1, 4), is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        gate, value = self.up(self.mlp_norm(x)).chunk(2, dim=-1)
        return x + self.down(nn.functional.silu(gate) * value)


class DirectReduceScatter:
    """Each rank sends every other its part, in the shape that FSDP's `set_custom_reduce_scatter` takes."""

    def allocate(self, size: list[int], *, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
        return torch.empty(*size, dtype=dtype, device=device)

    def __call__(
        self, output_tensor: torch.Tensor, input_tensor: torch.Tensor, op: object, **_: object
    ) -> None:
        parts = torch.empty_like(input_tensor)
        dist.all_to_all_single(parts, input_tensor)
        output_tensor.copy_(parts.view(RANKS, -1).sum(0) / (RANKS if op == dist.ReduceOp.AVG else 1))


def distributed_model(case: str) -> nn.Module:
    layers = [Layer() for _ in range(LAYERS)]
    embedding, head = nn.Embedding(VOCABULARY, HIDDEN), nn.Linear(HIDDEN, VOCABULARY, bias=False)
    model = nn.Sequential(embedding, *layers, nn.RMSNorm(HIDDEN), head)
    mesh = init_device_mesh("cpu", (RANKS,))
    if case == "DDP":
        return nn.parallel.DistributedDataParallel(model)
    if case.startswith("FSDP"):
        for module in (*layers, model):
            fully_shard(module, mesh=mesh, reshard_after_forward=CASES[case]["zero"] == 3)
            if case != AS_IT_COMES:
                module.set_custom_reduce_scatter(DirectReduceScatter())
        return model
    columns, rows = tensor_parallel.ColwiseParallel, tensor_parallel.RowwiseParallel
    split = tensor_parallel.parallelize_module
    split(embedding, mesh, rows(input_layouts=Replicate()))
    split(head, mesh, columns(output_layouts=Shard(-1), use_local_output=False))
    for layer in layers:
        split(layer, mesh, {"qkv": columns(), "out": rows(), "up": columns(), "down": rows()})
    return model


def loopback_bytes() -> int:
    dist.barrier()
    line = next(line for line in Path("/proc/net/dev").read_text().splitlines() if line.split()[0] == "lo:")
    dist.barrier()
    return int(line.split()[9])


def train(rank: int, folder: Path) -> None:
    """Each case's second iteration: the first also sets up connections and buckets."""
    torch.set_num_threads(1)
    torch.manual_seed(1)
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=RANKS)
    sent = {}
    for case in CASES:
        model = distributed_model(case)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01, foreach=False)
        tokens = torch.randint(VOCABULARY, (MICRO_BATCH, SEQ_LEN))
        for _ in range(2):
            before = loopback_bytes()
            with tensor_parallel.loss_parallel() if "tp" in CASES[case] else contextlib.nullcontext():
                nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten()).backward()
            optimizer.step()
            optimizer.zero_grad()
            sent[case] = loopback_bytes() - before
    if rank == 0:
        (folder / "sent.json").write_text(json.dumps(sent))
    dist.destroy_process_group()


def planned_bytes(case: str, folder: Path) -> int:
    model = folder / "model.yaml"
    sizes = {"layers": LAYERS, "hidden_size": HIDDEN, "heads": HEADS, "mlp_size": MLP}
    model.write_text(json.dumps({**sizes, "vocabulary": VOCABULARY}))
    options = WorkloadOptions(
        str(model), dtype="fp32", seq_len=SEQ_LEN, micro_batch=MICRO_BATCH, **CASES[case]
    )
    made = planning.make(options, None)
    scattered = [
        op.size_bytes for op in made.workload.programs[0] if getattr(op, "kind", "") == "reduce_scatter"
    ]
    again = (RANKS - 1) * sum(scattered) if case == AS_IT_COMES else 0
    return sum(describe(made)["bytes_sent"].values()) + again


def main() -> int:
    if "--inside" not in sys.argv:
        isolate = ["unshare", "--user", "--map-root-user", "--net"]
        return subprocess.run([*isolate, sys.executable, __file__, "--inside"], check=False).returncode
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        torch.multiprocessing.start_processes(train, (folder,), nprocs=RANKS, start_method="fork")
        print(f"torch {torch.__version__}\n{'':20}{'on the wire':>14}{'planned':>14}  difference")
        worst = 0.0
        for case, sent in json.loads((folder / "sent.json").read_text()).items():
            planned = planned_bytes(case, folder)
            worst = max(worst, abs(planned / sent - 1))
            print(f"{case:20}{sent:14,}{planned:14,}{planned / sent - 1:+12.2%}")
    return int(worst > TOLERANCE)


if __name__ == "__main__":
    raise SystemExit(main())
