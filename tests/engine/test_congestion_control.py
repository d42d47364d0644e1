"""Each update rule against its paper, with the expected values worked out by hand."""

import struct

import pytest
from scapy.contrib.roce import AETH, BTH, cnp
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

from tests.engine.rig import NS, RATE_BPS, US, Pair, is_data, marked, wire_of

TO_SENDER = Ether(src="02:00:00:00:00:02", dst="02:00:00:00:00:01") / IP(src="10.0.0.2", dst="10.0.0.1")
TO_SENDER /= UDP(sport=50_000, dport=4791)
CNP = bytes(TO_SENDER / cnp(2))
G = 1 / 256
PAPER = {"cnp_interval": 50 * US, "alpha_timer": 55 * US, "rate_timer": 55 * US, "additive_increase": 0.001}
QUIET = {"timeout": 10.0, "window": 1e6}


def rate_share(pair):
    return pair.transport.limits(0)[0] / RATE_BPS


def wait(pair, duration_s):
    return pair.run(pair.network.now_s + duration_s)


def dcqcn(size_bytes=1, **tuned):
    pair = Pair(tuned={**PAPER, **QUIET, **tuned})
    pair.transport.send(0, size_bytes)
    return pair


class TestDcqcn:
    """Zhu et al., SIGCOMM 2015, section 3.1."""

    def test_the_defaults_at_40_gbps_are_the_papers(self):
        tuning = Pair(wire=wire_of(40e9)).tuning
        assert (tuning.cc["g"], tuning.cc["byte_counter"], tuning.cc["fast_recovery"]) == (G, 10e6, 5)
        assert (tuning.cc["rate_timer"], tuning.cc["alpha_timer"], tuning.cnp_interval) == pytest.approx(
            (55e-6, 55e-6, 50e-6)
        )

    def test_a_flow_starts_at_line_rate_and_a_first_cnp_halves_it(self):
        pair = dcqcn()
        assert rate_share(pair) == 1
        pair.to_sender(CNP)
        assert rate_share(pair) == 0.5

    def test_alpha_decays_without_cnps_and_rises_with_each(self):
        pair = dcqcn(rate_timer=1.0)
        pair.to_sender(CNP)
        wait(pair, 100.5 * 55 * US)
        pair.to_sender(CNP)
        alpha = (1 - G) ** 100
        assert rate_share(pair) == pytest.approx(0.5 * (1 - alpha / 2))
        pair.to_sender(CNP)
        assert rate_share(pair) == pytest.approx(0.5 * (1 - alpha / 2) * (1 - ((1 - G) * alpha + G) / 2))

    def test_five_steps_of_fast_recovery_come_before_additive_increase(self):
        pair = dcqcn()
        pair.to_sender(CNP)
        pair.to_sender(CNP)
        rates = []
        for _ in range(7):
            wait(pair, 55.1 * US)
            rates.append(rate_share(pair))
        sixth = (0.4921875 + 0.501) / 2
        assert rates == pytest.approx(
            [0.375, 0.4375, 0.46875, 0.484375, 0.4921875, sixth, (sixth + 0.502) / 2]
        )

    def test_hyper_increase_needs_both_the_timer_and_the_byte_counter(self):
        pair = dcqcn(byte_counter=4096, additive_increase=0, hyper_increase=0.01)
        wait(pair, 10 * US)
        pair.to_sender(CNP)
        pair.to_sender(CNP)
        wait(pair, 60 * 55 * US)
        assert rate_share(pair) == pytest.approx(0.5)
        pair.transport.send(0, 7 * 4096)
        wait(pair, 100 * US)
        # The sixth and seventh packets add one and two steps to the target, and the timer two more.
        assert rate_share(pair) == pytest.approx((((0.5 + 0.51) / 2 + 0.53) / 2 + 0.55) / 2)

    def test_packets_are_paced_at_the_current_rate(self):
        pair = dcqcn(10**7, rate_timer=1.0)
        pair.to_sender(CNP)
        pair.to_sender(CNP)
        times_s = [output.time_s for output in wait(pair, 200 * US)]
        assert times_s[-1] - times_s[-2] == pytest.approx(4 * 4154 * NS)

    def test_the_receiver_sends_one_cnp_every_50_us_while_packets_are_marked(self):
        pair = dcqcn(200 * 4096)
        for output in wait(pair, 900 * US):
            pair.network.inject("s1", 2, marked(output.frame), 1000 * US + output.time_s)
        times_s = [output.time_s for output in wait(pair, 2000 * US) if output.frame[42] == 0x81]
        # The next packet after 50 us is the thirteenth.
        assert times_s == pytest.approx([times_s[0] + n * 13 * 4154 * NS for n in range(16)])


