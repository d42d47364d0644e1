"""A run folder stands alone, and a run uses the files that it was given."""

import contextlib
import os
import random
import re
import shutil
import sqlite3
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import testbed
from testbed.base import inputs, locations
from testbed.base.errors import InputError, RunError
from testbed.cli.main import main
from testbed.p4.finding import find_program
from tests.plan.playing import planned

TESTS = Path(__file__).parents[1]
FABRIC = "rate: {}G\ngpus_per_host: 1\nhosts: [h1, h2]\nswitches: {{s1: {}}}\nlinks: [h1 - s1, h2 - s1]\n"
SMALL = {"model": "incast", "size": "1MB"}
CLASS = "import testbed\n{}\nclass Mine(testbed.CongestionControl):\n    def on_ack(self, ack):\n        {}\n"


def write(**texts):
    for name, text in texts.items():
        path = Path("lab", name.replace("__", "/").replace("_", "."))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def compare(capsys, *runs):
    assert main(["compare", *(str(run.folder) for run in runs)]) == 0
    return " ".join(capsys.readouterr().out.split())


def test_a_run_repeats_from_its_copies_however_its_files_were_named(virtual, tmp_path, monkeypatch):
    shutil.copytree(TESTS / "fixtures" / "chakra", "trace")
    shutil.copy(locations.bundled("p4src") / "spray.p4", "mine.p4")
    write(
        fabric_yaml=f"generator: leafspine\nleaves: 2\nspines: 2\nhosts_per_leaf: 2\n"
        f"switches: {{leaf1: {{p4: mine.p4, entries: {tmp_path}/lab/more.txt}}}}",
        more_txt="",
        job_yaml="model: trace\nplacement: hosts.txt",
        hosts_txt="h2\nh4",
        cc_py=CLASS.format(
            "from parts import rate", "self.rate_bps = rate.BPS * float(open('lab/share.txt').read())"
        ),
        parts__rate_py="BPS = 100e9",
        share_txt="0.5",
    )
    first = virtual(topo="lab/fabric.yaml", job="lab/job.yaml", cc="lab/cc.py", model="incast", size="1MB")
    for folder in "lab", "trace":
        shutil.rmtree(folder)
    os.remove("mine.p4")
    moved = first.folder.rename(tmp_path / "moved")
    monkeypatch.chdir(tmp_path / "runs")
    monkeypatch.setenv("P4C", "false")
    again = virtual(moved)
    shutil.rmtree(moved)
    third = virtual(again.folder / "experiment.yaml")
    for key in "jobs", "packet_hops", "inputs", "programs":
        assert first.summary[key] == again.summary[key] == third.summary[key]


def test_an_edit_counts_only_when_the_file_is_named_again_and_is_then_listed(virtual, capsys):
    write(fabric_yaml=FABRIC.format(400, ""))
    first = virtual(**SMALL, topo="lab/fabric.yaml")
    write(fabric_yaml=FABRIC.format(100, ""))
    again, edited = virtual(first.folder, seed=2), virtual(first.folder, topo="lab/fabric.yaml")
    assert first.iteration_s == again.iteration_s < edited.iteration_s / 3
    assert "The settings are the same" in compare(capsys, first, again)
    assert "Settings that differ fabric.yaml (content)" in compare(capsys, first, edited)


def test_an_edit_inside_a_models_folder_makes_another_configuration(virtual, capsys):
    runs, config = [], (TESTS / "fixtures" / "config.json").read_text()
    for seed, text in enumerate((config, config.replace("128", "256"))):
        write(model__config_json=text)
        runs.append(virtual(model="lab/model", dp=16, seed=seed))
    assert "config.json (content)" in compare(capsys, *runs)


def test_a_bundled_file_is_kept_too(virtual, bundled_copy):
    first, preset = virtual(**SMALL), bundled_copy / "topologies" / "leafspine.yaml"
    preset.write_text(preset.read_text().replace("400G", "100G"))
    (bundled_copy / "p4src" / "include" / "testbed" / "ecn.p4").write_text("broken")
    assert virtual(first.folder).iteration_s == first.iteration_s
    assert virtual(first.folder, topo="leafspine").iteration_s > 2 * first.iteration_s


def test_the_plan_of_a_run_is_on_its_fabric(virtual):
    run = virtual(model="permutation", size="16MiB")
    assert planned(run.folder).predicted.iteration_s == pytest.approx(run.summary["predicted_iteration_s"])


