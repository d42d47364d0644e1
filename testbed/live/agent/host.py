"""One host's agent: a runner on the wall clock, between a transport, its peers' mail and its supervisor."""

from __future__ import annotations

import heapq
import itertools
import time
from collections.abc import Callable, Collection
from typing import Any, Protocol

from testbed.job import Job
from testbed.live.agent import messages
from testbed.live.agent.mail import SIGNAL, Mail
from testbed.live.agent.messages import FinalReport, Started, Status
from testbed.live.agent.transport import Transport
from testbed.runfolder.records import StepRecord
from testbed.runner.steps import Runner

_LEAST_STATUS_PERIOD_S, _STATUSES_PER_S = 0.25, 100  # the second is of all agents together
_MAIL_RETRY_S = 0.001


class Connection(Protocol):
    """An agent's way to its supervisor. The descriptor is readable while an order waits."""

    def fileno(self) -> int: ...

    def send(self, message: Any, /) -> None: ...

    def recv(self) -> Any: ...


class Agent:
    """Obeys `messages.Order`s, and sends `messages.Report`s."""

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
        """Say that we are ready, and work from the order `Start` to the order `Stop`."""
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
        state = runner.progress, runner.done, runner.attempt, runner.computing, runner.under_way
        self._supervisor.send(Status(*state, transport.activity(), steps, transport.telemetry()))

    def _obey(self) -> None:
        match self._supervisor.recv():
            case messages.Start(epoch_s):
                self._start(epoch_s)
            case messages.Slow(factor):
                self._runner.set_slowness(self._host, factor)
            case messages.Restart(iteration, delay_s):
                self._runner.restart(iteration, delay_s)
            case messages.SetRate(link, share):
                self._transport.set_rate_share(link, share)
            case messages.Reroute(down):
                self._transport.reroute(down)
            case messages.Stop():
                self._stop()

    def _start(self, epoch_s: float) -> None:
        self._epoch_s = epoch_s
        self._transport.begin(epoch_s)
        time.sleep(max(0.0, -self.now()))
        self._late_s = self.now()
        self._runner.start()

    def _stop(self) -> None:
        self._stopped = True
        self._send_status()
        transport, stuck = self._transport, [] if self._runner.done else self._runner.stuck()
        late_s = self._late_s + transport.idle_s
        self._supervisor.send(FinalReport(transport.totals(), stuck, late_s, transport.health()))
