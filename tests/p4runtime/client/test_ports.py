import re

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from p4.v1 import p4runtime_pb2

from testbed import topology
from testbed.p4.contract import DEPTH_BINS
from testbed.p4.finding import find_program
from testbed.p4.frontend.sources import include_folder
from testbed.p4.options import Threshold
from testbed.p4runtime.client.cells import CellQuery
from testbed.p4runtime.client.ports import PortCounters, PortSeries
from tests.p4runtime.client.test_routes import frame

CAPACITY = 20
INFO = find_program("fabric").info


class ModelPort:
    """A drop-tail queue, counted as counters.p4 counts it."""

    def __init__(self):
        self.counters = PortCounters(INFO, {1: CAPACITY})
        self.series = PortSeries("s1", self.counters, None)
        self.queued = self.sent = self.waiting = self.dropped = 0
        self.depths = []

    def step(self, arrivals, departures):
        admitted = min(arrivals, CAPACITY - self.waiting)
        self.queued += arrivals
        self.dropped += arrivals - admitted
        self.waiting += admitted
        for _ in range(min(departures, self.waiting)):
            self.waiting -= 1
            self.sent += 1
            self.depths.append(self.waiting)

    def sample(self, final=False):
        bins = np.histogram(self.depths, [*(least for least in DEPTH_BINS if least <= CAPACITY), 99])[0]
        packets = [0, 0, self.queued, self.sent, 0, 0, *bins]
        return self.series.advance(0.0, np.array([(count, 0) for count in packets]), final)[0][0]


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(1, 30)), max_size=12))
def test_drops_never_fall_never_run_ahead_and_end_exact(steps):
    port, last = ModelPort(), 0
    for arrivals, departures in steps:
        before = port.dropped
        port.step(arrivals, departures)
        sample = port.sample()
        assert last <= sample.drops <= port.dropped
        assert sample.drops >= before - CAPACITY - 1 and sample.queue_max <= CAPACITY
        last = sample.drops
    port.step(0, CAPACITY)
    assert port.sample(final=True).drops == port.dropped


def test_depth_is_that_of_the_packets_since_the_last_sample():
    port = ModelPort()
    port.step(4, 4)
    assert port.sample()[9:11] == (1.5, 3)
    port.step(1, 1)
    assert port.sample()[9:11] == (0, 0)


def test_the_bins_are_those_of_the_p4_include():
    rows = re.findall(
        r"(\d+) \.\. (\d+) *: set_bin\((\d+)\)", (include_folder() / "testbed/counters.p4").read_text()
    )
    assert [tuple(map(int, row)) for row in rows] == [
        (DEPTH_BINS[index], DEPTH_BINS[index + 1] - 1, index) for index in range(4, len(DEPTH_BINS) - 1)
    ]


@given(st.lists(st.tuples(st.integers(0, 2**63 - 1), st.integers(0, 2**63 - 1)), min_size=1, max_size=5))
def test_replies_decode_as_protobuf_encodes_them(counts):
    replies = [p4runtime_pb2.ReadResponse() for _ in counts]
    for index, (packets, size) in enumerate(counts):
        data = {"packet_count": packets, "byte_count": size}
        replies[index].entities.add(
            counter_entry={"counter_id": 2**28, "index": {"index": 200 * index}, "data": data}
        )
    query = CellQuery({2**28: range(0, 200 * len(counts), 200)})
    raw = b"".join(reply.SerializeToString() for reply in reversed(replies))
    assert query.decode(raw).tolist() == [list(each) for each in counts]


def test_counters_follow_the_frames_from_the_baseline_on(fabric_of):
    fabric = topology.load("leafspine")
    running, data = fabric_of(fabric), frame(fabric, "h1", "h2", 50000)
    running.carry("h1", data)
    decoder = running.plane.decoder(running.plane.poll(0.0))
    for sent in data, data, data[:30] + bytes(4) + data[34:]:
        running.carry("h1", sent)
    reading = decoder.decode(running.plane.poll(1.0, final=True))
    assert len(reading.ports) == 24
    assert {port: tuple(totals) for port, totals in reading.totals.items() if any(totals)} == {
        ("leaf1", fabric.uplink("h1").peer_number): (3, 126, 0, 0, 0, 1, 0, 0, 0),
        ("leaf1", fabric.uplink("h2").peer_number): (0, 0, 2, 84, 0, 0, 0, 2, 2),
    }


def test_marking_thresholds_are_the_same_share_of_the_emulated_queue(fabric_of):
    options = {"ecn_min": Threshold(0.25), "ecn_max": Threshold(size_bytes=2**20), "ecn_probability": 0.5}
    client = fabric_of(topology.load("dumbbell"), **options).clients.popitem()[1]
    table = INFO.tables.named("ecn_profile").preamble.id
    (entity,) = client.read(
        [p4runtime_pb2.Entity(table_entry={"table_id": table, "is_default_action": True})]
    )
    values = [int.from_bytes(param.value, "big") for param in entity.table_entry.action.action.params]
    assert values == [128, 256, 256]  # of 512 packets; 128 steps of 256 make half of 65,536
