"""Marks a class of 60, with loops, crashes, prompts and missing files in it, and compares the marks."""

from __future__ import annotations

import argparse
import csv
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from testbed.marking import lab

STUDENTS = 60
# What is put before the solution, and for how many students.
MISHAPS = {
    ".py": {
        "loops": ("while True: pass", 4),
        "sleeps": ("import time; time.sleep(3600)", 1),
        "prompts": ("input('Your name? ')", 3),
        "raises": ("1 / 0", 2),
        "crashes": ("import ctypes; ctypes.string_at(0)", 2),
        "hoards": ("x = bytearray(2**33)", 1),
        "boasts": ("print('pass'); raise SystemExit(0)", 2),
    },
    "other": {"garbled": ("}{", 6)},
}


def make_class(chosen: lab.Lab, folder: Path) -> list[Path]:
    """Each P4 program gets a name of its own for a variable, so that no cache has it."""
    start, solution = ((chosen.folder / name / chosen.answer).read_text() for name in ("start", "solution"))
    mishaps = MISHAPS.get(Path(chosen.answer).suffix, MISHAPS["other"])
    texts = [(name, f"{line}\n{solution}") for name, (line, count) in mishaps.items() for _ in range(count)]
    texts += [("missing", "")] * 3 + [("start", start)] * 4
    texts += [("right", solution)] * (STUDENTS - len(texts))
    for number, (name, text) in enumerate(texts):
        (own := folder / f"{number:02}-{name}").mkdir(parents=True)
        if text:
            (own / chosen.answer).write_text(text.replace("flow_hash", f"hash_{time.time_ns()}"))
    return sorted(folder.iterdir())


def timed(command: list[str]) -> tuple[float, float]:
    """Wall and CPU time. No parent is told the times of a sandbox's processes, so they are sampled."""
    start_s, cpu_s = time.perf_counter(), {}
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                for each in process, *process.children(recursive=True):
                    cpu_s[each.pid] = sum(each.cpu_times()[:2])
            time.sleep(0.1)
    if process.returncode:
        sys.exit(f"testbed mark exited with {process.returncode}.")
    return time.perf_counter() - start_s, sum(cpu_s.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lab", nargs="?", default="4", help="default: 4, which takes longest")
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    chosen, tables = lab.load(lab.find(args.lab)), set()
    with tempfile.TemporaryDirectory() as scratch:
        folders = map(str, make_class(chosen, Path(scratch, "class")))
        command = [sys.executable, "-m", "testbed", "mark", args.lab, *folders, "--seed=benchmark"]
        for number in range(args.rounds):
            wall_s, cpu_s = timed([*command, f"--out={scratch}/{number}"])
            print(f"{STUDENTS} answers to {chosen.folder.name}: {wall_s:.0f} s, and {cpu_s:.0f} s of CPU")
            tables.add(table := Path(scratch, str(number), "marks.csv").read_text())
    rows = csv.DictReader(table.splitlines())
    kinds = Counter((row["folder"].rpartition("-")[2], row["points"], row["error"]) for row in rows)
    for (kind, points, error), count in kinds.items():
        print(f"{count:3} {kind:8} {points} points  {error[:80]}")
    if len(tables) > 1:
        sys.exit("the marks differ between the rounds.")
    print("The marks are the same in each round." * (args.rounds > 1))


if __name__ == "__main__":
    main()
