"""Frames into and out of simple_switch_grpc through its gRPC data plane, which needs no interfaces."""

from __future__ import annotations

import grpc
from google.protobuf import empty_pb2

from testbed.p4runtime.server.counters import varint
from testbed.stf.target import Frame

DEADLINE_S = 20.0
_PORT, _PACKET = 3, 4  # fields of p4.bm.PacketStreamResponse


class Dataplane:
    """A client of `--dp-grpc-server-addr`."""

    def __init__(self, address: str, device_id: int) -> None:
        self._device_id = device_id
        self._channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
        self._stream = self._channel.stream_stream("/p4.bm.DataplaneInterface/PacketStream")

    def exchange(self, port: int, frame: bytes) -> list[Frame]:
        """All that a frame makes the switch send. BMv2 ends a stream only when it holds no more packets."""
        request = b"\x10%b\x18%b\x22%b%b" % (varint(self._device_id), varint(port), varint(len(frame)), frame)
        sent = []
        for reply in self._stream(iter([request]), timeout=DEADLINE_S):
            fields = {
                each.field_number: each.data for each in empty_pb2.Empty.FromString(reply).UnknownFields()
            }
            sent.append(Frame(fields.get(_PORT, 0), fields.get(_PACKET, b"")))
        return sent

    def close(self) -> None:
        """Close the connection."""
        self._channel.close()
