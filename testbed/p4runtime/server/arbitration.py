"""Which controller is primary (specification, section 5), by BMv2's rules.

The open stream with the highest election id is primary, and the next one takes over when it closes. Roles
are accepted and ignored. While no stream is open, anyone who gives no election id may write.
"""

from __future__ import annotations

import threading
from collections.abc import Callable

from google.rpc import code_pb2
from p4.v1 import p4runtime_pb2 as pb

from testbed.p4runtime.server.status import Code, StatusError, invalid

MAX_STREAMS = 16

Stream = Callable[[pb.StreamMessageResponse], None]  # sends to one controller, and never blocks


def _number(election_id: pb.Uint128) -> int:
    return int(election_id.high << 64 | election_id.low)


class Election:
    """The controllers of one device."""

    def __init__(self, device_id: int) -> None:
        self._device_id = device_id
        self._lock = threading.RLock()
        self._ids: dict[Stream, int] = {}

    @property
    def primary(self) -> Stream | None:
        """The stream that receives packets and digests, and may send them."""
        with self._lock:
            return max(self._ids, key=self._ids.__getitem__, default=None)

    def bid(self, stream: Stream, election_id: pb.Uint128) -> None:
        """Join, or change a stream's election id."""
        number = _number(election_id)
        with self._lock:
            if self._ids.get(stream) == number:
                return
            if stream not in self._ids and len(self._ids) >= MAX_STREAMS:
                raise StatusError(
                    Code.RESOURCE_EXHAUSTED, f"a switch takes at most {MAX_STREAMS} controllers"
                )
            if number in self._ids.values():
                raise invalid(f"another controller has the election id {number}")
            before = self.primary
            self._ids[stream] = number
            self._announce([stream] if self.primary == before else list(self._ids))

    def leave(self, stream: Stream) -> None:
        """Forget a stream, if it had joined."""
        with self._lock:
            was_primary = stream == self.primary
            self._ids.pop(stream, None)
            if was_primary:
                self._announce(list(self._ids))

    def check(self, request: pb.WriteRequest | pb.SetForwardingPipelineConfigRequest) -> None:
        """Refuse a change that does not come from the primary."""
        with self._lock:
            highest = max(self._ids.values(), default=None)
        if highest is None and request.HasField("election_id"):
            raise StatusError(
                Code.PERMISSION_DENIED, "not primary: open a stream and send an arbitration first"
            )
        if highest is not None and highest != _number(request.election_id):
            raise StatusError(
                Code.PERMISSION_DENIED, f"not primary: the primary has the election id {highest}"
            )

    def _announce(self, streams: list[Stream]) -> None:
        for stream in streams:
            message = pb.StreamMessageResponse()
            update = message.arbitration
            update.device_id = self._device_id
            update.election_id.high, update.election_id.low = divmod(max(self._ids.values()), 2**64)
            is_primary = stream == self.primary
            update.status.code = code_pb2.OK if is_primary else code_pb2.ALREADY_EXISTS
            update.status.message = "Is primary" if is_primary else "Is backup"
            stream(message)
