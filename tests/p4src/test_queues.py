"""What the includes do with a real queue: a burst meets a slow port, in virtual time."""

import struct
from contextlib import closing

import pytest

from testbed.p4.loading import load_programs
from testbed.p4.options import ProgramOptions, Threshold
from testbed.p4runtime.client.local import LocalClient
from testbed.p4runtime.client.plane import ControlPlane
from testbed.p4runtime.client.thresholds import Queues
from testbed.p4runtime.server.fleet import Fleet
from testbed.p4runtime.server.local import LocalStub
from tests.engine.rig import wire_of
from tests.p4runtime.client.test_plane import STAR

BUFFER, FRAME_BYTES = 100, 1000


def frame(ecn=2, dscp=26, protocol=17, above=None):
    above = above or struct.pack("!4H", 50000, 4791, FRAME_BYTES - 34, 0).ljust(FRAME_BYTES - 34, b"\0")
    ip = struct.pack("!BBHIBBH", 0x45, dscp << 2 | ecn, 20 + len(above), 0, 64, protocol, 0)
    return bytes(12) + b"\x08\x00" + ip + bytes([10, 0, 0, 1, 10, 0, 0, 3]) + above


def burst(frames, p4=None, **options):
    """The frames that reach h3, and its port's final sample. h1 sends all before the port has sent one."""
    wires = {link: wire_of(8e6 if link.a == "h3" else 1e12, 0.0, BUFFER, FRAME_BYTES) for link in STAR.links}
    with closing(Fleet(STAR, wires, 1, lambda: 0)) as fleet:
        clients = {"s1": LocalClient("s1", LocalStub(fleet.devices["s1"]), STAR.switches[0].id)}
        programs = load_programs(ProgramOptions(p4=p4, **options), STAR)
        plane = ControlPlane(STAR, programs, clients, Queues(wires), fleet)
        plane.set_up()
        for position, each in enumerate(frames):
            fleet.network.inject("h1", 0, each, position * 1e-7)
        while not fleet.network.run(1.0):
            pass
        sample = plane.decoder().decode(plane.poll(1.0, final=True)).ports[2]
        return [output.frame for output in fleet.network.take_output()], sample


def is_marked(data):
    return data[15] & 3 == 3


def test_counters_agree_with_what_the_host_receives():
    received, sample = burst([frame()] * 150)
    assert len(received) == BUFFER + 1  # one was on the wire when the queue filled
    assert (sample.tx_packets, sample.tx_bytes, sample.drops) == (101, 101 * FRAME_BYTES, 49)
    assert sample.ecn_marks == sum(map(is_marked, received)) > 0
    assert sample.queue_max == BUFFER and sample.queue_mean == pytest.approx(49, abs=1)


@pytest.mark.parametrize(("probability", "least", "most"), [(0, 0, 0), (0.5, 7, 23), (1, 22, 39)])
def test_marking_is_certain_above_the_maximum_and_ramps_up_to_it(probability, least, most):
    options = {"ecn_min": Threshold(0.2), "ecn_max": Threshold(0.8), "ecn_probability": probability}
    by_depth = [is_marked(data) for data in reversed(burst([frame()] * 101, **options)[0][1:])]
    assert not any(by_depth[:21]) and all(by_depth[81:])
    assert least <= sum(by_depth[21:81]) <= most  # on average, half the probability of 60


@pytest.mark.parametrize("ecn", [0, 3])
def test_a_packet_that_cannot_take_a_mark_is_left_alone(ecn):
    received, sample = burst([frame(ecn)] * 100)
    assert {data[15] & 3 for data in received} == {ecn} and sample.ecn_marks == 0


def test_acks_pass_the_queue_and_a_short_tail_does_not():
    tcp = bytes(12) + b"\x60\x10" + bytes(10)  # six words of header
    last = [frame(0, 0, 6, tcp + b"x"), frame(0, 0, 6, tcp), frame(0, 48, above=bytes(30))]
    received = [len(data) for data in burst([frame()] * 5 + last)[0]]
    assert sorted(received[:3]) == [58, 64, FRAME_BYTES]
    assert received[3:] == [*[FRAME_BYTES] * 4, 59]


def test_in_band_records_tell_the_queue_the_wait_and_the_load():
    records = [struct.unpack_from("!BxxxHHIIIII", data, 54) for data in burst([frame()] * 4, "hpcc")[0]]
    hops, switch, port, time_us, tx_bytes, queue, waited_us, rate_kbps = zip(*records, strict=True)
    assert set(zip(hops, switch, port, rate_kbps, strict=True)) == {(1, STAR.switches[0].id, 3, 8000)}
    assert queue == (0, 2, 1, 0)
    assert tx_bytes == (0, 1028, 2056, 3084)
    assert time_us == waited_us == tx_bytes  # 8 Mbit/s is a byte each microsecond
