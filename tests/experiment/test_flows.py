"""Open-loop flows in a run: their slowdown, and the samples that judge congestion control."""

from pathlib import Path

import numpy as np
import pytest

import testbed
from testbed.analysis import flows, summary
from testbed.base.errors import InputError, RunError
from testbed.report import pages

SHORT = {"model": "flows", "sizes": "hadoop", "load": "50%", "duration": "500us"}
SIZES = 1, 7, 8, 1000, 4096, 4097, 30_000, 450_001, 3_000_000


@pytest.fixture
def listing(tmp_path):
    def write(*rows):
        (tmp_path / "list.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
        return tmp_path / "list.csv"

    return write


def test_a_lone_packet_takes_what_a_hand_calculation_gives(virtual, listing):
    (row,) = np.transpose(
        [virtual(model=listing((0.001, "h1", "h8", 1000))).table("flows")[c] for c in ("end_s", "ideal_s")]
    )
    alone_s = 8 * 1e-6 + 4 * (1058 + 62) * 8 / 400e9
    assert row == pytest.approx([0.001 + alone_s, alone_s], rel=1e-9)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"topo": "oversubscribed", "mtu": 1024, "cc": "none", "pfc": True},
        {"topo": "fattree", "transport": "uet"},
        {"pfc": True, "slowdown": 10},
    ],
)
def test_a_flow_on_an_idle_fabric_has_a_slowdown_of_one(virtual, listing, settings):
    pairs = [(size, host) for size in SIZES for host in ("h2", "h8")]
    run = virtual(
        model=listing(*((n * 1e-3, "h1", to, size) for n, (size, to) in enumerate(pairs))), **settings
    )
    assert run.table("flows")["slowdown"] == pytest.approx(1, abs=0.002)
    assert run.verdict == "faithful" and run.table("flows")["size_bytes"].tolist() == [
        size for size, _ in pairs
    ]


def test_a_short_flow_does_not_wait_behind_a_long_one_of_its_pair(virtual, listing):
    long, short = virtual(model=listing((0, "h1", "h8", "30MB"), (1e-4, "h1", "h8", 1000))).table("flows")[
        "slowdown"
    ]
    assert long < 1.001 and short < 1.05


def test_two_flows_into_one_link_take_twice_as_long(virtual, listing):
    run = virtual(model=listing((0, "h2", "h1", "20MB"), (0, "h3", "h1", "20MB")), cc="hpcc")
    assert run.table("flows")["slowdown"] == pytest.approx(2 / 0.95, rel=0.06)
    assert run.summary["fairness"] > 0.95
    samples = run.table("flow_samples")
    assert np.median(samples["goodput_bps"]) == pytest.approx(0.95 * 200e9, rel=0.1)
    assert np.median(samples["window_bytes"] / samples["rate_bps"]) == pytest.approx(9e-6 / 8, rel=0.1)


@pytest.mark.parametrize(
    "settings",
    [
        {"fault": "loss:spine1:1%"},
        {"transport": "uet", "cc": "credits", "incast": 7},
        {"cc": Path(__file__).parents[2] / "examples/delay_cc.py"},
    ],
)
def test_every_flow_delivers_its_bytes_on_any_number_of_threads(virtual, settings):
    one, three = (virtual(**SHORT, **settings, threads=count) for count in (1, 3))
    table = one.table("flows")
    assert one.verdict == "faithful" and len(table["flow"]) > 700
    assert (table["delivered_bytes"] == table["size_bytes"]).all() and table["slowdown"].min() > 0.9999
    for name in "flows", "truth", "queues", "round_trips", "flow_samples":
        assert (one.folder / f"{name}.csv").read_bytes() == (three.folder / f"{name}.csv").read_bytes()


