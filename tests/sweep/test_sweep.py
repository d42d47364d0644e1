"""Whole sweeps of small virtual runs, on this machine and on a real Dask cluster on loopback."""

import csv
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

import testbed
from testbed.cli.main import main
from testbed.sweep import cluster, folder

SWEEP = """
settings: {topo: my fabric.yaml, controller: hook.py, model: incast, size: 200kB, clock: virtual}
variants:
  "=1+1": {cc: none}
  too many: {dp: 99}
seeds: 2
"""
FABRIC = "generator: leafspine\nleaves: 2\nspines: 2\nhosts_per_leaf: 2\nrate: 100G\n"
HOOK = """
import os, pathlib, time

def setup(topology, switches):
    if "STALL" in os.environ:
        pathlib.Path(os.environ["STALL"]).write_text(str(os.getpid()))
        time.sleep(200)
"""


def write_files(home):
    home.mkdir()
    for name, text in {"sweep.yaml": SWEEP, "my fabric.yaml": FABRIC, "hook.py": HOOK}.items():
        (home / name).write_text(text)


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    """A folder with the user's files in home/, and their finished sweep in out/."""
    base = tmp_path_factory.mktemp("sweep")
    write_files(base / "home")
    assert sweep(base, base / "out") == 1
    return base


def sweep(base, out, *flags):
    return main(["sweep", str(base / "home" / "sweep.yaml"), "--out", str(out), *flags])


def table(out):
    with (out / "table.csv").open() as file:
        return list(csv.DictReader(file))


def wait_for(condition):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError:
        return True


def test_a_failed_run_is_a_row_of_the_table_and_stops_no_other(done):
    rows = table(done / "out")
    assert [(row["variant"], row["seed"], row["verdict"]) for row in rows] == [
        ("'=1+1", "1", "faithful"),
        ("'=1+1", "2", "faithful"),
        ("too many", "1", "failed"),
        ("too many", "2", "failed"),
    ]
    assert float(rows[1]["iteration_s"]) == testbed.load(done / "out" / rows[1]["folder"]).iteration_s
    assert "dp=99" in rows[2]["error"]
    assert "too many, seed 1 failed" in (done / "out" / "report.html").read_text("utf-8")


def test_a_resumed_sweep_repeats_only_what_did_not_finish_and_gets_the_same_bytes(done, tmp_path):
    out = shutil.copytree(done / "out", tmp_path / "out")
    kept, cut = (out / row["folder"] for row in table(out)[:2])
    (kept / "mine.txt").touch()
    (cut / "summary.json").write_text((cut / "summary.json").read_text().replace("true", "false", 1))
    assert sweep(done, out) == 1
    assert (kept / "mine.txt").exists() and len(list((out / "unfinished").iterdir())) == 1
    assert table(out) == table(done / "out")
    first = done / "out" / cut.relative_to(out)
    for path in (*first.glob("*.csv"), first / "plan.json", first / "experiment.yaml"):
        assert (cut / path.name).read_bytes() == path.read_bytes()
    assert {**testbed.load(cut).summary, "wall_s": 0} == {**testbed.load(first).summary, "wall_s": 0}


def test_a_folder_that_is_in_other_use_is_refused(done, capsys):
    assert sweep(done, done / "home") == 2
    with folder.claimed(done / "out"):
        assert sweep(done, done / "out") == 2
    errors = capsys.readouterr().err
    assert "is not a sweep's folder" in errors and "another sweep is running" in errors


@pytest.fixture
def dask(tmp_path):
    """Starts `dask` commands that listen on loopback only, and ends them afterwards."""
    pytest.importorskip("distributed")
    started = []

    def start(*words, **environment):
        local = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
        command = [sys.executable, "-m", "dask", *words, *local]
        variables = {**os.environ, "TMPDIR": str(tmp_path), **environment}
        started.append(subprocess.Popen(command, cwd=tmp_path, env=variables, stderr=subprocess.DEVNULL))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


def test_dask_gives_the_same_table_with_no_shared_files_and_a_worker_killed(
    done, dask, tmp_path, monkeypatch
):
    contact, stalled = tmp_path / "scheduler.json", tmp_path / "stalled"
    dask("scheduler", "--port", "0", "--scheduler-file", str(contact))
    wait_for(lambda: contact.exists() and contact.read_text().endswith("}"))
    address = json.loads(contact.read_text())["address"]
    worker = "worker", address, "--nthreads", "1", "--no-nanny"
    doomed = dask(*worker, STALL=str(stalled))

    def kill_midway():
        wait_for(stalled.exists)
        dask(*worker)
        doomed.kill()

    def connect_and_hide_the_files(address, connect=cluster.connect):
        (done / "home").rename(done / "hidden")
        return connect(address)

    monkeypatch.setattr(cluster, "connect", connect_and_hide_the_files)
    threading.Thread(target=kill_midway, daemon=True).start()
    try:
        assert sweep(done, tmp_path / "out", "--scheduler", address) == 1
    finally:
        (done / "hidden").rename(done / "home")
    assert (tmp_path / "out" / "table.csv").read_bytes() == (done / "out" / "table.csv").read_bytes()
    run = testbed.load(tmp_path / "out" / table(tmp_path / "out")[0]["folder"])
    assert run.summary["settings"]["topo"] == str(done / "home" / "my fabric.yaml")
    assert doomed.wait() == -9
    wait_for(lambda: has_ended(stalled.read_text()))


def test_a_file_that_is_opened_late_reaches_the_workers_and_an_edit_to_it_is_seen(dask, tmp_path):
    home, contact = tmp_path / "home", tmp_path / "scheduler.json"
    write_files(home)
    (home / "sweep.yaml").write_text(SWEEP.replace("  too many: {dp: 99}\n", ""))
    (home / "hook.py").write_text("def setup(*_):\n    open(__file__.replace('hook.py', 'late.txt')).read()")
    dask("scheduler", "--port", "0", "--scheduler-file", str(contact))
    wait_for(lambda: contact.exists() and contact.read_text().endswith("}"))
    address = json.loads(contact.read_text())["address"]
    dask("worker", address, "--nthreads", "1", "--no-nanny")
    for text, flags in ("first", ["--scheduler", address]), ("edited", []):
        (home / "late.txt").write_text(text)
        assert sweep(tmp_path, tmp_path / "out", *flags) == 0
        assert [copy.read_text() for copy in (tmp_path / "out" / "runs").rglob("late.txt")] == [text] * 2


def test_variants_may_differ_in_their_default_programs_and_do_not_oversubscribe(tmp_path):
    (tmp_path / "home").mkdir()
    settings = "settings: {model: incast, size: 100kB, clock: virtual}\n"
    (tmp_path / "home" / "sweep.yaml").write_text(settings + "grid: {transport: [roce, uet]}\n")
    assert sweep(tmp_path, tmp_path / "out", "--jobs", "2") == 0
    threads = [json.loads(path.read_text())["threads"] for path in tmp_path.glob("out/runs/*/*/summary.json")]
    assert len(threads) == 2 and sum(threads) <= max(2, len(os.sched_getaffinity(0)))
