import csv
import json
import resource
import signal
import tracemalloc
from dataclasses import replace

import pytest

from testbed.analysis.summary import finish
from testbed.base.errors import InputError, RunError
from testbed.job import Activity, Grain, Step
from testbed.runfolder.records import FaultRecord, Finding, FlowTotals, Outcome, StepRecord
from testbed.runfolder.run import Run
from tests.analysis import by_hand
from tests.analysis.by_hand import JOB, SIZE


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return by_hand.record(tmp_path_factory.mktemp("run"))


def rows(run, name):
    with (run.folder / name).open() as file:
        return list(csv.DictReader(file))


def finished(folder, recorder, delivered=(2 * SIZE, 2 * SIZE)):
    recorder.flows(FlowTotals(flow, size, 0, 0, 0, 0) for flow, size in enumerate(delivered))
    recorder.close(Outcome())
    return finish(folder).summary


def test_the_summary_has_the_promised_keys(run):
    expected = {
        "format": 1,
        "complete": True,
        "switch": "embedded",
        "clock": "wall",
        "scale": {"bytes": 1000, "slowdown": 10_000, "time": 10},
        "verdict": {"level": "faithful", "regime": "shrunk", "reasons": [], "advice": []},
        "iteration_s": 4,
        "predicted_iteration_s": 3.5,
        "bytes": {"planned": 4 * SIZE, "delivered": 4 * SIZE, "repeated": 0},
        "packet_hops": 1234,
        "drops": {"queue": 6, "program": 0, "fault": 0, "emulator": 0},
        "ecn_marks": 40,
        "retransmits": 0,
        "twin": None,
        "wall_s": 1,
    }
    saved = json.loads((run.folder / "summary.json").read_text())
    assert {key: saved[key] for key in expected} == expected


def test_time_is_divided_along_the_critical_path_and_for_the_mean_of_three_hosts(run):
    assert run.summary["time_by_phase_s"] == {"gradients": 2, "forward": 1, "optimizer": 1}
    assert run.summary["time_by_category_s"] == pytest.approx(
        {"dp": 2, "compute": 2 / 3, "tp": 0.5 / 3, "stall": 3.5 / 3}
    )
    assert run.summary["fabric_wait_s"] == {"dp": 2}
    path = run.table("critical_path")
    assert path["start_s"].tolist() == [0, 1, 3, 4, 5, 7] and path["end_s"].tolist() == [1, 3, 4, 5, 7, 8]


def test_the_link_that_both_flows_hash_onto_is_blamed(run):
    [link] = run.summary["bottlenecks"]
    assert (link["node"], link["peer"], link["phase"], link["waited_s"]) == (
        "leaf1",
        "spine1",
        "gradients",
        4,
    )
    assert link["load"] == 1
    assert [(pair["source"], pair["destination"]) for pair in link["pairs"]] == [("h1", "h3"), ("h2", "h4")]
    assert run.summary["paths_follow_ecmp"] and run.summary["imbalance"] == 2


def test_packets_that_overtake_with_no_loss_show_that_flows_left_their_hashed_paths(tmp_path):
    run = by_hand.record(tmp_path, Outcome(), extra=lambda recorder: recorder.flows([(0, 0, 0, 0, 9, 0, 0)]))
    assert not run.summary["paths_follow_ecmp"] and run.summary["bottlenecks"][0]["peer"] == "spine1"


def test_the_tables_are_in_real_units_but_for_the_counters(run):
    last = [row for row in rows(run, "ports.csv") if (row["switch"], row["peer"]) == ("leaf1", "spine1")][-1]
    assert (float(last["time_s"]), float(last["real_time_s"]), int(last["tx_bytes"])) == (80, 8, 4 * SIZE)
    links = {(row["node"], row["peer"]): row for row in rows(run, "links.csv")}
    assert [links["leaf1", "spine1"][key] for key in ("mean_load", "peak_load", "queue_max")] == [
        "0.5",
        "1",
        "50",
    ]
    assert [links["h1", "leaf1"][key] for key in ("mean_load", "queue_max")] == ["0.25", ""]
    flow = rows(run, "flows.csv")[0]
    assert (flow["ecmp_path"], flow["messages"], flow["busy_s"]) == ("leaf1 spine1 leaf2", "2", "4")
    assert float(flow["goodput_bps"]) == 200e9
    assert run.table("bursts")["size_bytes"].tolist() == [5 * 10**10] * 4


