"""Whole runs on the virtual clock."""

import itertools
import shutil
import subprocess

import numpy as np
import pytest
from scapy.contrib.roce import BTH
from scapy.utils import rdpcap

import testbed
from testbed import report
from testbed.analysis.summary import finish
from testbed.base import locations
from testbed.base.errors import RunError
from testbed.runfolder.run import Run

EXAMPLES = locations.bundled("examples")
INCAST = {"model": "incast", "size": "16MiB", "scale": 1}
IDEAL_INCAST_S = 7 * 16 * 2**20 * 8 / 400e9
SMALL = {"model": "allreduce", "size": "4MiB", "scale": 1}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs without the report, which has tests of its own."""
    folder, numbers = tmp_path_factory.mktemp("virtual"), itertools.count()

    def run(*experiment, **settings):
        run.folder = folder / str(next(numbers))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(report, "write", lambda *given: None)
            return testbed.run(*experiment, out=run.folder, clock="virtual", **settings)

    return run


@pytest.fixture(scope="module")
def incast(run):
    return {cc: run(**INCAST, cc=cc) for cc in ("none", "dcqcn", "hpcc")}


def victim(result, column):
    ports = result.table("ports")
    return ports[column][ports["peer"] == "h1"]


def delivers_all(result):
    counts = result.summary["bytes"]
    return result.verdict == "faithful" and counts["planned"] == counts["delivered"] > 0


def test_congestion_control_drops_less_than_none(incast):
    drops = {cc: result.summary["drops"]["queue"] for cc, result in incast.items()}
    assert drops["hpcc"] == 0
    assert drops["dcqcn"] < drops["none"] / 100
    assert all(delivers_all(result) for result in incast.values())


def test_hpcc_is_near_the_ideal_time_with_a_shorter_queue_than_dcqcn(incast):
    assert IDEAL_INCAST_S < incast["hpcc"].iteration_s < 1.1 * IDEAL_INCAST_S
    assert victim(incast["hpcc"], "queue_mean").mean() < victim(incast["dcqcn"], "queue_mean").mean() / 2
    assert victim(incast["hpcc"], "queue_max").max() < victim(incast["dcqcn"], "queue_max").max()


@pytest.mark.parametrize("cc", ["dcqcn", "hpcc"])
def test_long_flows_share_fairly(incast, cc):
    rates = incast[cc].table("flows")["goodput_bps"]
    assert rates.sum() ** 2 / (7 * (rates**2).sum()) > 0.99


def test_in_band_records_show_the_congested_port(incast):
    records = incast["hpcc"].table("in_band")
    worst = np.argmax(records["queue_packets"])
    assert (records["switch"][worst], records["port"][worst]) == ("leaf1", 1)
    assert records["hop_latency_s"].max() == pytest.approx(records["queue_packets"].max() * 84e-9, rel=0.15)


def test_the_main_job_takes_its_predicted_time(run):
    result = run(model="llama70b", scale=5000)
    assert delivers_all(result)
    assert result.iteration_s == pytest.approx(result.summary["predicted_iteration_s"], rel=0.02)


def test_a_seed_gives_the_same_bytes(run):
    settings = {**SMALL, "p4": "spray", "recovery": "selective", "fault": ["loss:leaf1-spine1:1%"]}
    first, second, other = (run(**settings, seed=seed, pcap=["leaf1-spine1"]) for seed in (5, 5, 6))
    for path in [*first.folder.rglob("*.csv"), *first.folder.rglob("*.pcap")]:
        assert path.read_bytes() == (second.folder / path.relative_to(first.folder)).read_bytes()
    assert {**first.summary, "wall_s": 0} == {**second.summary, "wall_s": 0}
    assert first.iteration_s != other.iteration_s


def test_the_folder_alone_gives_what_the_run_summed_up_from_memory(tmp_path):
    done = testbed.run(clock="virtual", model="incast", size="4MiB", pfc=True, slowdown=3, out=tmp_path)
    assert done.summary["pauses"] and done.table("ports")["queue_mean"].any()
    before = {path: path.read_bytes() for path in tmp_path.glob("*.*")}
    finish(tmp_path, done.summary["wall_s"])
    report.write(tmp_path)
    assert [path.name for path, content in before.items() if path.read_bytes() != content] == []


def test_a_slowdown_changes_no_real_time(run):
    plain, slow = (run(**{**INCAST, "size": "1MiB"}, cc="hpcc", slowdown=r) for r in (1, 10_000))
    assert slow.iteration_s == pytest.approx(plain.iteration_s, rel=0.03)


def test_spraying_beats_ecmp_collisions_and_reports_the_reordering(run):
    settings = {"model": "permutation", "size": "16MiB", "scale": 1, "recovery": "selective"}
    ecmp, spray = run(**settings), run(**settings, p4="spray")
    assert ecmp.summary["predicted_iteration_s"] > 1.9 * 16 * 2**20 * 8 / 400e9, "no flows collide"
    assert spray.iteration_s < 0.65 * ecmp.iteration_s
    assert (spray.summary["retransmits"], ecmp.summary["reordered"]) == (0, 0)
    assert spray.summary["reordered"] > 1000


@pytest.mark.parametrize("recovery", ["go-back-n", "selective"])
def test_loss_costs_time_and_is_the_faults_own(run, recovery):
    clean, lossy = run(**SMALL), run(**SMALL, recovery=recovery, fault=["loss:h1-leaf1:1%"])
    assert delivers_all(lossy)
    assert lossy.iteration_s > clean.iteration_s
    drops = lossy.summary["drops"]
    assert lossy.summary["retransmits"] > 0 < drops["fault"] == sum(drops.values())


def test_routes_are_repaired_round_a_switch_that_is_down(run):
    result = run(**SMALL, fault=["down:spine1@20%"])
    assert delivers_all(result)
    assert result.summary["drops"]["fault"] > 0


def test_a_partition_ends_the_run_and_keeps_what_there_is(run):
    with pytest.raises(testbed.RunError, match=r"(?s)stuck.*rank \d.*all_reduce.*partitioned"):
        run(**SMALL, fault=["down:leaf2@50%"])
    result = testbed.load(run.folder)
    assert not result.complete
    assert 0 < result.summary["bytes"]["delivered"] < result.summary["bytes"]["planned"]


@pytest.mark.parametrize(
    ("body", "message"), [("self.rate_bps = 0", "never raised it"), ("ack.delay", "cc.py:4: AttributeError")]
)
def test_a_failing_class_ends_the_run(run, tmp_path, body, message):
    source = f"import testbed\nclass Mine(testbed.CongestionControl):\n  def on_ack(self, ack):\n    {body}\n"
    (tmp_path / "cc.py").write_text(source)
    with pytest.raises(testbed.RunError, match=message):
        run(**SMALL, cc=tmp_path / "cc.py")
    assert message in testbed.load(run.folder).summary["error"]


def test_the_delay_example_fills_the_link_with_a_short_queue(run):
    result = run(**INCAST, cc=EXAMPLES / "delay_cc.py")
    assert result.iteration_s < 1.05 * IDEAL_INCAST_S
    assert np.median(victim(result, "queue_max")) < 100


def test_the_in_band_example_holds_its_queue_and_its_fields_are_saved(run):
    result = run(EXAMPLES / "max_queue.yaml")
    assert result.iteration_s < 1.05 * IDEAL_INCAST_S
    assert np.median(victim(result, "queue_max")) < 50
    samples = result.table("telemetry")
    assert set(samples["value"][samples["field"] == "hops"]) == {1, 3}


@pytest.fixture(scope="module", params=["dcqcn", "hpcc"])
def capture(run, request):
    result = run(**{**INCAST, "size": "600KiB"}, cc=request.param, pcap=["h1-leaf1"], fault=["drop:h2-h1:5"])
    return next(result.folder.rglob("*.pcap"))


def test_scapy_dissects_a_capture(capture):
    assert {packet[BTH].opcode for packet in rdpcap(str(capture))} == {0, 1, 2, 0x11, 0x81}


@pytest.mark.skipif(not shutil.which("tshark"), reason="needs tshark")
def test_tshark_dissects_a_capture(capture):
    fields = "-T", "fields", "-e", "infiniband.bth.opcode", "-e", "_ws.malformed"
    command = "tshark", "-n", "-r", capture, *fields
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert {line.strip() for line in lines} == {"0", "1", "2", "17", "129"}


def test_a_run_that_its_controller_ends_keeps_its_totals(virtual, tmp_path):
    (tmp_path / "c.py").write_text("def setup(t, s): pass\ndef on_poll(time_s, s): assert time_s < 3e-4\n")
    with pytest.raises(RunError, match="AssertionError"):
        virtual(model="incast", size="4MiB", controller="c.py", out="ended")
    run = Run(tmp_path / "ended")
    assert run.summary["ecn_marks"] == run.table("links")["ecn_marks"].sum() > 0
    assert run.summary["packet_hops"] > 1000
