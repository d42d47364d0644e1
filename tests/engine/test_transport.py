import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scapy.contrib.roce import AETH, BTH, CNPPadding
from scapy.layers.inet import IP, UDP, IPOption_NOP
from scapy.layers.l2 import Ether

from tests.engine.rig import NS, US, Pair, back_to_back, finish, is_data, marked, psn_of

RECOVERIES = ["go-back-n", "selective"]


def drop_once(*psns):
    left = list(psns)

    def fate(output):
        if is_data(output.frame) and psn_of(output.frame) in left:
            left.remove(psn_of(output.frame))
            return []
        return [0.0]

    return fate


def test_a_message_takes_its_bytes_time_and_the_delay():
    network, transport = back_to_back(cc="none")
    transport.send(0, 10 * 4096, tag=7)
    delivered, acknowledged = finish(network, transport)
    on_wire = 10 * (4096 + 58)
    assert delivered == (True, 0, 7, pytest.approx(on_wire * NS + US, abs=1e-12))
    assert acknowledged == (False, 0, 7, pytest.approx((on_wire + 62) * NS + 2 * US, abs=1e-12))


def test_flows_of_one_host_share_its_link_equally():
    network, transport = back_to_back(flows=3)
    for flow in range(3):
        transport.send(flow, 1000 * 4096)
    ends_s = [notice.time_s for notice in finish(network, transport) if notice.delivered]
    assert ends_s == pytest.approx([3000 * 4154 * NS] * 3, rel=0.002)


def test_sequence_numbers_wrap_round_24_bits():
    network, transport = back_to_back(cc_param=(("ack_every", "64"),))
    size = (2**24 + 1000) * 4096
    transport.send(0, size)
    finish(network, transport, (2**24 - 1000) * 4154 * NS)
    network.set_link(next(iter(network.wires)), loss=0.01)
    assert len(finish(network, transport)) == 2
    counts = transport.flow_counts()[0]
    assert counts.delivered_bytes == size
    assert counts.retransmits > 0


def test_scapy_dissects_data_acks_naks_and_cnps():
    pair = Pair()
    pair.transport.send(0, 2 * 4096 + 5)
    data = [Ether(output.frame) for output in pair.run(20 * US)]
    assert [(p[BTH].opcode, p[BTH].psn, p[BTH].padcount) for p in data] == [(0, 0, 0), (1, 1, 0), (2, 2, 3)]
    first = data[0]
    assert (first[IP].src, first[IP].dst, first[IP].tos) == ("10.0.0.1", "10.0.0.2", 26 << 2 | 2)
    assert (first[UDP].sport, first[UDP].dport, first[BTH].dqpn, len(first)) == (50_000, 4791, 2, 4154)
    rebuilt = first[IP].copy()
    del rebuilt.chksum
    assert IP(bytes(rebuilt)).chksum == first[IP].chksum

    for packet in marked(bytes(first)), data[2], data[1], data[2]:
        pair.network.inject("s1", 2, bytes(packet))
    cnp, nak, ack = (Ether(output.frame) for output in pair.run(30 * US))
    assert (cnp[BTH].opcode, cnp[BTH].becn, CNPPadding in cnp, len(cnp)) == (0x81, 1, True, 74)
    assert (nak[BTH].opcode, nak[BTH].psn, nak[AETH].syndrome) == (0x11, 1, 0x60)
    assert (ack[BTH].psn, ack[AETH].syndrome, ack[AETH].msn, ack[IP].tos) == (2, 0x1F, 1, 48 << 2)


def test_acks_are_coalesced():
    pair = Pair(cc="none")
    pair.transport.send(0, 100 * 4096)
    pair.forward(1)
    assert sum(not is_data(output.frame) for output in pair.frames) == 25


def test_go_back_n_sends_everything_after_a_loss_again():
    pair = Pair(cc="none")
    pair.transport.send(0, 20 * 4096)
    pair.forward(1, drop_once(5))
    sent = [psn_of(output.frame) for output in pair.frames if is_data(output.frame)]
    turn = sent.index(5, 6)
    assert sent == [*range(turn), *range(5, 20)]
    assert pair.counts() == (20 * 4096, turn + 15, turn - 5, turn - 6, *[0] * 7)


def test_selective_recovery_sends_only_what_was_lost():
    pair = Pair(recovery="selective")
    pair.transport.send(0, 100 * 4096)
    pair.forward(1, drop_once(5, 5, 6, 40, 98))
    assert (pair.counts().retransmits, pair.counts().timeouts) == (5, 0)


def test_selective_recovery_takes_reordering_for_no_loss():
    pair = Pair(recovery="selective")
    pair.transport.send(0, 100 * 4096)
    pair.forward(1, lambda output: [12 * US if is_data(output.frame) and psn_of(output.frame) % 2 else 0.0])
    assert pair.counts().retransmits == 0
    assert 45 < pair.counts().reordered < 50


@pytest.mark.parametrize("recovery", RECOVERIES)
def test_a_lost_last_packet_is_sent_again_after_the_timeout(recovery):
    pair = Pair(recovery=recovery)
    pair.transport.send(0, 4096)
    pair.forward(1, drop_once(0))
    first, second = (output.time_s for output in pair.frames if is_data(output.frame))
    assert second - first == pytest.approx(pair.tuning.timeout)


