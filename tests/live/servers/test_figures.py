"""The protocol, the clocks and the verdict's checks, on figures that are made by hand."""

import math
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from testbed import topology
from testbed.analysis import verdict
from testbed.experiment.prepare import prepare
from testbed.experiment.settings import Settings
from testbed.live.agent.messages import FinalReport
from testbed.live.fabric.linux import InterfaceCounts
from testbed.live.fabric.switches import Health
from testbed.live.servers import checks, protocol, survey
from testbed.live.servers.books import Books
from testbed.live.servers.clock import Clock
from testbed.p4runtime.client.ports import PortTotals
from testbed.scaling import Scale
from testbed.topology.graph import QueueLimit


def test_a_job_crosses_the_channel_unchanged():
    given = {"model": "gpt2", "checkpoint": "sync", "header": "depth:8=3", "cc_param": "timeout=1ms"}
    setup = prepare(Settings.of(**given, clock="virtual", scale=500), Path())
    fabric = replace(setup.topology, queue_limits=(QueueLimit("leaf1", 1, 0, math.inf, 5),))
    sent = protocol.Assign(
        setup.job, fabric, (1,), 1e9, setup.tuning(setup.links), {"/a.py": b"\xff\n"}, 1, 9.0
    )
    line = protocol.encode(sent)
    assert line.count(b"\n") == 1 and protocol.decode(line) == sent


@pytest.mark.parametrize("line", [b"Welcome\n", b"7\n", b'["eval",["1"]]\n', b'["Ping",["soon"]]\n'])
def test_other_lines_are_refused(line):
    with pytest.raises(protocol.ProtocolError):
        protocol.decode(line)


def clock_with(round_trip_s, drift_s=0.0):
    clock = Clock()
    clock.add(0.0, 7.4, 0.5)  # held up on the way there
    for second in range(1, 4):
        clock.add(second, second + 7 + round_trip_s / 2, second + round_trip_s)
    assert clock.start(10.0) == pytest.approx(17.0)
    for second in range(10, 70):
        clock.add(second, second + 7 + drift_s + round_trip_s / 2, second + round_trip_s)
    return clock


def test_a_clock_is_read_by_its_quickest_ping_and_its_drift_counts_as_error():
    assert clock_with(0.002, drift_s=-0.004).error_s == pytest.approx(0.005)


def test_clocks_and_latency_are_judged_beside_an_iteration():
    clocks = {"h1": clock_with(0.001, drift_s=0.02), "h2": clock_with(0.004)}
    assert not list(checks.timing(clocks, 0.0025, iteration_s=10))
    [drift] = checks.timing(clocks, 0.0025, iteration_s=1)
    assert drift.level == "degraded" and "clock of h1" in drift.reason
    drift, latency = checks.timing(clocks, 0.0025, iteration_s=0.1)
    assert (drift.level, latency.level) == ("invalid", "degraded") and "h2" in latency.reason


@pytest.mark.parametrize(
    ("measured_bps", "levels"), [(0.95e9, []), (0.8e9, ["degraded"]), (0.3e9, ["invalid"])]
)
def test_a_host_that_cannot_send_what_the_plan_asks_is_named(measured_bps, levels):
    paths = survey.Path("h1", "h2", 100e9, 1.02e9), survey.Path("h2", "h1", 100e9, measured_bps)
    findings = list(checks.rates(survey.Survey({}, Scale(1, 100), paths)))
    assert [finding.level for finding in findings] == levels
    assert all(finding.reason.startswith("h2 could send only") for finding in findings)


def test_a_lab_with_faster_ports_than_the_runs_links_is_not_faithful_and_its_slow_path_is_named():
    paths = survey.Path("h1", "h2", 100e9, 3e9), survey.Path("h2", "h1", 100e9, 1.05e9)
    [finding] = checks.rates(survey.Survey({}, Scale(1, 100), paths))
    assert finding.level == "degraded" and "too soon. h2 to h1 gave only 1.05 Gbit/s" in finding.reason


def test_a_port_that_was_not_slowed_down_with_the_servers_is_named():
    carried = SimpleNamespace(overrun=[SimpleNamespace(node="s1", number=3)])
    [finding] = verdict.check_rates(carried, "outside")
    assert "Port 3 of s1" in finding.reason and "limit the ports" in finding.advice


def test_an_agent_that_fell_behind_is_named():
    reports = {
        "h1": FinalReport([], [], 0.0, Health()),
        "h2": FinalReport([], [], 1.0, Health(3, late_s=0.1)),
    }
    findings = list(checks.senders(reports, packet_s=1e-4, run_s=10))
    assert len(findings) == 3 and all("h2" in finding.reason for finding in findings)


def test_crossed_cables_show_in_the_books_and_a_black_boxs_losses_are_its_queues():
    fabric = topology.load(str(Path(__file__).parents[1] / "data" / "star.yaml"))
    hosts = {"h1": InterfaceCounts(100, 0, 1000, 0), "h2": InterfaceCounts(960, 0, 100, 0)}
    ports = PortTotals(1003, 0, 100, *[0] * 6), PortTotals(100, 0, 960, 0, 40, *[0] * 4)
    books = Books(fabric, hosts, {("s1", 1): ports[0], ("s1", 2): ports[1]})
    assert not list(books.findings()) and books.drops(55).queue == 40
    [finding] = Books(fabric, hosts, {("s1", 2): ports[0], ("s1", 1): ports[1]}).findings()
    assert "the server counted" in finding.reason
    assert Books(fabric, hosts, {}).drops(55).queue == 40 and Books(fabric, hosts, {}).drops(0).queue == 0
