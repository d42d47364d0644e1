"""Compares the embedded compiler with p4c. It needs p4c and BMv2, and exits 1 if any result is wrong.

    python -m benchmarks.compilers programs p4c/testdata/p4_16_samples tutorials
    python -m benchmarks.compilers generated 2000
    python -m benchmarks.compilers speed

`programs` takes every v1model program in the folders. Both compilers must refuse it, or give the same P4Info.
Then it must pass its X.stf on both switches, or else treat random packets as p4c's JSON does.
`generated` runs random programs from both compilers on BMv2. What p4c gives is cached.
`speed` gives the CPU time of a hop in virtual time, with fabric.p4 from each compiler.
"""

from __future__ import annotations

import argparse
import json
import re
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from google.protobuf import text_format
from p4.config.v1 import p4info_pb2

import testbed
from benchmarks import random_programs
from benchmarks.conformance import lines_without_mistakes
from benchmarks.random_packets import differences, random_test, without_chance
from testbed.base import locations
from testbed.base.errors import Error, InputError
from testbed.p4 import cgen
from testbed.p4.frontend import embedded, p4c
from testbed.p4.frontend.output import Output
from testbed.p4.frontend.sources import Sources, read_sources
from testbed.stf import runner, script

PASSES, SAME, BOTH_REFUSE = "passes its test", "same on random packets", "refused by both"
REFUSED, NOT_RUN = "refused here", "same P4Info, and p4c's JSON cannot be run"
WRONG, ACCEPTED, OTHER_P4INFO = "WRONG", "ACCEPTED ONLY HERE", "OTHER P4INFO"
PROGRAMS_IN_A_FILE, PACKETS_FOR_EACH = 20, 8


def by_p4c(sources: Sources) -> Output | None:
    kept = locations.cache("p4c") / f"{sources.key}.json"
    if not kept.exists():
        try:
            kept.write_text(json.dumps(p4c.compile_sources(sources)[:2]))
        except InputError:
            kept.write_text("null")
    texts = json.loads(kept.read_text())
    return texts and Output(*texts)


def in_order(p4info: str) -> p4info_pb2.P4Info:
    """The order of P4Info's objects means nothing, and nor does an empty `type_info`."""
    info = text_format.Parse(p4info, p4info_pb2.P4Info(), allow_unknown_field=True)
    info.type_info.SetInParent()
    for field, objects in info.ListFields():
        if field.label == field.LABEL_REPEATED:
            objects.sort(key=lambda each: each.preamble.id)
    return info


def check_program(path: Path, packets: int) -> tuple[str, str]:
    sources = read_sources(path)
    theirs = by_p4c(sources)
    try:
        ours = embedded.compile_sources(sources)
    except InputError as error:
        return (REFUSED, str(error)) if theirs else (BOTH_REFUSE, "")
    if not theirs:
        return ACCEPTED, ""
    if in_order(ours.p4info) != in_order(theirs.p4info):
        return OTHER_P4INFO, ""
    if path.with_suffix(".stf").exists():
        return check_packet_test(ours.json.encode(), path.with_suffix(".stf"))
    return check_random(ours.json.encode(), theirs.json.encode(), packets)


def check_packet_test(program: bytes, test: Path) -> tuple[str, str]:
    for switch in ("embedded", "bmv2"):
        try:
            failures = runner.run(program, script.read(test), switch).failures
        except Error as error:
            failures = (str(error),)
        if failures:
            return WRONG, f"on {switch}: {failures[0]}"
    return PASSES, ""


def check_random(ours: bytes, theirs: bytes, packets: int) -> tuple[str, str]:
    """Both run on the embedded switch, whose undefined values do not depend on threads."""
    try:
        theirs = without_chance(theirs)
        lines = lines_without_mistakes(theirs, random_test(cgen.parse(theirs), packets))
        expected = runner.run(theirs, lines)
    except Error as error:
        return NOT_RUN, str(error)
    try:
        found = differences(runner.run(without_chance(ours), lines), expected, ("ours", "p4c's"))
    except Error as error:
        found = [str(error)]
    return (WRONG, f"{len(found)} differences. {found[0]}") if found else (SAME, "")


