"""UET's delivery, paths and credits, and trimmed packets under either transport."""

import collections
import random

import pytest

from tests.engine.rig import US, Pair, bth_of, is_data, marked, psn_of, trimmed, wire_of

GRANT, REQUEST = 0xC1, 0xC2


def uet(**options):
    return Pair(transport="uet", **options)


def data(pair):
    return [output.frame for output in pair.frames if is_data(output.frame)]


def source_port(frame):
    return int.from_bytes(frame[34:36], "big")


def once(*psns, change=trimmed):
    """Changes the first copy of these packets."""
    left = set(psns)

    def apply(frame):
        if not (is_data(frame) and psn_of(frame) in left):
            return frame
        left.remove(psn_of(frame))
        return change(frame)

    return apply


@pytest.mark.parametrize("options", [{"transport": "uet"}, {"recovery": "selective"}], ids=["uet", "roce"])
def test_each_trimmed_packet_is_sent_again_once_with_no_timeout(options):
    pair = Pair(cc="none", **options)
    pair.transport.send(0, 40 * 4096)
    pair.forward(1, change=once(0, 5, 6, 39))
    assert sorted(map(psn_of, data(pair))) == sorted([*range(40), 0, 5, 6, 39])
    assert (pair.counts().trims, pair.counts().timeouts, pair.counts().delivered_bytes) == (4, 0, 40 * 4096)


def test_go_back_n_resumes_once_from_the_first_of_several_trimmed_packets():
    pair = Pair(cc="none")
    pair.transport.send(0, 8 * 4096)
    pair.forward(1, lambda output: [100 * US], change=once(5, 6, 7))
    assert list(map(psn_of, data(pair))) == [*range(8), 5, 6, 7]
    assert pair.counts().timeouts == 0


def test_only_a_lost_packet_is_sent_again_after_its_timeout():
    pair, dropped = uet(cc="none"), []
    pair.transport.send(0, 30 * 4096)

    def fate(output):
        dropped.append(is_data(output.frame) and psn_of(output.frame) == 3 and True not in dropped)
        return [] if dropped[-1] else [0.0]

    pair.forward(1, fate)
    assert (list(map(psn_of, data(pair))), pair.counts().timeouts) == ([*range(30), 3], 1)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "options",
    [
        *({"transport": "uet", "cc": cc} for cc in ("none", "nscc", "credits", "nscc+credits")),
        *({"recovery": recovery} for recovery in ("go-back-n", "selective")),
    ],
    ids=str,
)
def test_messages_arrive_once_and_in_order_whatever_the_fabric_does(options, seed):
    draw, pair = random.Random(seed), Pair(flows=2, wire=wire_of(buffer_packets=4), **options)
    sizes = [draw.choice([0, 5, 4096, 30_000, 100_000]) for _ in range(10)]
    for tag, size_bytes in enumerate(sizes):
        pair.transport.send(tag % 2, size_bytes, tag)

    def change(frame):
        return draw.choice([bytes] * 8 + [trimmed, marked])(frame) if is_data(frame) else frame

    def fate(output):
        return [draw.choice([0, 0, 0, 30 * US]) for _ in range(draw.choice([0, 2, *[1] * 12]))]

    pair.forward(len(sizes), fate, change=change)
    for flow in 0, 1:
        assert [n.tag for n in pair.notices if n.delivered and n.flow == flow] == list(range(flow, 10, 2))
        assert pair.counts(flow).delivered_bytes == sum(sizes[flow::2])
    assert pair.transport.counts().refused == 0


def ports_taken(paths, change=bytes, **tuned):
    pair = uet(cc="none", paths=paths, tuned=tuned)
    pair.transport.send(0, 128 * 4096)
    pair.forward(1, change=change)
    return list(map(source_port, data(pair)))


def test_ecmp_keeps_the_flows_port_and_spraying_visits_each_path_once_a_round():
    assert set(ports_taken("ecmp")) == {50_000}
    ports = ports_taken("spray", path_count=16)
    assert len(set(ports)) == 16
    assert all(set(ports[start : start + 16]) == set(ports) for start in range(0, 128, 16))


def test_reps_leaves_the_paths_that_mark():
    def mark_odd(frame):
        return marked(frame) if is_data(frame) and source_port(frame) % 2 else frame

    ports = ports_taken("reps", mark_odd, ack_every=1)
    assert {port % 2 for port in ports[:32]} == {0, 1}
    assert {port % 2 for port in ports[64:]} == {0}


class TestNscc:
    """On 8 Gbit/s with links of 25 us, the longest path's bandwidth-delay product is 108,448 bytes."""

    def sender(self):
        pair = uet(wire=wire_of(delay_s=25 * US))
        pair.transport.send(0, 10**8)
        return pair

    def test_the_first_window_is_one_and_a_half_products_in_whole_packets(self):
        assert len(self.sender().run(400 * US)) == int(1.5 * 108_448 / 4160)

    def test_a_trim_costs_the_window_one_packet(self):
        pair = self.sender()
        pair.network.inject("s1", 2, trimmed(pair.run(40 * US)[0].frame))
        nack = next(output for output in pair.run(100 * US) if not is_data(output.frame))
        pair.network.inject("s1", 1, nack.frame)
        pair.run(130 * US)
        assert pair.transport.limits(0)[1] == 38 * 4096


def test_a_receiver_shares_its_link_among_flows_by_credit():
    pair = uet(flows=2, cc="credits")
    for flow in 0, 1:
        pair.transport.send(flow, 200 * 4096)
    pair.forward(2)
    grants = [output for output in pair.frames if bth_of(output.frame)[0] == GRANT]
    assert collections.Counter(bth_of(each.frame)[7] for each in grants[:80]) == {2: 40, 3: 40}
    assert max(notice.time_s for notice in pair.notices) == pytest.approx(400 * 4160e-9, rel=0.1)


def test_lost_grants_are_asked_for_again():
    pair = uet(cc="credits")
    pair.transport.send(0, 100 * 4096)
    pair.forward(1, lambda output: [] if bth_of(output.frame)[0] == GRANT and output.time_s < 1e-3 else [0.0])
    assert any(bth_of(output.frame)[0] == REQUEST for output in pair.frames)
    assert (pair.counts().delivered_bytes, pair.counts().retransmits) == (100 * 4096, 0)


def test_a_flow_that_waits_for_credit_can_be_closed():
    pair = uet(flows=2, cc="credits")
    pair.transport.send(0, 4096)
    pair.transport.send(1, 10**7)
    pair.forward(1)
    pair.transport.close(1)
    pair.transport.send(0, 100 * 4096)
    pair.forward(2)
    assert pair.counts().delivered_bytes == 101 * 4096
