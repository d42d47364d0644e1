import random

import pytest
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.l2 import ARP, Ether

from testbed.job import FiveTuple
from testbed.live.fabric.relay import Gate, is_data_of, marked

ROCE = FiveTuple("10.0.1.1", "10.0.2.1", 17, 50000, 4791)
STREAM = ROCE._replace(protocol=6)
ETHERNET = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")


def frame(transport, payload=bytes(100), **fields):
    return bytes(ETHERNET / IP(src="10.0.1.1", dst="10.0.2.1", **fields) / transport / payload)


DATA = frame(UDP(sport=50000, dport=4791), tos=26 << 2 | 2, id=0)


@pytest.mark.parametrize(
    ("flow", "sent", "expected"),
    [
        (ROCE, DATA, True),
        (ROCE, frame(UDP(sport=60000, dport=4791), id=50000), True),
        (ROCE, frame(UDP(sport=50000, dport=4791), tos=48 << 2, id=0), False),
        (ROCE, frame(UDP(sport=50001, dport=4791)), False),
        (STREAM, DATA, False),
        (STREAM, frame(TCP(sport=50000, dport=4791), b"x"), True),
        (STREAM, frame(TCP(sport=50000, dport=4791, options=[("SAck", (1, 2))]), b""), False),
        (ROCE, bytes(ETHERNET / ARP(hwsrc=ETHERNET.src, psrc="10.0.1.1")), False),
    ],
)
def test_only_a_flows_payload_counts_as_its_data(flow, sent, expected):
    assert is_data_of(flow, sent) == expected


@pytest.mark.parametrize("identifier", [0, 1, 25_000, 65_535])
def test_a_marked_frame_is_the_one_that_scapy_builds_with_congestion_experienced(identifier):
    assert marked(frame(UDP(), tos=2, id=identifier)) == frame(UDP(), tos=3, id=identifier)


def test_the_nth_data_packet_alone_is_dropped_or_marked():
    gate = Gate(random.Random(1))
    gate.tamper(ROCE, 2, "drop")
    gate.tamper(ROCE, 3, "mark")
    other = frame(UDP(sport=1, dport=4791))
    passed = [gate.admit(each) for each in (DATA, other, DATA, DATA, DATA)]
    assert passed == [DATA, other, None, marked(DATA), DATA]
    assert gate.drops == 1


def test_loss_is_seeded_counted_and_near_its_share():
    def losses():
        gate = Gate(random.Random(7), loss=0.1)
        lost = [gate.admit(DATA) is None for _ in range(10_000)]
        assert gate.drops == sum(lost)
        return lost

    assert losses() == losses()
    assert 900 < sum(losses()) < 1100
