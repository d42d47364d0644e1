import csv
import re
from pathlib import Path

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether
from scapy.utils import PcapNgWriter, wrpcap

H1, H2 = "02:00:0a:00:01:01", "02:00:0a:00:02:01"


def datagram(ttl=9, source="10.0.1.1", destination="10.0.2.1"):
    return Ether(src=H1, dst=H2) / IP(src=source, dst=destination, ttl=ttl) / UDP(sport=7, dport=7)


def test_a_trace_shows_each_step_of_each_switch_with_its_line(command):
    code, output = command("trace h1 h2")
    steps = [
        r"h1 sends 4,154 bytes for h2",
        r"IP .* ttl=64 .* src=10.0.1.1 dst=10.0.2.1",
        r"BTH +opcode=RC_SEND_ONLY",
        r"s1, from h1",
        r"state +start  \(parser.p4:\d+\)",
        rf"extract +ethernet: destination={H2} source={H1} ",
        r"set +ipv4.ttl: 64 -> 63  \(routing.p4:\d+\)",
        r"hit +testbed.route: destination=10.0.2.1/32  \(routing.p4:\d+\)",
        r"action +testbed.to_port: port=2  \(routing.p4:\d+\)",
        r"out of port 2 to s2: IP.ttl 64 -> 63, IP.chksum",
        rf"action +testbed.to_host: port=2 mac={H2}",
        r"The packet arrived: h1 > s1 > s2 > h2.\n$",
    ]
    assert code == 0 and re.search("(?s:.*)".join(steps), output)


def test_the_way_is_that_of_the_runs_own_flow(command):
    command("run --topo leafspine --out run")
    for flow in list(csv.DictReader(Path("run/flows.csv").read_text().splitlines()))[:4]:
        _, output = command(f"trace {flow['source']} {flow['destination']} --topo leafspine")
        switches = re.findall(r"(?m)^(\w+), from", output)
        assert switches == re.findall(r"(?:leaf|spine)\d", flow["ecmp_path"])


@pytest.mark.parametrize(
    ("route", "ending"),
    [
        ("to_port 10.0.1.1/32 => 1", "s2 dropped it in ingress, at routing.p4:"),
        ("to_port 10.0.2.1/32 => 0", "s2 sent it to port 0, which has no link."),
        ("to_host 10.0.2.1/32 => 2 02:00:00:00:00:07", "h2 refused it for its MAC address"),
    ],
)
def test_a_packet_that_does_not_arrive_gives_1_and_the_reason(command, routes, route, ending):
    routes("s2", route)
    code, output = command("trace h1 h2 --entries own")
    assert code == 1 and output.splitlines()[-1].startswith(f"The packet did not arrive: {ending}")


def test_a_loop_is_shown_once_and_then_its_end(command, routes):
    routes("s2", "to_port 10.0.2.1/32 => 1")
    code, output = command("trace h1 h2 --entries own")
    assert code == 1 and len(re.findall(r"(?m)^s\d, from", output)) == 4
    assert "... 60 more hops" in output  # the 64th switch gets a TTL of 1


def test_a_controller_gets_the_packet_and_may_send_it_on(command):
    Path("late.py").write_text(
        "def setup(topology, switches):\n"
        "    switches['s1'].add('route', ['10.0.2.1/32'], 'to_port', [9])\n"
        "def on_packet(switch, frame, metadata):\n"
        "    switch.modify('route', ['10.0.2.1/32'], 'to_port', [2])\n"
        "    switch.send(frame)\n"
    )
    code, output = command("trace h1 h2 --controller late.py")
    assert code == 0 and output.endswith("h1 > s1 > the controller > s1 > s2 > h2.\n")


@pytest.mark.parametrize(
    ("flags", "seen"), [("--cc hpcc", "emit +telemetry"), ("--clock wall --transport tcp", "state +tcp")]
)
def test_the_packet_is_the_transports(command, flags, seen):
    code, output = command(f"trace h1 h2 {flags}")
    assert code == 0 and re.search(seen, output)


def test_a_runs_capture_gives_its_first_frame_between_the_hosts(command):
    command("run --pcap h1-s1 --out run")
    code, output = command("trace h1 h2 --capture run/pcap/h1-s1.pcap")
    assert code == 0 and "is frame 1 of" in output and "opcode=RC_SEND_FIRST" in output


def test_a_frame_is_chosen_by_its_number(command):
    with PcapNgWriter("two.pcapng") as file:
        file.write([datagram(), datagram(ttl=2)])
    assert command("trace h1 h2 --capture two.pcapng")[0] == 0
    code, output = command("trace h1 h2 --capture two.pcapng --frame 2")
    assert code == 1 and "s2 dropped it" in output


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("h1 h22", 'has no node "h22". Did you mean "h2"?'),
        ("h1 s2", "s2 is a switch. Name a host, such as h1."),
        ("h1 10.0.1.1", "to itself"),
        ("h1 h2 --frame 1", "Give the file with --capture."),
        ("h1 h2 --pcap two.pcap", "Write --capture two.pcap."),
        ("h1 h2 --capture none.pcap", "none.pcap: cannot be read: No such file"),
        ("h1 h2 --capture line.yaml", "line.yaml: is not a pcap or pcapng file."),
        ("h1 h2 --capture raw.pcap", "is not a capture of Ethernet"),
        ("h1 h2 --capture two.pcap --frame 3", "has no frame 3. Give --frame 1 to 2."),
        ("h1 h2 --capture two.pcap --frame 0", "--frame: "),
        ("h2 h1 --capture two.pcap", "none of its first 2 frames is from h2 (10.0.2.1) to h1"),
    ],
)
def test_bad_input_is_refused_with_the_way_out(command, words, message):
    wrpcap("two.pcap", [datagram(), datagram()])
    wrpcap("raw.pcap", [datagram().payload])
    code, output = command(f"trace {words}")
    assert code == 2 and message in output