def test_a_run_with_no_copies_is_not_repeated_on_an_edited_file(virtual):
    write(fabric_yaml=FABRIC.format(400, ""))
    run = virtual(**SMALL, topo="lab/fabric.yaml")
    (run.folder / "raw" / "inputs.json").unlink()
    assert virtual(run.folder).iteration_s == run.iteration_s
    write(fabric_yaml=FABRIC.format(100, ""))
    with pytest.raises(InputError, match="fabric.yaml has changed since"):
        virtual(run.folder)


def test_private_and_hidden_files_do_not_leak_into_a_run(virtual):
    write(cc_py=CLASS.format("open('lab/.token').read()", "pass"), _token="secret")
    os.chmod("lab/cc.py", 0o600)
    run = virtual(**SMALL, cc="lab/cc.py")
    assert stat.S_IMODE((run.folder / "inputs").stat().st_mode) == 0o700
    assert not list(run.folder.rglob(".token"))


@pytest.fixture
def exercise(virtual):
    """A tutorial's folder, after its Makefile has run."""
    write(
        topology_json='{"hosts": {"h1": {}, "h2": {}}, "switches": {"s1": {"program": "build/wall.json"}},'
        ' "links": [["h1", "s1-p1"], ["h2", "s1-p2"]]}',
        wall_p4=(locations.bundled("p4src") / "fabric.p4").read_text(),
        solution__wall_p4=(locations.bundled("p4src") / "spray.p4").read_text(),
        build__wall_json=(TESTS / "p4" / "data" / "tutorial.json").read_text(),
        build__wall_p4info_txtpb=(TESTS / "p4" / "data" / "tutorial.p4info.txtpb").read_text(),
    )
    return lambda **settings: virtual(**SMALL, topo="lab", **settings)


def test_a_build_runs_only_while_it_is_newer_than_its_source(exercise, virtual):
    assert exercise().summary["programs"] == [find_program("lab/build/wall.json").digest]
    os.utime("lab/build/wall.json", (0, 0))
    run = exercise()
    assert (
        run.summary["programs"]
        == virtual(run.folder).summary["programs"]
        == [find_program("lab/wall.p4").digest]
    )


def test_a_solution_takes_the_place_of_the_exercises_program(exercise):
    assert exercise(p4="lab/solution/wall.p4").summary["programs"] == [
        find_program("lab/solution/wall.p4").digest
    ]


@pytest.mark.parametrize("module", ["random", "numpy.random"])
def test_random_numbers_follow_the_seed_and_the_callers_go_on(virtual, module):
    write(cc_py=CLASS.format(f"from {module} import random", "self.rate_bps = (1 + random()) * 1e10"))
    state = random.getstate()
    first, again, other = (
        virtual(**SMALL, dp=2, cc="lab/cc.py", seed=seed).iteration_s for seed in (1, 1, 2)
    )
    assert first == again != other and random.getstate() == state


def test_an_edited_module_is_imported_anew(virtual):
    times_s, path = [], list(sys.path)
    for digit in "12":
        write(cc_py=CLASS.format("import pace", "self.rate_bps = pace.BPS"), pace_py=f"BPS = {digit}e9")
        times_s.append(virtual(**SMALL, dp=2, cc="lab/cc.py").iteration_s)
    assert times_s[0] == pytest.approx(2 * times_s[1], rel=0.02) and sys.path == path


@pytest.mark.parametrize("body", ["while True: pass", "__import__('time').sleep(999)"])
def test_a_hook_that_never_returns_ends_the_run_and_is_named(virtual, body):
    write(cc_py=CLASS.format("", body))
    with pytest.raises(RunError, match=r"cc.py:5: still running here after 1 s.*in on_ack"):
        virtual(**SMALL, cc="lab/cc.py", hook_limit="1s")


def test_a_controller_that_never_returns_does_too(virtual):
    write(c_py="def setup(topology, switches): pass\ndef on_poll(time_s, switches):\n    while True: pass")
    with pytest.raises(RunError, match=r"c.py:3: still running"):
        virtual(**SMALL, controller="lab/c.py", hook_limit="1s")


READERS = {
    "exists": "open('lab/n.txt').read() if os.path.exists('lab/n.txt') else 9",
    "pathlib": "pathlib.Path('lab/n.txt').read_text()",
    "glob": "max([open(each).read() for each in glob.glob('lab/*.txt')] or [9])",
    "pathlib's glob": "max([each.read_text() for each in pathlib.Path('lab').glob('*.txt')] or [9])",
    "pathlib's exists": "open('lab/n.txt').read() if pathlib.Path('lab/n.txt').exists() else 9",
    "sqlite": "sqlite3.connect('lab/n.db').execute('select n from t').fetchone()[0]",
    "hidden": "open(os.path.dirname(__file__) + '/.n').read()",
}


