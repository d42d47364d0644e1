"""Whole runs under PFC and UET, and the examples that build on them."""

import statistics

import pytest

from testbed.base import locations
from testbed.base.errors import InputError, RunError
from tests.engine.test_pools import RING, STAR

EXAMPLES = locations.bundled("examples")
INCAST = {"model": "incast", "size": "4MiB"}


def fabric(tmp_path, text):
    (tmp_path / "fabric.yaml").write_text(f"format: 1\n{text}")
    return tmp_path / "fabric.yaml"


@pytest.mark.parametrize(("cc", "time_us", "trims"), [("nscc", 604, 611), ("credits", 603, 412)])
def test_an_incast_is_as_in_htsim(virtual, tmp_path, cc, time_us, trims):
    """Its figures are from htsim_uec at commit 40ccb05. benchmarks/htsim.py has more scenarios."""
    topo = fabric(tmp_path, "generator: fattree\nk: 8\nbuffer: 628160B")
    run = virtual(**INCAST, topo=topo, dp=8, transport="uet", cc=cc, paths="spray")
    assert run.iteration_s == pytest.approx(time_us * 1e-6, rel=0.03)
    assert run.summary["trims"] == pytest.approx(trims, rel=0.2)
    assert run.summary["trims"] == run.summary["retransmits"] == run.table("links")["trims"].sum()
    assert (run.verdict, sum(run.summary["drops"].values())) == ("faithful", 0)


def test_pauses_are_counted_at_the_link_that_they_held(virtual, tmp_path):
    run = virtual(**INCAST, topo=fabric(tmp_path, STAR.format(3)), pfc=True, cc="none")
    links = run.table("links")
    paused_s = dict(zip(links["node"], links["paused_s"], strict=True))
    assert paused_s["h1"] == paused_s["leaf1"] == 0
    assert 0.3 < paused_s["h2"] / run.iteration_s < 0.5
    assert run.summary["pauses"] == links["pauses"].sum() > 0


def test_a_deadlock_ends_the_run_with_its_cycle(virtual, tmp_path):
    (tmp_path / "hosts.txt").write_text("h1\nh3\nh5\nh2\nh4\n")
    with pytest.raises(RunError, match=r"PFC deadlock: (s\d) → (s\d → ){4}\1\."):
        virtual(topo=fabric(tmp_path, RING), model="allreduce", placement="hosts.txt", pfc=True, cc="none")


def test_dcqcn_beats_no_control_in_a_large_incast(virtual, tmp_path):
    topo = fabric(tmp_path, STAR.format(129) + "rate: 100Gbit/s")
    dcqcn, none = (virtual(topo=topo, model="incast", size="2MiB", cc=cc) for cc in ("dcqcn", "none"))
    assert dcqcn.iteration_s < min(none.iteration_s, 1.6 * dcqcn.summary["predicted_iteration_s"])


def test_marking_follows_the_links_rate_and_not_a_deep_buffer(virtual, tmp_path):
    run = virtual(topo=fabric(tmp_path, STAR.format(21) + "rate: 40Gbit/s\nbuffer: 12MB"), **INCAST)
    assert run.summary["ecn_marks"] > 0 == run.summary["drops"]["queue"]
    assert statistics.median(run.table("ports")["queue_mean"][::21]) * 4154 < 100e3


def test_reps_finishes_round_a_dead_link_that_is_never_repaired(virtual):
    job = {"model": "permutation", "size": "32MiB", "transport": "uet"}
    run = virtual(**job, fault="down:leaf1-spine1@100us", repair=False)
    assert run.iteration_s < 3 * run.summary["predicted_iteration_s"]


def test_a_fault_finds_its_flows_packet_on_any_path(virtual):
    run = virtual(model="incast", dp=3, size="1MiB", transport="uet", fault="drop:h3-h1:200")
    assert (run.summary["drops"]["fault"], run.summary["retransmits"]) == (1, 1)


@pytest.mark.parametrize("transport", ["roce", "uet"])
def test_feedback_from_the_switch_keeps_the_queue_short(virtual, transport):
    run = virtual(EXAMPLES / "switch_feedback.yaml", transport=transport)
    assert run.iteration_s < 1.05 * run.summary["predicted_iteration_s"]
    assert (run.verdict, run.summary["ecn_marks"], run.summary["retransmits"]) == ("faithful", 0, 0)
    assert run.table("flows")["congestion_signals"].min() > 0


