"""Messages over RoCE: the engine's transport, on a packet socket."""

from __future__ import annotations

import select
import socket
import time
from collections.abc import Callable, Collection, Mapping, Sequence

from testbed.base.notes import warning
from testbed.driver import roce_records
from testbed.engine.core import binding
from testbed.engine.transport.hosts import NextHopMac
from testbed.engine.transport.tuning import Tuning
from testbed.engine.transport.wall import RoceHost
from testbed.job import Job
from testbed.live.agent.mail import Mail
from testbed.live.agent.messages import Telemetry
from testbed.live.agent.transport import Transport
from testbed.live.fabric.switches import Health
from testbed.runfolder.records import FlowTotals
from testbed.runner.steps import Runner
from testbed.topology.graph import Link, Topology


def prepare(
    topology: Topology,
    cards: Mapping[str, Mapping[str, float]],
    tuning: Tuning,
    next_hop_mac: NextHopMac,
    job: Job,
    namespaces: Mapping[str, int],
    mail: Mail,
) -> Callable[[str], Transport]:
    """See `team.Preparation`. Queue pairs need no handshake."""
    binding.core()

    def open_card(host: str) -> Transport:
        card = RoceHost(host, cards[host], topology, job.flows, tuning, next_hop_mac)
        return RoceTransport(card, job, topology.host[host].ip)

    return open_card


class RoceTransport(Transport):
    """One host's queue pairs."""

    def __init__(self, card: RoceHost, job: Job, ip: str) -> None:
        self._card, self._job = card, job
        self._epoch_s = 0.0
        # The kernel sees each frame too, and would answer a closed port with ICMP.
        self._sink = socket.socket(type=socket.SOCK_DGRAM)
        self._sink.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 0)
        self._sink.bind((ip, job.wire.port))

    def begin(self, epoch_s: float) -> None:
        self._epoch_s = epoch_s

    def send(self, flow: int, size_bytes: int, token: int) -> None:
        self._card.send(flow, size_bytes, token, time.monotonic())

    def wait(self, until_s: float, descriptors: Sequence[int], runner: Runner) -> Sequence[int]:
        for notice in self._card.poll(until_s, descriptors):
            (runner.delivered if notice.delivered else runner.acknowledged)(notice.tag)
        poller = select.poll()
        for descriptor in descriptors:
            poller.register(descriptor, select.POLLIN)
        return [descriptor for descriptor, _ in poller.poll(0)]

    def set_rate_share(self, link: Link, share: float) -> None:
        self._card.network.set_link(link, rate_share=share)

    def reroute(self, down: Collection[Link]) -> None:
        self._card.reroute(down)

    def activity(self) -> int:
        return self._card.counts().progress

    def totals(self) -> list[FlowTotals]:
        return list(roce_records.flow_totals(self._card.flow_counts()))

    def telemetry(self) -> Telemetry:
        echoes = [echo._replace(time_s=echo.time_s - self._epoch_s) for echo in self._card.take_echoes()]
        return Telemetry(
            list(roce_records.in_band_records(echoes)), list(roce_records.header_samples(echoes, self._job))
        )

    def health(self) -> Health:
        driver = self._card.loop.health()
        counts = self._card.counts()._replace(foreign=0)  # those are for the kernel
        notes = tuple(
            map(warning, filter(None, [*roce_records.unusable_frames(counts), self._card.stuck_tree()]))
        )
        late_s = driver.lateness_sum_s / max(1, driver.frames)
        return Health(driver.socket_drops, driver.oversize_drops, late_s, notes, counts.refused)
