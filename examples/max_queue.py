"""Keeps the longest queue on a flow's path near a target, by the header that max_queue.p4 writes."""

from testbed import CongestionControl


class MaxQueue(CongestionControl):
    target_packets = 16

    def on_start(self):
        self.window_bytes = self.pipe_bytes = self.line_rate_bps * self.base_rtt_s / 8

    def on_ack(self, ack):
        if not ack.header:  # a switch has trimmed it away
            return
        # Over one window of ACKs, give up our share of the excess queue, and add one packet.
        excess_bytes = (ack.header["queue_packets"] - self.target_packets) * self.packet_bytes
        share = min(excess_bytes / self.pipe_bytes, 1.0) / 2
        window = self.window_bytes + ack.acked_bytes * (self.packet_bytes / self.window_bytes - share)
        self.window_bytes = min(max(window, self.packet_bytes), self.pipe_bytes)
