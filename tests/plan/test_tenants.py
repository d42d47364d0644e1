from contextlib import suppress

import pytest
from hypothesis import given

from testbed.base.errors import InputError
from testbed.plan.document import describe
from tests.damage import damaged
from tests.plan.playing import planned, play

GOODPUT = 400e9 / 8 * 4096 / 4154


def with_job(folder, text, **settings):
    (folder / "other.yaml").write_text(text)
    return planned(**{"topo": "dumbbell", "model": "allreduce", "job": [folder / "other.yaml"], **settings})


def test_two_jobs_share_a_bottleneck_and_each_has_its_own_time(tmp_path):
    for name, text in ("ours", "h1 h5"), ("theirs", "h2 h6"):
        (tmp_path / name).write_text(text)
    text = "model: allreduce\nsize: 1GB\nplacement: theirs\n"
    the_plan = with_job(tmp_path, text, size="3GB", placement=tmp_path / "ours")
    jobs = describe(the_plan)["jobs"]
    assert jobs["other"]["traffic_matrix"] == {"h2": {"h6": 10**9}, "h6": {"h2": 10**9}}
    result = play(the_plan)
    # Each gets half of the link until the smaller is done.
    for name, shared_bytes in ("other", 2e9), ("main", 4e9):
        assert jobs[name]["predicted"]["iteration_s"] == pytest.approx(shared_bytes / GOODPUT, rel=1e-3)
        assert result.iteration_s(name) == pytest.approx(shared_bytes / GOODPUT, rel=1e-3)


def test_jobs_without_a_layout_split_the_servers(tmp_path):
    main, other = with_job(tmp_path, "name: neighbour\nModel: GPT2\n").tenants
    assert main.host_of == ("h1", "h2", "h3", "h4")
    assert other.name == "neighbour" and set(other.host_of) == {"h5", "h6", "h7", "h8"}


def test_a_job_with_a_layout_may_take_more_than_its_share(tmp_path):
    main, other = with_job(tmp_path, "model: alltoall", dp=6).tenants
    assert (len(main.host_of), other.host_of) == (6, ("h7", "h8"))


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("model: gpt2\ntopo: rail\n", {}, r'other.yaml:2: unknown key "topo"'),
        ("model: gpt2\ndp: many\n", {}, r"other.yaml:2: dp: "),
        ("dp: 2\n", {}, 'the key "model" is missing'),
        ("model: gpt2\n", {"dp": 8}, "other.yaml: the other jobs leave no server"),
        ("model: gpt2\n", {"topo": None}, "several jobs need a fabric"),
    ],
)
def test_a_wrong_job_is_refused(text, settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        with_job(tmp_path, text, **settings)


@given(
    text=damaged("format: 1\nname: b\nmodel: alltoall\nsize: 1MB\ndp: 2\nchannels: 2\nplacement: packed\n")
)
def test_a_damaged_job_file_is_refused_or_planned(text, tmp_path_factory):
    with suppress(InputError):
        assert len(describe(with_job(tmp_path_factory.getbasetemp(), text))["jobs"]) == 2
