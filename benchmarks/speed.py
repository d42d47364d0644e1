"""How fast whole commands are, beside the last release, and BMv2 and htsim where they are installed.

    make bench                   the first six of these, in about ten minutes. Use a quiet machine.
    make bench ARGS="release"    small and large permutations, against the release
    make bench ARGS="threads"    one thread against all
    make bench ARGS="scaling"    cost per hop from 16 to 1,024 hosts, and memory
    make bench ARGS="virtual"    hops a second in virtual time, against BMv2 running flat out
    make bench ARGS="htsim"      CPU time for a packet of UET, against htsim
    make bench ARGS="wall"       the highest faithful link rate of each switch
    make bench ARGS="llama"      one whole Llama-70B iteration at true size, against the release
    make bench ARGS="growth"     ten times the table entries, and ten times the iterations
    make bench ARGS="flows"      a million open-loop flows, and a tenth of them
    make bench ARGS="large"      an all-to-all of 1,024 hosts, and a permutation of 8,192

A machine's speed drifts, so whatever is compared runs in turns, and the ratios matter more than the figures.
"""

from __future__ import annotations

import argparse
import resource
import shutil
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import htsim as their
from benchmarks.commands import RELEASE, ROUNDS, Result, in_turns, run, run_virtual, unpack_release
from testbed import topology
from testbed.base import units
from testbed.base.inputs import Record
from testbed.base.usercode import Scripting
from testbed.experiment.prepare import prepare
from testbed.experiment.settings import Settings
from testbed.live import capacity
from testbed.live.fabric import bmv2
from testbed.p4.loading import load_programs
from testbed.p4.options import ProgramOptions

REAL_RATE_BPS = 400e9
FIRST_RATE_BPS = {"bmv2": 10e6, "embedded": 160e6}
RATE_STEP = 2**0.5
TOLERANCE = 0.1  # of the predicted time
SCRATCH = tempfile.TemporaryDirectory()
FOLDER = Path(SCRATCH.name)


def fat_tree(k: int, buffer: object = "2MiB") -> Path:
    """It has k³/4 hosts."""
    path = FOLDER / f"k{k}.yaml"
    path.write_text(f"generator: fattree\nk: {k}\nrate: 400Gbit/s\ndelay: 1us\nbuffer: {buffer}\n")
    return path


def permutation(topo: object, size: str, *flags: object) -> partial[Result]:
    """Every host sends so much to another, with fabric.p4 and DCQCN."""
    return partial(run_virtual, "--model", "permutation", "--topo", topo, "--size", size, *flags)


def show(name: str, result: Result, beside: Result | None = None) -> None:
    """One row, with how many times as fast it is as another."""
    hops, memory = result.summary["packet_hops"], units.format_size(result.memory_bytes)
    ratio = f"  {beside.wall_s / result.wall_s:.2f} times as fast" if beside else ""
    cost = f"{1e9 * result.wall_s / hops:7,.0f} ns a hop"
    print(f"{name:32} {hops:12,} hops {result.wall_s:7.2f} s {cost} {memory:>9}{ratio}")


def against_release(name: str, command: partial[Result], rounds: int = ROUNDS) -> Result:
    """Today's run of a command."""
    source = unpack_release(FOLDER)
    permutation("leafspine", "1MiB")(source=source)  # builds its engine
    before, now = in_turns(partial(command, source=source), command, rounds=rounds)
    show(f"{name}, {RELEASE}", before)
    show(name, now, before)
    return now


def release() -> None:
    """Small runs, which spend most of their time outside the engine."""
    for k in 4, 8, 16:
        against_release(f"{k**3 // 4:,} hosts, 4 MiB", permutation(fat_tree(k), "4MiB"))


def threads() -> None:
    """A permutation of 128 hosts."""
    command = permutation(fat_tree(8), "512MiB")
    one, all_of_them = in_turns(partial(command, "--threads", 1), command)
    show("1 thread", one)
    show(f"{all_of_them.summary['threads']} threads", all_of_them, one)


def scaling() -> None:
    """A permutation on fat-trees, on one thread, with the same number of packets in each."""
    sizes = {4: "2GiB", 8: "256MiB", 16: "32MiB"}
    results = in_turns(*(permutation(fat_tree(k), size, "--threads", 1) for k, size in sizes.items()))
    for k, result in zip(sizes, results, strict=True):
        show(f"{k**3 // 4:,} hosts", result)
    show("16 hosts, a tenth", permutation(fat_tree(4), "205MiB", "--threads", 1)())


def virtual() -> None:
    """Hops a second on leafspine."""
    fabric = topology.load("leafspine")
    programs = load_programs(ProgramOptions(), fabric, "dcqcn")
    ours, theirs = [], []
    for _ in range(ROUNDS):
        result = permutation("leafspine", "4GiB")()
        ours.append(result.summary["packet_hops"] / result.wall_s)
        if bmv2.installed():
            theirs.append(capacity.measure(fabric, programs, "bmv2", Scripting(Record(), 1, 10.0)))
    print(f"virtual clock   {statistics.median(ours):12,.0f} hops/s")
    if theirs:
        ratio = statistics.median(a / b for a, b in zip(ours, theirs, strict=True))
        print(f"BMv2, flat out  {statistics.median(theirs):12,.0f} hops/s")
        print(f"ratio           {ratio:12.0f}")