@settings(max_examples=60)
@given(
    recovery=st.sampled_from(RECOVERIES),
    cc=st.sampled_from(["none", "dcqcn", "hpcc"]),
    messages=st.lists(
        st.tuples(st.integers(0, 1), st.sampled_from([0, 1, 4095, 4096, 4097]) | st.integers(0, 200_000)),
        min_size=1,
        max_size=6,
    ),
    loss=st.sampled_from([0, 0.02, 0.3]),
    duplication=st.sampled_from([0, 0.2]),
    jitter_s=st.sampled_from([0, 20 * US, 500 * US]),
    seed=st.integers(0, 2**16),
)
def test_every_byte_is_delivered_once_and_in_order(recovery, cc, messages, loss, duplication, jitter_s, seed):
    pair, draw = Pair(flows=2, cc=cc, recovery=recovery), random.Random(seed).random
    for tag, (flow, size) in enumerate(messages):
        pair.transport.send(flow, size, 2**63 + tag)

    def fate(output):
        copies = 0 if draw() < loss else 1 + (draw() < duplication)
        return [jitter_s * draw() ** 4 for _ in range(copies)]

    pair.forward(len(messages), fate)
    for flow in 0, 1:
        own = {2**63 + tag: size for tag, (on, size) in enumerate(messages) if on == flow}
        assert pair.counts(flow).delivered_bytes == sum(own.values())
        for delivered in True, False:
            assert [n.tag for n in pair.notices if (n.flow, n.delivered) == (flow, delivered)] == list(own)
    times = {(notice.tag, notice.delivered): notice.time_s for notice in pair.notices}
    assert all(times[tag, True] < times[tag, False] for tag, _ in times)


def test_what_the_tutorials_programs_change_does_no_harm():
    pair = Pair()
    pair.transport.send(0, 4096)
    (output,) = pair.run(10 * US)
    packet = Ether(output.frame)
    packet.src = "08:00:00:00:02:22"
    packet[IP].options, packet[IP].ttl, packet[IP].tos = [IPOption_NOP()] * 12, 3, 46 << 2
    del packet[IP].ihl, packet[IP].len, packet[IP].chksum, packet[UDP].chksum
    pair.network.inject("s1", 2, bytes(packet))
    pair.run(20 * US)
    assert pair.counts().delivered_bytes == 4096


def test_frames_of_no_use_are_counted_by_kind():
    pair = Pair()
    pair.transport.send(0, 2 * 4096)
    frame = pair.run(10 * US)[0].frame
    pair.network.inject("s1", 1, frame)
    pair.network.inject("s1", 2, bytes(Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02") / "hello"))
    pair.network.inject("s1", 2, frame[:50] + b"\x01" + frame[51:])  # telemetry that is not there
    pair.run(20 * US)
    assert pair.transport.counts() == (0, 1, 1, 1, 0, 0)
    assert pair.counts().delivered_bytes == 0


@pytest.mark.parametrize(
    ("layer", "field", "value", "reason"),
    [
        (IP, "chksum", 1, "bad_checksum"),
        (UDP, "chksum", 1, "bad_checksum"),
        (Ether, "dst", "02:00:00:00:00:09", "misdelivered"),
        (IP, "dst", "10.0.0.9", "misdelivered"),
        (IP, "version", 6, "damaged"),
        (IP, "len", 4200, "damaged"),
        (IP, "len", 4000, "damaged"),
        (IP, "flags", "MF", "damaged"),
        (Ether, "type", 0x1212, "foreign"),
    ],
)
def test_a_host_refuses_what_a_real_one_refuses(layer, field, value, reason):
    pair = Pair()
    pair.transport.send(0, 4096)
    packet = Ether(pair.run(10 * US)[0].frame)
    del packet[IP].chksum
    setattr(packet[layer], field, value)
    pair.network.inject("s1", 2, bytes(packet))
    pair.run(20 * US)
    counts = pair.transport.counts()
    assert (getattr(counts, reason), counts.refused, pair.counts().delivered_bytes) == (1, 1, 0)


@pytest.mark.parametrize("length", [20, 40, 64, 4000])
def test_a_frame_that_is_cut_short_is_damaged(length):
    pair = Pair()
    pair.transport.send(0, 4096)
    pair.network.inject("s1", 2, pair.run(10 * US)[0].frame[:length])
    pair.run(20 * US)
    assert pair.transport.counts().damaged == 1


@given(
    recovery=st.sampled_from(RECOVERIES), cc=st.sampled_from(["dcqcn", "hpcc"]), seed=st.integers(0, 2**16)
)
def test_no_corruption_of_frames_can_crash_a_host(recovery, cc, seed):
    pair, generator = Pair(cc=cc, recovery=recovery), random.Random(seed)
    pair.transport.send(0, 40 * 4096)
    for _ in range(100):
        for output in pair.run(pair.network.now_s + 4 * US):
            frame = bytearray(output.frame)
            for _ in range(generator.choice([0, 0, 1, 3])):
                frame[generator.randrange(12, 62)] = generator.choice([0, 1, 2, 0x11, 0x81, 0xFF, seed % 256])
            cut = generator.choice([None] * 8 + [generator.randrange(100)])
            pair.network.inject("s1", 3 - output.port, bytes(frame[:cut]))
    assert pair.counts().packets > 0
    pair.network.close()
