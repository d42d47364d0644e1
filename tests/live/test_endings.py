"""However a run ends, its folder is readable and nothing of it is left on the machine."""

import os
import re
import select
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from p4.v1 import p4runtime_pb2

import testbed
from testbed import topology
from testbed.base import locations
from testbed.p4runtime.client import remote

pytestmark = pytest.mark.live

LINE = Path(__file__).parent / "data" / "line.yaml"
TESTBED = [sys.executable, "-m", "testbed"]
JOB = ["--topo", LINE, "--model", "allreduce", "--size", "1MB", "--scale", "1", "--slowdown", "40000"]


def descendants(pid):
    found = []
    with suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            found += map(int, (task / "children").read_text().split())
    return found + [each for child in found for each in descendants(child)]


def describe(pid):
    """A process's name and command line; nothing once it has ended."""
    with suppress(OSError):
        if command := Path(f"/proc/{pid}/cmdline").read_text():
            return Path(f"/proc/{pid}/comm").read_text() + command
    return ""


def wait_for(condition):
    deadline_s = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.02)


class Running:
    """A job of a minute or so, in a process group of its own, as under a terminal."""

    def __init__(self, switch, folder, *flags):
        self.folder = folder
        command = [*TESTBED, "run", *JOB, "--iterations", "60", "--switch", switch, "--out", folder, *flags]
        self.process = subprocess.Popen(
            command,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's `&` ignores it
        )
        self.family = []

    def wait_for_traffic(self):
        steps = self.folder / "steps.csv"
        wait_for(lambda: steps.exists() and len(steps.read_text().splitlines()) > 8)
        self.family = descendants(self.process.pid)

    def kill_member(self, pattern):
        os.kill(next(pid for pid in self.family if re.search(pattern, describe(pid))), signal.SIGKILL)

    def ending(self):
        output = self.process.communicate(timeout=90)[0]
        wait_for(lambda: not any(map(describe, self.family)))
        assert "Traceback" not in output
        assert not testbed.load(self.folder).complete
        return self.process.returncode, output


@pytest.fixture
def running(switch, tmp_path):
    started = Running(switch, tmp_path / "run")
    yield started
    started.process.kill()
    started.process.communicate()


def test_ctrl_c_during_start_up(running):
    wait_for(lambda: len(descendants(running.process.pid)) > 5)
    running.family = descendants(running.process.pid)
    os.killpg(running.process.pid, signal.SIGINT)
    assert running.ending()[0] == 130


def test_sigkill_during_traffic_leaves_no_process_link_or_sysctl(running):
    def machine():
        sysctls = "net/core/rmem_max", "net/ipv4/tcp_ecn", "fs/file-max", "net/ipv6/conf/all/disable_ipv6"
        paths = [Path("/proc/sys", name) for name in sysctls]
        return socket.if_nameindex(), [path.read_text() for path in paths if path.exists()]

    before = machine()
    running.wait_for_traffic()
    assert machine() == before
    running.process.kill()
    assert running.ending()[0] == -signal.SIGKILL


def test_a_dead_agent_is_named_with_its_rank_and_collective(running):
    running.wait_for_traffic()
    running.kill_member("^agent h2")
    status, output = running.ending()
    assert status == 1
    assert re.search(r"the agent of h2 died: rank 1 on h2 .*all_reduce", output)
    assert testbed.load(running.folder).summary["bytes"]["delivered"] > 0


def test_a_dead_switch_is_named(running, switch):
    running.wait_for_traffic()
    running.kill_member("--device-id\x002" if switch == "bmv2" else "the embedded switch")
    status, output = running.ending()
    assert status == 1
    assert f"{'the switch s2' if switch == 'bmv2' else 'the embedded switch'} was killed" in output


def test_a_cpu_load_that_starts_during_the_run_costs_it_the_verdict(switch, tmp_path):
    with ExitStack() as stack:
        running = Running(switch, tmp_path / "run", "--slowdown", "10000", "--iterations", "6")
        stack.callback(running.process.kill)
        running.wait_for_traffic()
        for _ in os.sched_getaffinity(0):
            load = stack.enter_context(subprocess.Popen(["sh", "-c", "while :; do :; done"]))
            stack.callback(load.kill)
        running.process.communicate(timeout=120)
    verdict = testbed.load(running.folder).summary["verdict"]
    assert verdict["level"] != "faithful"
    assert any("CPU" in reason for reason in verdict["reasons"])


def test_a_controller_attaches_with_id_1_and_writes_while_the_usual_ports_are_taken(switch, tmp_path):
    with ExitStack() as stack:
        listeners = []
        for port in 9090, 9559, 50051:
            with suppress(OSError):  # taken already, which serves as well
                listeners.append(stack.enter_context(socket.create_server(("127.0.0.1", port))))
        running = Running(switch, tmp_path / "run")
        stack.callback(running.process.kill)
        running.wait_for_traffic()
        name, address, _, device = (running.folder / "logs" / "p4runtime.txt").read_text().split()[:4]
        assert (name, address.partition(":")[0]) == ("s1", "127.0.0.1")
        client = remote.connect(name, address, int(device))
        stack.callback(client.close)
        group = p4runtime_pb2.Update(type=p4runtime_pb2.Update.INSERT)
        group.entity.packet_replication_engine_entry.multicast_group_entry.multicast_group_id = 5
        client.write([group])
        with pytest.raises(testbed.RunError, match="ALREADY_EXISTS"):
            client.write([group])

        samples = running.folder / "ports.csv"
        size_bytes = samples.stat().st_size
        wait_for(lambda: samples.stat().st_size > size_bytes + 1000)
        running.process.send_signal(signal.SIGINT)
        assert running.ending()[0] == 130
        assert testbed.load(running.folder).summary["bytes"]["delivered"] > 0
        writes = testbed.load(running.folder).table("writes")
        assert (list(writes["switch"]), list(writes["status"])) == (["s1", "s1"], ["OK", "UNKNOWN"])
        assert "multicast_group_id: 5" in writes["change"][0]
        assert "outside controller" in testbed.load(running.folder).summary["no_twin"]
        assert not select.select(listeners, [], [], 0)[0]


def test_the_shell_runs_host_commands_and_the_workload(switch, tmp_path):
    script = [
        "h1 echo I know h2",
        "link s1 s2 down",
        "link s1 s2 up",
        "link h1 s1 down",
        "link h1 s1 up",
        "h1 ls /sys/class/net",
        "pingall",
        "workload",
        "iperf",
        "p4rt s9",
    ]
    command = [*TESTBED, "shell", *JOB, "--switch", switch, "--watch", "--out", tmp_path / "run"]
    environment = {**os.environ, "HOME": str(tmp_path), "TESTBED_CACHE": str(locations.cache("").resolve())}
    done = subprocess.run(command, input="\n".join(script), capture_output=True, text=True, env=environment)
    assert re.search(r"s3: P4Runtime at 127\.0\.0\.1:\d+, device id 3", done.stdout)
    assert f"I know {topology.load(str(LINE)).host['h2'].ip}" in done.stdout
    assert " 0% dropped (2/2 received)" in done.stdout
    assert "h1-eth0" in done.stdout
    assert "busiest: " in done.stdout
    assert testbed.load(tmp_path / "run").complete
    assert (done.returncode, done.stderr.count("error: ")) == (1, 2)
