"""format1/ is a saved run folder, with fewer port samples and without its report. It must stay readable."""

import re
import shutil
from pathlib import Path

import pytest

import testbed
from testbed.analysis.summary import finish
from testbed.cli.main import main
from testbed.experiment.settings import Settings
from testbed.runfolder import tables

SAVED = Path(__file__).with_name("format1")


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(SAVED, tmp_path / "run")


def keys(data, prefix=""):
    inner = (keys(value, f"{prefix}{key}.") for key, value in data.items() if isinstance(value, dict))
    return {prefix + key for key in data}.union(*inner)


def test_it_loads():
    run = testbed.load(SAVED)
    assert (run.verdict, run.summary["drops"]["fault"], run.plan["ranks"]) == ("faithful", 18, 16)
    assert run.table("iterations")["duration_s"].mean() == pytest.approx(run.iteration_s)
    assert run.table("flows")["delivered_bytes"].sum() == run.summary["bytes"]["planned"]
    assert Settings.read(SAVED / "experiment.yaml").command() == run.summary["command"]


def test_it_is_reported_compared_and_exported(copy):
    for command in (["report"], ["compare", str(copy)], ["export", "perfetto"]):
        assert main([*command, str(copy)]) == 0
    assert "dropped 18 packets" in (copy / "report.html").read_text("utf-8")


def test_todays_folders_keep_every_key_and_column_of_it(copy):
    summary = finish(copy).summary
    assert keys(testbed.load(SAVED).summary) <= keys(summary)
    for path in SAVED.glob("*.csv"):
        columns = path.read_text("utf-8").partition("\n")[0].split(",")
        assert list(tables.PUBLIC[path.stem].columns)[: len(columns)] == columns


def test_the_manual_names_every_key_and_column(copy):
    manual = (Path(__file__).parents[2] / "docs" / "results.md").read_text("utf-8")
    assert set(finish(copy).summary) <= set(re.findall(r"`(\w+)", manual))
    for table in tables.PUBLIC.values():
        row = next(line for line in manual.splitlines() if line.startswith(f"| `{table.file}`"))
        assert re.findall(r"`(\w+)`", row) == list(table.columns)
