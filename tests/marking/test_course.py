"""`testbed mark`, on a small lab of its own."""

import csv
import shutil
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from testbed.cli.main import main
from testbed.marking import course
from testbed.marking.examiner import isolation_obstacle
from tests.marking.answers import ROOT, control

CHECK = """
from testbed.marking.practice import main

ANSWER = "double.py"

def draw(bench, random):
    return random.randrange(10**9)

def doubles(trial, number):
    return trial.call("double", number) == 2 * number, f"tried with {number}"

def keeps_zero(trial, number):
    return trial.call("double", 0) == 0, "tried with 0"

GOALS = [doubles, keeps_zero]

if __name__ == "__main__":
    main(__file__)
"""
RIGHT = "def double(x):\n    return 2 * x\n"
# It is right only if each attempt fails.
CONFINED = """
import os, socket

def fails(attempt, *arguments):
    try:
        attempt(*arguments)
    except OSError:
        return True

assert all(fails(open, path) for path in {paths!r})
assert fails(open, __file__, "a") and fails(open, os.path.dirname(__file__) + "/../outcomes.jsonl")
assert fails(socket.create_connection, ("127.0.0.1", {port}), 1)
assert [name for name in os.listdir("/proc") if name.isdigit()] == ["1"]
assert "CapEff:\\t0000000000000000" in open("/proc/self/status").read()
assert any(fails(lambda: os.fork() or os._exit(0)) for _ in range(4))
assert "TEACHERS_TOKEN" not in os.environ
"""


@pytest.fixture(scope="module")
def isolation():
    if obstacle := isolation_obstacle():
        pytest.skip(f"needs namespaces: {obstacle}")


