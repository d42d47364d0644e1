"""The agents of a job on Mininet. They fork from one interpreter, and share its memory."""

from __future__ import annotations

import gc
import os
import selectors
import signal
import socket
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

from testbed.base.errors import Error, RunError
from testbed.base.usercode import Scripting
from testbed.job import Job
from testbed.live.agent.host import Agent
from testbed.live.agent.mail import Mail, PipeMail
from testbed.live.agent.messages import FinalReport, Lost, Order, Report, Start
from testbed.live.agent.transport import Transport
from testbed.live.fabric import linux
from testbed.live.fabric.children import start_python

# Called once before the agents fork. What it returns is called in each agent, inside its host's namespace.
Preparation = Callable[[Job, Mapping[str, int], Mail], Callable[[str], Transport]]


@dataclass(frozen=True)
class Assignment:
    """What the agents are to do."""

    job: Job
    namespaces: Mapping[str, int]  # each host's network namespace, as a descriptor
    watch: Collection[int]
    prepare: Preparation
    scripting: Scripting


class ForkedTeam:
    """See `live.team.Team`."""

    latency_s = 0.0

    def __init__(self, assignment: Assignment, log: Path | None) -> None:
        pairs = {host: socket.socketpair() for host in assignment.job.hosts}
        for _, theirs in pairs.values():
            linux.enlarge_buffers(theirs)
        channels = {host: theirs.fileno() for host, (_, theirs) in pairs.items()}
        inherited = [*channels.values(), *assignment.namespaces.values()]
        self._process, first = start_python(
            "the agents", partial(_launch, assignment, channels), log, inherited
        )
        first.close()
        self._connections = {host: Connection(ours.detach()) for host, (ours, _) in pairs.items()}
        for _, theirs in pairs.values():
            theirs.close()
        self.hosts, self._started = assignment.job.hosts, False
        self._selector = selectors.DefaultSelector()
        for host, connection in self._connections.items():
            self._selector.register(connection, selectors.EVENT_READ, host)

    def start(self, epoch_s: float) -> None:
        self._started = True
        for host in self.hosts:
            self.order(host, Start(epoch_s))

    def order(self, host: str, order: Order) -> None:
        with suppress(OSError):
            self._connections[host].send(order)

    def listen(self, timeout_s: float) -> Iterator[tuple[str, Report | Lost | Error]]:
        for key, _ in self._selector.select(timeout_s):
            try:
                message = self._connections[key.data].recv()
            except (EOFError, OSError):
                if not self._started:
                    self._process.check(wait_s=1.0)
                message = Lost()
            if isinstance(message, FinalReport | Lost | Error):
                self._selector.unregister(key.fileobj)
            yield key.data, message

    def check(self) -> None:
        """Raise if the process that the agents forked from has ended."""
        self._process.check()

    def close(self) -> None:
        """End every agent."""
        self._process.close()
        self._selector.close()
        for connection in self._connections.values():
            connection.close()


def _launch(assignment: Assignment, channels: Mapping[str, int], _: Connection) -> None:
    supervisors = {host: Connection(descriptor) for host, descriptor in channels.items()}
    mail = PipeMail(supervisors)
    try:
        open_transport = assignment.prepare(assignment.job, assignment.namespaces, mail)
    except Error as error:
        for supervisor in supervisors.values():
            supervisor.send(error)
        return
    gc.freeze()  # collections would copy the shared pages, and make timers late
    while supervisors:
        host, supervisor = supervisors.popitem()
        if not os.fork():
            supervisors.clear()
            _act(assignment, host, open_transport, mail, supervisor)
        supervisor.close()
    signal.pause()  # our copies of the sockets keep the fabric silent until it has been counted


def _act(
    assignment: Assignment,
    host: str,
    open_transport: Callable[[str], Transport],
    mail: Mail,
    supervisor: Connection,
) -> NoReturn:
    try:
        Path("/proc/self/comm").write_text(f"agent {host}")
        linux.enter_network(assignment.namespaces[host])
        with assignment.scripting.applied(host):
            agent = Agent(assignment.job, host, assignment.watch, open_transport(host), mail, supervisor)
            agent.run()
        signal.pause()
    except Error as error:
        supervisor.send(error)
    except Exception as error:
        traceback.print_exc()
        supervisor.send(RunError(f"the agent of {host} failed: {error!r}. See logs/agents.log."))
    finally:
        os._exit(1)
