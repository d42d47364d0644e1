"""GPU presets: the makers' figures, and one set of efficiencies for each GPU."""

from __future__ import annotations

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Gpu:
    """A GPU and the server that it usually comes in."""

    name: str
    flops: float  # dense 16-bit matrix FLOP/s
    fp32_flops: float  # with TF32 where the GPU has it
    memory_bytes: int
    memory_bps: float
    scale_up_bps: float  # per GPU and direction: what collectives reach, not the data sheet's figure
    nic_bps: float  # the usual server has one such NIC for each GPU
    matmul_efficiency: float  # of a very large matrix product
    matmul_half_width: float  # a product with every side this long reaches half of that
    attention_efficiency: float  # of fused attention
    memory_efficiency: float  # of element-wise kernels
    long_attention_efficiency: float  # what fused attention nears on very long samples
    fp8_speedup: float = 0.0  # of a large matrix product; 0 where the GPU has no fp8
    expert_launch_s: float = 20e-6  # of each expert's matrix product, whose size the host learns late
    routing_s: float = 0.5e-3  # for the host to count and sort a layer's tokens, while the GPU waits
    dispatch_share: float = 20 / 132  # of the GPU, for overlapped all-to-alls (arXiv 2412.19437, 3.2.2)
    gpus_per_server: int = 8
    scale_up_latency_s: float = 1e-6  # of one step of a collective
    launch_s: float = 5e-6  # of one kernel
    predates_flash_attention: bool = False


_A100 = Gpu(
    name="a100",
    flops=312e12,
    fp32_flops=156e12,
    memory_bytes=80 * 2**30,
    memory_bps=8 * 2039e9,
    scale_up_bps=8 * 235e9,
    nic_bps=200e9,
    matmul_efficiency=0.75,
    matmul_half_width=300,
    attention_efficiency=0.55,
    memory_efficiency=0.7,
    long_attention_efficiency=0.55,
    predates_flash_attention=True,
)
_H100 = Gpu(
    name="h100",
    flops=989e12,
    fp32_flops=494e12,
    memory_bytes=80 * 2**30,
    memory_bps=8 * 3350e9,
    scale_up_bps=8 * 370e9,
    nic_bps=400e9,
    matmul_efficiency=0.62,
    matmul_half_width=300,
    attention_efficiency=0.33,
    memory_efficiency=0.55,
    long_attention_efficiency=0.55,
    fp8_speedup=2.0,
)

GPUS = {
    gpu.name: gpu
    for gpu in (
        replace(
            _A100,
            name="v100",
            flops=125e12,
            fp32_flops=15.7e12,
            memory_bytes=32 * 2**30,
            memory_bps=8 * 900e9,
            scale_up_bps=8 * 120e9,
            nic_bps=100e9,
        ),
        _A100,
        replace(_A100, name="a100-40gb", memory_bytes=40 * 2**30, memory_bps=8 * 1555e9),
        _H100,
        replace(_H100, name="h800", scale_up_bps=8 * 160e9),
        replace(_H100, name="h200", memory_bytes=141 * 10**9, memory_bps=8 * 4800e9),
        replace(
            _H100,
            name="b200",
            flops=2250e12,
            fp32_flops=1100e12,
            memory_bytes=180 * 10**9,
            memory_bps=8 * 8000e9,
            scale_up_bps=8 * 740e9,
        ),
    )
}
