"""A virtual run gives the same files on any number of threads, and with any counters left out."""

import itertools
import json
import os
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from tests.sanitizers import sanitizer_environment

EXAMPLES = Path(__file__).parents[2] / "examples"
TREE = {"topo": "fattree", "model": "alltoall", "size": "2MiB", "seed": 7}
FAULTS = ["loss:edge1-agg1:2%", "flap:agg2:20us@20%..70%", "rate:edge2-agg1:25%@10%"]
CASES = {
    "faults": {**TREE, "fault": FAULTS, "detect_delay": "5us"},
    "at a step": {**TREE, "iterations": 2, "fault": "down:core1@iteration 2"},
    "pfc": {**TREE, "model": "incast", "size": "4MiB", "pfc": True, "cc": "none"},
    "uet": {**TREE, "model": "incast", "transport": "uet", "cc": "nscc+credits", "fault": FAULTS[2:]},
    "python": {**TREE, "cc": EXAMPLES / "delay_cc.py", "size": "1MiB"},
}


def files_of(folder):
    """Without what names the command or times it."""
    files = {path.name: path.read_bytes() for path in folder.glob("*.csv")}
    summary = json.loads((folder / "summary.json").read_text())
    return files | {
        key: summary[key] for key in summary.keys() - {"threads", "wall_s", "command", "settings"}
    }


@pytest.mark.parametrize("case", CASES)
def test_one_two_and_three_threads_give_the_same_bytes(virtual, case):
    counts = (3,) if "TESTBED_SANITIZE" in os.environ else (1, 2, 3)
    one, *others = (files_of(virtual(**CASES[case], threads=count).folder) for count in counts)
    assert others == [one] * len(others)
    busy = {"faults": one["drops"]["fault"], "pfc": one["pauses"], "uet": one["trims"]}
    assert busy.get(case, one["packet_hops"]) > 0 and "ports.csv" in one


def test_clones_and_users_headers_do_not_depend_on_the_threads(virtual):
    one, three = (virtual(EXAMPLES / "switch_feedback.yaml", threads=count).folder for count in (1, 3))
    assert files_of(one) == files_of(three)


def test_the_threads_are_clean_under_the_thread_sanitizer():
    command = [sys.executable, "-m", "pytest", "-qxs", "-p", "no:cacheprovider", __file__, "-k", "same_bytes"]
    done = subprocess.run(command, env=sanitizer_environment("thread"), capture_output=True, text=True)
    if "unexpected memory mapping" in done.stderr:
        pytest.skip("this gcc's thread sanitizer does not work with this kernel's address randomisation")
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-6000:]


def test_a_counter_that_is_read_counts_and_changes_nothing_else(virtual):
    job = {"model": "incast", "size": "256KiB"}
    plain, read = virtual(**job), virtual(**job, telemetry="tx")
    assert files_of(plain.folder)["ports.csv"] == files_of(read.folder)["ports.csv"]
    rows = read.table("telemetry")
    cells = rows["node"], rows["key"], rows["value"]
    last = {
        (node, key): value
        for node, key, value, field in zip(*cells, rows["field"], strict=True)
        if field == "packets"
    }
    assert sum(last.values()) == read.summary["packet_hops"]


def test_a_capture_is_in_the_order_of_time(virtual):
    data = (virtual(**TREE, pcap="edge1-agg1").folder / "pcap" / "edge1-agg1.pcap").read_bytes()
    times, at = [], 24
    while at < len(data):
        seconds, nanoseconds, stored = struct.unpack_from("=3I", data, at)
        times.append((seconds, nanoseconds))
        at += 16 + stored
    assert len(times) > 500 and all(a <= b for a, b in itertools.pairwise(times))