def reader(way, number=1):
    write(n_txt=str(number), _n=str(number))
    with contextlib.closing(sqlite3.connect("lab/n.db")) as database:
        database.executescript(f"drop table if exists t; create table t as select {number} as n")
    hook = f"pass\n    def on_start(self): self.rate_bps = 1e10 * float({READERS[way]})"
    write(cc_py=CLASS.format("import glob, os, pathlib, sqlite3", hook))


@pytest.mark.parametrize("way", READERS)
def test_a_stored_script_reads_what_it_read_before(virtual, way):
    reader(way)
    first = virtual(**SMALL, cc="lab/cc.py")
    assert virtual(first.folder).iteration_s == first.iteration_s
    for file in Path("lab").glob("[!.]*"):
        file.unlink()
    assert virtual(first.folder).iteration_s == first.iteration_s


@pytest.mark.parametrize("way", ["sqlite", "hidden", "glob"])
def test_a_sweep_runs_anew_after_a_change_to_what_a_script_saw(virtual, capsys, way):
    def sweep():
        assert main(["sweep", "lab/s.yaml", "--out", "swept"]) == 0
        return "done already" in capsys.readouterr().err

    reader(way)
    write(s_yaml="settings: {clock: virtual, model: incast, size: 100kB}\ngrid: {cc: [cc.py]}")
    assert not sweep() and sweep()
    Path("swept/table.csv").write_text("mine")
    write(more_txt="2") if way == "glob" else reader(way, 2)
    assert not sweep()
    assert [path.read_text() for path in Path("swept").glob("table-edited-*.csv")] == ["mine"]


def test_a_hook_that_will_not_stop_ends_the_process(virtual):
    stubborn = "while True:\n            try: time.sleep(9)\n            except BaseException: pass"
    write(cc_py=CLASS.format("import time", stubborn))
    flags = ["run", "--clock", "virtual", "--model=incast", "--cc=lab/cc.py", "--hook-limit=1s"]
    ended = subprocess.run(
        [sys.executable, "-m", "testbed", *flags], capture_output=True, text=True, timeout=60
    )
    assert ended.returncode == 1 and re.search(r"cc.py:\d: still running here", ended.stderr)


def test_a_stored_script_is_refused_a_file_that_has_changed(virtual):
    write(cc_py=CLASS.format("open('lab/data.txt', 'r+').close()", "pass"), data_txt="1")
    first = virtual(**SMALL, cc="lab/cc.py")
    write(data_txt="2")
    with pytest.raises(testbed.Error, match="data.txt has changed since the run"):
        virtual(first.folder)


def test_a_shrunk_run_is_not_ranked_against_one_that_queues_slowed(virtual, capsys):
    incast = {"model": "incast", "size": "16MB"}
    assert "No ranking" in compare(capsys, virtual(**incast, scale=20), virtual(**incast, topo="fattree"))
    said = compare(capsys, virtual(model="gpt2", dp=16, scale=20), virtual(model="gpt2", dp=16))
    assert "An iteration of" in said and "scaled differently" in said


def test_the_run_that_measures_a_faults_cost_writes_nothing_of_the_users(virtual):
    write(c_py="def setup(topology, switches):\n    open('lab/log.txt', 'a').write('once')")
    (fault,) = virtual(**SMALL, controller="lab/c.py", fault="drop:h2-h1:3").summary["faults"]
    assert Path("lab/log.txt").read_text() == "once" and fault["time_lost_s"] is None
    write(c_py="def setup(topology, switches): print(open(__file__).read())")
    (fault,) = virtual(**SMALL, controller="lab/c.py", fault="drop:h2-h1:3").summary["faults"]
    assert fault["time_lost_s"] is not None


def test_a_repeat_of_a_run_without_copies_has_the_inputs_of_a_fresh_one(virtual):
    first = virtual(**SMALL)
    shutil.rmtree(first.folder / "inputs")
    (first.folder / inputs.NOTE).unlink(missing_ok=True)
    assert virtual(first.folder).summary["inputs"] == first.summary["inputs"]


def test_an_experiment_in_json_may_have_comments(virtual):
    write(e_json='// mine\n{"model": "incast", // or permutation\n"size": "100kB", "overlap": false,}')
    assert virtual("lab/e.json").summary["settings"]["overlap"].lower() == "false"
