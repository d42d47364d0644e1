"""The prompt, as someone who comes from the P4 tutorials uses it."""

import os
import re
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from scapy.all import IP, rdpcap

from testbed.base import locations
from testbed.cli import bare
from testbed.cli.main import main
from testbed.experiment.prepare import load_topology, prepare
from testbed.experiment.settings import Settings
from testbed.live.fabric.switches import FIRST_GRPC_PORT
from testbed.p4.finding import find_program

pytestmark = pytest.mark.live

TESTS = Path(__file__).parents[1]
TOPOLOGY = TESTS / "topology" / "fixtures" / "topology.json"
PROGRAM = TESTS / "p4" / "data" / "tutorial.json"
SHELL = [sys.executable, "-m", "testbed", "shell", "--topo", TOPOLOGY, "--p4", PROGRAM]
# It loads a program as the tutorials' controllers do: wrapped, on device 0.
CONTROLLER = """
import sys, grpc
from google.protobuf import text_format
from p4.tmp import p4config_pb2
from p4.v1 import p4runtime_pb2, p4runtime_pb2_grpc

request = p4runtime_pb2.SetForwardingPipelineConfigRequest(device_id=0, action="VERIFY_AND_COMMIT")
text_format.Parse(open(sys.argv[3]).read(), request.config.p4info)
wrapped = p4config_pb2.P4DeviceConfig(reassign=True, device_data=open(sys.argv[2], "rb").read())
request.config.p4_device_config = wrapped.SerializeToString()
channel = grpc.insecure_channel(sys.argv[1], [("grpc.enable_http_proxy", 0)])
p4runtime_pb2_grpc.P4RuntimeStub(channel).SetForwardingPipelineConfig(request, timeout=60)
"""


@pytest.fixture
def streams(tmp_path):
    environment = {**os.environ, "HOME": str(tmp_path), "TESTBED_CACHE": str(locations.cache("").resolve())}
    return {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "env": environment}


@pytest.mark.skipif(not shutil.which("ping"), reason="needs ping")
def test_a_bare_fabric_is_what_the_tutorials_scripts_expect(switch, streams):
    script = [
        "h1 ping -c 1 -W 0.3 h2",
        "h1 ip route get 10.9.9.9",
        "h1 echo neighbours: $(ip neighbour | cut -d ' ' -f 1).",
        "h1 python3 -c 'import sys; print(sys.prefix)'",
        """h1 python3 -c 'from scapy.all import IP; print("from", IP(dst="10.0.6.2").src)'""",
        "help",
    ]
    command = [*SHELL, "--bare", "--switch", switch]
    with subprocess.Popen(command, stdin=subprocess.PIPE, **streams) as shell:
        address = next(found[1] for line in shell.stdout if (found := re.match(r"s1: .* at (\S+),", line)))
        files = PROGRAM, find_program(str(PROGRAM)).p4info_path
        subprocess.run([sys.executable, "-c", CONTROLLER, address, *files], check=True)
        output = shell.communicate("\n".join(script))[0]
    assert "1 packets transmitted, 0 received" in output
    assert "10.9.9.9 via 10.0.5.99 dev eth0" in output
    assert "neighbours: 10.0.5.99." in output
    assert f"{sys.prefix}\n" in output
    assert "from 10.0.5.1" in output
    assert "pingall" in output and "dpctl" not in output
    assert shell.returncode == 0


