"""A receiver-driven transport: the receiver pulls packets at its link's pace, as in NDP (Handley et al.,
SIGCOMM 2017), and serves the flow with the least left first, as in Homa (Montazeri et al., SIGCOMM 2018).

    testbed run --clock virtual --model incast --size 4MiB --transport uet --cc examples/receiver_driven.py
"""

from testbed import CongestionControl, Receiver


class Sender(CongestionControl):
    def on_start(self):  # what it may send unasked: enough until the first grant can come
        self.credit_bytes = self.line_rate_bps * self.base_rtt_s / 8


class ShortestFirst(Receiver):
    packets = 4  # in each grant

    def on_timer(self):
        flow = min(self.waiting, key=lambda flow: flow.demand_bytes)
        size_bytes = min(flow.demand_bytes, self.packets * self.packet_bytes)
        flow.grant(size_bytes)
        self.timer_s = self.packet_s * size_bytes / self.packet_bytes

    def on_start(self):
        self.timer_s = self.packet_s
