"""A window that shrinks with each word from a switch. switch_feedback.p4 sends those."""

from testbed import CongestionControl


class SwitchFeedback(CongestionControl):
    def on_start(self):
        self.window_bytes = self.largest = self.line_rate_bps * self.base_rtt_s / 8

    def on_feedback(self, packet):
        # Over a round trip, the window loses the queue's share of all that is in flight.
        queue_bytes = packet.header["queue_packets"] * self.packet_bytes
        cut_bytes = self.packet_bytes * queue_bytes / (queue_bytes + self.largest)
        self.window_bytes = max(self.window_bytes - cut_bytes, self.packet_bytes)

    def on_ack(self, ack):  # one more packet each round trip
        grown = self.window_bytes + self.packet_bytes * ack.acked_bytes / self.window_bytes
        self.window_bytes = min(grown, self.largest)
