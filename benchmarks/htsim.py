"""UET beside htsim, on the same fabrics and flows. It needs htsim_uec (ultraethernet/uet-htsim) on the PATH.

    python -m benchmarks.htsim [SCENARIO ...]

Each row is the mean of three seeds: the slowest flow in microseconds, and the packets that were trimmed.
"""

from __future__ import annotations

import argparse
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import yaml

from testbed.experiment.prepare import Experiment, prepare
from testbed.experiment.settings import Settings
from testbed.virtual.fabric import Fabric

SEEDS = (1, 2, 3)
CCS = {"nscc": "-sender_cc_only", "credits": "-receiver_cc_only", "nscc+credits": "-sender_cc -receiver_cc"}
PATHS = {"ecmp": "oblivious -paths 1", "spray": "oblivious -paths 64", "reps": "reps -paths 64"}


class Network(NamedTuple):
    """One fabric in both tools' words. Its buffers are htsim's default, one bandwidth-delay product."""

    ours: dict[str, object]
    tiers: list[tuple[int, int]]  # each tier's links down and up
    pod: int
    flags: str = ""


def leaf_spine(spines: int, slow: bool = False) -> Network:
    ours = {
        "generator": "leafspine",
        "leaves": 16,
        "spines": spines,
        "hosts_per_leaf": 8,
        "buffer": "420160B",
    }
    slow_link = {"rate": "100Gbit/s", "buffer": "105040B"}
    links = [{"between": f"leaf{leaf} - spine1", **slow_link} for leaf in range(1, 17) if slow]
    return Network({**ours, "links": links}, [(8, spines), (16, 0)], 128, "-failed 1" * slow)


FAT_TREE = Network({"generator": "fattree", "k": 8, "buffer": "628160B"}, [(4, 4), (4, 4), (8, 0)], 16)
SCENARIOS = {
    "incast": (FAT_TREE, {"model": "incast", "dp": 8}, ["spray"]),
    "permutation": (FAT_TREE, {"model": "permutation"}, ["ecmp", "spray", "reps"]),
    "slow-spine": (leaf_spine(8, slow=True), {"model": "permutation"}, ["spray", "reps"]),
    "each-acked": (leaf_spine(8, slow=True), {"model": "permutation", "cc_param": "ack_every=1"}, ["reps"]),
    "large-incast": (FAT_TREE, {"model": "incast", "dp": 65, "size": "1MiB"}, ["reps"]),
    "oversubscribed": (leaf_spine(2), {"model": "permutation", "size": "2MiB"}, ["reps"]),
    "short": (FAT_TREE, {"model": "permutation", "size": "256KiB"}, ["reps"]),
    "alltoall": (leaf_spine(8), {"model": "alltoall", "dp": 32, "size": "8MiB"}, ["reps"]),
}


def ours(setup: Experiment) -> tuple[float, int]:
    """All flows start together, and each ends with its last ACK."""
    with closing(Fabric(setup)) as fabric:
        fabric.plane.set_up()
        for flow, size_bytes in enumerate(setup.job.flow_bytes):
            fabric.transport.send(flow, size_bytes)
        ends_s: list[float] = []
        while len(ends_s) < len(setup.job.flows):
            assert not fabric.network.run(1.0), "the flows did not end"
            ends_s += [each.time_s for each in fabric.transport.take_notices() if not each.delivered]
        return 1e6 * max(ends_s), sum(each.trims for each in fabric.transport.flow_counts().values())


def theirs(setup: Experiment, network: Network, folder: Path) -> tuple[float, int]:
    number = {name: index for index, name in enumerate(setup.topology.host)}
    lines = [f"Nodes {len(number)}", f"Tiers {len(network.tiers)}", f"Podsize {network.pod}"]
    for tier, (down, up) in enumerate(network.tiers):
        lines += [
            "",
            f"Tier {tier}",
            "Downlink_speed_Gbps 400",
            "Downlink_Latency_ns 1000",
            f"Radix_Down {down}",
        ]
        lines += [f"Radix_Up {up}", f"Oversubscribed {down // up}"] if up else []
    (folder / "topo").write_text("\n".join(lines) + "\n")
    lines = [f"Nodes {len(number)}", f"Connections {len(setup.job.flows)}"]
    for index, (flow, size) in enumerate(zip(setup.job.flows, setup.job.flow_bytes, strict=True), 1):
        lines.append(f"{number[flow.source]}->{number[flow.destination]} id {index} start 0 size {size}")
    (folder / "flows").write_text("\n".join(lines) + "\n")
    options = setup.transport
    command = (
        f"htsim_uec -topo topo -tm flows -linkspeed 400000 -mtu 4160 -end 100000 -seed {setup.options.seed} "
        f"{CCS[options.cc]} -load_balancing_algo {PATHS[options.paths]} {network.flags} "
        f"{'-sack_threshold 4000' * bool(options.cc_param)}"
    )
    said = subprocess.run(command.split(), cwd=folder, capture_output=True, text=True, check=True).stdout
    return max(map(float, re.findall(r"finished at ([\d.]+)", said))), int(
        re.findall(r"NACKs: (\d+)", said)[-1]
    )


def rows(name: str, ccs: list[str], folder: Path) -> Iterator[str]:
    network, settings, all_paths = SCENARIOS[name]
    (folder / "fabric.yaml").write_text(yaml.safe_dump({"format": 1, **network.ours}))
    base = Settings.of(topo=folder / "fabric.yaml", clock="virtual", transport="uet", size="4MiB", channels=1)
    for paths in all_paths:
        for cc in ccs:
            setups = [
                prepare(base.replace(**settings, paths=paths, cc=cc, seed=seed), folder) for seed in SEEDS
            ]
            our_us, our_trims = map(mean, zip(*map(ours, setups), strict=True))
            their_us, their_trims = map(mean, zip(*(theirs(s, network, folder) for s in setups), strict=True))
            times = f"{our_us:.0f} | {their_us:.0f} | {our_us / their_us - 1:+.1%}"
            yield f"| {name} | {paths} | {cc} | {times} | {our_trims:,.0f} | {their_trims:,.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scenarios", nargs="*", help=", ".join(SCENARIOS))
    parser.add_argument("--cc", action="append", choices=CCS)
    arguments = parser.parse_args()
    if not shutil.which("htsim_uec"):
        parser.error("htsim_uec is not on the PATH")
    print("| Scenario | Paths | `--cc` | Ours | htsim | Difference | Our trims | Its trims |")
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.scenarios or SCENARIOS:
            for row in rows(name, arguments.cc or ["nscc", "credits"], Path(folder)):
                print(row, flush=True)


if __name__ == "__main__":
    main()
