"""Small networks for the engine's tests."""

import dataclasses
import functools
import heapq
import itertools

from scapy.layers.inet import IP
from scapy.layers.l2 import Ether

from testbed.engine.net.network import PacketNetwork
from testbed.engine.transport.hosts import Hosts
from testbed.engine.transport.options import TransportOptions
from testbed.engine.transport.tuning import tune
from testbed.job import WIRES, Flow, Job
from testbed.scaling import TRUE_SIZE, EmulatedLink
from testbed.topology.graph import Host, Link, Switch, Topology

RATE_BPS = 8e9  # a byte each nanosecond
NS = 1e-9
US = 1e-6


def wire_of(rate_bps=RATE_BPS, delay_s=1 * US, buffer_packets=64, frame_bytes=4154):
    return EmulatedLink(rate_bps, delay_s, buffer_packets, buffer_packets * frame_bytes)


@functools.cache
def star(hosts):
    """h1, h2, ... on ports 1, 2, ... of s1."""
    numbers = range(1, hosts + 1)
    return Topology(
        "star",
        tuple(Host(f"h{n}", f"10.0.0.{n}", f"02:00:00:00:00:{n:02x}", 1, f"h{n}") for n in numbers),
        (Switch("s1", 1, 0),),
        tuple(Link(f"h{n}", 0, "s1", n, RATE_BPS, US, 2**20) for n in numbers),
    )


def job_of(flows, wire=WIRES["roce"]):
    return Job(TRUE_SIZE, 1, tuple(flows), (), (), wire)


class Pair:
    """Flows from h1 to h2, with the test in the place of the switch between them."""

    def __init__(self, flows=1, wire=None, tuned=None, **options):
        topology = star(2)
        wires = dict.fromkeys(topology.links, wire or wire_of())
        flows = [Flow("h1", "h2", 50_000 + flow) for flow in range(flows)]
        options = TransportOptions(**options)
        self.tuning = tune(options, topology, wires, job_of(flows, options.wire))
        tuned = dict(tuned or {})
        own = {name: tuned.pop(name, value) for name, value in self.tuning.cc.items()}
        self.tuning = dataclasses.replace(self.tuning, cc=own, **tuned)
        self.network = PacketNetwork(wires, {})
        self.transport = Hosts(self.network, topology, ["h1", "h2"], flows, self.tuning)
        self.notices = []
        self.frames = []

    def run(self, until_s):
        """Advance, and return the frames that have reached the switch meanwhile."""
        while not self.network.run(until_s):
            self.notices += self.transport.take_notices()
        outputs = self.network.take_output()
        self.frames += outputs
        return outputs

    def to_sender(self, frame):
        """Have a frame reach h1."""
        self.network.inject("s1", 1, bytes(frame))
        return self.run(self.network.now_s + US)

    def forward(self, messages, fate=lambda output: [0.0], limit_s=10.0, change=lambda frame: frame):
        """Pass frames on until so many messages are acknowledged. `fate` gives each copy's extra delay."""
        held, order = [], itertools.count()
        while sum(not notice.delivered for notice in self.notices) < messages:
            assert self.network.now_s < limit_s, "the transfer never finished"
            step_s = US if self.network.under_way or held else self.tuning.timeout / 4
            for output in self.run(self.network.now_s + step_s):
                for delay_s in fate(output):
                    heapq.heappush(held, (output.time_s + delay_s, next(order), output))
            while held and held[0][0] <= self.network.now_s:
                output = heapq.heappop(held)[2]
                self.network.inject("s1", 3 - output.port, change(output.frame))

    def counts(self, flow=0):
        return self.transport.flow_counts()[flow]


def back_to_back(flows=1, **options):
    """Flows from h1 to h2 over one cable."""
    link = Link("h1", 0, "h2", 0, RATE_BPS, US, 0)
    topology = Topology("cable", star(2).hosts, (), (link,))
    flows = [Flow("h1", "h2", 50_000 + flow) for flow in range(flows)]
    network = PacketNetwork({link: wire_of()}, {})
    tuning = tune(TransportOptions(**options), topology, {link: wire_of()}, job_of(flows))
    return network, Hosts(network, topology, ["h1", "h2"], flows, tuning)


def finish(network, transport, until_s=100.0):
    notices = []
    while not network.run(until_s):
        notices += transport.take_notices()
    return notices


def marked(frame):
    packet = Ether(frame)
    packet[IP].tos |= 3
    del packet[IP].chksum
    return bytes(packet)


def trimmed(frame, dscp=50):
    packet = Ether(frame[:64])
    packet[IP].tos = dscp << 2 | 2
    del packet[IP].chksum
    return bytes(packet)


def bth_of(frame):
    return frame[52:64] if frame[36:38] == (4793).to_bytes(2, "big") else frame[42:54]


def psn_of(frame):
    return int.from_bytes(bth_of(frame)[9:], "big")


def is_data(frame):
    return bth_of(frame)[0] <= 4
