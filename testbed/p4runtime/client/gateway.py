"""Passes outside controllers' P4Runtime calls on to the switches, and keeps those that change something."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import grpc
from google.protobuf import text_format
from google.protobuf.message import DecodeError
from p4.v1 import p4runtime_pb2

from testbed.runfolder.records import WriteRecord

_CALLS_AT_ONCE = 64
_OPTIONS = ("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", 256 * 2**20)
_CHANGING = ("Write", "SetForwardingPipelineConfig")


@dataclass
class _Request:
    time_s: float
    switch: str
    method: str
    message: bytes
    status: str = "OK"

    def changes(self) -> list[str]:
        if self.method == "Write":
            updates = p4runtime_pb2.WriteRequest.FromString(self.message).updates
            return [text_format.MessageToString(update, as_one_line=True) for update in updates]
        request = p4runtime_pb2.SetForwardingPipelineConfigRequest.FromString(self.message)
        return [] if request.action == request.VERIFY else [request.Action.Name(request.action)]


class Gateway:
    """One gRPC server on loopback for each switch, started when it is first asked for."""

    def __init__(self, switches: Mapping[str, str]) -> None:
        self._switches = switches
        self._servers: dict[str, tuple[grpc.Server, str]] = {}
        self._requests: list[_Request] = []
        self._lock = threading.Lock()

    def address(self, switch: str) -> str:
        """Where a controller reaches a switch through this gateway."""
        with self._lock:
            if switch not in self._servers:
                relay = _Relay(
                    switch, grpc.insecure_channel(self._switches[switch], _OPTIONS), self._requests
                )
                server = grpc.server(ThreadPoolExecutor(_CALLS_AT_ONCE), [relay], options=_OPTIONS)
                self._servers[switch] = server, f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
                server.start()
            return self._servers[switch][1]

    def writes(self, epoch_s: float) -> list[WriteRecord]:
        """Each change so far, at its time since `epoch_s` on the monotonic clock."""
        records = []
        for each in list(self._requests):
            with suppress(DecodeError):  # the switch could not read it either
                known = each.time_s - epoch_s, each.switch, each.method, each.status
                records += [WriteRecord(*known, change) for change in each.changes()]
        return records


class _Relay(grpc.GenericRpcHandler):
    """On the wire every call is a stream of bytes each way, so one handler serves all."""

    def __init__(self, switch: str, channel: grpc.Channel, kept: list[_Request]) -> None:
        self._switch, self._channel, self._kept = switch, channel, kept

    def service(self, details: grpc.HandlerCallDetails) -> grpc.RpcMethodHandler:
        def relay(messages: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
            method, requests = details.method.rpartition("/")[2], []
            if method in _CHANGING:
                requests = [_Request(time.monotonic(), self._switch, method, each) for each in messages]
                self._kept.extend(requests)
                messages = iter([request.message for request in requests])
            call = self._channel.stream_stream(details.method)(_until_cancelled(messages))
            context.add_callback(call.cancel)
            try:
                yield from call
            except grpc.RpcError:
                for request in requests:
                    request.status = call.code().name
                context.set_trailing_metadata(call.trailing_metadata() or ())
                context.abort(call.code(), call.details() or "")

        return grpc.stream_stream_rpc_method_handler(relay)


def _until_cancelled(messages: Iterator[bytes]) -> Iterator[bytes]:
    with suppress(grpc.RpcError):
        yield from messages
