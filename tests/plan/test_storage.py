import json
import shutil
import subprocess

import pytest

from testbed.base.errors import InputError
from testbed.plan import fio
from testbed.plan.document import describe
from tests.plan.playing import planned, play

GPT2_BYTES = 14 * 124_439_808


def gpt2(**settings):
    return planned(**{"topo": "leafspine", "model": "gpt2", **settings})


def stored(result, category):
    job = result.job
    ran = (job.steps[record.step] for record in result.records)
    return sum(step.size_bytes for step in ran if job.activities[step.activity].category == category)


def test_a_checkpoint_of_llama_8b_is_mlperfs_size_even_when_none_is_written():
    assert describe(planned(model="llama8b"))["checkpoint"]["bytes"] / 2**30 == pytest.approx(104.7, abs=0.05)


@pytest.mark.parametrize(
    "layout",
    [{"dp": 16}, {"dp": 3, "tp": 2, "pp": 3, "zero": 0}, {"dp": 24, "zero": 3}, {"dp": 2, "cp": 2, "tp": 4}],
)
def test_the_shards_that_reach_storage_are_exactly_one_copy(layout):
    assert stored(play(gpt2(checkpoint="sync", **layout)), "checkpoint") == GPT2_BYTES


def test_a_gathered_checkpoint_crosses_the_fabric_to_rank_0_and_then_to_one_node():
    result = play(gpt2(checkpoint="sync", checkpoint_layout="gathered", checkpoint_size="64MB"))
    assert stored(result, "checkpoint") == 56e6 + 64e6
    assert {flow.source for flow in result.job.flows if flow.destination.startswith("store")} == {"h1"}


def test_a_synchronous_checkpoint_stalls_for_its_bytes_over_the_drives_rate():
    cost = describe(gpt2(checkpoint_every=2, iterations=5))["checkpoint"]
    assert (cost["mode"], cost["count"], cost["requests"]) == ("sync", 2, 64 * 26)
    assert cost["lost_s"] == pytest.approx(2 * GPT2_BYTES / 40e9, rel=0.01)


def test_small_requests_are_bound_by_latency_and_depth():
    cost = gpt2(checkpoint="sync", request_size="4KiB", io_depth=1).predicted.storage["checkpoint"]
    assert cost.duration_s == pytest.approx(GPT2_BYTES / 64 / 4096 * 100e-6, rel=0.01)
    cost = gpt2(checkpoint="sync", request_size="4KiB", io_depth=64).predicted.storage["checkpoint"]
    assert cost.duration_s == pytest.approx(GPT2_BYTES / 2 / 4096 * 100e-6 / 128, rel=0.01)


def test_a_request_that_ends_inside_a_block_pays_for_the_block_and_for_reading_it():
    small, large = (
        gpt2(checkpoint="sync", request_size="16.5KiB", block_size=size).predicted.storage["checkpoint"]
        for size in ("512B", "4KiB")
    )
    assert large.duration_s / small.duration_s == pytest.approx((20 + 4 / 2) / 16.5, rel=0.01)


@pytest.mark.parametrize(
    "settings",
    [
        {"checkpoint": "sync"},
        {"checkpoint": "async"},
        {"checkpoint": "async", "checkpoint_every": 1, "request_size": "4KiB", "io_depth": 2},
        {"checkpoint": "async", "checkpoint_layout": "gathered", "restore": True},
        {"data_loading": True, "sample_size": "20MB", "prefetch": False},
        {"data_loading": True, "sample_size": "20MB"},
    ],
    ids=str,
)
def test_storage_runs_take_the_predicted_time(settings):
    every = {"checkpoint_every": 2} if "checkpoint" in settings else {}
    the_plan = gpt2(**{"iterations": 4, "global_batch": 512, **every, **settings})
    assert play(the_plan, 40_000).iteration_s() == pytest.approx(the_plan.predicted.iteration_s, rel=0.1)


def test_asynchronous_checkpoints_and_prefetch_hide_most_of_the_stall():
    settings = {"global_batch": 4096, "iterations": 4, "data_loading": True, "sample_size": "1MB"}
    exposed = gpt2(checkpoint="sync", prefetch=False, **settings).predicted.storage
    hidden = gpt2(checkpoint="async", **settings).predicted.storage
    assert hidden["checkpoint"].lost_s < 0.2 * exposed["checkpoint"].lost_s
    assert hidden["data"].lost_s == pytest.approx(exposed["data"].lost_s / 4, rel=0.05)


def test_each_batch_is_read_once_with_or_without_prefetch():
    for prefetch in (True, False):
        result = play(gpt2(data_loading=True, prefetch=prefetch, iterations=3, global_batch=64))
        assert stored(result, "data") == 3 * 64 * 1024 * 4


def test_default_nodes_and_an_interval_that_never_comes_are_pointed_out():
    notes = " ".join(map(str, gpt2(checkpoint_every=5).notes))
    assert "default nodes were attached" in notes and "no checkpoint is written" in notes


@pytest.mark.parametrize(
    ("flag", "way_out"), [("restore", "--checkpoint-size"), ("data_loading", "--sample-size")]
)
def test_a_workload_without_a_model_must_be_given_sizes(flag, way_out):
    with pytest.raises(InputError, match=way_out):
        planned(model="allreduce", **{flag: True})


def test_a_fio_job_names_only_scratch_files_and_needs_something_to_replay():
    lines = fio.job(gpt2(checkpoint="sync", restore=True), 3).splitlines()
    files = [line.partition("=")[2] for line in lines if line.startswith("filename")]
    assert files and all("/" not in name and name.endswith(".scratch") for name in files)
    with pytest.raises(InputError, match="--checkpoint"):
        fio.job(gpt2(), 0)
    with pytest.raises(InputError, match="Try --rank 0"):
        fio.job(gpt2(checkpoint="sync", checkpoint_layout="gathered"), 5)


@pytest.mark.skipif(not shutil.which("fio"), reason="needs fio")
@pytest.mark.parametrize("request_size", ["64KiB", "10000B"])
def test_fio_moves_the_planned_bytes(request_size, tmp_path):
    the_plan = gpt2(
        checkpoint="sync", checkpoint_size=64 * 300_001, restore=True, iterations=2, request_size=request_size
    )
    (tmp_path / "job.fio").write_text(fio.job(the_plan, 7))
    command = ["fio", "--output-format=json", "--output=out.json", "job.fio"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, timeout=60)
    text = (tmp_path / "out.json").read_text()
    jobs = json.loads(text[text.index("{") :])["jobs"]
    assert sum(job["write"]["io_bytes"] for job in jobs) == 2 * 300_001
    assert sum(job["read"]["io_bytes"] for job in jobs) == 300_001
    assert not list(tmp_path.glob("*.scratch"))
