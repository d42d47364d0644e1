"""Servers that are all this machine, on its loopback. That needs no privileges."""

import subprocess
import sys
import time

import pytest

import testbed
from testbed import report
from testbed.cli.main import main
from testbed.experiment.settings import Settings
from testbed.live.servers import protocol, session
from testbed.live.servers.team import LaunchedTeam
from testbed.topology.servers import Server
from tests.live.test_jobs import assert_all_delivered

pytestmark = pytest.mark.live

PAIR = "gpus_per_host: 1\nhosts: [h1, h2]\nswitches: [s1]\nlinks: [h1 - s1, h2 - s1]\n"
HERE = "sh -c 'echo Welcome; printf prompt; exec \"$1\"'"  # the login is $0


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "write", lambda *given: None)
    (tmp_path / "pair.yaml").write_text(PAIR)
    (python := tmp_path / "my $(python); 3").write_text(f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    python.chmod(0o755)
    servers = f"h1: {{login: a, ip: 127.21.0.1, python: '{python}'}}\nh2: {{login: b, ip: 127.21.0.2}}\n"
    (tmp_path / "servers.yaml").write_text(servers)
    files = {"topo": tmp_path / "pair.yaml", "servers": tmp_path / "servers.yaml", "out": tmp_path / "run"}
    usual = {"launcher": HERE, "model": "gpt2", "transport": "tcp", "slowdown": 10_000, "budget": "0.5s"}
    return lambda **settings: testbed.run(**{**files, **usual, **settings})


def test_a_black_box_has_the_hosts_figures_and_a_failed_server_restarts(run):
    done = run(iterations=2, fault="fail:h2@50%")
    assert_all_delivered(done)
    assert done.summary["restarts"] == 1 and done.summary["port_source"] == "hosts"
    assert done.verdict != "faithful" and "finish too soon" in "".join(done.summary["verdict"]["reasons"])
    assert done.table("links")["tx_bytes"].min() > done.summary["bytes"]["planned"] / 2
    assert done.iteration_s > 0.9 * done.summary["predicted_iteration_s"]  # nothing but the agents paces it


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"fault": "down:h1-s1"}, 'the fault "down:h1-s1" is not for --servers'),
        ({"pcap": "all"}, "--pcap is not for --servers"),
        ({"switch": "bmv2"}, "--switch bmv2 is not for --servers"),
        ({"write_switches": True, "launcher": "false"}, "needs a switch's address"),
        ({}, "is not a program on this machine"),
        ({"launcher": "ssh 'open"}, "is not a command"),
    ],
)
def test_what_a_lab_cannot_do_is_refused_before_any_agent_starts(run, settings, reason):
    with pytest.raises(testbed.InputError, match=reason):
        run(**{"launcher": "/no/such/launcher", **settings})


@pytest.mark.parametrize(("flags", "code"), [([], 1), (["--write-switches"], 2)])
def test_only_a_survey_that_starts_is_announced(run, tmp_path, capsys, flags, code):
    files = ["--topo", str(tmp_path / "pair.yaml"), "--servers", str(tmp_path / "servers.yaml")]
    rest = ["--model", "gpt2", "--launcher", "false", "--out", str(tmp_path / "run")]
    assert main(["run", *files, *rest, *flags]) == code
    assert ("Measuring the paths" in capsys.readouterr().out) == (not flags)


def test_a_launcher_that_hangs_is_given_up_and_ended(monkeypatch, tmp_path):
    monkeypatch.setattr(session, "SILENCE_S", 0.3)
    team = LaunchedTeam(["sh", "-c", f"echo $$ > {tmp_path}/pid; sleep 60"], {"h1": Server("a", "")}, None)
    with pytest.raises(testbed.RunError, match="h1 did not start.\n.*gave no answer"):
        team.ask(lambda _: protocol.Connect())
    team.close()
    assert subprocess.run(["kill", "-0", (tmp_path / "pid").read_text().strip()]).returncode


def test_an_agent_whose_channel_falls_silent_ends_by_itself():
    entry = (
        "from testbed.live.servers import protocol; protocol.ORPHAN_S = 1; "
        "from testbed.live.servers.remote.main import main; main()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", entry], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as agent:
        agent.stdin.write(protocol.encode(protocol.Ping(5.0)))
        agent.stdin.flush()
        pong = protocol.decode(agent.stdout.readline())
        assert pong.sent_s == 5.0 and pong.clock_s == pytest.approx(time.monotonic(), abs=1)
        assert agent.wait(5) < 0


def test_repeating_a_run_does_not_write_to_the_switches_again(tmp_path):
    (tmp_path / "experiment.yaml").write_text("write_switches: true\nseed: 3\n")
    assert Settings.read(tmp_path).run.write_switches
    (tmp_path / "summary.json").write_text("{}")
    assert Settings.read(tmp_path).given == {"seed": "3"}
