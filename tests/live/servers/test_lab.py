"""Whole runs on servers, through a real sshd in each of four namespaces, whose clocks are seconds apart."""

import signal
import sys
import time

import pytest

import testbed
from tests.live.servers import rig
from tests.live.test_jobs import DELAY_CC, assert_all_delivered, final_ports

pytestmark = [pytest.mark.live, pytest.mark.skipif(not rig.is_possible(), reason="needs root, and sshd")]

SLOWDOWN = 20_000
PINNED = "--slowdown", SLOWDOWN
WITHOUT_A_REPORT = (
    "import sys; from testbed import report; report.write = lambda *given: None; "
    "from testbed.cli.main import main; sys.exit(main(sys.argv[1:]))"
)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with rig.lab(tmp_path_factory.mktemp("lab"), "embedded", SLOWDOWN) as made:
        yield made


@pytest.fixture
def start(lab, tmp_path):
    def start(*flags, topo="lab.yaml"):
        usual = *lab.flags(tmp_path / "run", topo), "--model", "gpt2", "--compiler", "embedded"
        return lab.start(sys.executable, "-c", WITHOUT_A_REPORT, "run", *usual, *flags)

    yield start
    assert not lab.left_over()


def finish(process, *codes):
    output = process.communicate(timeout=60)[0]
    assert process.returncode in codes, output
    return output


def assert_whole_and_agreed(run):
    assert_all_delivered(run)
    ports, seen = final_ports(run), run.summary["measurements"]
    assert ports["rx_packets"].sum() == seen["host_tx_packets"] > run.summary["bytes"]["planned"] / 4096
    assert ports["tx_packets"].sum() == seen["host_rx_packets"]
    assert 0.9 < run.iteration_s / run.summary["predicted_iteration_s"] < 2
    assert seen["clock_offset_s"] == pytest.approx(max(rig.CLOCK_OFFSETS_S), abs=0.1)
    assert 0 < seen["clock_error_s"] < 0.1 and 0 < seen["coordination_latency_s"] < 0.1
    assert run.table("steps")["start_s"].min() >= 0


def test_tcp_finds_the_paths_rate_and_roce_then_only_reads_the_switch(start, lab, tmp_path):
    said = finish(start("--write-switches", "--transport", "tcp", "--budget", "1s"), 0, 3)
    run = testbed.load(tmp_path / "run")
    assert_whole_and_agreed(run)
    assert "only between 10.9.0.1, 10.9.0.2, 10.9.0.3, 10.9.0.4." in said
    assert SLOWDOWN <= run.summary["scale"]["slowdown"] < 10 * SLOWDOWN

    # Written, that program would leave no counters; and it has no `rx`.
    others = "--p4", rig.ROOT / "tests/live/data/padded.json", "--telemetry", "rx", "--cc", DELAY_CC
    finish(start(*others, *PINNED, "--budget", "1s", "--out", tmp_path / "second"), 0, 3)
    run = testbed.load(tmp_path / "second")
    assert_whole_and_agreed(run)
    telemetry = run.table("telemetry")
    first_port = telemetry["value"][(telemetry["key"] == "1") & (telemetry["field"] == "packets")]
    assert first_port[-1] == final_ports(run)["rx_packets"][0]


@pytest.mark.parametrize(("victim", "transport"), [("agent", "roce"), ("launcher", "tcp")])
def test_a_killed_process_ends_the_run_with_its_hosts_name(start, lab, tmp_path, victim, transport):
    process = start("--write-switches", *PINNED, "--budget", "20s", "--transport", transport)
    rig.wait_for_steps(process, tmp_path / "run", lines=1)
    lab.call("kill", f"-{signal.SIGKILL:d}", getattr(lab, victim)("node3"))
    killed_s = time.monotonic()
    assert "the agent of h3 died" in finish(process, 1)
    assert time.monotonic() - killed_s < 15
    run = testbed.load(tmp_path / "run")
    assert not run.complete and len(run.table("steps")["step"]) and len(run.table("ports")["port"])


def test_an_unreachable_host_is_named_with_what_ssh_said(start, lab, tmp_path):
    lab.call("ip", "link", "set", "login2", "down")
    try:
        said = finish(start(), 1)
    finally:
        lab.call("ip", "link", "set", "login2", "up")
    assert "the agent of h2 did not start" in said and "Network is unreachable" in said
    assert "h2" in testbed.load(tmp_path / "run").summary["error"]


def test_another_version_is_named(start, lab):
    assert 'h4 is version "0.1.0"' in finish(start("--launcher", lab.other_version("node4")), 1)


def test_frames_are_refused_before_the_start_where_there_is_no_packet_socket(start, lab, tmp_path):
    launcher = lab.launcher_with("weak.sh", "[ $1 = node2 ] && wrapper='setpriv --bounding-set=-all'")
    assert "h2 may not open a packet socket" in finish(start("--launcher", launcher), 2)
    assert not (tmp_path / "run").exists()