def test_bus_bandwidth_of_an_all_reduce_on_four_ranks_is_one_and_a_half_times_the_algorithms(run):
    collectives = run.table("collectives")
    assert collectives["algbw_bytes_per_s"].tolist() == [50e9, 50e9]
    assert collectives["busbw_bytes_per_s"].tolist() == [75e9, 75e9]


def test_a_missing_byte_makes_a_run_invalid(tmp_path):
    recorder = by_hand.begin(tmp_path)
    recorder.steps(by_hand.steps(0, 0) + by_hand.steps(1, 4))
    verdict = finished(tmp_path, recorder, (2 * SIZE + 1, 2 * SIZE - 1))["verdict"]
    assert verdict["level"] == "invalid" and "2 of 2 flows" in verdict["reasons"][0]


def test_the_worst_finding_sets_the_verdict(tmp_path):
    findings = Finding("degraded", "Slow.", "Raise R."), Finding("invalid", "Lost.", "Raise R.")
    verdict = by_hand.record(tmp_path, Outcome(findings=findings)).summary["verdict"]
    assert verdict == {
        "level": "invalid",
        "regime": "shrunk",
        "reasons": ["Lost.", "Slow."],
        "advice": ["Raise R."],
    }


def test_coarse_grain_degrades_a_shrunk_run(tmp_path):
    verdict = by_hand.record(tmp_path, job=replace(JOB, grain=Grain(0.5, 0.2))).summary["verdict"]
    assert verdict["level"] == "degraded" and verdict["advice"] == ["Try --scale 250."]


@pytest.mark.parametrize(("background", "iteration_s", "lost_s"), [(False, 6, 2), (True, 4, 0)])
def test_only_a_synchronous_checkpoint_costs_its_time(tmp_path, background, iteration_s, lost_s):
    recorder = by_hand.begin(tmp_path, by_hand.with_checkpoint(background))
    recorder.steps([*by_hand.steps(0, 0), StepRecord(5, 0, 40, 60)])
    summary = finished(tmp_path, recorder, (SIZE, SIZE))
    assert (summary["iteration_s"], summary["duration_s"]) == (iteration_s, 6)
    totals = {"bytes": 10**10, "requests": 7, "busy_s": 2, "bytes_per_s": 5e9, "time_lost_s": lost_s}
    assert summary["storage"] == {"checkpoint": totals}


def test_a_background_write_costs_only_the_stall_after_the_training_that_it_overlaps(tmp_path):
    job = by_hand.with_checkpoint(background=True)
    waiting = replace(job.steps[4], after_previous=(5,))
    recorder = by_hand.begin(
        tmp_path, replace(job, iterations=2, steps=(*job.steps[:4], waiting, job.steps[5]))
    )
    recorder.steps([*by_hand.steps(0, 0), StepRecord(5, 0, 40, 90)])
    recorder.steps([*by_hand.steps(1, 4)[:4], StepRecord(4, 1, 90, 100), StepRecord(5, 1, 100, 150)])
    summary = finished(tmp_path, recorder)
    assert (summary["iteration_s"], summary["storage"]["checkpoint"]["time_lost_s"]) == (5, 2)


def test_work_that_a_restart_repeats_is_counted_apart(tmp_path):
    recorder = by_hand.begin(tmp_path)
    recorder.steps(by_hand.steps(0, 0) + by_hand.steps(1, 4)[:2])
    recorder.steps(by_hand.steps(0, 7, attempt=1) + by_hand.steps(1, 11, attempt=1))
    recorder.faults([FaultRecord("fail:h1", 55, 70, 0)])
    summary = finished(tmp_path, recorder, (3 * SIZE, 3 * SIZE))
    assert (summary["verdict"]["level"], summary["restarts"], summary["iteration_s"]) == ("faithful", 1, 7.5)
    assert summary["bytes"] == {"planned": 4 * SIZE, "delivered": 4 * SIZE, "repeated": 2 * SIZE}
    assert summary["time_by_category_s"]["restart"] == 3.5
    [fault] = summary["faults"]
    assert (fault["start_s"], fault["end_s"], fault["time_lost_s"]) == (5.5, 7, None)


