"""Packet-in and packet-out: a message's metadata is a header in front of its payload (section 16.1)."""

from __future__ import annotations

from p4.config.v1 import p4info_pb2 as p4info
from p4.v1 import p4runtime_pb2 as pb

from testbed.p4runtime.server.status import invalid
from testbed.p4runtime.server.values import to_bytes, to_int


class ControllerHeader:
    """The header annotated `@controller_header(name)`. A program with none has an empty one."""

    def __init__(self, info: p4info.P4Info, name: str) -> None:
        headers = [header for header in info.controller_packet_metadata if header.preamble.name == name]
        self._fields = list(headers[0].metadata) if headers else []
        self._size_bytes = (sum(field.bitwidth for field in self._fields) + 7) // 8

    def to_frame(self, packet: pb.PacketOut) -> bytes:
        """What the switch receives on its CPU port. Missing metadata is 0."""
        given = {metadata.metadata_id: metadata.value for metadata in packet.metadata}
        header, spare_bits = 0, 8 * self._size_bytes
        for field in self._fields:
            spare_bits -= field.bitwidth
            header |= to_int(given.pop(field.id, b""), field.bitwidth, field.name) << spare_bits
        if given:
            raise invalid(f"the packet_out header has no field with id {min(given)}")
        return header.to_bytes(self._size_bytes, "big") + bytes(packet.payload)

    def from_frame(self, frame: bytes) -> pb.PacketIn | None:
        """What the controller receives, or None if the frame is shorter than the header."""
        if len(frame) < self._size_bytes:
            return None
        packet = pb.PacketIn(payload=frame[self._size_bytes :])
        header, spare_bits = int.from_bytes(frame[: self._size_bytes], "big"), 8 * self._size_bytes
        for field in self._fields:
            spare_bits -= field.bitwidth
            packet.metadata.add(
                metadata_id=field.id, value=to_bytes((header >> spare_bits) % 2**field.bitwidth)
            )
        return packet
