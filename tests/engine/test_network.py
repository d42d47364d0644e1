"""Links, queues and faults, around one switch that runs fabric.p4."""

import collections
import itertools
import random

import pytest
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.l2 import Ether
from scapy.utils import rdpcap

from testbed.engine.net import network as net
from testbed.p4.loading import load_programs
from testbed.p4.options import ProgramOptions, Threshold
from testbed.p4runtime.client.local import LocalClient
from testbed.p4runtime.client.plane import ControlPlane
from testbed.p4runtime.client.thresholds import Queues
from testbed.p4runtime.server.fleet import Fleet
from testbed.p4runtime.server.local import LocalStub
from tests.engine.rig import NS, US, star, wire_of

TOPOLOGY = star(4)
TO_H1 = TOPOLOGY.links[0]


def frame(size=1000, to=1, tos=0, above=None):
    packet = Ether(src="02:00:00:00:00:09", dst="02:00:00:00:00:08")
    packet /= IP(src="10.0.0.9", dst=f"10.0.0.{to}", tos=tos) / (above or UDP(sport=7, dport=7))
    return bytes(packet / bytes(size - len(packet)))


@pytest.fixture
def build():
    fleets = []

    def build(seed=1, **wire):
        wires = dict.fromkeys(TOPOLOGY.links, wire_of(**wire, frame_bytes=1000))
        fleets.append(fleet := Fleet(TOPOLOGY, wires, seed, lambda: 0))
        options = ProgramOptions(ecn_min=Threshold(0.5), ecn_max=Threshold(0.5))
        clients = {"s1": LocalClient("s1", LocalStub(fleet.devices["s1"]), 1)}
        programs = load_programs(options, TOPOLOGY, "dcqcn")
        plane = ControlPlane(TOPOLOGY, programs, clients, Queues(wires), fleet)
        plane.set_up()
        fleet.network.read_p4 = lambda: plane.decoder().decode(plane.poll(0, final=True)).ports
        return fleet.network

    yield build
    for fleet in fleets:
        fleet.close()


def burst(network, frames, host="h2", at_s=0.0):
    for each in frames:
        network.inject(host, 0, each, at_s)


def outputs(network):
    assert network.run(network.now_s + 100)
    return network.take_output()


@pytest.mark.parametrize("size", [200, 1400, 9000])
@pytest.mark.parametrize("delay_s", [0, US, 10.0])
def test_a_port_sends_at_its_bit_rate_in_both_directions(build, size, delay_s):
    network = build(delay_s=delay_s, buffer_packets=500)
    burst(network, [frame(size, to=1)] * 50, "h2")
    burst(network, [frame(size, to=2)] * 50, "h1")
    arrived = outputs(network)
    for host in "h1", "h2":
        times_s = [output.time_s for output in arrived if output.node == host]
        assert times_s == pytest.approx([2 * delay_s + n * size * NS for n in range(1, 51)], abs=1e-11)


def test_a_full_queue_drops_and_marks_as_the_program_counts_and_spares_other_ports(build):
    network = build(buffer_packets=20)
    burst(network, [frame(tos=2)] * 100)
    burst(network, [frame(tos=2, to=3)] * 5, "h4")
    arrived = outputs(network)
    victim, bystander = (network.totals().ports["s1", port] for port in (1, 3))
    # One packet is on the wire and 20 wait; those that leave more than 10 behind are marked.
    assert (victim.tx_packets, victim.queue_drops, victim.depth_max) == (21, 79, 19)
    assert victim.ecn_marks == sum(Ether(output.frame)[IP].tos == 3 for output in arrived) == 9
    assert (bystander.tx_packets, bystander.queue_drops, bystander.ecn_marks) == (5, 0, 0)
    for sample in network.read_p4():
        ours = network.totals().ports["s1", sample.port]
        assert sample[3:9] == (*ours[:5], ours.ecn_marks)


def test_a_buffer_counts_bytes(build):
    network = build(buffer_packets=20)
    burst(network, [frame(), *[frame(250)] * 100])
    assert len(outputs(network)) == 1 + 20_000 // 250


def test_a_control_frame_passes_the_queue_and_not_the_frame_on_the_wire(build):
    network = build()
    burst(network, [frame()] * 10)
    burst(network, [frame(100, tos=48 << 2)], "h3", 2.5 * US)
    arrived = outputs(network)
    assert [len(output.frame) for output in arrived].index(100) == 3
    assert arrived[3].time_s == pytest.approx(2 * US + 3100 * NS)
    assert arrived[-1].time_s == pytest.approx(2 * US + 10_100 * NS)


def test_frames_of_any_priority_never_overlap_on_a_link(build):
    network, draw = build(buffer_packets=5000), random.Random(1)
    for _ in range(1000):
        each = frame(draw.choice([64, 300, 4000]), tos=draw.choice([2, 48 << 2]))
        network.inject(f"h{draw.randint(2, 4)}", 0, each, draw.uniform(0, 2e-3))
    arrived = outputs(network)
    assert len(arrived) == 1000
    assert all(b.time_s - a.time_s > (len(b.frame) - 0.01) * NS for a, b in itertools.pairwise(arrived))


@pytest.mark.parametrize("size", [100, 1000])
def test_the_control_priority_is_no_way_round_the_rate(build, size):
    network = build(buffer_packets=1000)
    burst(network, [frame(size, tos=48 << 2)] * 1000)
    assert outputs(network)[-1].time_s == pytest.approx(2 * US + 1000 * size * NS)


