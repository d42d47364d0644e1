"""Nothing of the user's is overwritten, and a failure of the machine is told and can be got over."""

import ctypes
import resource
import subprocess
import sys
from pathlib import Path

import pytest

import testbed
from testbed.cli.main import main
from testbed.engine.core import build

SMALL = "--clock virtual --model incast --size 100kB"


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("command", "file"),
    [
        ("export simai --out mine", "mine"),
        ("export fio --model gpt2 --dp 4 --checkpoint sync --out mine", "mine"),
        ("export perfetto a --out mine", "mine"),
        ("export figures a --format svg --out .", "fabric.svg"),
        ("plan --model gpt2 --report mine.html", "mine.html"),
        ("compare a a --out mine.html", "mine.html"),
        ("report a", "a/report.html"),
    ],
)
def test_a_command_replaces_its_own_file_and_no_other(command, file, capsys):
    assert main(f"run {SMALL} --out a".split()) == 0
    assert main(command.split()) == main(command.split()) == 0
    Path(file).write_text("mine")
    assert main(command.split()) == 2
    assert Path(file).read_text() == "mine" and "is not as the testbed wrote it" in capsys.readouterr().err


def test_compiling_keeps_a_json_file_of_the_same_name():
    Path("fabric.p4").write_text("// edited")
    Path("fabric.json").write_text("mine")
    assert main(["compile", "fabric.p4"]) == 2 and Path("fabric.json").read_text() == "mine"


def limited(kind, amount, *words):
    def limit():
        resource.setrlimit(kind, (amount, amount))

    return subprocess.run([sys.executable, *words], preexec_fn=limit, capture_output=True, text=True)


def test_a_report_that_does_not_fit_leaves_the_run_incomplete_until_it_is_written():
    testbed.run(clock="virtual", model="incast", size="100kB")  # builds the engine
    done = limited(resource.RLIMIT_FSIZE, 2_000_000, "-m", "testbed", "run", *SMALL.split(), "--out", "a")
    assert done.returncode == 1 and "report.html: cannot be written" in done.stderr
    assert not testbed.load("a").complete and "report.html" in testbed.load("a").summary["error"]
    assert main(["report", "a"]) == 0
    assert (testbed.load("a").complete, testbed.load("a").verdict) == (True, "faithful")


def test_reading_takes_memory_for_the_file_and_not_for_the_limit():
    Path("file").write_bytes(bytes(5_000_000))
    code = "import pathlib, testbed.base.reading as r; print(len(r.read_bytes(pathlib.Path('file'), 2**30)))"
    assert limited(resource.RLIMIT_AS, 2**29, "-c", code).stdout == "5000000\n"


def test_a_cached_library_that_is_cut_short_is_built_again(tmp_path, monkeypatch):
    monkeypatch.setenv("TESTBED_CACHE", str(tmp_path))
    path = build.library("one", text="int one(void) { return 1; }")
    path.write_bytes(path.read_bytes()[:5000])
    assert ctypes.CDLL(str(build.library("one", text="int one(void) { return 1; }"))).one() == 1
