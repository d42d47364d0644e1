"""Starts one agent process for each host of a job. They fork from one interpreter, and share its memory."""

from __future__ import annotations

import gc
import os
import signal
import socket
import traceback
from collections.abc import Callable, Collection, Mapping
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
from testbed.live.agent.mail import Mail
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


class Team:
    """The agents' processes. Each sends what `agent.host` defines, or the Error that ended it."""

    def __init__(self, assignment: Assignment, log: Path | None) -> None:
        pairs = {host: socket.socketpair() for host in assignment.job.hosts}
        for _, theirs in pairs.values():
            linux.enlarge_buffers(theirs)
        channels = {host: theirs.fileno() for host, (_, theirs) in pairs.items()}
        inherited = [*channels.values(), *assignment.namespaces.values()]
        self.process, first = start_python(
            "the agents", partial(_launch, assignment, channels), log, inherited
        )
        first.close()
        self.connections = {host: Connection(ours.detach()) for host, (ours, _) in pairs.items()}
        for _, theirs in pairs.values():
            theirs.close()

    def order(self, host: str, name: str, *arguments: object) -> None:
        """Give an agent an order. That it has died shows when its connection is read."""
        with suppress(OSError):
            self.connections[host].send((name, *arguments))

    def close(self) -> None:
        """End every agent."""
        self.process.close()
        for connection in self.connections.values():
            connection.close()


def _launch(assignment: Assignment, channels: Mapping[str, int], _: Connection) -> None:
    supervisors = {host: Connection(descriptor) for host, descriptor in channels.items()}
    mail = Mail(supervisors)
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