def cpu_of_both(size: str) -> tuple[float, float, float]:
    """The data packets of a permutation of 128 hosts under NSCC and REPS, our CPU time, and htsim's."""
    topo = fat_tree(8, their.FAT_TREE.ours["buffer"])
    job = Settings.of(topo=topo, clock="virtual", transport="uet", model="permutation", size=size, channels=1)
    setup = prepare(job, FOLDER)
    ours_s = permutation(topo, size, "--transport", "uet", "--channels", 1, "--threads", 1)().cpu_s
    before_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    their.theirs(setup, their.FAT_TREE, FOLDER)
    theirs_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before_s
    return sum(setup.job.flow_bytes) / setup.job.wire.payload_bytes, ours_s, theirs_s


def htsim() -> None:
    """Whole commands, and what each further packet adds to them."""
    if not shutil.which("htsim_uec"):
        print("htsim_uec is not on the PATH.")
        return
    cpu_of_both("4KiB")  # builds the program
    small, large = cpu_of_both("4MiB"), cpu_of_both("128MiB")
    added = tuple(more - less for more, less in zip(large, small, strict=True))
    for name, (packets, ours_s, theirs_s) in {
        "4 MiB": small,
        "128 MiB": large,
        "the difference": added,
    }.items():
        each = f"{1e6 * ours_s / packets:.2f} us a packet, htsim {1e6 * theirs_s / packets:.2f} us"
        print(f"{name:15} {each}, {theirs_s / ours_s:.1f} times as much")


def keeps_up(switch: str, rate_bps: float) -> bool:
    """Whether the 8-host permutation is faithful at this link rate, and takes the predicted time."""
    flags = "--model", "permutation", "--size", "100GB", "--budget", "5s"
    result = run(*flags, "--switch", switch, "--slowdown", round(REAL_RATE_BPS / rate_bps))
    level = result.summary["verdict"]["level"] if result else "refused"
    ratio = result.summary["iteration_s"] / result.summary["predicted_iteration_s"] if result else 0.0
    detail = f"{ratio:.2f} of the predicted time" if result else ""
    print(f"  {switch:9} {units.format_rate(rate_bps):>12}  {level:9} {detail}")
    return level == "faithful" and abs(ratio - 1) <= TOLERANCE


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
    command = partial(run_virtual, "--model", "llama70b")
    show("shrunk by 630", shrunk := command("--scale", 630))
    for summary in shrunk.summary, against_release("true size", command, rounds=1).summary:
        print(
            f"iteration {summary['iteration_s']:.3f} s (predicted {summary['predicted_iteration_s']:.3f} s), "
            f"{summary['ecn_marks']:,} marks, {sum(summary['drops'].values()):,} drops"
        )


def with_entries(count: int) -> partial[Result]:
    """Each switch gets so many next hops that no route uses."""
    lines = (f"table_add next_hop set_port {10_000 + slot} => 1\n" for slot in range(count))
    (FOLDER / f"{count}.txt").write_text("".join(lines))
    return permutation("leafspine", "1MiB", "--entries", FOLDER / f"{count}.txt")


def growth() -> None:
    """What should cost ten times as much at most."""
    iterations = partial(run_virtual, "--model", "llama70b", "--scale", 630, "--iterations")
    pairs = {
        "5,000 and 50,000 entries": (with_entries(5_000), with_entries(50_000)),
        "10 and 100 iterations": (partial(iterations, 10), partial(iterations, 100)),
    }
    for name, sides in pairs.items():
        few, many = in_turns(*sides, rounds=1)
        print(f"{name}: {few.wall_s:.1f} s and {many.wall_s:.1f} s, {many.wall_s / few.wall_s:.1f} times")


def flows() -> None:
    """A million open-loop flows, and a tenth of them."""
    command = partial(run_virtual, "--model", "flows", "--sizes", "hadoop", "--load", "50%", "--duration")
    for duration in "60.3ms", "603ms":
        result = command(duration)
        show(f"{result.summary['messages']['count']:,} flows", result)


def large() -> None:
    """What needs the most memory."""
    show(
        "all-to-all of 1,024 hosts",
        run_virtual("--model", "alltoall", "--topo", fat_tree(16), "--size", "4MiB"),
    )
    show("permutation of 8,192 hosts", permutation(fat_tree(32), "4MiB")())


def main() -> None:
    """Run the chosen benchmarks."""
    benchmarks = release, threads, scaling, virtual, htsim, wall, llama, growth, flows, large
    known = {each.__name__: each for each in benchmarks}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(known)[:6])
    names = parser.parse_args().names
    if unknown := set(names) - known.keys():
        parser.error(f"there is no benchmark {unknown.pop()}. Use {', '.join(known)}.")
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    permutation("leafspine", "1MiB")()  # builds the engine, which is not to be timed
    for name in names:
        print(f"\n{name}")
        known[name]()


if __name__ == "__main__":
    main()
