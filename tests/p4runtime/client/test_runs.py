"""Whole runs with programs, entries and telemetry of a user's own."""

import csv
import json
from pathlib import Path

import pytest

from testbed.cli.main import main
from tests.p4runtime.client.conftest import PROGRAMS

SMALL = ["--model", "allreduce", "--size", "200kB", "--scale", "1"]
WALL = ["--slowdown", "20000", "--switch"]
VIRTUAL = ["--clock", "virtual"]
WAYS = [
    pytest.param(VIRTUAL, id="virtual"),
    pytest.param([*WALL, "embedded"], id="embedded", marks=pytest.mark.live),
    pytest.param([*WALL, "bmv2"], id="bmv2", marks=[pytest.mark.live, pytest.mark.bmv2]),
]
PAIR = """
hosts: {h1: {gpus: 1, mac: "02:00:00:00:00:01"}, h2: {gpus: 1, mac: "02:00:00:00:00:02"}}
switches: {s1: {p4: %s, entries: s1.txt}, s2: {p4: %s}}
links: [h1 - s1:1, s1:2 - s2:2, h2 - s2:1]
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*flags):
    code = main(["run", *SMALL, "--out", "out", *flags])
    return code, json.loads(Path("out/summary.json").read_text())


def rows(name):
    return list(csv.DictReader(Path("out", name).read_text().splitlines()))


@pytest.mark.parametrize("way", WAYS)
def test_programs_of_levels_3_and_2_share_a_fabric_and_report_their_own_telemetry(way):
    Path("t.yaml").write_text(PAIR % (PROGRAMS / "objects.p4", PROGRAMS / "tutorial.p4"))
    Path("s1.txt").write_text(
        """
        table_set_default by_mac forward 1
        table_add by_mac forward 02:00:00:00:00:02 => 2
        register_write last_kind 7 77
        """
    )
    _, summary = run("--topo", "t.yaml", "--telemetry", "last_kind,arrivals,hits", *way)
    assert summary["bytes"]["delivered"] == 400_000
    last = {(row["name"], row["key"], row["field"]): int(row["value"]) for row in rows("telemetry.csv")}
    assert [last["In.last_kind", key, "value"] for key in "127"] == [0x0800, 0x0800, 77]
    from_h1 = [int(row["rx_packets"]) for row in rows("ports.csv") if row["peer"] == "h1"][-1]
    assert last["In.arrivals", "1", "packets"] == last["In.hits", "02:00:00:00:00:02", "packets"] == from_h1


@pytest.mark.parametrize("way", WAYS[::2])
def test_a_program_that_drops_everything_is_found_out_before_the_workload(way, capsys):
    Path("t.yaml").write_text(PAIR % (PROGRAMS / "objects.p4", "fabric"))
    Path("s1.txt").write_text("")
    code, summary = run("--topo", "t.yaml", *way)
    message = capsys.readouterr().err
    assert code == 1 and summary["bytes"]["delivered"] == 0
    assert "h1" in message and "h2" in message and "reach" in message
