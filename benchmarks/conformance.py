"""Counts the programs of a folder that behave on the embedded switch as they do on real BMv2.

    python -m benchmarks.conformance p4c/testdata/p4_16_samples
    python -m benchmarks.conformance p4src --random 1000

Each X.stf is run on both switches, with X.json if there is one and else with X.p4 compiled by p4c-bm2-ss.
With --random, every program gets seeded random entries and packets instead. Exits 1 if any result is wrong.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

from benchmarks.random_packets import differences, random_test, without_chance
from testbed.base.errors import Error, InputError
from testbed.engine.switch import P4Switch
from testbed.p4 import cgen
from testbed.stf import runner, script
from testbed.stf.embedded import Embedded
from testbed.stf.names import Names
from testbed.stf.session import play
from testbed.stf.target import Frame

SAME = "same as BMv2"
WRONG = "WRONG"
REFUSED = "refused here"
NOT_V1MODEL = "does not compile for BMv2"
FAILS_ON_BMV2 = "fails on BMv2"
UNDEFINED = "undefined on BMv2"


def compiled(stem: Path) -> bytes | None:
    """The program's BMv2 JSON."""
    if Path(f"{stem}.json").exists():
        return Path(f"{stem}.json").read_bytes()
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "program.json")
        command = ["p4c-bm2-ss", f"{stem}.p4", "-o", str(output)]
        done = subprocess.run(command, capture_output=True, timeout=600)
        return output.read_bytes() if done.returncode == 0 and output.exists() else None


def check_packet_test(stem: Path, program: bytes) -> tuple[str, str]:
    """Beyond passing, the embedded switch must send exactly the bytes that BMv2 sends."""
    try:
        lines = script.read(Path(f"{stem}.stf"))
        theirs = runner.run(program, lines, "bmv2")
    except Error as error:
        return FAILS_ON_BMV2, str(error)
    if not theirs.passed:
        return FAILS_ON_BMV2, theirs.failures[0]
    try:
        ours = runner.run(program, lines)
    except InputError as error:
        return REFUSED, str(error)
    if not ours.passed:
        return WRONG, ours.failures[0]
    return SAME, "".join(f"in bytes that the test leaves open: {d}" for d in differences(ours, theirs)[:1])


def check_random(program: bytes, packets: int) -> tuple[str, str]:
    """It leaves out the packets that meet a bad index or a loop, as those crash or corrupt BMv2."""
    try:
        cgen.parse(program)
        program = without_chance(program)
        lines = random_test(cgen.parse(program), packets)
    except InputError as error:
        return REFUSED, str(error)
    lines = lines_without_mistakes(program, lines)
    ours = runner.run(program, lines)
    if not ours.exchanges:
        return UNDEFINED, "every packet meets a bad index, a failed assertion or an endless loop"
    try:
        found = differences(ours, runner.run(program, lines, "bmv2"))
    except Error as error:
        return FAILS_ON_BMV2, str(error)
    return (WRONG, f"{len(found)} differences. {found[0]}") if found else (SAME, "")


def lines_without_mistakes(program: bytes, lines: list[script.Line]) -> list[script.Line]:
    while mistaken := _frames_with_mistakes(program, lines):
        lines = [line for line in lines if getattr(line.statement, "frame", None) not in mistaken]
    return lines


def _frames_with_mistakes(program: bytes, lines: list[script.Line]) -> set[bytes]:
    mistaken = set()

    class Watched(Embedded):
        def send(self, port: int, frame: bytes) -> list[Frame]:
            before, sent = self.anomalies(), super().send(port, frame)
            if self.anomalies() != before:
                mistaken.add(frame)
            return sent

    with closing(P4Switch(cgen.parse(program))) as switch:
        play(lines, Names(program, "the program"), Watched(switch))
    return mistaken


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="only these programs")
    parser.add_argument("--random", type=int, metavar="PACKETS")
    args = parser.parse_args()
    suffixes = (".json", ".p4") if args.random else (".stf",)
    names = args.names or sorted({path.stem for path in args.folder.iterdir() if path.suffix in suffixes})
    counts: Counter[str] = Counter()
    for name in names:
        program = compiled(args.folder / name)
        if program is None:
            result, detail = NOT_V1MODEL, ""
        elif args.random:
            result, detail = check_random(program, args.random)
        else:
            result, detail = check_packet_test(args.folder / name, program)
        counts[result] += 1
        if detail:
            print(f"{name}: {result}: {detail[:1200]}", flush=True)
    for result, count in counts.most_common():
        print(f"{count:5}  {result}")
    return 1 if counts[WRONG] else 0


if __name__ == "__main__":
    sys.exit(main())
