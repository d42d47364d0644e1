"""The agents of a job on real servers. They reach one another only through this process."""

from __future__ import annotations

import queue
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from testbed.base.errors import Error, InputError, RunError
from testbed.live.agent.messages import Lost, Start
from testbed.live.fabric.linux import InterfaceCounts
from testbed.live.servers import protocol
from testbed.live.servers.clock import Clock
from testbed.live.servers.session import Session
from testbed.topology.servers import Server

_THREAD_SWITCH_S = 0.0005  # a note that is being passed on must not wait for a poll to be decoded
_CHECK_S, _ANSWER_S, _PONG_S, _LEAVING_S = 0.2, 120.0, 1.0, 2.0
_FIRST_PINGS = 8


class LaunchedTeam:
    """See `live.team.Team`. Before a job, its agents answer the requests of `protocol`."""

    def __init__(self, launcher: Sequence[str], servers: Mapping[str, Server], logs: Path | None) -> None:
        self.hosts = tuple(servers)
        self._inbox: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        self._sessions: dict[str, Session] = {}
        self._gone: set[str] = set()
        self._checked_s, self._usual_switch_s = 0.0, sys.getswitchinterval()
        sys.setswitchinterval(_THREAD_SWITCH_S)
        try:
            for host, server in servers.items():
                log = logs and logs / f"agent-{host}.log"
                self._sessions[host] = Session(launcher, server, log, partial(self._take, host))
        except BaseException:
            self.close()
            raise

    @property
    def clocks(self) -> dict[str, Clock]:
        """By host."""
        return {host: session.clock for host, session in self._sessions.items()}

    @property
    def latency_s(self) -> float:
        return sum(sorted(clock.round_trip_s for clock in self.clocks.values())[-2:]) / 2

    def _take(self, host: str, message: object) -> None:
        """On a session's own thread."""
        if isinstance(message, protocol.Letter):
            receiver, notice = self._sessions[message.host], message.notice
            sent_s = notice.sent_s - self._sessions[host].clock.offset_s + receiver.clock.offset_s
            receiver.send(notice._replace(sent_s=sent_s))
        elif isinstance(message, protocol.Failure):
            self._inbox.put((host, (InputError if message.is_refusal else RunError)(message.message)))
        else:
            self._inbox.put((host, message))

    def ask(self, request: Callable[[str], object]) -> dict[str, Any]:
        """Send each host its request, and give all the answers."""
        for host in self.hosts:
            self.order(host, request(host))
        answers: dict[str, Any] = {}
        deadline_s = time.monotonic() + _ANSWER_S
        while waiting := [host for host in self.hosts if host not in answers]:
            if time.monotonic() > deadline_s:
                raise Lost(f"was not ready within {_ANSWER_S:g} s").error(waiting[0])
            for host, message in self.listen(_CHECK_S):
                if isinstance(message, Lost | Error):
                    raise message.error(host) if isinstance(message, Lost) else message
                answers[host] = message
        return answers

    def counts(self, fresh: bool = False) -> dict[str, InterfaceCounts]:
        """What each interface had counted at the last ping; if `fresh`, at one that is sent now."""
        asked_s = time.monotonic()
        waiting = [session for host, session in self._sessions.items() if fresh and host not in self._gone]
        for session in waiting:
            session.ping()
        while any(each.answered_s < asked_s for each in waiting) and time.monotonic() < asked_s + _PONG_S:
            time.sleep(0.001)
        return {host: session.counts for host, session in self._sessions.items()}

    def read_clocks(self) -> None:
        """Ping a few times in a row, so that the start does not rest on one slow answer."""
        deadline_s = time.monotonic() + _PONG_S
        for _ in range(_FIRST_PINGS):
            self.counts(fresh=time.monotonic() < deadline_s)

    def start(self, epoch_s: float) -> None:
        for session in self._sessions.values():
            session.send(Start(session.clock.start(epoch_s)))

    def order(self, host: str, order: object) -> None:
        self._sessions[host].send(order)

    def listen(self, timeout_s: float) -> Iterator[tuple[str, Any]]:
        if time.monotonic() > self._checked_s + _CHECK_S:
            for host, session in self._sessions.items():
                if host not in self._gone and (lost := session.loss()):
                    self._inbox.put((host, lost))
            self._checked_s = time.monotonic()
        with suppress(queue.Empty):
            for _ in range(max(1, self._inbox.qsize())):
                host, message = self._inbox.get(timeout=min(timeout_s, _CHECK_S))
                if host not in self._gone:
                    if isinstance(message, Lost | Error):
                        self._gone.add(host)
                    yield host, message

    def close(self) -> None:
        """End every agent, and every launcher."""
        for session in self._sessions.values():
            session.hang_up()
        deadline_s = time.monotonic() + _LEAVING_S
        for session in self._sessions.values():
            session.close(max(0.0, deadline_s - time.monotonic()))
        sys.setswitchinterval(self._usual_switch_s)
