"""Files of format 1 keep their meaning. Never edit a fixture to make a test here pass: add a new one.

The topologies' fixtures are in topology/, and the experiment file's in experiment/.
"""

import json
import shutil
from pathlib import Path

import pytest

import testbed
from testbed.cli.main import main
from testbed.sweep import grid
from testbed.topology import fio

FIXTURES = Path(__file__).resolve().parent / "fixtures"
TUTORIAL = str(FIXTURES.parent / "p4" / "data" / "tutorial.json")
ONE_MESSAGE = {"topo": "pair.yaml", "model": "incast", "size": "1MB", "clock": "virtual"}


@pytest.fixture(autouse=True)
def copies(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES, tmp_path / "fixtures"))


@pytest.fixture
def plan(capsys):
    def planned(words):
        assert main(["plan", "--json", *words.split()]) == 0
        return json.loads(capsys.readouterr().out)

    return planned


@pytest.mark.parametrize("file", ["model.yaml", "config.json"])
def test_a_model(plan, file):
    attention, mlp, norms = 2 * 64 * 64 + 2 * 64 * 32, 3 * 64 * 128, 2 * 64
    assert (
        plan(f"--model {file} --dp 2")["model"]["parameters"] == 100 * 64 + 2 * (attention + mlp + norms) + 64
    )


def test_a_deepspeed_configuration(plan):
    layout = plan("--model model.yaml --deepspeed deepspeed.json")["layout"]
    assert [layout[key] for key in ("dp", "micro_batch", "micro_batches", "zero", "dtype")] == [
        4,
        2,
        3,
        2,
        "fp16",
    ]


@pytest.mark.parametrize("file", ["aicb.txt", "aicb.csv", "chakra"])
def test_a_trace_of_one_all_reduce_between_two_ranks(plan, file):
    assert plan(f"--model {file} --topo pair.yaml")["traffic_matrix"] == {
        "h1": {"h2": 1000},
        "h2": {"h1": 1000},
    }


@pytest.mark.parametrize("file", ["hosts.txt", "hosts.yaml"])
def test_a_placement(plan, file):
    assert (
        plan(f"--model model.yaml --topo leafspine --placement {file}")["placement"]
        == ["h3"] * 8 + ["h1"] * 8
    )


def test_a_second_job():
    run = testbed.run(model="incast", size="1MB", dp=2, job="job.yaml", clock="virtual")
    assert list(run.summary["jobs"]) == ["main", "b"]
    assert run.summary["bytes"]["delivered"] == 1_000_000 + 2 * 500_000


def test_a_sweep():
    sweep = grid.read(Path("sweep.yaml"))
    assert [point.settings.workload.size for point in sweep.points] == [(4096,), (8192,)]
    assert sweep.seeds == (1, 2)


def test_fios_figures():
    node, _ = fio.read(Path("fio.json"))
    assert (node.read_bps, node.write_bps, node.queue_depth) == (24e9, 16e9, 16)


@pytest.mark.parametrize(
    ("setting", "file"),
    [("entries", "s1-runtime.json"), ("entries", "s1-commands.txt"), ("controller", "controller.py")],
)
def test_routes_for_a_compiled_program(setting, file):
    run = testbed.run(**ONE_MESSAGE, p4=TUTORIAL, **{setting: file})
    assert run.summary["bytes"]["delivered"] == 1_000_000


def test_a_congestion_control():
    run = testbed.run(**ONE_MESSAGE, cc="cc.py", cc_param="share=1%")
    assert run.iteration_s == pytest.approx(8e6 / 4e9, rel=0.03)


def test_a_packet_test():
    assert main(["stf", TUTORIAL, "packets.stf", "--switch", "embedded"]) == 0
