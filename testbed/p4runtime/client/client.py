"""One switch's P4Runtime session. `remote` reaches it over gRPC, and `local` within this process."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import grpc
from google.protobuf import text_format
from google.rpc import code_pb2, status_pb2
from p4.v1 import p4runtime_pb2

from testbed.base.errors import RunError
from testbed.p4.p4info import Message
from testbed.p4.programs import Program
from testbed.p4runtime.client.cells import CellQuery, RawCells

DEADLINE_S = 30.0
_BATCH = 1000  # updates in one request, well below gRPC's 4 MB


class Client(ABC):
    """Calls with deadlines, and errors that name the switch and the entry."""

    def __init__(self, name: str, stub: Any, device_id: int) -> None:
        self.name = name
        self.stub = stub
        self.device_id = device_id
        self.read_deadline_s = DEADLINE_S
        self.election_id = 0  # of the open stream. With no stream, a switch takes writes that carry none.

    @abstractmethod
    def start_read(self, query: CellQuery) -> Callable[[], RawCells]:
        """Ask for counter cells. The result waits for the reply, so that many switches answer at once."""

    @abstractmethod
    def send(self, request: Message) -> None:
        """Send a message on the stream."""

    @abstractmethod
    def receive(self) -> list[Message]:
        """The digests and packets that have arrived on the stream, without waiting."""

    @abstractmethod
    def step_down(self) -> None:
        """Close the stream, so that another controller can be primary. Reads go on."""

    @abstractmethod
    def close(self) -> None:
        """End the session."""

    def load(self, program: Program) -> None:
        """Give the switch its program."""
        try:
            self._load(program)
        except grpc.RpcError as error:
            raise self.failure(f"load {program.name}", error) from None

    def p4info_text(self) -> str:
        """That of the program which the switch runs now."""
        request = p4runtime_pb2.GetForwardingPipelineConfigRequest(device_id=self.device_id)
        request.response_type = request.P4INFO_AND_COOKIE
        advice = "Check its device_id in the topology, and give it a program, as --write-switches does."
        try:
            config = self.stub.GetForwardingPipelineConfig(request, timeout=self.read_deadline_s).config
        except grpc.RpcError as error:
            raise RunError(
                f"{self.failure(f'name the program of device {self.device_id}', error)}\n{advice}"
            ) from None
        if not config.p4info.ByteSize():
            raise RunError(f"{self.name} has no program on device {self.device_id}. {advice}")
        return str(text_format.MessageToString(config.p4info))

    def write(self, updates: Sequence[Message], places: Sequence[str] = ()) -> None:
        """Apply `p4.v1.Update`s in order. `places` says where each came from, for the error message."""
        for start in range(0, len(updates), _BATCH):
            try:
                self._write(updates[start : start + _BATCH])
            except grpc.RpcError as error:
                for index, refusal in enumerate(_statuses(error), start):
                    if refusal.canonical_code != code_pb2.OK:
                        place = f"{places[index]}: " if places else ""
                        reason = f"{code_pb2.Code.Name(refusal.canonical_code)}: {refusal.message}"
                        raise RunError(f"{place}{self.name} refused an entry: {reason}") from None
                raise self.failure("take its entries", error) from None

    def read(self, entities: Iterable[Message]) -> list[Message]:
        """The `p4.v1.Entity`s that match these."""
        request = p4runtime_pb2.ReadRequest(device_id=self.device_id, entities=entities)
        try:
            replies = self.stub.Read(request, timeout=self.read_deadline_s)
            return [each for reply in replies for each in reply.entities]
        except grpc.RpcError as error:
            raise self.failure("answer a read", error) from None

    def failure(self, task: str, error: grpc.RpcError) -> RunError:
        """A failed call, for the user."""
        if error.code() == grpc.StatusCode.PERMISSION_DENIED:
            return NotPrimaryError(f"{self.name} did not {task}: another controller is its primary.")
        return RunError(f"{self.name} did not {task}: {error.code().name}: {error.details()}")

    def _load(self, program: Program) -> None:
        request = self._request(p4runtime_pb2.SetForwardingPipelineConfigRequest)
        request.action = request.VERIFY_AND_COMMIT
        request.config.p4info.CopyFrom(program.info.message)
        request.config.p4_device_config = program.json
        self.stub.SetForwardingPipelineConfig(request, timeout=DEADLINE_S)

    def _write(self, updates: Sequence[Message]) -> None:
        request = self._request(p4runtime_pb2.WriteRequest)
        request.updates.extend(updates)
        self.stub.Write(request, timeout=DEADLINE_S)

    def _request(self, kind: type) -> Message:
        request = kind(device_id=self.device_id)
        if self.election_id:
            request.election_id.low = self.election_id
        return request


class NotPrimaryError(RunError):
    """A user's own controller holds the switch."""


def _statuses(error: grpc.RpcError) -> list[Message]:
    """The outcome of each update of a batch (P4Runtime 12.3)."""
    details = dict(error.trailing_metadata() or ()).get("grpc-status-details-bin", b"")
    return [
        p4runtime_pb2.Error.FromString(each.value) for each in status_pb2.Status.FromString(details).details
    ]