class Hpcc:
    """A sender on an 8 Gbit/s link with T = 100 us, so its first window is 100,000 bytes."""

    def __init__(self, **tuned):
        self.pair = Pair(
            cc="hpcc", tuned={"timeout": 10.0, "rtt": 100 * US, "window_increase": 0.001, **tuned}
        )
        self.pair.transport.send(0, 10**9)
        self.time_us = self.sent = self.acknowledged = 0
        self.tx_bytes = [2**32 - 50_000] * 2

    def ack(self, elapsed_us, *hops, whole_window=True):
        """Each hop is its utilisation since the last ACK and its queue. Returns the window."""
        self.sent += sum(is_data(output.frame) for output in wait(self.pair, 200 * US))
        self.acknowledged = self.sent if whole_window else self.acknowledged
        self.time_us += elapsed_us
        echo = bytes([len(hops), 0, 0, 0])
        for hop, (share, queue) in enumerate(hops):
            self.tx_bytes[hop] = (self.tx_bytes[hop] + round(share * elapsed_us * 1000)) % 2**32
            echo += struct.pack("!HHIIIII", hop + 1, 1, self.time_us, self.tx_bytes[hop], queue, 0, 8_000_000)
        header = BTH(opcode=0x11, dqpn=2, psn=self.acknowledged - 1, resv7=0x10)
        outputs = self.pair.to_sender(TO_SENDER / header / AETH(syndrome=0x1F) / echo)
        self.sent += len(outputs)
        return self.pair.transport.limits(0)[1]


class TestHpcc:
    """Li et al., SIGCOMM 2019, algorithm 1."""

    def test_the_busiest_hop_sets_the_window_and_the_rate(self):
        sender = Hpcc()
        assert sender.ack(0, (0, 0), (0, 10)) == pytest.approx(100_000)
        utilisation = 10 * 4154 / 100_000 + 1.0  # the smaller of the last two queues counts
        window = sender.ack(100, (0.5, 0), (1.0, 20))
        assert window == pytest.approx(100_000 / (utilisation / 0.95) + 100)
        assert sender.pair.transport.limits(0)[0] == pytest.approx(8 * window / (100 * US))

    def test_utilisation_is_averaged_over_one_round_trip(self):
        sender = Hpcc()
        sender.ack(0, (0, 0))
        reference = sender.ack(100, (1.0, 0))
        assert sender.ack(25, (2.0, 0)) == pytest.approx(reference / (1.25 / 0.95) + 100)

    def test_the_reference_window_moves_only_once_a_round_trip(self):
        sender = Hpcc()
        sender.ack(0, (0, 0))
        reference = sender.ack(100, (1.9, 0))
        assert reference == pytest.approx(50_100)
        for _ in range(3):
            assert sender.ack(100, (1.9, 0), whole_window=False) == pytest.approx(reference / 2 + 100)

    def test_five_additive_steps_come_before_a_multiplicative_one(self):
        sender = Hpcc()
        sender.ack(0, (0, 0))
        sender.ack(100, (3.8, 0))
        windows = [sender.ack(100, (0.475, 0)) for _ in range(7)]
        assert windows == pytest.approx([25_200, 25_300, 25_400, 25_500, 25_600, 51_300, 51_400])
