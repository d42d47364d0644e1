"""A twin is the same on either clock, so most of this uses the virtual one, where it must be asked for."""

import csv
from dataclasses import replace
from pathlib import Path

import pytest

import testbed
from testbed.cli.main import main
from testbed.experiment import session, twin
from testbed.experiment.prepare import prepare
from testbed.experiment.settings import Settings
from testbed.virtual.clock import Clock

INCAST = ["--clock", "virtual", "--model", "incast", "--size", "8MiB"]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def on_the_wall_clock(**flags):
    setup = prepare(Settings.of(**{"model": "incast", "scale": 100, **flags, "clock": "virtual"}), Path())
    return replace(setup, settings=setup.settings.replace(clock="wall"))


@pytest.mark.parametrize(
    ("flags", "wanted"),
    [
        ({}, False),
        ({"p4": "fabric", "placement": "scattered", "fault": "fail:h1@50%"}, False),
        ({"cc": "hpcc", "scale": 1}, False),
        ({"cc": "hpcc", "twin": False}, False),
        ({"twin": True}, True),
        ({"p4": "spray"}, True),
        ({"cc": "dcqcn"}, True),
        ({"recovery": "selective"}, True),
        ({"ecn_max": "50%"}, True),
        ({"header": "mine:8"}, True),
        ({"fault": "rate:spine1:50%"}, True),
        ({"fault": "loss:spine1:1%"}, True),
    ],
)
def test_what_queues_decide_gets_a_twin(flags, wanted):
    assert twin.is_wanted(on_the_wall_clock(**flags)) == wanted


def test_a_job_past_the_budget_gets_one_only_when_asked():
    large = {"size": "300GB", "scale": 10**5, "cc": "hpcc"}
    assert "513 million packets" in twin.obstacle(on_the_wall_clock(**large))
    assert twin.obstacle(on_the_wall_clock(**large, twin=True)) is None


def test_the_summary_the_report_and_a_comparison_lead_with_the_twin(capsys):
    for cc in "dcqcn", "none":
        assert main(["run", *INCAST, "--cc", cc, "--scale", "30", "--twin", "--out", f"shrunk/{cc}"]) == 0
        text = capsys.readouterr().out
        true = testbed.run(clock="virtual", model="incast", size="8MiB", cc=cc, out=f"true/{cc}").summary
        run = testbed.load(f"shrunk/{cc}")
        assert run.summary["true_size"] == {key: true[key] for key in run.summary["true_size"]}
        assert run.twin.summary["drops"] == true["drops"] != run.summary["drops"]
        assert f"ECN marks  {true['ecn_marks']:,}" in text and "Also ran   on the embedded switch" in text
        assert text.index("Its twin at true size follows, for") < text.index("Iteration")
        assert f"<b>{true['ecn_marks']:,}</b>" in (run.folder / "report.html").read_text("utf-8")
    tables = []
    for folder in "shrunk", "true":
        assert main(["compare", folder]) == 0
        tables.append(capsys.readouterr().out.split("\n\n")[1])
    assert tables[0] == tables[1]


def test_ctrl_c_during_the_twin_keeps_the_first_run_whole(monkeypatch, capsys):
    def interrupted(setup, progress, execute=session.execute_twin):
        monkeypatch.setattr(Clock, "run", lambda self: (_ for _ in ()).throw(KeyboardInterrupt))
        return execute(setup, progress)

    monkeypatch.setattr(session, "execute_twin", interrupted)
    assert main(["run", *INCAST, "--scale", "2", "--twin", "--out", "run"]) == 130
    run = testbed.load("run")
    assert run.complete and run.verdict != "invalid" and run.twin is None
    assert "It has no twin: it did not finish" in " ".join(capsys.readouterr().out.split())
    assert (run.folder / "report.html").is_file()


def test_a_shrunk_sweep_names_the_command_that_ranks_it(capsys):
    Path("s.yaml").write_text(
        "settings: {clock: virtual, model: incast, size: 4MB, scale: 8}\ngrid: {cc: [dcqcn, none]}"
    )
    assert main(["sweep", "s.yaml"]) == 0
    text = capsys.readouterr().out
    assert "testbed sweep s.yaml --twin" in text and "than one of" not in text
    assert main(["sweep", "s.yaml", "--twin"]) == 0
    assert "than one of" in capsys.readouterr().out
    with open("runs/s/table.csv") as file:
        assert {row["regime"] for row in csv.DictReader(file)} == {"true-size"}
