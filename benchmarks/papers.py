"""DCQCN and HPCC in the experiments of their papers, on one switch with PFC.

python -m benchmarks.papers
"""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from testbed.experiment.prepare import prepare
from testbed.experiment.settings import Settings
from testbed.virtual.fabric import Fabric

ENDLESS_BYTES = 10**12
DCQCN = {"cc": "dcqcn", "ecn_min": "5kB", "ecn_max": "200kB", "ecn_probability": "1%"}


class Star:
    """Flow n goes from host n + 2 to h1."""

    def __init__(self, fabric: Fabric) -> None:
        self.fabric, self.now_s = fabric, 0.0

    def start(self, *flows: int, size_bytes: int = ENDLESS_BYTES) -> None:
        for flow in flows:
            self.fabric.transport.send(flow, size_bytes)

    def watch(self, duration_s: float, step_s: float) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """For each step, every flow's Gbit/s on the wire, and the longest queue to h1 in kB."""
        network, tuning = self.fabric.network, self.fabric.tuning
        index, sent, queues = network.port_index["leaf1", 1], [], []
        for step in range(round(duration_s / step_s) + 1):
            while not network.run(self.now_s + step * step_s):
                self.fabric.transport.take_notices()
            sent.append([each.delivered_bytes for each in self.fabric.transport.flow_counts().values()])
            queues.append(network.read_ports(new_period=True)["depth_max"][index])
        self.now_s += duration_s
        rates = np.diff(sent, axis=0) * 8e-9 / step_s * tuning.frame_bytes / tuning.payload_bytes
        return rates, np.array(queues[1:]) * tuning.frame_bytes / 1e3


@contextmanager
def star(senders: int, rate: str, **settings: object) -> Iterator[Star]:
    with tempfile.TemporaryDirectory() as folder:
        topo = Path(folder, "star.yaml")
        topo.write_text(
            f"generator: leafspine\nleaves: 1\nspines: 0\nhosts_per_leaf: {senders + 1}\nrate: {rate}"
        )
        given = Settings.of(topo=topo, model="incast", clock="virtual", pfc=True, mtu=1024, **settings)
        with closing(Fabric(prepare(given, Path(folder)))) as fabric:
            fabric.plane.set_up()
            yield Star(fabric)


def jain(rates: NDArray[np.float64]) -> float:
    return float(rates.sum() ** 2 / (len(rates) * (rates**2).sum()))


def dcqcn() -> Iterator[str]:
    with star(2, "40G", **DCQCN) as net:
        net.start(0)
        net.watch(0.01, 0.01)
        net.start(1)
        rates, _ = net.watch(0.1, 0.005)
        yield f"second flow, Gbit/s in each 5 ms: {rates[:, 1].round(1)}"
    for senders in 2, 8, 19, 20:
        with star(senders, "40G", **DCQCN) as net:
            net.start(*range(senders))
            net.watch(0.1, 0.1)
            rates, queues = net.watch(0.05, 1e-5)
            yield (
                f"{senders} to 1: {rates.sum(1).mean():.1f} Gbit/s, Jain {jain(rates.mean(0)):.3f}, "
                f"queue p95 {np.percentile(queues, 95):.0f} kB, most {queues.max():.0f} kB"
            )


def hpcc() -> Iterator[str]:
    for step_bytes in 25, 150, 300:
        own = ["ack_every=1", "max_stage=0", "rtt=4.5us", f"window_increase={step_bytes / 56_250:.6f}"]
        with star(16, "100G", cc="hpcc", cc_param=own) as net:
            net.start(*range(16))
            rates, queues = net.watch(0.01, 1e-6)
            yield (
                f"16 to 1, step {step_bytes} B: {rates.sum(1).mean():.1f} Gbit/s, queue p95 "
                f"{np.percentile(queues, 95):.0f} kB, "
                f"under 10 kB from {10 + np.argmax(queues[10:] < 10)} us, "
                f"Jain in the first ms {jain(rates[:1000].mean(0)):.3f}"
            )
    for cc in "hpcc", "dcqcn":
        with star(2, "25G", cc=cc) as net:
            net.start(0)
            alone = net.watch(0.001, 5e-4)[0][-1, 0]
            net.start(1, size_bytes=10**6)
            rates, _ = net.watch(0.05, 2e-5)
            after = rates[np.flatnonzero(rates[:, 1])[-1] + 1 :, 0]
            regained_us = 20 * np.argmax(after > 0.95 * alone)
            yield f"{cc}: a long flow has 95% of its rate again {regained_us} us after a short one"
        with star(8, "25G", cc=cc) as net:
            net.start(0)
            net.watch(0.001, 0.001)
            net.start(*range(1, 8))
            yield f"{cc}: seven flows join one; the queue peaks at {net.watch(0.005, 0.005)[1].max():.0f} kB"
        with star(4, "25G", cc=cc) as net:
            for flow in range(4):
                net.start(flow)
                rates, _ = net.watch(0.1, 0.05)
            yield f"{cc}: four flows that joined in turn get {rates[-1].round(1)} Gbit/s"


if __name__ == "__main__":
    for line in (*dcqcn(), *hpcc()):
        print(line)
