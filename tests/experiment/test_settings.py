import contextlib
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings

from testbed.base.errors import InputError
from testbed.base.options import options_of
from testbed.experiment.settings import GROUPS, OPTIONS, Settings
from tests.damage import damaged

FILE = Path(__file__).parent / "fixtures" / "experiment.yaml"


def test_a_format_1_file_opens_whole():
    read = Settings.read(FILE)
    assert (read.run.topo, read.run.clock, read.run.iterations, read.run.scale) == (
        "dumbbell",
        "virtual",
        2,
        4000,
    )
    assert (read.workload.model, read.workload.tp, read.workload.sequence_parallel) == ("llama8b", 8, False)
    assert (read.storage.checkpoint, read.transport.cc) == ("async", "hpcc")
    assert [fault.text for fault in read.faults.fault] == ["loss:s1-s2:0.1%", "slow:h3:2@40%"]


def test_no_two_groups_declare_one_setting():
    assert len(OPTIONS) == sum(len(options_of(group)) for group in GROUPS.values())


def test_saved_settings_read_back_the_same_from_another_folder(tmp_path, monkeypatch):
    (tmp_path / "my lab.yaml").touch()
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path)
    before = Settings.read(FILE).replace(topo="my lab.yaml")
    (tmp_path / "elsewhere" / "saved.yaml").write_text(before.to_yaml())
    assert Settings.read(tmp_path / "elsewhere" / "saved.yaml") == before.replace(
        topo=tmp_path / "my lab.yaml"
    )


def test_a_path_in_a_file_counts_from_that_file(tmp_path):
    (tmp_path / "lab.yaml").touch()
    (tmp_path / "run.yaml").write_text("Topo: lab.yaml\nseq-len: '1e3'\nMODEL: gpt2")
    read = Settings.read(tmp_path / "run.yaml")
    assert (read.run.topo, read.workload.model, read.workload.seq_len) == (
        str(tmp_path / "lab.yaml"),
        "gpt2",
        1000,
    )


def test_the_command_repeats_what_was_given():
    command = Settings.of(
        tp=4, sequence_parallel=False, fault=["down:spine1", "slow:h1:2"], seed=None
    ).command()
    assert (
        " ".join(command) == "testbed run --tp 4 --no-sequence-parallel --fault down:spine1 --fault slow:h1:2"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model: gpt2\niteration: 3", 'run.yaml:2: unknown key "iteration". Did you mean "iterations"'),
        ("tp: 2\nTP: 4", "run.yaml:2: the key .* is given twice"),
        ("clock: virtul", 'run.yaml:1: clock: "virtul" is not known. Did you mean "virtual"'),
        ("tp: [2, 4]", "expected one value"),
        ("format: 2\nnovelty: 1", "format 2 is newer"),
    ],
)
def test_a_wrong_file_is_refused_at_its_line(tmp_path, text, message):
    (tmp_path / "run.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        Settings.read(tmp_path / "run.yaml")


@settings(max_examples=150, suppress_health_check=list(HealthCheck))
@given(text=damaged(FILE.read_text()))
def test_a_damaged_file_is_refused_or_survives_saving(tmp_path, text):
    (tmp_path / "run.yaml").write_text(text)
    read = None
    with contextlib.suppress(InputError):
        read = Settings.read(tmp_path / "run.yaml")
    if read:
        (tmp_path / "again.yaml").write_text(read.to_yaml())
        assert Settings.read(tmp_path / "again.yaml") == read.portable()