def test_the_summary_has_the_percentiles_of_the_table_without_the_incasts(virtual):
    run = virtual(**SHORT, incast=4)
    table, kinds = run.table("flows"), run.summary["slowdown"]
    short = np.sort(table["slowdown"][(table["size_bytes"] <= 100_000) & (table["is_incast"] == 0)])
    assert kinds["short"]["p99"] == pytest.approx(short[int(np.ceil(0.99 * len(short))) - 1])
    assert kinds["incast"]["count"] + kinds["all"]["count"] == len(table["flow"])
    bins = flows.by_size(table)
    assert sum(each["count"] for each in bins) == kinds["all"]["count"]
    assert all(a["most"] < b["least"] for a, b in zip(bins, bins[1:], strict=False))


def test_flows_share_the_hosts_of_a_training_job_and_slow_it(virtual, tmp_path):
    (tmp_path / "noise.yaml").write_text("model: flows\nsizes: hadoop\nload: 50%\nduration: 1ms\n")
    job = {"model": "allreduce", "size": "8MiB", "iterations": 2}
    alone, beside = virtual(**job), virtual(**job, job=tmp_path / "noise.yaml")
    assert (
        beside.plan["placement"] == alone.plan["placement"] and beside.iteration_s > 1.2 * alone.iteration_s
    )
    table = beside.table("flows")
    assert (
        np.isfinite(table["slowdown"]) == (table["job"] == "noise")
    ).all() and beside.verdict == "faithful"
    assert beside.summary["jobs"]["noise"]["iteration_s"] == pytest.approx(table["end_s"].max())
    assert beside.plan["links"][:8] == alone.plan["links"][:8]  # the hosts' own
    replayed = virtual(model=beside.folder / "flows.csv").table("flows")
    assert replayed["size_bytes"].tolist() == table["size_bytes"][table["job"] == "noise"].tolist()


def test_flows_count_among_those_that_share_a_bottleneck(virtual, listing, tmp_path):
    rows = listing(*((0, f"h{n}", "h3", "20MB") for n in range(5, 9)))
    (tmp_path / "long.yaml").write_text(f"model: {rows}\n")
    link = virtual(model="allreduce", size="4MB", job=tmp_path / "long.yaml").summary["bottlenecks"][0]
    assert link["peer"] == "h3" and {pair["source"] for pair in link["pairs"]} > {"h5", "h6", "h7", "h8"}


def test_fairness_depends_on_the_flows_that_meet_alone(virtual, listing):
    pair, far = [(0, "h2", "h1", "5MB"), (0, "h3", "h1", "5MB")], (0.2, "h5", "h6", 1000)
    runs = [
        virtual(model=listing(*pair)),
        virtual(model=listing(*pair, far)),
        virtual(model=listing(*pair, far), sample="h1:3us@0..1ms"),
    ]
    (fairness,) = {run.summary["fairness"] for run in runs}
    assert 0.8 < fairness < 1


def test_an_hpcc_list_counts_hosts_as_its_topology_does(virtual, tmp_path):
    links = "".join(f"0 {node} 100Gbps 0.001ms 0\n" for node in (1, 2, 3))
    (tmp_path / "topology.txt").write_text(f"4 1 3\n0\n{links}")
    (tmp_path / "flow.txt").write_text("1\n3 1 3 100 2000 2\n")
    table = virtual(topo=tmp_path / "topology.txt", model=tmp_path / "flow.txt").table("flows")
    assert (*table["source"], *table["destination"]) == ("h3", "h1")


def test_training_can_be_the_other_job(virtual, tmp_path):
    (tmp_path / "train.yaml").write_text("model: allreduce\nsize: 1MiB\n")
    run = virtual(**SHORT, dp=4, job=tmp_path / "train.yaml")
    table = run.table("flows")
    assert set(table["source"][table["job"] == "main"]) == {"h1", "h2", "h3", "h4"}
    assert run.verdict == "faithful" and len(set(table["source"][table["job"] == "train"])) == 8


def test_a_shrunk_run_has_no_slowdown(virtual):
    run = virtual(**SHORT, scale=10)
    assert run.summary["slowdown"] == {} and np.isnan(run.table("flows")["slowdown"]).all() and run.complete


