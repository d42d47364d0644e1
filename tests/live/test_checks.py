import pytest

from testbed import topology
from testbed.live import checks
from testbed.live.fabric.cpu import CpuWindow
from testbed.p4.loading import load_programs
from testbed.p4.options import ProgramOptions
from testbed.p4runtime.client.ports import PortTotals
from testbed.runfolder.records import WriteRecord

IDLE = CpuWindow(
    busy_share=0.4, own_cores=0.7, other_cores=0.1, waiting_cores=0.5, wait_s=1e-4, busiest_thread=0.2
)


def levels(findings):
    return [finding.level for finding in findings]


def drained(packets_each_second, empties_each_second=0):
    """A port of 1,000 packets a second, polled each second and then left idle."""
    check = checks.RateCheck({("s1", 1): 8e6}, frame_bytes=1000)
    for second in range(7):
        sent, empties = packets_each_second * min(second, 5), empties_each_second * second
        check.add(second, {("s1", 1): PortTotals(0, 0, sent, sent * 1000, 0, 0, 0, sent, empties)})
    return check


@pytest.mark.parametrize(
    ("rate", "expected"), [(960, []), (1040, []), (940, ["degraded"]), (1060, ["degraded"])]
)
def test_a_backlogged_port_must_drain_within_five_percent_of_its_rate(rate, expected):
    assert levels(drained(rate).findings()) == expected
    assert drained(rate).measurements() == {"worst_drain_share": pytest.approx(rate / 1000)}


def test_a_port_whose_queue_ran_empty_is_not_timed():
    assert drained(500, empties_each_second=1).measurements() == {}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, []),
        ({"busy_share": 1.0, "wait_s": 0.001}, ["invalid"]),
        ({"wait_s": 0.005}, ["invalid"]),
        ({"busy_share": 0.8, "own_cores": 1.5}, []),
        ({"busy_share": 0.8, "other_cores": 0.9}, ["degraded"]),
        ({"busiest_thread": 0.99}, ["invalid"]),
        ({"busy_share": 1.0}, ["degraded"]),
        ({"busy_share": 1.0, "waiting_cores": 0.01}, []),
    ],
)
def test_the_cpu_is_judged_while_traffic_moves(changes, expected):
    check = checks.CpuCheck(packet_s=0.002)
    check.add(IDLE, packets=1000)
    check.add(IDLE._replace(**changes), packets=1000)
    check.add(IDLE._replace(busy_share=1.0), packets=0)
    assert levels(check.findings()) == expected


@pytest.mark.parametrize(("late_s", "expected"), [(0.5, []), (2.0, ["degraded"]), (10.0, ["invalid"])])
def test_an_agents_lateness_is_weighed_against_the_run(late_s, expected):
    findings = list(checks.lateness({"h1": 0.0, "h2": late_s}, run_s=40.0))
    assert levels(findings) == expected
    assert all("h2" in finding.reason and "--slowdown" in finding.advice for finding in findings)


def test_an_outside_write_to_the_port_counters_voids_the_figures():
    programs = load_programs(ProgramOptions(), topology.load("leafspine"))
    ours = programs.distinct[0].info.counters.by_name["testbed.tx"].preamble.id
    for change, count in (f"counter_entry {{ counter_id: {ours} }}", 1), ("VERIFY_AND_COMMIT", 1), ("x", 0):
        assert len(checks.outside_writes([WriteRecord(0, "leaf1", "Write", "OK", change)], programs)) == count
