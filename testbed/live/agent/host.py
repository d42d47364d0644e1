"""One host's agent: a runner on the wall clock, between a transport, its peers' mail and its supervisor."""

from __future__ import annotations

import heapq
import itertools
import time
from collections.abc import Callable, Collection
from multiprocessing.connection import Connection
from typing import NamedTuple

from testbed.job import Job
from testbed.live.agent.mail import SIGNAL, Mail
from testbed.live.agent.transport import Telemetry, Transport
from testbed.live.fabric.switches import Health
from testbed.runfolder.records import FlowTotals, StepRecord
from testbed.runner.steps import Runner
from testbed.topology.graph import Link

_LEAST_STATUS_PERIOD_S, _STATUSES_PER_S = 0.25, 100  # the second is of all agents together
_MAIL_RETRY_S = 0.001


class Status(NamedTuple):
    """Sent a few times a second, and when the host has finished."""

    progress: float
    done: bool
    attempt: int
    computing: bool
    activity: int
    steps: list[StepRecord]
    telemetry: Telemetry


class Started(NamedTuple):
    """A watched step has started."""

    step: int
    iteration: int


class FinalReport(NamedTuple):
    """The answer to `stop`."""

    flows: list[FlowTotals]
    stuck: list[str]
    late_s: float  # for how long, in all, a message or a signal was overdue
    health: Health


class Agent:
    """The supervisor's orders are tuples: the name of one of the `_order_` methods, and its arguments."""

    def __init__(
        self,
        job: Job,
        host: str,
        watch: Collection[int],
        transport: Transport,
        mail: Mail,
        supervisor: Connection,
    ) -> None:
        self._host, self._transport, self._mail, self._supervisor = host, transport, mail, supervisor
        self._runner = Runner(job, [host], self, watch, lambda *started: supervisor.send(Started(*started)))
        self._status_period_s = max(_LEAST_STATUS_PERIOD_S, len(job.hosts) / _STATUSES_PER_S)
        self._epoch_s = 0.0
        self._timers: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()
        self._steps: list[StepRecord] = []
        self._due_s: float | None = None  # of the timer or the note that is being handled
        self._late_s = self._late_until_s = 0.0
        self._said_done = self._stopped = False

    def now(self) -> float:
        return time.monotonic() - self._epoch_s

    def send(self, flow: int, size_bytes: int, token: int) -> None:
        self._count_lateness()
        self._transport.send(flow, size_bytes, token)

    def signal(self, host: str, token: int) -> None:
        self._count_lateness()
        self._mail.post(host, SIGNAL, token)

    def call_at(self, time_s: float, action: Callable[[], None]) -> None:
        heapq.heappush(self._timers, (time_s + self._epoch_s, next(self._order), action))

    def record(self, record: StepRecord) -> None:
        self._steps.append(record)

    def _count_lateness(self) -> None:
        """Lateness counts only when others wait for us, and once for events that are overdue together."""
        if self._due_s is not None:
            now_s = time.monotonic()
            self._late_s += max(0.0, now_s - max(self._due_s, self._late_until_s))
            self._late_until_s, self._due_s = now_s, None

    def run(self) -> None:
        """Say that we are ready, and work from the order `start` to the order `stop`."""
        self._send_status()
        self._obey()
        inbox, orders = self._mail.inbox(self._host), self._supervisor.fileno()
        status_s = 0.0
        while not self._stopped:
            while self._timers and self._timers[0][0] <= time.monotonic():
                self._due_s, _, action = heapq.heappop(self._timers)
                action()
            self._due_s = None
            now_s = time.monotonic()
            if now_s >= status_s or self._runner.done != self._said_done:
                self._send_status()
                status_s = now_s + self._status_period_s
            until_s = min(status_s, self._timers[0][0]) if self._timers else status_s
            if not self._mail.flush():
                until_s = min(until_s, now_s + _MAIL_RETRY_S)
            readable = self._transport.wait(until_s, (inbox, orders), self._runner)
            if inbox in readable:
                self._read_mail()
            if orders in readable:
                self._obey()

    def _read_mail(self) -> None:
        for note in self._mail.collect(self._host):
            self._due_s = note.sent_s
            if note.kind == SIGNAL:
                self._count_lateness()
                self._runner.signalled(note.token)
            else:
                self._transport.take(note, self._runner)
        self._due_s = None

    def _send_status(self) -> None:
        runner, transport = self._runner, self._transport
        self._said_done = runner.done
        steps, self._steps = self._steps, []
        state = runner.progress, runner.done, runner.attempt, runner.computing
        self._supervisor.send(Status(*state, transport.activity(), steps, transport.telemetry()))

    def _obey(self) -> None:
        name, *arguments = self._supervisor.recv()
        getattr(self, f"_order_{name}")(*arguments)

    def _order_start(self, epoch_s: float) -> None:
        self._epoch_s = epoch_s
        self._transport.begin(epoch_s)
        time.sleep(max(0.0, -self.now()))
        self._late_s = self.now()
        self._runner.start()

    def _order_slow(self, factor: float) -> None:
        self._runner.set_slowness(self._host, factor)

    def _order_restart(self, iteration: int, delay_s: float) -> None:
        self._runner.restart(iteration, delay_s)

    def _order_rate(self, link: Link, share: float) -> None:
        self._transport.set_rate_share(link, share)

    def _order_reroute(self, down: Collection[Link]) -> None:
        self._transport.reroute(down)

    def _order_stop(self) -> None:
        self._stopped = True
        self._send_status()
        transport, stuck = self._transport, [] if self._runner.done else self._runner.stuck()
        self._supervisor.send(FinalReport(transport.totals(), stuck, self._late_s, transport.health()))