@pytest.fixture
def exercise(tmp_path, monkeypatch):
    """A folder as the tutorials have them, whose controller is to fill the tables."""
    (tmp_path / "Makefile").write_text("BMV2_SWITCH_EXE = simple_switch_grpc\ninclude ../../utils/Makefile\n")
    (tmp_path / "topology.json").write_text(
        '{"hosts": {"h1": {}, "h2": {}}, "switches": {"s1": {}}, "links": [["h1", "s1-p1"], ["h2", "s1-p2"]]}'
    )
    shutil.copyfile(PROGRAM.with_suffix(".p4"), tmp_path / "mine.p4")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_an_exercise_is_built_anew_captured_and_traced(exercise, switch, streams, capsys):
    streams["env"] |= {"PYTHONPATH": str(TESTS.parent), "PYTHONUNBUFFERED": ""}
    command = [*SHELL[:4], "--bare", "--topo", ".", "--switch", switch]
    first = subprocess.run([*command, "--pcap", "all"], input="sh echo $PATH", **streams)
    assert f"mininet> {os.environ['PATH']}" in first.stdout
    (exercise / "try").mkdir()
    (exercise / "try/v2.p4").write_text((exercise / "mine.p4").read_text().replace("ipv4_lpm", "edited_lpm"))
    script = [
        "h1 python3 -c 'import time; print(6 * 7); time.sleep(9)' > h1.log &",
        "h1 ip route get 10.9.9.9",
        """h1 python3 -c 'from scapy.all import *; sendp(Ether(dst="02:00:00:00:00:02") / IP(ttl=77))'""",
        "sh sleep 0.2",
    ]
    done = subprocess.run(
        [*command, "--pcap", "all", "--p4", "try/v2.p4"], input="\n".join(script), **streams
    )
    assert "mtu 1500" in done.stdout and "links of 5 Mbit/s" in done.stdout
    assert (exercise / "h1.log").read_text() == "42\n"
    for name in "mine.json", "mine.p4.p4info.txtpb":
        assert "edited_lpm" in (exercise / "build" / name).read_text()
    assert [frame[IP].ttl for frame in rdpcap("pcaps/h1-s1.pcap") if IP in frame] == [77]
    assert main(["trace", "h1", "h2", "--topo", ".", "--bare"]) == 1
    assert main(["trace", "h1", "h2", "--topo", ".", "--p4", "mine.p4"]) == 0
    assert "Routes are generated" in capsys.readouterr().out


def test_an_exercise_has_queues_of_64_frames_and_keeps_what_make_built(exercise, capsys):
    settings = bare.with_defaults(Settings.of(topo=".", bare=True))
    assert {link.buffer_bytes for link in load_topology(settings).links} == {64 * 1514}
    (exercise / "build").mkdir()
    (exercise / "build" / "mine.json").write_text("p4c's")
    assert main(["shell", "--topo", ".", "--bare"]) == 2
    assert (exercise / "build" / "mine.json").read_text() == "p4c's"
    (exercise / "other.p4").touch()
    assert main(["shell", "--topo", ".", "--bare"]) == 2
    assert "has 2 .p4 files" in capsys.readouterr().err
    (exercise / "Makefile").write_text("DEFAULT_PROG = other.p4\ninclude ../../utils/Makefile\n")
    assert bare.with_defaults(Settings.of(topo="topology.json", bare=True)).program.p4 == "other.p4"


def test_a_controller_finds_no_program_of_an_earlier_shell(exercise):
    shutil.copyfile("mine.p4", "other.p4")
    for name in "mine", "other":
        bare.build(prepare(Settings.of(topo=".", bare=True, p4=f"{name}.p4", clock="virtual"), exercise))
        assert [path.stem for path in exercise.glob("build/*.json")] == [name]
    for given, left in ("build/other.json", 1), (PROGRAM, 0):
        bare.build(prepare(Settings.of(topo=".", bare=True, p4=given, clock="virtual"), exercise))
        assert len(list(exercise.glob("build/*.json"))) == left


@pytest.mark.skipif(not shutil.which("iperf"), reason="needs iperf")
def test_iperf_measures_a_path_or_says_that_there_is_none(streams):
    script = ["iperf h1 h2", "link s1 s2 down", "iperf h1 h2", "iperf h1 s1", "dpctl show"]
    with ExitStack() as stack:
        with suppress(OSError):  # or another fabric has it, which serves as well
            stack.enter_context(socket.create_server(("127.0.0.1", FIRST_GRPC_PORT)))
        command = [*SHELL, "--switch", "embedded", "--slowdown", "0.05"]
        done = subprocess.run(command, input="\n".join(script), **streams)
    assert 1 < float(re.search(r"([\d.]+) Mbits/sec", done.stdout)[1]) < 15  # the link has 10
    assert done.stdout.count("h1 could not reach h2") == 1
    assert f"another program has port {FIRST_GRPC_PORT}" in done.stdout
    assert (done.returncode, done.stdout.count("error: ")) == (1, 2)
