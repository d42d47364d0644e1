"""Iteration times of runs in virtual time, beside their predictions.

All are at true size, where congestion control matters. So each is run again with none, and with
buffers that never fill, which is what the prediction assumes.
"""

from __future__ import annotations

import tempfile
from pathlib import Path

import testbed
from testbed.base import locations

TRAINING = [
    *(
        f"topo={name} model=llama1b"
        for name in ("leafspine", "fattree", "rail", "dumbbell", "oversubscribed")
    ),
    *(f"topo={name} model=llama1b placement=scattered" for name in ("dumbbell", "oversubscribed")),
    "topo=leafspine model=llama1b checkpoint=async iterations=2",
    "topo=leafspine model=llama1b zero=3",
    "topo=leafspine model=examples/two-mixtral-layers.yaml tp=2 ep=8 dp=32",
]
MICRO = [
    *(f"topo=fattree model={name}" for name in ("allreduce", "alltoall", "permutation", "incast")),
    *(f"topo=leafspine model=allreduce algorithm={name}" for name in ("tree", "halving-doubling")),
]


def measure(case: str, lossless: bool = False) -> tuple[float, float]:
    """The predicted seconds, and the share by which the run exceeds them."""
    settings = dict(word.split("=") for word in case.split())
    with tempfile.TemporaryDirectory() as folder:
        if lossless:
            deep = Path(folder, "deep.yaml")
            bundled = locations.presets("topologies", ".yaml")[settings["topo"]]
            deep.write_text(bundled.read_text().replace("buffer: 2MiB", "buffer: 1GiB"))
            settings |= {"topo": str(deep), "cc": "none"}
        summary = testbed.run(out=Path(folder, "run"), clock="virtual", **settings).summary
    return summary["predicted_iteration_s"], summary["iteration_s"] / summary["predicted_iteration_s"] - 1


def main() -> None:
    print(f"{'':<60}{'predicted':>10}{'DCQCN':>8}{'lossless':>10}")
    for case in TRAINING + MICRO:
        predicted_s, excess = measure(case)
        lossless = f"{measure(case, lossless=True)[1]:+10.1%}"
        print(f"{case:<60}{predicted_s:8.4g} s{excess:+8.1%}{lossless}", flush=True)


if __name__ == "__main__":
    main()
