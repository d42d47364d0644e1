"""A server's process: answers the requests that prepare a job, and then is its host's agent."""

from __future__ import annotations

import gc
import signal
import socket
import sys
import traceback

from testbed.base.errors import Error, InputError, RunError
from testbed.base.inputs import Record
from testbed.base.usercode import Scripting
from testbed.engine.core import binding
from testbed.engine.transport.wall import RoceHost
from testbed.job import Flow
from testbed.live.agent.connections import Connections
from testbed.live.agent.host import Agent
from testbed.live.agent.paced import PacedTcpTransport
from testbed.live.agent.roce import RoceTransport
from testbed.live.agent.transport import Transport
from testbed.live.servers import protocol
from testbed.live.servers.remote import paths
from testbed.live.servers.remote.channel import Channel
from testbed.live.servers.remote.interface import Interface

_THREAD_SWITCH_S = 0.0005  # a ping or a note must not wait long for the interpreter
_CONNECT_TIMEOUT_S = 5.0
_ADVICE = (
    "Check each server's interface, the switches' routes, any firewall, and that neighbours resolve: "
    "many P4 programs drop ARP."
)


def main() -> None:
    """Serve standard input. The channel ends the process."""
    sys.setswitchinterval(_THREAD_SWITCH_S)
    channel = Channel()
    first: protocol.Inspect = channel.recv()
    try:
        _Station(first, channel).serve()
    except Error as error:
        channel.send(protocol.Failure(str(error), isinstance(error, InputError)))
    except Exception as error:
        traceback.print_exc()
        channel.send(protocol.Failure(f"the agent of {first.host} failed: {error!r}.", False))
    while True:
        signal.pause()


class _Station:
    def __init__(self, first: protocol.Inspect, channel: Channel) -> None:
        if first.protocol != protocol.PROTOCOL:
            raise RunError(
                f"{first.host} has another version of the testbed, whose agents speak protocol "
                f"{protocol.PROTOCOL} and not {first.protocol}. Install the same on every server."
            )
        self._channel, self._host, self._addresses, self._wire = (
            channel,
            first.host,
            first.addresses,
            first.wire,
        )
        self._interface = Interface(first.host, first.addresses[first.host], first.interface)
        channel.interface = self._interface.name
        self._flows: tuple[Flow, ...] = ()
        if first.wire.protocol == socket.IPPROTO_UDP:
            self._interface.check_frames(first.wire)
            try:
                binding.core()
            except Error as error:
                raise InputError(f"on {first.host}, {error}") from None
            self._prober = paths.Prober(first.host, self._interface, first.addresses, first.wire)

    def serve(self) -> None:
        self._channel.send(protocol.Card(self._interface.name, self._interface.mac))
        while not isinstance(request := self._channel.recv(), protocol.Assign):
            self._channel.send(self._answer(request))
        self._work(request)

    def _answer(self, request: object) -> object:
        match request:
            case protocol.Probe(peers):
                return protocol.Heard(self._prober.round(peers))
            case protocol.Listen(flows):
                self._flows = flows
                self._connections = Connections(
                    self._addresses,
                    flows,
                    self._wire.port,
                    [self._host],
                    lambda _: self._interface.tcp_socket(self._wire.payload_bytes),
                )
            case protocol.Connect():
                self._connections.open(range(len(self._flows)), _CONNECT_TIMEOUT_S, _ADVICE)
                self._connections.stop_listening()
            case protocol.Flood():
                ends = self._connections.keep(self._host)
                by_direction = {self._flows[flow].source == self._host: ends[flow] for flow in ends}
                return protocol.Received(paths.flood(by_direction[True], by_direction[False], request))
        return protocol.Done()

    def _work(self, given: protocol.Assign) -> None:
        record = Record(contents=dict(given.files), read_at={path: path for path in given.files})
        with Scripting(record, given.seed, given.hook_limit_s).applied(self._host):
            transport = self._transport(given)
            agent = Agent(given.job, self._host, given.watch, transport, self._channel, self._channel)
            gc.freeze()  # a collection of the whole job would make timers late
            agent.run()
        if not given.tuning:  # the kernel would go on with what a job that was cut short had written
            for handle in self._connections.keep(self._host).values():
                handle.close()

    def _transport(self, given: protocol.Assign) -> Transport:
        host, job, interface = self._host, given.job, self._interface
        if not given.tuning:
            return PacedTcpTransport(job, self._connections.keep(host), self._channel, host, given.rate_bps)
        self._prober.close()
        peers = {end for flow in job.flows if host in flow[:2] for end in flow[:2]} - {host}
        hops = {
            peer: interface.next_hop_mac(self._addresses[peer]) or given.topology.host[peer].mac
            for peer in peers
        }
        card = RoceHost(
            host,
            {interface.name: given.rate_bps},
            given.topology,
            job.flows,
            given.tuning,
            lambda _, destination: hops.get(destination.name, destination.mac),
        )
        return RoceTransport(card, job, interface.ip)