def test_a_flow_that_cannot_arrive_ends_the_run_and_keeps_the_others(listing, tmp_path):
    rows = listing((0, "h1", "h2", 1000), (0.5, "h1", "h8", 1000))
    with pytest.raises(RunError, match="no path joins h1 to h8"):
        testbed.run(clock="virtual", model=rows, fault="down:h8", out=tmp_path / "out")
    first, second = testbed.load(tmp_path / "out").table("flows")["slowdown"]
    assert first == pytest.approx(1) and np.isnan(second)


def test_a_run_s_own_flows_replay_and_its_folder_stands_alone(virtual):
    run = virtual(**SHORT, incast=3)
    again = virtual(model=run.folder / "flows.csv")
    assert again.table("flows")["is_incast"].tolist() == run.table("flows")["is_incast"].tolist()
    assert again.table("flows")["ideal_s"].tolist() == run.table("flows")["ideal_s"].tolist()
    table = (run.folder / "flows.csv").read_bytes()
    assert summary.finish(run.folder).complete and (run.folder / "flows.csv").read_bytes() == table
    charts = {chart.name for chart in pages.of_run(run).charts}
    assert charts > {"slowdown", "round-trips", "queue-lengths", "flow-goodput", "flow-rate", "flow-window"}


def test_queue_percentiles_count_every_packet(virtual):
    run = virtual(model="incast", size="1MiB", cc="none", pfc=True)
    queues, truth = run.table("queues"), run.table("truth")
    assert queues["packets"].sum() == truth["packets"].sum()
    every = np.sort(np.repeat(queues["queue_packets"], queues["packets"]))
    assert run.summary["queue_packets"]["p95"] == every[int(np.ceil(0.95 * len(every))) - 1]
    assert run.summary["queue_packets"]["max"] == np.nanmax(run.table("ports")["queue_max"])


@pytest.mark.parametrize("settings", [{}, {"recovery": "selective"}, {"transport": "uet"}])
def test_an_idle_path_has_one_round_trip(virtual, listing, settings):
    rtts = virtual(model=listing((0, "h1", "h8", 4096 * 100)), **settings).table("round_trips")
    assert rtts["rtt_s"] == pytest.approx(8e-6 + 4 * 8 * (4154 + 62) / 400e9, rel=0.005)
    assert rtts["packets"].sum() in (25, 26)


def test_fine_samples_change_nothing_and_agree_with_the_port(virtual):
    job = {"model": "incast", "size": "1MiB"}
    plain, sampled = virtual(**job), virtual(**job, sample=["leaf1-h1:1us@10us..60us", "spine1:20us"])
    for name in "ports.csv", "flows.csv":
        assert (plain.folder / name).read_bytes() == (sampled.folder / name).read_bytes()
    rows = sampled.table("samples")
    own = {name: column[rows["peer"] == "h1"] for name, column in rows.items()}
    assert own["real_time_s"] == pytest.approx(np.arange(10, 61) * 1e-6)
    assert np.diff(own["tx_bytes"]).mean() == pytest.approx(50_000, rel=0.01)
    assert (own["queue_bytes"] == 4154 * own["queue_packets"]).all() and own["queue_packets"].max() > 400
    assert set(rows["switch"]) == {"leaf1", "spine1"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sample": "leaf1:1ns"}, "the limit is 1,000,000"),
        ({"sample": "leaf1-h8"}, "no link between"),
        ({"sample": "leaf1@2ms..1ms"}, "ends before it starts"),
        ({"checkpoint": "sync"}, "nothing to store"),
        ({"fault": "fail:h1"}, "holds no rank"),
        ({"dp": 9}, "more than the 8 hosts"),
    ],
)
def test_what_flows_cannot_do_is_refused(virtual, settings, message):
    with pytest.raises(InputError, match=message):
        virtual(**SHORT, **settings)