def generated_sources(seeds: Sequence[int]) -> Sources:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "generated.p4").write_text(random_programs.source(seeds))
        return read_sources(Path(folder, "generated.p4"))


def generated_packets(seeds: Sequence[int], count: int) -> list[script.Line]:
    frames = ((seed, frame) for seed in seeds for frame in random_programs.frames(seed, count))
    return [script.Line(str(seed), script.Packet(1, frame)) for seed, frame in frames]


def check_generated(seeds: Sequence[int]) -> Iterator[tuple[str, str, str]]:
    sources = generated_sources(seeds)
    theirs = by_p4c(sources)
    if not theirs and len(seeds) > 1:
        yield from check_generated(seeds[: len(seeds) // 2])
        yield from check_generated(seeds[len(seeds) // 2 :])
    elif not theirs:
        yield f"seed {seeds[0]}", "p4c fails", "it is well typed"
    else:
        lines = generated_packets(seeds, PACKETS_FOR_EACH)
        results = (
            runner.run(each.json.encode(), lines, "bmv2")
            for each in (embedded.compile_sources(sources), theirs)
        )
        found = {text.partition(":")[0]: text for text in differences(*results, ("ours", "p4c's"))}
        for seed in map(str, seeds):
            yield (f"seed {seed}", WRONG, found[seed]) if seed in found else (f"seed {seed}", SAME, "")


def speed() -> None:
    """The least of five turns. A small run's time is taken from a large one's, to leave out the start."""

    def cost(compiler: str, size: str) -> tuple[float, int]:
        with tempfile.TemporaryDirectory() as folder:
            started_s = time.process_time()
            run = testbed.run(
                clock="virtual", model="permutation", size=size, compiler=compiler, out=f"{folder}/run"
            )
            return time.process_time() - started_s, run.summary["packet_hops"]

    cases = [(compiler, size) for size in ("1MiB", "256MiB") for compiler in ("p4c", "embedded")]
    turns = [{case: cost(*case) for case in cases} for _ in range(5)]
    for compiler in ("p4c", "embedded"):
        small, large = (min(turn[compiler, size] for turn in turns) for size in ("1MiB", "256MiB"))
        print(f"{compiler:<9}{(large[0] - small[0]) / (large[1] - small[1]) * 1e9:.0f} ns a hop")


def _results(args: argparse.Namespace) -> Iterator[tuple[str, str, str]]:
    if args.what == "generated":
        for first in range(0, args.count, PROGRAMS_IN_A_FILE):
            yield from check_generated(range(first, min(first + PROGRAMS_IN_A_FILE, args.count)))
        return
    for path in sorted(path for folder in args.folders for path in folder.rglob("*.p4")):
        if re.search(r"v1model|testbed\.p4|arith.*skeleton", path.read_text(errors="replace")):
            yield str(path), *check_program(path, args.packets)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(dest="what", required=True)
    programs = commands.add_parser("programs")
    programs.add_argument("folders", type=Path, nargs="+")
    programs.add_argument("--packets", type=int, default=60)
    commands.add_parser("generated").add_argument("count", type=int)
    commands.add_parser("speed")
    args = parser.parse_args()
    if not p4c.command():
        parser.error("this needs p4c")
    if args.what == "speed":
        speed()
        return 0
    counts: Counter[str] = Counter()
    for name, result, detail in _results(args):
        counts[result] += 1
        if detail or result.isupper():
            print(f"{name}: {result}: {detail[:1200]}", flush=True)
    for result, count in counts.most_common():
        print(f"{count:5}  {result}")
    return int(any(map(str.isupper, counts)))


if __name__ == "__main__":
    sys.exit(main())
