"""Every figure of a run is measured, and lies within what the links allow."""

import shutil
import statistics
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import testbed
from testbed import report
from testbed.base import locations
from testbed.base.errors import RunError
from testbed.engine.net import network
from testbed.report import pages
from testbed.report.charts import network as pictures
from tests.plan.playing import planned

SMALL = {"model": "allreduce", "size": "4MB"}
UNEVEN = """
hosts: [h1, h2, h3, h4]
switches: [leaf1, leaf2, spine1, spine2]
links: [h1 - leaf1, h2 - leaf1, h3 - leaf2, h4 - leaf2, leaf1 - spine1, leaf2 - spine1,
        {between: leaf1 - spine2, rate: 100G}, {between: leaf2 - spine2, rate: 100G}]
"""
FAULTS = [
    "loss:spine1:1%",
    "down:spine2@20%",
    "down:h1-leaf1@20%..50%",
    "rate:leaf1-spine1:30%",
    "drop:h2-h1:3",
]


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    flags=st.fixed_dictionaries(
        {
            "topo": st.sampled_from(["leafspine", "oversubscribed"]),
            "model": st.sampled_from(["incast", "alltoall", "permutation", "allreduce", "broadcast"]),
            "size": st.sampled_from([900, 5000, 300_000, 3_000_000]),
            "cc": st.sampled_from(["dcqcn", "none", "hpcc"]),
            "recovery": st.sampled_from(["go-back-n", "selective"]),
            "placement": st.sampled_from(["packed", "scattered"]),
            "scale": st.sampled_from([1, 1, 1, 1.2, 7]),
            "iterations": st.integers(1, 3),
            "seed": st.integers(0, 99),
        }
    ),
    fault=st.sampled_from([None, *FAULTS[:4], "loss:leaf2-spine1:0.001%"]),
)
def test_a_summary_agrees_with_its_tables_and_with_the_links(virtual, flags, fault):
    run = virtual(**flags, fault=fault)
    summary, links, flows = run.summary, run.table("links"), run.table("flows")
    lengths_s = run.table("iterations")["duration_s"]
    assert run.complete and run.verdict != "invalid"
    assert summary["verdict"]["regime"] == ("true-size" if flags["scale"] == 1 else "shrunk")

    assert lengths_s.mean() == pytest.approx(run.iteration_s, rel=1e-6)
    assert summary["bandwidth"][0]["time_s"] == pytest.approx(run.iteration_s, rel=0.02)
    assert sum(summary["time_by_category_s"].values()) == pytest.approx(run.iteration_s, rel=1e-4)
    assert summary["bytes"]["delivered"] == summary["bytes"]["planned"] == flows["delivered_bytes"].sum()
    assert (summary["drops"]["queue"], summary["ecn_marks"]) == (
        links["drops"].sum(),
        links["ecn_marks"].sum(),
    )
    assert summary["retransmits"] == flows["retransmits"].sum()
    assert summary["drops"]["fault"] == sum(each["drops"] for each in summary["faults"])
    assert summary["drops"]["program"] == summary["drops"]["emulator"] == 0

    assert (links["mean_load"] <= links["peak_load"] + 1e-6).all() and links["peak_load"].max() <= 1
    sent_s = links["tx_bytes"] * 8 * flags["scale"] / links["rate_bps"]
    assert sent_s.max() <= run.table("ports")["real_time_s"].max() * 1.000001
    busiest = max(sum(row.values()) for row in run.plan["traffic_matrix"].values())
    fullest = max(
        sum(row.get(host, 0) for row in run.plan["traffic_matrix"].values()) for host in run.topology.host
    )
    assert lengths_s.min() >= max(busiest, fullest) * 8 / 400e9
    assert run.plan["predicted"]["ideal_iteration_s"] <= summary["predicted_iteration_s"] * 1.000001

    for each in summary["faults"]:
        if run.shrunk:
            assert each["time_lost_s"] is None
        else:
            without = virtual(**flags).table("iterations")["duration_s"].sum()
            assert each["time_lost_s"] == pytest.approx(lengths_s.sum() - without, abs=1e-8)
            assert each["drops"] or not fault.startswith("loss") or each["time_lost_s"] == 0


def test_a_little_shrinking_changes_the_time_little(virtual):
    def mean_s(scale):
        flags = {"topo": "oversubscribed", "model": "alltoall", "size": "256MiB", "scale": scale}
        return statistics.mean(virtual(**flags, seed=seed).iteration_s for seed in (1, 2))

    true_s = mean_s("auto")
    assert [mean_s(scale) for scale in (1.001, 2)] == pytest.approx([true_s] * 2, rel=0.05)


