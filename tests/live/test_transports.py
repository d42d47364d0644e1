"""UET and PFC on the wall clock."""

import pytest

import testbed
from testbed import report
from tests.engine.test_pools import RING
from tests.experiment.test_transports import EXAMPLES, fabric
from tests.live.test_jobs import assert_all_delivered

pytestmark = pytest.mark.live

SMALL = "generator: leafspine\nleaves: 2\nspines: 2\nhosts_per_leaf: 2\nrate: 100Gbit/s\nbuffer: 120kB"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "write", lambda *given: None)
    usual = {
        "topo": fabric(tmp_path, SMALL),
        "model": "incast",
        "size": "1MiB",
        "scale": 1,
        "slowdown": 10_000,
    }
    return lambda *file, **settings: testbed.run(
        *file, out=tmp_path / "run", clock="wall", **{**usual, **settings}
    )


@pytest.mark.parametrize("cc", ["nscc", "credits"])
def test_uet_trims_in_place_of_dropping_and_agrees_with_virtual_time(run, switch, cc):
    done = run(switch=switch, transport="uet", cc=cc, twin=True)
    assert_all_delivered(done)
    assert done.summary["trims"] == done.table("links")["trims"].sum() > 0 == done.summary["drops"]["queue"]
    assert 0.9 < done.iteration_s / done.twin.iteration_s < 1.5


@pytest.mark.parametrize("example", ["switch_feedback", "least_queue"])
def test_the_examples_run_on_either_switch(run, switch, example):
    done = run(EXAMPLES / f"{example}.yaml", switch=switch)
    assert_all_delivered(done)
    links = done.table("links")
    if example == "least_queue":
        assert links["tx_bytes"][links["node"] == "leaf2"][2:].min() > 500_000
    else:
        assert done.table("flows")["congestion_signals"].sum() > 0 == done.summary["ecn_marks"]


def test_hosts_obey_pauses_and_auto_takes_the_embedded_switch(run):
    done = run(pfc=True, cc="none")
    assert_all_delivered(done)
    assert done.summary["switch"] == "embedded" and "BMv2 cannot pause" in " ".join(done.summary["notes"])
    assert sum(done.summary["drops"].values()) == done.summary["retransmits"] == 0
    links = done.table("links")
    assert links["paused_s"][links["node"] == "h2"] > 0.1 * done.iteration_s
    assert links["queue_max"][links["peer"] == "h1"] < 200


def test_a_deadlock_is_named(run, tmp_path):
    (tmp_path / "hosts.txt").write_text("h1\nh3\nh5\nh2\nh4\n")
    topo = fabric(tmp_path, f"rate: 100Gbit/s\nbuffer: 120kB\n{RING}")
    with pytest.raises(testbed.RunError, match="PFC deadlock"):
        run(topo=topo, model="allreduce", size="8MiB", placement=tmp_path / "hosts.txt", pfc=True, cc="none")
