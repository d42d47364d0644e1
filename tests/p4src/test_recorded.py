"""Packets built with scapy, and what real BMv2 made of them.

To record again: python -m tests.p4src.test_recorded
"""

import json
from pathlib import Path

import pytest
from scapy.layers.inet import ICMP, IP, TCP, UDP, IPOption_NOP
from scapy.layers.l2 import Ether

from testbed.p4.finding import find_program
from testbed.stf import runner, script

RECORDING = Path(__file__).with_name("recorded.json")
PROGRAMS = ("fabric", "hpcc")  # the others draw random numbers
SWITCHES = ["embedded", pytest.param("bmv2", marks=pytest.mark.bmv2)]
ENTRIES = """
add route destination:0x0a000102/32 to_host(port:2, mac:0x020000000002)
add route destination:0x0a000200/24 to_group(first:0, size:3, shift:0)
add route destination:0x0a000300/24 to_group(first:1, size:2, shift:8)
add route destination:0x0a000400/24 to_port(port:6)
add route destination:0x0a000404/32 drop()
add next_hop slot:0 set_port(port:3)
add next_hop slot:1 set_port(port:4)
add next_hop slot:2 set_port(port:5)
"""
CELLS = [
    *(f"{counter} {port}" for counter in ("rx", "ingress_drops", "queued", "tx") for port in range(1, 7)),
    *(f"queue_depth {32 * port}" for port in range(2, 7)),
]
TIMES = slice(62, 66), slice(74, 78)  # of the newest in-band record


def ip(destination, **fields):
    return Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:99") / IP(
        src="10.0.1.1", dst=destination, **fields
    )


def roce(destination, source_port=50000, opcode=4, dscp=26, ecn=2, rest=bytes(12)):
    udp = UDP(sport=source_port, dport=4791, chksum=0)
    return ip(destination, tos=dscp << 2 | ecn) / udp / (bytes([opcode]) + bytes(7) + rest)


PACKETS = {
    **{f"flow {n} over three ports": roce("10.0.2.1", 50000 + n) for n in range(8)},
    **{f"flow {n} a tier higher": roce("10.0.3.1", 50000 + 37 * n) for n in range(6)},
    **{f"ecn {ecn} on an idle port": roce("10.0.1.2", ecn=ecn) for ecn in range(4)},
    "one port": roce("10.0.4.1"),
    "second hop": roce("10.0.4.1", rest=b"\x01\0\0\0" + b"\x01\0\0\0" + bytes(range(28))),
    "ninth hop": roce("10.0.4.1", rest=b"\x01\0\0\0" + b"\x08\0\0\0" + bytes(range(196))),
    "roce ack": roce("10.0.2.1", opcode=0x11, dscp=48, ecn=0),
    "tcp data": ip("10.0.2.1") / TCP(sport=50001, dport=4791, flags="A") / b"x",
    "tcp ack": ip("10.0.2.1") / TCP(sport=50002, dport=4791, flags="A", options=[("Timestamp", (1, 2))]),
    "ping": ip("10.0.2.1") / ICMP(),
    "later fragment": ip("10.0.2.1", proto=17, frag=9) / b"not ports",
    "cut short": bytes(roce("10.0.2.1"))[:36],
    "dropped: longer prefix": roce("10.0.4.4"),
    "dropped: no route": roce("10.9.9.9"),
    "dropped: ttl": ip("10.0.1.2", ttl=1) / ICMP(),
    "dropped: options": ip("10.0.1.2", options=[IPOption_NOP()] * 4) / ICMP(),
    "dropped: arp": Ether(src="02:00:00:00:00:01", dst="ff:ff:ff:ff:ff:ff", type=0x0806) / bytes(28),
}


def observe(name, switch):
    sends = [f"packet 1 {bytes(packet).hex()}" for packet in PACKETS.values()]
    lines = script.parse("\n".join([ENTRIES, *sends, *(f"counter_read {cell}" for cell in CELLS)]))
    result = runner.run(find_program(name).json, lines, switch)
    sent = {
        title: [[port, without_times(data, len(packet)).hex()] for port, data in exchange.sent]
        for (title, packet), exchange in zip(PACKETS.items(), result.exchanges, strict=True)
    }
    return {"sent": sent, "counters": [reading.partition("testbed.")[2] for reading in result.readings]}


def without_times(frame, length_sent):
    masked = bytearray(frame)
    for field in TIMES if len(frame) > length_sent else ():
        masked[field] = bytes(4)
    return bytes(masked)


@pytest.mark.parametrize("switch", SWITCHES)
@pytest.mark.parametrize("name", PROGRAMS)
def test_outputs_and_counters_are_those_of_bmv2(name, switch):
    assert observe(name, switch) == json.loads(RECORDING.read_text())[name]


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_recording_shows_a_sound_router(name):
    for title, sent in json.loads(RECORDING.read_text())[name]["sent"].items():
        assert len(sent) == (not title.startswith("dropped"))
        for _, data in sent:
            header = IP(bytes.fromhex(data)[14:34])
            checksum, header.chksum = header.chksum, None
            assert (header.ttl, IP(bytes(header)).chksum) == (63, checksum)
            assert header.len == len(data) // 2 - 14 or title == "cut short"


if __name__ == "__main__":
    recording = {"format": 1, **{name: observe(name, "bmv2") for name in PROGRAMS}}
    RECORDING.write_text(json.dumps(recording, indent=0) + "\n")
