"""Frames into and out of simple_switch_grpc through its gRPC data plane, which needs no interfaces."""

from __future__ import annotations

import grpc

from testbed.base.protobuf import message_class
from testbed.stf.target import Frame

DEADLINE_S = 20.0
# The requests and the responses of p4.bm.DataplaneInterface have the same fields.
_Packet = message_class("Packet", device_id=(2, "uint64"), port=(3, "uint32"), frame=(4, "bytes"))


class Dataplane:
    """A client of `--dp-grpc-server-addr`."""

    def __init__(self, address: str, device_id: int) -> None:
        self._device_id = device_id
        self._channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
        self._stream = self._channel.stream_stream(
            "/p4.bm.DataplaneInterface/PacketStream", _Packet.SerializeToString, _Packet.FromString
        )

    def exchange(self, port: int, frame: bytes) -> list[Frame]:
        """All that a frame makes the switch send. BMv2 ends a stream only when it holds no more packets."""
        request = _Packet(device_id=self._device_id, port=port, frame=frame)
        return [Frame(reply.port, reply.frame) for reply in self._stream(iter([request]), timeout=DEADLINE_S)]

    def close(self) -> None:
        """Close the connection."""
        self._channel.close()