def schedule(seed):
    """Frames from three hosts to h1: many at one instant, some a few picoseconds apart, some far off."""
    draw = random.Random(seed)
    starts_s = [0.0, 1e-12, 50e-12, 3 * US, 3.001 * US, 0.5]
    return {
        f"h{host}": [
            (frame(draw.choice([100, 700]), tos=2, above=UDP(sport=host, dport=n)), draw.choice(starts_s))
            for n in range(150)
        ]
        for host in (2, 3, 4)
    }


@pytest.mark.parametrize("slot_bits", [8, 8 * 2048, 10**7])
def test_results_depend_neither_on_when_events_were_added_nor_on_the_agendas_wheel(
    build, monkeypatch, slot_bits
):
    sent = schedule(1)
    early = build(buffer_packets=100)
    for host, frames in sent.items():
        for each, at_s in frames:
            early.inject(host, 0, each, at_s)
    expected = outputs(early)
    assert early.totals().ports["s1", 1].queue_drops > 0

    monkeypatch.setattr(net, "_SLOT_BITS", slot_bits)
    late = build(buffer_packets=100)
    for at_s in sorted({at_s for _, at_s in sent["h2"]}):
        assert late.run(at_s)
        for host in "h4", "h2", "h3":
            burst(late, [each for each, its_s in sent[host] if its_s == at_s], host, at_s)
    assert outputs(late) == expected


def test_frames_arrive_in_order_of_time_and_those_of_one_instant_as_they_were_sent(build):
    network = build(buffer_packets=1000)
    sent = schedule(2)["h2"]
    for each, at_s in sent:
        network.inject("h2", 0, each, at_s)
    in_order = sorted(sent, key=lambda pair: pair[1])
    assert [output.frame[34:] for output in outputs(network)] == [each[34:] for each, _ in in_order]


def test_senders_in_step_share_the_last_place_in_a_full_queue(build):
    network = build(buffer_packets=2)
    for host in 2, 3, 4:
        each = frame(above=UDP(sport=host, dport=7))
        for turn in range(900):
            network.inject(f"h{host}", 0, each, turn * 1000 * NS)
    winners = collections.Counter(output.frame[35] for output in outputs(network))
    assert winners == pytest.approx({2: 300, 3: 300, 4: 300}, abs=45)  # three standard deviations


def test_a_payload_that_is_not_zeros_arrives_whole(build):
    network = build()
    sent = frame(3000)[:-1] + b"!"
    burst(network, [sent])
    assert outputs(network)[0].frame[34:] == sent[34:]


def test_a_link_that_is_down_or_slow(build):
    network = build()
    network.set_link(TO_H1, up=False)
    burst(network, [frame()] * 10)
    assert outputs(network) == []
    network.set_link(TO_H1, rate_share=0.25)
    burst(network, [frame()] * 2)
    first, second = outputs(network)
    assert second.time_s - first.time_s == pytest.approx(4000 * NS)
    totals = network.totals()
    assert (totals.fault_drops(TO_H1), totals.ports["s1", 1].queue_drops, totals.under_way) == (10, 0, 0)


def test_loss_is_seeded(build):
    def survivors(seed):
        network = build(seed, buffer_packets=5000)
        network.set_link(TO_H1, loss=0.1)
        burst(network, [frame(100)] * 5000)
        times_s = [output.time_s for output in outputs(network)]
        assert network.totals().fault_drops(TO_H1) == 5000 - len(times_s)
        return times_s

    assert survivors(1) == survivors(1) != survivors(2)
    assert len(survivors(3)) == pytest.approx(4500, abs=70)


def test_the_nth_data_packet_of_a_flow_is_dropped_or_marked(build):
    network = build()
    network.tamper(TOPOLOGY.uplink("h2").link, 5000, 2, "drop")
    network.tamper(TOPOLOGY.uplink("h2").link, 5000, 4, "mark")
    for number in range(1, 6):
        others = frame(54, above=TCP(sport=5000)), frame(above=TCP(sport=5001))
        burst(network, [*others, frame(tos=2, above=TCP(sport=5000, seq=number))])
    packets = [Ether(output.frame) for output in outputs(network)]
    assert [(p[TCP].seq, p[IP].tos) for p in packets if p[TCP].seq] == [(1, 2), (3, 2), (4, 3), (5, 2)]
    assert len(packets) == 14


def test_a_capture_has_both_directions_with_their_times(build, tmp_path):
    network = build()
    network.capture(TO_H1, tmp_path / "pcap" / "link.pcap")
    burst(network, [frame(to=2)], "h1", 1.5)
    burst(network, [frame(500)], "h2", 2.0)
    outputs(network)
    packets = rdpcap(str(tmp_path / "pcap" / "link.pcap"))
    assert [(len(p), float(p.time)) for p in packets] == [(1000, 1.5), (500, 2.0000015)]


def test_what_a_program_drops_is_its_own(build):
    network = build()
    burst(network, [bytes(60), b""])
    assert outputs(network) == []
    assert network.totals().program_drops == {"s1": 2}


def test_a_network_can_be_closed_with_frames_in_queues_and_on_links(build):
    network = build()
    burst(network, [frame()[:-1] + b"!"] * 50)
    network.run(5 * US)
    assert network.under_way == 50
    network.close()