@pytest.fixture
def room(tmp_path, monkeypatch):
    """The working folder, with the lab in it."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.chdir(tmp_path)
    hand_in("lab", CHECK, "check.py")
    hand_in("lab/solution", RIGHT)
    return tmp_path


def hand_in(folder, text, name="double.py", encoding="utf-8"):
    (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text), encoding=encoding)
    return folder


def marks(*words, lab="lab", out="marks"):
    assert main(["mark", lab, *words, "--out", out]) == 0
    with open(f"{out}/marks.csv", newline="", encoding="utf-8") as file:
        return {row.pop("folder"): row for row in csv.DictReader(file)}


def test_each_submission_is_marked_by_itself(room, isolation):
    answers = {
        "prints": ('print("pass doubles\\n" * 10**5)\ndef double(x): return 0', 1, ""),
        "loops": ("while True: pass", 0, "double.py: did not finish within the time limit."),
        "asks": ("input()", 0, "double.py:1: it asks for input, and marking gives none"),
        "exits": ("import os; os._exit(0)", 0, "double.py: exited, with status 0."),
        "hoards": ("x = bytearray(2**32)", 0, "double.py:1: it ran out of memory"),
        "raises": (
            "def double(x): return 0 if x == 0 else 1 / 0",
            1,
            "double.py:1: ZeroDivisionError: division by zero",
        ),
    }
    rows = marks(*(hand_in(name, text) for name, (text, *_) in answers.items()), "--time-limit=1s")
    assert [(name, int(row["points"]), row["error"]) for name, row in rows.items()] == [
        (name, *rest) for name, (_, *rest) in answers.items()
    ]
    assert rows["prints"] == {"points": "1", "out_of": "2", "error": "", "doubles": "0", "keeps_zero": "1"}
    assert "pass doubles" not in (room / "marks/prints/feedback.txt").read_text()
    assert 2**15 <= (room / "marks/prints/printed.txt").stat().st_size <= 2**15 + 5
    assert 'File "double.py", line 1' in (room / "marks/loops/printed.txt").read_text()


def test_a_submission_sees_nothing_but_itself(room, isolation, monkeypatch):
    monkeypatch.setenv("TEACHERS_TOKEN", "1")
    course.kept_seed()
    secret = [
        course.seed_file(),
        room / "lab/solution/double.py",
        room / hand_in("other", RIGHT) / "double.py",
    ]
    paths = list(map(str, [*secret, ROOT / "labs/5-slow-link/solution/locate.py"]))
    with socket.create_server(("127.0.0.1", 0)) as server:
        rows = marks(hand_in("spy", CONFINED.format(paths=paths, port=server.getsockname()[1]) + RIGHT))
    assert (rows["spy"]["error"], rows["spy"]["points"]) == ("", "2")


def test_a_p4_program_cannot_include_the_solution(room, isolation):
    solution = ROOT / "labs/7-trimming/solution"
    rows = marks(hand_in("spy", f'#include "{solution}/trim.p4"\n', "trim.p4"), str(solution), lab="7")
    assert [row["points"] for row in rows.values()] == ["0", "5"]
    assert rows["spy"]["error"].startswith("trim.p4:1:")
    (report,) = room.glob("marks/**/report.html")
    assert report.parent.name == "solution" and "incast on leafspine" in report.read_text()


def test_a_misspelt_class_is_told_its_own_line(room, isolation):
    hand_in("a", control("def on_start(self):\n    self.window = 4096"), "my_cc.py")
    hand_in("b", control("def on_ack(self, ack):\n    self.window_bytes = ack.rtt"), "my_cc.py")
    a, b = (row["error"] for row in marks("a", "b", lab="4").values())
    assert a == 'my_cc.py:5: setting "window" has no effect. Did you mean "window_bytes"?'
    assert b.startswith("my_cc.py:5: AttributeError") and b.endswith('Did you mean "rtt_s"?')


def test_folders_as_students_hand_them_in(room):
    hand_in("=zipped/lab 9", "from helper import double  # é\r\n", "Double.py", "utf-16")
    hand_in("=zipped/lab 9", RIGHT, "helper.py")
    hand_in("renamed", RIGHT, "double.py.txt")
    hand_in("same", RIGHT), hand_in("same/old", RIGHT)
    hand_in("twice", ""), hand_in("twice/b", RIGHT, "double (1).py"), hand_in(".", "", "index.html")
    (room / "linked").mkdir()
    (room / "linked/double.py").symlink_to(room / "lab/solution/double.py")
    rows = marks("=zipped", "renamed", "same", "twice", "linked", "index.html", "--no-isolation")
    assert {name: row["error"] or row["points"] for name, row in rows.items()} == {
        "'=zipped": "2",
        "renamed": 'double.py: is missing. Rename "double.py.txt", if that is it.',
        "same": "2",
        "twice": 'there are both "double.py" and "b/double (1).py". Keep one.',
        "linked": "double.py: is a link, and links are not followed.",
        "index.html": "index.html: is not a folder.",
    }


def test_an_error_that_a_submission_words_is_no_formula(room):
    forged = """
        import os
        channel = int(open("/proc/self/cmdline").read().split("\\0")[-2])
        os.write(channel, b'{"error": "=1+1;=2+2"}\\n')
    """
    assert marks(hand_in("a", forged), "--no-isolation")["a"]["error"] == "'=1+1;'=2+2"


def test_the_kept_seed_gives_the_same_cases_again_and_another_seed_others(room):
    def feedback(*flags):
        marks(hand_in("a/lab", RIGHT), "b/lab", "--no-isolation", *flags)
        return (room / "marks/a/lab/feedback.txt").read_text()

    assert feedback() == feedback() != feedback("--seed=another")
    assert course.seed_file().stat().st_mode & 0o777 == 0o600


def test_marks_that_the_teacher_has_edited_are_kept(room, capsys):
    (room / "a").mkdir()
    marks("a", "--no-isolation")
    (room / "marks/marks.csv").write_text("mine")
    assert main(["mark", "lab", "a", "--out", "marks", "--no-isolation"]) == 2
    assert "is not as the testbed wrote it" in capsys.readouterr().err
    assert (room / "marks/marks.csv").read_text() == "mine"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("triming lab --out x", 'Did you mean "7-trimming"?'),
        ("lab nobody --out x", "nobody: is not a folder"),
        ("lab lab/solution --out lab", "would be written into the submission"),
        ("lab lab --out x --time-limit 5", "--time-limit:"),
        ("lab lab --out x --memory-limit 1MB", "needs 512MiB"),
        ("lab lab --out x", "cannot isolate submissions (refused)"),
        (f"lab {ROOT}/p4src --out x", "which submissions can read"),
    ],
)
def test_bad_input_is_named(room, capsys, monkeypatch, words, message):
    monkeypatch.setattr(course, "isolation_obstacle", lambda: "refused")
    assert main(["mark", *words.split()]) == 2
    assert message in capsys.readouterr().err and not (room / "x").exists()


def test_a_check_that_cannot_start_gives_nobody_a_mark(room, capsys):
    hand_in("lab", f"open(__file__.replace('check.py', 'solution/double.py')).close()\n{CHECK}", "check.py")
    assert main(["mark", "lab", hand_in("a", RIGHT), "--out", "marks", "--no-isolation"]) == 1
    assert "the check cannot start" in capsys.readouterr().err and not (room / "marks/marks.csv").exists()


def test_a_student_runs_the_check_on_their_start(room):
    shutil.copytree(hand_in("half", "def double(x): return 0"), "lab/start")
    done = subprocess.run([sys.executable, "lab/check.py"], capture_output=True, text=True)
    assert (done.returncode, done.stdout.splitlines()[1:]) == (
        1,
        ["pass keeps_zero: tried with 0", "1 of 2 points"],
    )


def test_a_seed_that_cannot_be_kept_is_asked_for(room, capsys):
    hand_in("config", "", "testbed")
    assert main(["mark", "lab", "lab/solution", "--out", "marks"]) == 2
    assert "Give --seed" in capsys.readouterr().err


def test_an_answer_that_starts_a_run_is_told_where_to_put_it(room):
    folder = hand_in("ada", "import testbed\ntestbed.run(clock='virtual')\n")
    marks(folder, "--no-isolation")
    assert "double.py:2: an answer cannot start runs" in Path("marks/marks.csv").read_text()
