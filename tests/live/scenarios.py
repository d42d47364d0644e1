"""Plain UDP traffic on a live fabric, as the observer sees it. This runs inside the sandbox."""

import selectors
import socket
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from testbed.live.bringup import bring_up
from testbed.live.fabric import linux
from testbed.live.observer import Observer

HEADER_BYTES = 42
ECT = 2


class Stream(NamedTuple):
    source: str
    destination: str
    count: int
    frame_bytes: int
    gap_s: float = 0.0


@dataclass
class Seen:
    """What the hosts got, by stream; and a recorder for the observer."""

    arrivals_s: dict = field(default_factory=dict)
    samples: list = field(default_factory=list)
    outcome: object = None

    def ports(self, samples):
        self.samples += samples

    def last(self, port):
        return [sample for sample in self.samples if sample.port == port][-1]

    def deepest(self, port):
        return max(sample.queue_max for sample in self.samples if sample.port == port)

    def rate_bps(self, stream):
        times_s = self.arrivals_s[stream]
        return 8 * stream.frame_bytes * (len(times_s) - 1) / (times_s[-1] - times_s[0])


def play(blueprint, switch, scenarios, outside):
    """Each scenario's streams at once, one scenario after the other."""
    with bring_up(blueprint, switch) as fabric:
        return {name: _play(fabric, streams) for name, streams in scenarios.items()}


def _socket(fabric, host):
    with linux.visiting(fabric.network.namespaces[host]):
        handle = socket.socket(type=socket.SOCK_DGRAM)
    linux.enlarge_buffers(handle)
    handle.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, ECT)
    handle.bind((fabric.blueprint.topology.host[host].ip, 0))
    return handle


def _play(fabric, streams):
    seen = Seen({stream: [] for stream in streams})
    selector, sends = selectors.DefaultSelector(), []
    for stream in streams:
        sender, receiver = _socket(fabric, stream.source), _socket(fabric, stream.destination)
        sender.connect(receiver.getsockname())
        selector.register(receiver, selectors.EVENT_READ, stream)
        sends += [(n * stream.gap_s, n, sender, stream.frame_bytes) for n in range(stream.count)]
    sends.sort(key=lambda send: send[:2], reverse=True)
    observer = Observer(fabric, seen, lambda samples: None)
    start_s = time.monotonic()

    def now():
        return time.monotonic() - start_s

    def receive(timeout_s):
        for key, _ in (ready := selector.select(timeout_s)):
            with suppress(BlockingIOError):
                while key.fileobj.recv(1, socket.MSG_DONTWAIT):
                    seen.arrivals_s[key.data].append(now())
        return ready

    while sends:
        due_s, _, sender, frame_bytes = sends.pop()
        while now() < due_s:
            receive(due_s - now())
        sender.send(bytes(frame_bytes - HEADER_BYTES))
    while receive(0.3 + 2 * fabric.longest_delay_s):
        pass
    observer.finish(now, wait=True)
    receive(0)
    seen.outcome = observer.outcome({}, now(), error=None)
    return seen
