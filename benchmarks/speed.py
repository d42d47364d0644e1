"""How fast the engine is, beside real BMv2 where that is installed. Use a quiet machine.

    make bench                   all but the last of these, in about six minutes
    make bench ARGS="virtual"    hops a second in virtual time, against BMv2 running flat out
    make bench ARGS="scaling"    cost per hop from 16 to 1,024 hosts, and memory
    make bench ARGS="wall"       the highest faithful link rate of each switch
    make bench ARGS="llama"      one whole Llama-70B iteration at true size

A machine's speed drifts, so whatever is compared runs in turns, and the ratios matter more than the figures.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from testbed import topology
from testbed.base import units
from testbed.live import capacity
from testbed.live.fabric import bmv2
from testbed.p4.loading import load_programs
from testbed.p4.options import ProgramOptions

ROUNDS = 3
REAL_RATE_BPS = 400e9
FIRST_RATE_BPS = {"bmv2": 10e6, "embedded": 160e6}
RATE_STEP = 2**0.5
TOLERANCE = 0.1  # of the predicted time


@dataclass(frozen=True)
class Result:
    """One run of the command, in a process of its own."""

    summary: dict[str, Any]
    memory_bytes: int

    @property
    def hops_per_s(self) -> float:
        """With loading the programs, writing the routes and recording the ports."""
        return self.summary["packet_hops"] / self.summary["wall_s"]

    @property
    def time_ratio(self) -> float:
        """The iteration's time over the prediction."""
        return self.summary["iteration_s"] / self.summary["predicted_iteration_s"]


def run(*flags: object) -> Result | None:
    """`testbed run`, or None if it refuses the flags or fails."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as errors:
        command = [Path(sys.executable).with_name("testbed"), "run", "--out", folder, *map(str, flags)]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if os.waitstatus_to_exitcode(status) not in (0, 3):
            errors.seek(0)
            print(errors.read(), file=sys.stderr)
            return None
        return Result(json.loads(Path(folder, "summary.json").read_text()), usage.ru_maxrss * 1024)


def run_virtual(*flags: object) -> Result:
    """A run in virtual time, with fabric.p4 and DCQCN."""
    return run("--clock", "virtual", *flags) or sys.exit("a virtual run failed.")


def permutation(topo: object, size: str) -> Result:
    """Every host sends so much to another, at true size."""
    return run_virtual("--model", "permutation", "--scale", 1, "--topo", topo, "--size", size)


def virtual() -> None:
    """Hops a second on leafspine."""
    fabric = topology.load("leafspine")
    programs = load_programs(ProgramOptions(), fabric, "dcqcn")
    ours, theirs = [], []
    for _ in range(ROUNDS):
        ours.append(permutation("leafspine", "4GiB").hops_per_s)
        if bmv2.installed():
            theirs.append(capacity.measure(fabric, programs, "bmv2"))
    print(f"virtual clock   {statistics.median(ours):12,.0f} hops/s")
    if theirs:
        ratio = statistics.median(a / b for a, b in zip(ours, theirs, strict=True))
        print(f"BMv2, flat out  {statistics.median(theirs):12,.0f} hops/s")
        print(f"ratio           {ratio:12.0f}")


def scaling() -> None:
    """A permutation on fat-trees, with the same number of packets in each."""
    with tempfile.TemporaryDirectory() as folder:

        def on_fat_tree(k: int, size: str) -> Result:
            path = Path(folder, f"k{k}.yaml")
            path.write_text(f"generator: fattree\nk: {k}\nrate: 400Gbit/s\ndelay: 1us\nbuffer: 2MiB\n")
            return permutation(path, size)

        pairs = [(on_fat_tree(4, "2GiB"), on_fat_tree(8, "256MiB")) for _ in range(ROUNDS)]
        small, large = sorted(pairs, key=lambda pair: pair[0].hops_per_s / pair[1].hops_per_s)[ROUNDS // 2]
        rows = {"16": small, "16, a tenth": on_fat_tree(4, "205MiB"), "128": large}
        rows["1,024"] = on_fat_tree(16, "32MiB")
    for hosts, result in rows.items():
        hops, memory = result.summary["packet_hops"], units.format_size(result.memory_bytes)
        print(f"hosts: {hosts:12} {hops:12,} hops  {1e9 / result.hops_per_s:6,.0f} ns a hop  {memory:>8}")
    print(f"cost per hop, 128 hosts over 16, in the median round: {small.hops_per_s / large.hops_per_s:.2f}")


def keeps_up(switch: str, rate_bps: float) -> bool:
    """Whether the 8-host permutation is faithful at this link rate, and takes the predicted time."""
    flags = "--model", "permutation", "--size", "100GB", "--budget", "5s"
    result = run(*flags, "--switch", switch, "--slowdown", round(REAL_RATE_BPS / rate_bps))
    level = result.summary["verdict"]["level"] if result else "refused"
    detail = f"{result.time_ratio:.2f} of the predicted time" if result else ""
    print(f"  {switch:9} {units.format_rate(rate_bps):>12}  {level:9} {detail}")
    return result is not None and level == "faithful" and abs(result.time_ratio - 1) <= TOLERANCE


def wall() -> None:
    """Each switch climbs until it fails twice at one rate; after a failed start it descends instead."""
    rates = {switch: rate for switch, rate in FIRST_RATE_BPS.items() if switch != "bmv2" or bmv2.installed()}
    best: dict[str, float] = {}
    failed: set[str] = set()
    while rates:
        for switch, rate_bps in list(rates.items()):
            passed = keeps_up(switch, rate_bps) or keeps_up(switch, rate_bps)
            if passed:
                best[switch] = rate_bps
            else:
                failed.add(switch)
            rates[switch] = rate_bps * RATE_STEP if passed else rate_bps / RATE_STEP
            if (switch in best and switch in failed) or rate_bps < FIRST_RATE_BPS[switch] / 8:
                del rates[switch]
    for switch, rate_bps in best.items():
        print(f"highest faithful rate, {switch}: {units.format_rate(rate_bps)}")
    if len(best) == 2:
        print(f"ratio: {best['embedded'] / best['bmv2']:.0f}")


def llama() -> None:
    """The main job with every real packet, and shrunk."""
    for scale in 630, 1:
        result = run_virtual("--topo", "leafspine", "--model", "llama70b", "--scale", scale)
        summary = result.summary
        print(
            f"scale {summary['scale']['bytes']:4g}: iteration {summary['iteration_s']:.3f} s "
            f"(predicted {summary['predicted_iteration_s']:.3f} s), {summary['packet_hops']:,} hops, "
            f"{summary['ecn_marks']:,} marks, {sum(summary['drops'].values()):,} drops, "
            f"{summary['wall_s']:.0f} s, {units.format_size(result.memory_bytes)}"
        )


def main() -> None:
    """Run the chosen benchmarks."""
    known: dict[str, Callable[[], None]] = {each.__name__: each for each in (virtual, scaling, wall, llama)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(known)[:-1])
    names = parser.parse_args().names
    if unknown := set(names) - known.keys():
        parser.error(f"there is no benchmark {unknown.pop()}. Use {', '.join(known)}.")
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    permutation("leafspine", "1MiB")  # builds the engine, which is not to be timed
    for name in names:
        print(f"\n{name}")
        known[name]()


if __name__ == "__main__":
    main()
