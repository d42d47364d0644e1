"""Whole jobs on the wall clock. A busy machine may cost them their verdict, and never a byte or a count."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from scapy.layers.inet import IP
from scapy.utils import rdpcap

import testbed
from testbed import report
from testbed.base import locations

pytestmark = pytest.mark.live

DATA = Path(__file__).parent / "data"
LINE = {"topo": DATA / "line.yaml", "model": "allreduce", "size": "1MB", "scale": 1, "slowdown": 20_000}
DELAY_CC = locations.bundled("examples") / "delay_cc.py"
PADDED = {**LINE, "p4": DATA / "padded.p4"}


@pytest.fixture
def run(switch, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "write", lambda *given: None)
    return lambda **settings: testbed.run(out=tmp_path / "run", switch=switch, **settings)


def final_ports(run):
    ports = run.table("ports")
    last = ports["time_s"] == ports["time_s"].max()
    return {name: column[last] for name, column in ports.items()}


def assert_all_delivered(run):
    assert run.summary["bytes"]["delivered"] == run.summary["bytes"]["planned"] > 0
    assert run.summary["drops"]["emulator"] == 0


@pytest.mark.parametrize("transport", ["roce", "tcp"])
def test_the_main_job_delivers_every_byte_and_switches_and_hosts_agree(run, transport):
    # One run lets the machine's measurement pick the scale.
    done = run(
        model="llama70b", transport=transport, budget="3s", slowdown=None if transport == "roce" else 80_000
    )
    assert_all_delivered(done)
    assert 0.9 < done.iteration_s / done.summary["predicted_iteration_s"] < 2
    ports, hosts = final_ports(done), done.summary["measurements"]
    at_hosts = np.char.startswith(ports["peer"].astype(str), "h")
    assert ports["rx_packets"][at_hosts].sum() == hosts["host_tx_packets"]
    assert ports["tx_packets"][at_hosts].sum() == hosts["host_rx_packets"]
    assert ports["tx_packets"].sum() == done.summary["packet_hops"]
    assert all(ports["tx_packets"][ports["switch"] == spine].sum() > 0 for spine in ("spine1", "spine2"))


def test_a_program_that_adds_bytes_and_has_no_counters_carries_a_job(run):
    done = run(**PADDED, telemetry="seen")
    assert_all_delivered(done)
    assert done.summary["port_source"] == "interfaces"
    ports, telemetry = final_ports(done), done.table("telemetry")
    into, onwards = (ports["switch"] == "s1") & (ports["peer"] == "h1"), ports["peer"] == "s2"
    onwards &= ports["switch"] == "s1"
    assert ports["tx_bytes"][onwards] == ports["rx_bytes"][into] + 32 * ports["rx_packets"][into]
    assert (
        telemetry["value"][telemetry["node"] == "s2"][-1]
        >= ports["rx_packets"][ports["switch"] == "s2"].sum()
    )


@pytest.mark.parametrize("transport", ["roce", "tcp"])
def test_faults_own_their_drops_and_the_job_recovers(run, transport):
    faults = ["loss:s1-s2:1%", "drop:h1-h2:3", "mark:h2-h1:4", "slow:h2:2", "rate:h1-s1:50%@50%"]
    done = run(**{**LINE, "size": "2MB", "channels": 1}, transport=transport, fault=faults, pcap="s3-s2")
    assert_all_delivered(done)
    drops, hosts = done.summary["drops"], done.summary["measurements"]
    assert drops["fault"] == sum(fault["drops"] for fault in done.summary["faults"]) > 1
    assert drops["fault"] + drops["queue"] == hosts["host_tx_packets"] - hosts["host_rx_packets"]
    assert done.summary["retransmits"] > 0
    assert done.iteration_s > done.summary["predicted_iteration_s"]

    frames, ports = rdpcap(str(done.folder / "pcap" / "s2-s3.pcap")), final_ports(done)
    link = (ports["switch"] == "s2") & (ports["peer"] == "s3")
    late = len(frames) - (ports["rx_packets"][link] + ports["tx_packets"][link])
    assert 0 <= late <= 8 * (transport == "tcp")  # connections may close after the last poll
    from_h2 = [
        frame[IP] for frame in frames if frame[IP].src == done.topology.host["h2"].ip and len(frame) > 200
    ]
    assert [packet.tos & 3 for packet in from_h2[:5]] == [2, 2, 2, 3, 2]

    # On one clock, the three switches have seen much the same of h2's data at each poll.
    series = done.table("ports")
    towards_h1 = [
        series["tx_packets"][(series["switch"] == a) & (series["peer"] == b)]
        for a, b in (("s3", "s2"), ("s1", "h1"))
    ]
    assert np.median(np.abs(towards_h1[0] - towards_h1[1])) < towards_h1[0][-1] / 10


def test_after_a_failed_server_the_job_restores_and_repeats_its_work(run):
    job = {"model": "gpt2", "iterations": 2, "checkpoint": "sync", "checkpoint_every": 1, "budget": "1s"}
    done = run(topo=DATA / "line.yaml", slowdown=20_000, **job, fault="fail:h2@iteration 2")
    assert_all_delivered(done)
    assert (done.summary["restarts"], done.summary["iterations_finished"]) == (1, 2)
    assert done.summary["bytes"]["repeated"] > 0


@pytest.mark.bmv2
def test_an_older_bmv2_is_asked_which_queue_holds_acknowledgements(tmp_path, monkeypatch):
    older = tmp_path / "simple_switch_grpc"
    real = shutil.which(older.name)
    older.write_text(f'#!/bin/sh\n[ "$1" = --version ] && echo 1.15.0 || exec {real} "$@"\n')
    older.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    done = testbed.run(**LINE, switch="bmv2", out=tmp_path / "run")
    assert_all_delivered(done)
    assert (done.summary["versions"]["bmv2"], done.summary["drops"]["queue"]) == ("1.15.0", 0)


def test_a_run_needs_none_of_the_tools_that_mininet_usually_calls(run, tmp_path, monkeypatch):
    for name in "ifconfig", "ethtool", "ping", "mnexec", "route", "arp", "sysctl":
        (tmp_path / name).write_text(f"#!/bin/sh\ntouch {tmp_path / name}.called; exit 127\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    assert_all_delivered(run(**LINE))
    assert not list(tmp_path.glob("*.called"))


def test_a_program_that_drops_everything_names_a_pair_before_the_workload(run, tmp_path):
    entries = tmp_path / "drop.txt"
    entries.write_text("table_add ipv4_lpm drop 0.0.0.0/0 =>\n")
    with pytest.raises(testbed.RunError, match=r"h1 cannot reach h2 .* not started"):
        run(**PADDED, entries=entries)
    assert not testbed.load(tmp_path / "run").complete
    assert "ipv4_lpm: hdr.ipv4.dstAddr=0/0" in (tmp_path / "run" / "first_drop.txt").read_text()


@pytest.mark.bmv2
def test_past_the_headroom_the_message_blames_the_mtu(tmp_path):
    """Between embedded switches a link is memory, and has no MTU."""
    controller = tmp_path / "oversize.py"
    controller.write_text(
        "def setup(topology, switches):\n    switches['s1'].set_register('oversize', 0, 1)\n"
    )
    with pytest.raises(testbed.RunError, match="MTU"):
        testbed.run(**PADDED, controller=controller, switch="bmv2", out=tmp_path / "run")


def test_a_partition_ends_the_run_with_its_name_the_rank_and_the_collective(run, tmp_path):
    with pytest.raises(
        testbed.RunError, match=r"(?s)stuck.*rank \d on h\d.*all_reduce.*partitioned by down:s1-s2"
    ):
        run(**LINE, fault="down:s1-s2@50%")
    partial = testbed.load(tmp_path / "run").summary
    assert 0 < partial["bytes"]["delivered"] < partial["bytes"]["planned"]
    assert partial["drops"]["fault"] > 0 == partial["drops"]["emulator"]


def test_unscaled_links_are_refused_for_the_cpu(run, tmp_path):
    with pytest.raises(testbed.InputError, match="400 Gbit/s.*CPU"):
        run(**{**LINE, "slowdown": 1})
    assert not (tmp_path / "run").exists()


def test_a_choice_of_congestion_control_ends_with_the_figures_at_true_size(run, tmp_path, capfd):
    flags = {"topo": DATA / "star.yaml", "model": "incast", "size": "20MB", "cc": DELAY_CC}
    done, true = (
        run(**flags, scale=40, slowdown=20_000),
        testbed.run(**flags, clock="virtual", out=tmp_path / "true"),
    )
    assert_all_delivered(done)
    assert (done.twin.iteration_s, done.twin.summary["drops"]) == (true.iteration_s, true.summary["drops"])
    assert "127.0.0.1" not in capfd.readouterr().out


def test_a_wrong_checksum_is_named(run, without_checksum):
    with pytest.raises(testbed.RunError, match="for a wrong checksum"):
        run(**LINE, p4=without_checksum)


def test_a_hook_that_never_returns_is_named(run, tmp_path):
    source = (
        "import testbed\nclass Mine(testbed.CongestionControl):\n  def on_ack(self, ack):\n    while 1: pass"
    )
    (tmp_path / "cc.py").write_text(source)
    with pytest.raises(testbed.RunError, match="cc.py:4: still running"):
        run(**LINE, cc=tmp_path / "cc.py", hook_limit="1s")


@pytest.mark.parametrize("transport", ["roce", "tcp"])
def test_hosts_with_two_links_use_both_and_outlive_one(run, transport):
    flags = {**LINE, "topo": DATA / "dual.yaml", "channels": 12, "size": "2MB"}
    done = run(**flags, transport=transport, fault="down:h1-s1@40%")
    assert_all_delivered(done)
    ports = final_ports(done)
    assert ports["rx_bytes"][ports["peer"] == "h1"].min() > 50_000 and done.summary["drops"]["program"] == 0


def test_a_queues_rate_and_depth_are_the_commands(run, tmp_path):
    (tmp_path / "commands.txt").write_text("set_queue_rate 500000 1 0\nset_queue_depth 8 1 0")
    flags = {**LINE, "model": "incast", "size": 25 * 4096, "cc": "none", "slowdown": 10_000}
    done = run(**flags, entries=tmp_path / "commands.txt")
    assert_all_delivered(done)
    assert done.iteration_s * 10_000 >= 24 / 50 and done.summary["drops"]["queue"] > 0


def test_open_loop_flows_deliver_every_byte_and_get_their_slowdown_from_the_twin(run, tmp_path):
    (tmp_path / "flows.csv").write_text("0,h1,h2,200kB\n0,h1,h2,1000\n1e-5,h2,h1,50kB\n")
    done = run(topo=LINE["topo"], model=tmp_path / "flows.csv", scale=1, slowdown=20_000, twin=True)
    assert_all_delivered(done)
    assert done.table("flows")["delivered_bytes"].tolist() == [200_000, 1000, 50_000]
    assert done.summary["true_size"]["slowdown"]["all"]["count"] == 3
