"""Serves one device over gRPC, on loopback."""

from __future__ import annotations

import queue
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
from google.protobuf.message import DecodeError, Message
from p4.v1 import p4runtime_pb2 as pb

from testbed.base.errors import RunError
from testbed.p4runtime.server.arbitration import MAX_STREAMS, Election
from testbed.p4runtime.server.device import Device
from testbed.p4runtime.server.local import LocalStub
from testbed.p4runtime.server.status import Code, StatusError, invalid

MAX_MESSAGE_BYTES = 256 * 2**20
MAX_UNSENT_MESSAGES = 10_000  # for a controller that does not read its stream; later ones are dropped

_Outbox = queue.SimpleQueue[pb.StreamMessageResponse | StatusError | None]


@contextmanager
def _answering(context: grpc.ServicerContext) -> Iterator[None]:
    try:
        yield
    except StatusError as error:
        context.set_trailing_metadata(error.trailing_metadata())
        context.abort(error.code(), error.details())


class Server:
    """A P4Runtime server at `address`. Port 0 takes a free one. Call `pump` often."""

    def __init__(self, device: Device, port: int = 0) -> None:
        self._device = device
        self._stub = LocalStub(device)
        self._election = Election(device.id)
        options = [("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES)]
        # Each open stream holds a thread; threads start only when they are needed.
        self._server = grpc.server(ThreadPoolExecutor(2 * MAX_STREAMS), [self._handlers()], options=options)
        try:
            self.address = f"127.0.0.1:{self._server.add_insecure_port(f'127.0.0.1:{port}')}"
        except RuntimeError:
            raise RunError(f"the P4Runtime server cannot listen on 127.0.0.1:{port}.") from None
        self._server.start()

    @property
    def has_controller(self) -> bool:
        """Whether a controller's stream is open."""
        return self._election.primary is not None

    def pump(self) -> None:
        """Hand packet-ins, digests and idle timeouts to the primary controller, if there is one."""
        for message in self._device.poll():
            if primary := self._election.primary:
                primary(message)

    def close(self) -> None:
        """End every call and stop listening."""
        self._server.stop(None).wait()

    def _handlers(self) -> grpc.GenericRpcHandler:
        unary = {
            "Write": (pb.WriteRequest, pb.WriteResponse),
            "SetForwardingPipelineConfig": (
                pb.SetForwardingPipelineConfigRequest,
                pb.SetForwardingPipelineConfigResponse,
            ),
            "GetForwardingPipelineConfig": (
                pb.GetForwardingPipelineConfigRequest,
                pb.GetForwardingPipelineConfigResponse,
            ),
            "Capabilities": (pb.CapabilitiesRequest, pb.CapabilitiesResponse),
        }
        handlers = {name: self._unary(name, *types) for name, types in unary.items()}
        handlers["Read"] = grpc.unary_stream_rpc_method_handler(self._read)
        handlers["StreamChannel"] = grpc.stream_stream_rpc_method_handler(
            self._stream, pb.StreamMessageRequest.FromString, pb.StreamMessageResponse.SerializeToString
        )
        return grpc.method_handlers_generic_handler("p4.v1.P4Runtime", handlers)

    def _unary(
        self, name: str, request_type: type[Message], response_type: type[Message]
    ) -> grpc.RpcMethodHandler:
        def call(request: Message, context: grpc.ServicerContext) -> Message:
            with _answering(context):
                if isinstance(request, pb.WriteRequest | pb.SetForwardingPipelineConfigRequest):
                    self._device.check_id(request.device_id)
                    self._election.check(request)
                return getattr(self._stub, name)(request)

        return grpc.unary_unary_rpc_method_handler(
            call, request_type.FromString, response_type.SerializeToString
        )

    def _read(self, request: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
        with _answering(context):
            try:
                return iter(self._stub.read_raw(request))
            except DecodeError:
                raise invalid("the request is not a ReadRequest") from None

    def _stream(
        self, requests: Iterator[pb.StreamMessageRequest], context: grpc.ServicerContext
    ) -> Iterator[pb.StreamMessageResponse]:
        outbox: _Outbox = queue.SimpleQueue()
        threading.Thread(target=self._listen, args=(requests, outbox), daemon=True).start()
        with _answering(context):
            while (message := outbox.get()) is not None:
                if isinstance(message, StatusError):
                    raise message
                yield message

    def _listen(self, requests: Iterator[pb.StreamMessageRequest], outbox: _Outbox) -> None:
        def stream(message: pb.StreamMessageResponse) -> None:
            if message.HasField("arbitration") or outbox.qsize() < MAX_UNSENT_MESSAGES:
                outbox.put(message)

        joined, ending = False, None
        try:
            for request in requests:
                if request.HasField("arbitration"):
                    if joined and request.arbitration.device_id != self._device.id:
                        raise StatusError(Code.FAILED_PRECONDITION, "a stream cannot change its device id")
                    self._device.check_id(request.arbitration.device_id)
                    self._election.bid(stream, request.arbitration.election_id)
                    joined = True
                elif stream == self._election.primary:
                    self._device.send(request)
        except StatusError as error:
            ending = error
        except grpc.RpcError:
            pass  # the controller went away
        finally:
            # In this order, so that a controller that has seen its stream end finds its election id free.
            self._election.leave(stream)
            outbox.put(ending)
