import json
import os
import subprocess
from pathlib import Path

import pytest

import testbed
from testbed.cli.main import COMMANDS, main
from testbed.experiment import session
from testbed.experiment.settings import Settings
from testbed.p4.frontend import p4c

ROOT = Path(__file__).resolve().parents[2]
QUICK = ["--clock", "virtual", "--model", "permutation", "--size", "256KiB"]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    with pytest.raises(SystemExit) as ended:
        main([command, "--help"])
    assert ended.value.code == 0
    assert capsys.readouterr().out.startswith(f"usage: testbed {command}")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["rnu"], 'Did you mean "run"'),
        (["run", "--iteratons", "2"], 'Did you mean "--iterations"'),
        (["run", "--tensor-model-parallel-size", "2"], 'Did you mean "--tp"'),
        (["export", "chakra", "--modle=gpt2"], 'Did you mean "--model"? See testbed export chakra --help'),
        (["run", "--topo", "leafspin"], 'Did you mean "leafspine"'),
        (["run", "--tp", "two"], '--tp: "two" is not a whole number'),
        (["run", "missing.yaml"], "missing.yaml: cannot be read"),
        (["run", *QUICK, "--switch", "bmv2"], "wall clock only"),
        (["run", *QUICK, "--transport", "tcp"], "has no TCP"),
        (["run", *QUICK, "--fault", "down:spine9"], 'no node "spine9"'),
        (["run", *QUICK, "--pcap", "h1-spine1"], "no link between"),
    ],
)
def test_bad_input_exits_2_and_starts_nothing(words, message, capsys):
    assert main(words) == 2
    assert message in capsys.readouterr().err
    assert list(Path().iterdir()) == []


def test_flags_in_any_case_override_the_experiment_file():
    Path("my run.yaml").write_text("model: permutation\nsize: 1MiB\nclock: virtual")
    assert main(["RUN", "my run.yaml", "--Size=256kib", "--out", "a b"]) == 0
    assert json.loads(Path("a b/summary.json").read_text())["bytes"]["delivered"] == 8 * 256 * 1024


def test_a_run_never_overwrites_results(capsys):
    assert main(["run", *QUICK, "--out", "first"]) == 0
    before = {path: path.read_bytes() for path in Path("first").iterdir() if path.is_file()}
    assert main(["run", *QUICK, "--seed", "2", "--out", "first"]) == 2
    assert "never overwrites" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in before} == before


def test_runs_that_start_in_one_second_get_folders_of_their_own():
    settings = Settings.of(clock="virtual", model="permutation", size="256KiB")
    assert len({session.start(settings).folder for _ in range(3)}) == 3


def test_a_runs_saved_experiment_repeats_it():
    first = testbed.run(clock="virtual", model="alltoall", size="1MiB", seed=5, out="first")
    again = testbed.run("first/experiment.yaml", out="again")
    assert again.summary["iteration_s"] == first.summary["iteration_s"] > 0
    assert testbed.load("again").summary == again.summary


def test_an_interrupted_run_leaves_a_readable_folder_marked_incomplete():
    def interrupt(share):
        if share > 0.3:
            raise KeyboardInterrupt

    setup = session.start(Settings.of(clock="virtual", model="allreduce", size="8MiB"), Path("cut"))
    with pytest.raises(KeyboardInterrupt):
        session.execute(setup, interrupt)
    summary = testbed.load("cut").summary
    assert (summary["complete"], summary["verdict"]["level"]) == (False, "invalid")
    assert Path("cut/report.html").is_file()


def test_list_names_the_presets(capsys):
    assert main(["list"]) == 0
    assert {"leafspine", "llama70b", "hpcc", "incast", "h100"} <= set(
        capsys.readouterr().out.replace(",", "").split()
    )


def test_doctor_says_what_is_missing(capsys):
    assert main(["doctor"]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"--clock virtual ready", "--compiler embedded ready", "--compiler p4c needs: p4c"} <= set(lines)


def test_doctor_tries_p4c_and_blames_no_compiler_for_the_cache(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(p4c, "command", lambda: "false")
    monkeypatch.setenv("TESTBED_CACHE", "/dev/null/cache")
    assert main(["doctor"]) == 1
    lines = [" ".join(line.split()[:3]) for line in capsys.readouterr().out.splitlines()]
    assert "untried C compiler" in lines and any(line.startswith("missing p4c") for line in lines)


def test_make_keeps_to_the_environment_that_the_container_names():
    given = {**os.environ, "TESTBED_VENV": "/elsewhere"}
    shown = subprocess.run(["make", "-snC", ROOT, "run", "test"], capture_output=True, text=True, env=given)
    assert shown.stdout.count("/elsewhere/bin/") == 2 and ".venv" not in shown.stdout


def test_setup_leaves_a_named_environment_as_it_is(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/testbed").touch(0o755)
    given = {**os.environ, "TESTBED_VENV": str(tmp_path), "PYTHON": "false"}
    assert subprocess.run(["sh", ROOT / "scripts/setup.sh"], env=given).returncode == 0
    assert [path.name for path in tmp_path.rglob("*")] == ["bin", "testbed"]


def test_make_passes_its_variables_as_text(monkeypatch):
    monkeypatch.delenv("TESTBED_VENV", raising=False)
    odd = "my lab's $(touch x) `y`.yaml"
    shown = subprocess.run(
        ["make", "-snC", ROOT, "run", f"TOPO={odd}", "CC=hpcc", "ARGS=--seed 2"],
        capture_output=True,
        text=True,
    ).stdout.splitlines()[-1]
    echoed = subprocess.run(
        shown.replace("exec .venv/bin/testbed", "printf '%s\\n'"), shell=True, capture_output=True
    )
    assert echoed.stdout.decode().splitlines() == ["run", "--topo", odd, "--cc", "hpcc", "--seed", "2"]
