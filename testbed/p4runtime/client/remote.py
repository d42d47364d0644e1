"""A client for a switch behind gRPC, built on p4runtime-shell's."""

from __future__ import annotations

import contextlib
import queue
import threading
from collections.abc import Callable

import grpc
from google.rpc import code_pb2
from p4.v1 import p4runtime_pb2, p4runtime_pb2_grpc
from p4runtime_sh.p4runtime import P4RuntimeClient

from testbed.base.errors import RunError
from testbed.p4.p4info import Message
from testbed.p4runtime.client.cells import CellQuery, RawCells
from testbed.p4runtime.client.client import DEADLINE_S, Client

ELECTION_ID = 1  # the least, so that any controller can follow

_CHANNEL_OPTIONS = (
    ("grpc.enable_http_proxy", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 200),
    ("grpc.max_receive_message_length", 256 * 2**20),
)


def connect(name: str, address: str, device_id: int, timeout_s: float = 10.0, primary: bool = True) -> Client:
    """Wait for the switch at `host:port`, and become its primary controller; or else only one that reads."""
    client = _RemoteClient(name, address, device_id)
    try:
        (client.arbitrate if primary else client.wait)(timeout_s)
    except BaseException as error:
        client.close()
        if isinstance(error, queue.Empty | grpc.FutureTimeoutError):
            raise RunError(f"{name} did not answer P4Runtime at {address} in {timeout_s:g} s.") from None
        raise
    return client


class _Session(P4RuntimeClient):
    """p4runtime-shell's client would exit the process on a slow handshake, and go through HTTP proxies."""

    channel: grpc.Channel

    def __init__(self, device_id: int, address: str) -> None:
        self._address = address
        super().__init__(device_id, address, (0, ELECTION_ID))

    def set_up_stream(self) -> None:
        self.channel.close()
        self.channel = grpc.insecure_channel(self._address, _CHANNEL_OPTIONS)
        self.stub = p4runtime_pb2_grpc.P4RuntimeStub(self.channel)
        self.outgoing: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self.incoming: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self.stream = self.stub.StreamChannel(iter(self.outgoing.get, None), wait_for_ready=True)
        self.listener = threading.Thread(target=self._listen, daemon=True)
        self.listener.start()

    def _listen(self) -> None:
        # A dead switch shows in the next call, which has a deadline and a message.
        with contextlib.suppress(grpc.RpcError):
            for message in self.stream:
                self.incoming.put(message)
        self.incoming.put(p4runtime_pb2.StreamMessageResponse())


class _RemoteClient(Client):
    def __init__(self, name: str, address: str, device_id: int) -> None:
        self._session = _Session(device_id, address)
        super().__init__(name, self._session.stub, device_id)
        self._read_raw = self._session.channel.unary_stream("/p4.v1.P4Runtime/Read")

    def wait(self, timeout_s: float) -> None:
        """Reads need no arbitration, and a stream that has sent none is no controller's."""
        grpc.channel_ready_future(self._session.channel).result(timeout_s)

    def arbitrate(self, timeout_s: float) -> None:
        self.election_id = ELECTION_ID
        request = p4runtime_pb2.StreamMessageRequest()
        request.arbitration.device_id = self.device_id
        request.arbitration.election_id.low = ELECTION_ID
        self.send(request)
        reply = self._session.incoming.get(timeout=timeout_s)
        if not reply.HasField("arbitration") or reply.arbitration.status.code != code_pb2.OK:
            reason = reply.arbitration.status.message or self._session.stream.details()
            raise RunError(f"{self.name} did not take the testbed as its primary controller: {reason}")

    def start_read(self, query: CellQuery) -> Callable[[], RawCells]:
        replies = self._read_raw(query.request(self.device_id), timeout=self.read_deadline_s)

        def wait() -> bytes:
            try:
                return b"".join(replies)
            except grpc.RpcError as error:
                raise self.failure("report its counters", error) from None

        return wait

    def send(self, request: Message) -> None:
        self._session.outgoing.put(request)

    def receive(self) -> list[Message]:
        incoming = self._session.incoming
        return [incoming.get() for _ in range(incoming.qsize())]

    def step_down(self) -> None:
        self._session.outgoing.put(None)
        # The switch ends the stream once it has forgotten this controller.
        self._session.listener.join(DEADLINE_S)
        self.election_id = 0

    def close(self) -> None:
        self._session.outgoing.put(None)
        self._session.stream.cancel()
        self._session.listener.join(DEADLINE_S)
        self._session.channel.close()
