"""Command lines and files as people really give them."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from testbed.cli.main import main

TESTS = Path(__file__).resolve().parents[1]
QUICK = "run --clock virtual --model permutation --size 16KiB"


@pytest.fixture(autouse=True)
def folder_with_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(TESTS / "topology/fixtures/lab.yaml", "lab.yaml")
    Path("sweep.yaml").write_text("settings: {model: gtp2}\ngrid: {tp: [1, 2]}")
    Path("commands.txt").write_text("table_add ipv4_lpm ipv4_forward 10.0.1.1/32 => 1 1")


def refusal(words, capsys):
    before = set(Path().iterdir())
    assert main(words.split(" ")) == 2
    assert set(Path().iterdir()) == before
    return capsys.readouterr().err


def planned(words, capsys):
    assert main(["plan", "--json", *words.split()]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run TOPO=rail", "write --topo rail"),
        ("plan gpt2", "Write --model gpt2"),
        ("plan -tp 4", 'Did you mean "--tp"'),
        ("plan --model my new model.yaml", "put a value with spaces in quotes"),
        ("plan --size -1MB", '--size: "-1MB" is negative'),
        (f"{QUICK} --p4 ", "--p4 is empty"),
        (f"{QUICK} --fault down:spine1,down:spine2", "several faults"),
        (f"{QUICK} --fault down:spine1 --detect-delay 1e30s", "at most 24h"),
        (f"{QUICK} --cc-param rtt=1e30s", "1ns to 60s"),
        ("run --clock virtual --model allreduce --fault flap:spine1:0", "period is zero"),
        ("run --clock virtual --model allreduce --dp 1", "nothing to send"),
        ("run --transport tcp --twin", "has no TCP"),
        ("plan --topo Lab.yml", 'Did you mean "lab.yaml"'),
        ("plan --model meta-llama/Llama-3.1-8B", 'Did you mean "llama3.1-8b"'),
        ("report lab.yaml", "it is a file"),
        ("export Perfetto nowhere", "no such folder"),
        ("sweep sweep.yaml", 'sweep.yaml: no run can start: the model "gtp2"'),
        ("plan lab.yaml", "seems to be a topology. Give it with: --topo"),
        ("plan --model lab.yaml", "seems to be a topology"),
        ("run sweep.yaml", "testbed sweep FILE"),
        (f"{QUICK} --controller commands.txt", "--entries FILE"),
    ],
)
def test_a_slip_is_refused_with_the_way_out(words, message, capsys):
    assert message in refusal(words, capsys)


def test_a_wrong_file_of_the_right_kind_is_not_called_another_kind(capsys):
    Path("wrong.yaml").write_text("links: [h1 - s1]")
    assert "seems to be" not in refusal("plan --topo wrong.yaml", capsys)


@pytest.mark.parametrize("line", ["topo: leafspin", "p4: fabrik", "fault: [down:spine9]", 'job: ""'])
def test_a_wrong_name_in_an_experiment_file_is_refused_at_its_line(line, capsys):
    Path("mine.yaml").write_text(f"clock: virtual\nmodel: incast\n{line}")
    assert refusal("run mine.yaml", capsys).startswith("error: mine.yaml:3: ")


def test_a_program_that_the_embedded_switch_cannot_run_is_refused_before_the_start(capsys):
    for name in ("tutorial.json", "tutorial.p4info.txtpb"):
        text = (TESTS / "p4/data" / name).read_text()
        Path(name).write_text(text.replace('"op":"assign"', '"op":"teleport"'))
    assert "teleport" in refusal(f"{QUICK} --p4 tutorial.json", capsys)


@pytest.mark.parametrize("words", ["--overlap false", "--Overlap=No", "--overlap=0", "\N{EM DASH}no-overlap"])
def test_a_truth_value_may_follow_its_flag(words, capsys):
    assert planned(f"--model gpt2 --dp 2 {words}", capsys)["layout"]["overlap"] is False


@pytest.mark.parametrize(
    "words",
    ["--expert-skew 1", "--tp-overlap", "--scatter-gather", "--request-size 4KiB", "--fault down:spine1"],
)
def test_a_plan_warns_about_a_flag_that_it_does_not_use(words, capsys):
    warnings = [
        note for note in planned(f"--model gpt2 --dp 16 {words}", capsys)["notes"] if "warning" in note
    ]
    assert len(warnings) == 1 and words.split()[0] in warnings[0]


def test_a_run_warns_about_flags_that_do_nothing_and_can_be_repeated_from_its_folder(capsys):
    Path("cc.py").write_text((TESTS / "fixtures/cc.py").read_text())
    idle = "--budget 5s --detect-delay 1ms --sample-size 1MB --flowlet-gap 1us"
    assert (
        main(f"{QUICK} {idle} --cc cc.py --fault slow:h1:2 --fault loss:spine1:1%@900% --out first".split())
        == 0
    )
    shown = " ".join(capsys.readouterr().out.split())
    for what in (*idle.split()[::2], "a slow fault"):
        assert f"{what} has no effect" in shown
    assert "did not happen" in shown
    assert planned("first", capsys)["model"]["name"] == "permutation"


def test_an_export_writes_through_a_pipe_and_leaves_it_there():
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        assert (
            main(["export", "fio", "--model", "gpt2", "--dp", "1", "--checkpoint", "sync", "--out", "pipe"])
            == 0
        )
        assert "rw=write" in pipe.read()
    assert Path("pipe").is_fifo()


def command(words, **environment):
    environment = {**os.environ, "PYTHONPATH": str(TESTS.parent), **environment}
    return subprocess.run(
        [sys.executable, "-m", "testbed", *words.split()], env=environment, capture_output=True
    )


def test_an_ascii_locale_reads_a_path_with_other_letters():
    shutil.copy("lab.yaml", "réseau.yaml")
    Path("mine.yaml").write_text("topo: réseau.yaml\nmodel: incast", encoding="utf-8")
    done = command("plan mine.yaml", LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0")
    assert done.returncode == 0 and "réseau" in done.stdout.decode()


def test_a_cache_that_cannot_be_written_is_refused_before_the_start():
    done = command(f"{QUICK} --out first", TESTBED_CACHE="lab.yaml")
    assert done.returncode == 2 and b"Set TESTBED_CACHE" in done.stderr
    assert not Path("first").exists()


@pytest.mark.parametrize(("name", "size_gb"), [("NVIDIA_A100-SXM4-40GB", 40), ("H100-80GB-HBM3", 80)])
def test_a_gpu_may_have_its_makers_name(name, size_gb, capsys):
    gpu_bytes = planned(f"--model gpt2 --dp 1 --gpu {name}", capsys)["memory"]["gpu_bytes"]
    assert gpu_bytes == pytest.approx(size_gb * 1e9, rel=0.1)