def test_a_fault_has_the_cost_that_was_measured_or_none(tmp_path):
    faults = [FaultRecord("slow:h1:2", 0, None, 0), FaultRecord("slow:h2:2", 32, 38, 0)]
    outcome = Outcome(time_lost_s={"slow:h1:2": {"": 0.25}})
    run = by_hand.record(tmp_path, outcome, extra=lambda recorder: recorder.faults(faults))
    assert [fault["time_lost_s"] for fault in run.summary["faults"]] == [0.25, None]


@pytest.mark.parametrize(("scale", "level"), [(by_hand.SCALE, "degraded"), (by_hand.TRUE_SIZE, "faithful")])
def test_a_shrunk_run_that_loss_has_slowed_has_no_real_time(tmp_path, scale, level):
    run = by_hand.record(tmp_path, job=replace(JOB, scale=scale), resent=7)
    assert (run.verdict, run.summary["retransmits"]) == (level, 7)


def test_a_port_that_sends_twice_its_rate_degrades_a_run_on_bmv2(tmp_path):
    run = by_hand.record(tmp_path, job=replace(JOB, scale=by_hand.Scale(2000, 20_000)), switch="bmv2")
    assert "Port 3 of leaf1 sent faster than its link can" in run.summary["verdict"]["reasons"][0]
    assert run.table("links")["peak_load"].max() == 1


def test_each_job_has_its_own_results(tmp_path):
    activities = [replace(activity, job="main") for activity in JOB.activities]
    activities.append(Activity("layers", "compute", "forward", job="other"))
    job = replace(JOB, activities=tuple(activities), steps=(*JOB.steps, Step("h5", 3, (), (5,), 50)))
    other = [StepRecord(5, 0, 0, 50), StepRecord(5, 1, 50, 100)]
    summary = by_hand.record(tmp_path, job=job, extra=lambda recorder: recorder.steps(other)).summary
    found = {name: (job["iteration_s"], job["bytes"]["delivered"]) for name, job in summary["jobs"].items()}
    assert found == {"main": (4, 4 * SIZE), "other": (5, 0)}
    assert (summary["iteration_s"], summary["duration_s"]) == (4, 10)


def test_a_killed_run_is_readable_and_marked_incomplete(tmp_path):
    recorder = by_hand.begin(tmp_path)
    recorder.ports(by_hand.samples(1))
    recorder.steps(by_hand.steps(0, 0) + by_hand.steps(1, 4)[:1])
    with (tmp_path / "ports.csv").open("a") as file:
        file.write("45.0,leaf1,1,h")
    before = Run(tmp_path)
    assert (before.complete, before.verdict, before.iteration_s) == (False, "invalid", None)
    after = finish(tmp_path)
    assert (after.complete, after.verdict, after.iteration_s) == (False, "invalid", 4)
    assert (after.summary["bytes"]["delivered"], after.summary["drops"]["queue"]) == (2 * SIZE, 3)
    recorder.close(Outcome())


def test_a_full_disk_is_an_error_and_leaves_whole_rows(tmp_path):
    recorder = by_hand.begin(tmp_path)
    recorder.ports(by_hand.samples(0))
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        with pytest.raises(RunError, match="ports.csv: cannot be written"):
            recorder.ports(by_hand.samples())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    recorder.close(Outcome(error="the disk is full."))
    assert len((tmp_path / "ports.csv").read_text().splitlines()) == 1 + 24
    assert finish(tmp_path).summary["verdict"]["reasons"] == ["The run is incomplete: the disk is full."]


def test_recording_keeps_nothing_in_memory(tmp_path):
    recorder = by_hand.begin(tmp_path)
    tracemalloc.start()
    for iteration in range(1000):
        recorder.steps(by_hand.steps(iteration, 4 * iteration))
    held_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    recorder.close(Outcome())
    assert held_bytes < 50_000


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "no summary.json"),
        ('{"format": 2}', "newer"),
        ("[]", "not written by"),
        ('{"format": 1}', "damaged"),
    ],
)
def test_a_folder_that_is_no_run_is_refused(tmp_path, content, message):
    if content:
        (tmp_path / "summary.json").write_text(content)
    with pytest.raises(InputError, match=message):
        Run(tmp_path)


def test_an_unknown_table_gets_a_suggestion(run):
    with pytest.raises(InputError, match='Did you mean "ports"'):
        run.table("port")