def test_each_of_two_faults_costs_its_difference_and_is_marked_in_the_picture(virtual):
    both, *alone = (virtual(**SMALL, fault=faults) for faults in (FAULTS[2:4], FAULTS[3], FAULTS[2]))
    costs_s = [each["time_lost_s"] for each in both.summary["faults"]]
    assert costs_s == pytest.approx([both.iteration_s - run.iteration_s for run in alone], abs=1e-8)
    marked = {
        (edge.a.name, edge.b.name): edge.fault for edge in pictures.measured_drawing(both).edges if edge.fault
    }
    assert marked == {("h1", "leaf1"): FAULTS[2], ("leaf1", "spine1"): FAULTS[3]}


def test_a_shrunk_timeout_is_shown_neither_as_a_cost_nor_as_a_time(virtual):
    run = virtual(model="allreduce", size="1GB", scale=1000, fault="down:h1-leaf1@20%..21%")
    text, page = report.terminal(run), pages.of_run(run)
    assert run.verdict == "degraded" and run.summary["faults"][0]["time_lost_s"] is None
    assert "Iteration  not known" in text and "It cost" not in text and page.headlines[0].value == "-"


def test_a_failed_server_restarts_only_its_own_job(virtual):
    Path("hosts.txt").write_text("h7\nh8")
    Path("job.yaml").write_text("model: allreduce\nsize: 40MB\nplacement: hosts.txt")
    flags = {"model": "allreduce", "size": "20MB", "dp": 4, "job": "job.yaml", "iterations": 2}
    calm, failed = virtual(**flags), virtual(**flags, fault="fail:h8@50%")
    assert failed.summary["jobs"]["main"] == calm.summary["jobs"]["main"]
    assert failed.summary["restarts"] == 1 and failed.summary["jobs"]["job"]["bytes"]["repeated"] > 0
    lost_s = 2 * (failed.summary["jobs"]["job"]["iteration_s"] - calm.summary["jobs"]["job"]["iteration_s"])
    assert failed.summary["faults"][0]["time_lost_by_job_s"] == pytest.approx(
        {"main": 0, "job": lost_s}, abs=1e-8
    )


def test_a_link_that_flaps_faster_than_a_round_trip_is_named(virtual):
    with pytest.raises(RunError, match="With flap:h1-leaf1:4us, the path from h1 to h2 is not up"):
        virtual(model="allreduce", size="1MB", fault="flap:h1-leaf1:4us", cc_param="timeout=20us")


def test_hosts_refuse_a_wrong_checksum_and_the_program_owns_those_frames(virtual, without_checksum):
    with pytest.raises(RunError, match="for a wrong checksum"):
        virtual(**SMALL, p4=without_checksum, out="run")
    summary = testbed.load("run").summary
    assert summary["bytes"]["delivered"] == 0 < summary["drops"]["program"]


def test_hpcc_without_telemetry_is_invalid(virtual):
    assert virtual(**SMALL, cc="hpcc", p4="fabric").verdict == "invalid"


@pytest.mark.parametrize("name", ["fabric", "hpcc", "spray", "flowlet"])
def test_a_programs_name_changes_nothing(virtual, name):
    other = shutil.copy(
        locations.bundled("p4src") / f"{name}.p4", "spray.p4" if name == "fabric" else "mine.p4"
    )
    flags = {"topo": "leafspine", "model": "permutation", "size": "16MiB"}
    bundled, copy = (planned(**flags, p4=p4) for p4 in (name, other))
    assert copy.predicted == bundled.predicted and copy.hashed == (name in ("fabric", "hpcc"))


def test_the_ideal_time_uses_a_slow_spine_for_what_it_can_carry(virtual):
    Path("uneven.yaml").write_text(UNEVEN)
    plan = planned(topo="uneven.yaml", model="alltoall", size="1GB", p4="spray")
    leaving_bits = 8 * 1e9 * 4154 / 4096  # of two hosts, half each
    assert plan.ideal.iteration_s == pytest.approx(leaving_bits / 500e9, rel=1e-3)
    assert plan.predicted.iteration_s == pytest.approx(leaving_bits / 2 / 100e9, rel=1e-3)


def test_a_slow_fabric_gets_a_unit_that_shows_its_bandwidth(virtual):
    Path("slow.yaml").write_text("rate: 5Mbit/s\nhosts: [h1, h2]\nswitches: [s1]\nlinks: [h1 - s1, h2 - s1]")
    header, row = report.terminal(virtual(topo="slow.yaml", model="incast", size="1MB")).splitlines()[2:4]
    assert "algbw (kB/s)" in header and float(row.split()[3]) == pytest.approx(625 * 4096 / 4154, rel=0.01)


def test_a_run_says_what_its_captures_leave_out(virtual, monkeypatch):
    monkeypatch.setattr(network, "_MOST_CAPTURED_BYTES", 21_000_000)
    run = virtual(model="incast", dp=2, size="200MB", pcap="h2-leaf1")
    assert ["cut short" in note or "end early" in note for note in run.summary["notes"]] == [True, True]
    assert (run.folder / "pcap" / "h2-leaf1.pcap").stat().st_size < 26_000_000