def test_the_shorter_queue_beats_a_random_one_past_a_slow_link(virtual):
    least, random = (
        virtual(EXAMPLES / "least_queue.yaml", fault="rate:leaf2-spine1:25%", model="incast", dp=3, **p4)
        for p4 in ({}, {"p4": "spray"})
    )
    assert least.iteration_s < random.iteration_s


def test_the_receiver_driven_example_fills_the_link_and_serves_flows_in_turn(virtual):
    run = virtual(**INCAST, transport="uet", cc=EXAMPLES / "receiver_driven.py")
    assert run.iteration_s < 1.03 * run.summary["predicted_iteration_s"]
    assert run.table("flows")["end_s"].min() < 0.3 * run.iteration_s


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"pfc": True, "switch": "bmv2", "clock": "wall"}, "BMv2 cannot pause a port, which --pfc needs"),
        ({"pfc": True, "transport": "tcp", "clock": "wall"}, "not for TCP"),
        ({"cc": "nscc"}, "needs --transport uet"),
        ({"cc": "hpcc", "transport": "uet"}, "needs --transport roce"),
        ({"paths": "spray"}, "needs --transport uet"),
        ({"transport": "uet", "recovery": "go-back-n"}, "always selective"),
        ({"transport": "uet", "cc_param": "path_count=48"}, "not a power of two"),
        ({"mtu": 1500}, "Use 256, 512, 1024, 2048 or 4096"),
    ],
)
def test_what_cannot_run_is_refused_by_name(virtual, settings, message):
    with pytest.raises(InputError, match=message):
        virtual(**INCAST, **settings)


def test_with_no_drop_only_what_was_trimmed_is_sent_again(virtual, tmp_path):
    topo = fabric(
        tmp_path, "generator: leafspine\nleaves: 4\nspines: 2\nhosts_per_leaf: 2\nshared_buffer: 64KiB"
    )
    summary = virtual(**INCAST, topo=topo, transport="uet").summary
    assert summary["retransmits"] == summary["trims"] > 1000


AUDIT = """
from testbed import CongestionControl

class Audit(CongestionControl):
    def on_start(self):
        self.sent_s, self.window_bytes = {}, self.line_rate_bps * self.base_rtt_s / 8
        self.header["tag"] = 7

    def on_send(self, packet):
        self.sent_s[packet.sequence] = self.now_s

    def on_ack(self, ack):
        if ack.trimmed:
            assert abs(self.now_s - self.sent_s[ack.sequence] - ack.rtt_s) < 1e-9
            assert ack.header == ({"tag": 7} if %s else {})
"""


@pytest.mark.parametrize("settings", [{"transport": "uet"}, {"recovery": "selective"}, {}])
def test_a_trimmed_packet_has_its_round_trip_and_what_is_left_of_its_header(virtual, tmp_path, settings):
    (tmp_path / "audit.py").write_text(AUDIT % ("transport" not in settings))
    run = virtual(model="incast", size="1MiB", p4="uet", cc="audit.py", header="tag:8", **settings)
    assert run.summary["trims"] > 100


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def on_timer(self): self.waiting[0].grant(1)", 'nothing sets "timer_s"'),
        ("def on_start(self): self.rate_bps = 1e9", "That is the CongestionControl's"),
        ("def on_data(self, flow, packet): pass", 'A Receiver has "on_packet"'),
    ],
)
def test_a_receiver_that_could_not_work_is_refused(virtual, tmp_path, body, message):
    (tmp_path / "mine.py").write_text(f"import testbed\nclass Mine(testbed.Receiver):\n    {body}\n")
    with pytest.raises(InputError, match=message):
        virtual(**INCAST, transport="uet", cc="mine.py")


def test_an_idle_slow_host_changes_no_threshold(virtual, tmp_path):
    plain = "generator: leafspine\nleaves: 4\nspines: 2\nhosts_per_leaf: 2\n"
    slow = plain + "hosts:\n  h9:\nlinks:\n  - {between: h9 - leaf4, rate: 25Gbit/s}\n"
    runs = [
        virtual(**INCAST, dp=4, pfc=True, cc="none", topo=fabric(tmp_path, text)) for text in (plain, slow)
    ]
    assert runs[0].summary["pauses"] == runs[1].summary["pauses"] > 0
