"""Each lab's goals, on right and wrong answers. They are judged in this process, which saves seconds."""

import contextlib
import functools
import random
import re
import shlex

import pytest

from testbed.base.errors import Error
from testbed.cli.main import main
from testbed.marking import lab
from testbed.marking.bench import Bench, Trial
from testbed.marking.isolation import Limits
from tests.marking.answers import ALL, ANSWERS, ROOT

LABS = {check.parent.name.partition("-")[0]: check.parent for check in sorted(ROOT.glob("labs/*/check.py"))}


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    @functools.cache
    def draw(number):
        loaded = lab.load(LABS[number])
        return loaded, loaded.draw(Bench(tmp_path_factory.mktemp("cases")), random.Random(1))

    return draw


@pytest.fixture
def missed(drawn, tmp_path, monkeypatch):
    """Which of these goals an answer misses."""
    monkeypatch.setattr("testbed.report.write", lambda *_: None)

    def judge(number, text, goals):
        loaded, cases = drawn(number)
        (answer := tmp_path / loaded.answer).write_text(text, encoding="utf-8")
        met = set()
        with contextlib.closing(Trial(tmp_path, answer, Limits(isolated=False))) as trial:
            for name in goals:
                with contextlib.suppress(Error):
                    met |= {name} if loaded.goals[name](trial, cases)[0] else set()
        return [name for name in goals if name not in met]

    return judge


@pytest.mark.parametrize("number", LABS)
def test_the_solution_meets_every_goal_and_the_start_none(number, missed):
    loaded = lab.load(LABS[number])
    texts = [(loaded.folder / name / loaded.answer).read_text() for name in ("solution", "start")]
    assert [missed(number, text, loaded.goals) for text in texts] == [[], list(loaded.goals)]


@pytest.mark.parametrize(("number", "name"), [(number, name) for number in LABS for name in ANSWERS[number]])
def test_an_answer_misses_the_goals_that_it_should(number, name, missed):
    text, wrong = ANSWERS[number][name]
    goals = list(lab.load(LABS[number]).goals)
    expected = goals if wrong == ALL else wrong.split()
    # Lab 1 takes no time, and shows that one bad answer costs no other.
    assert missed(number, text, expected if expected and number != "1" else goals) == expected


@pytest.mark.parametrize("number", LABS)
def test_no_command_of_a_handout_claims_a_folder_that_its_second_run_would_find_in_use(number):
    assert not re.search(r"--out\b|\bout=", (LABS[number] / "README.md").read_text())


def test_a_handouts_command_can_be_run_again(tmp_path, monkeypatch):
    (tmp_path / "labs").symlink_to(ROOT / "labs")
    monkeypatch.chdir(tmp_path)
    command = re.search(r"```sh\ntestbed (.*?)```", (LABS["7"] / "README.md").read_text(), re.DOTALL)[1]
    assert [main(shlex.split(command.replace("\\\n", ""))) for _ in range(2)] == [0, 0]
    assert len(list(tmp_path.glob("runs/*/report.html"))) == 2
