"""P4Runtime's errors (specification, section 10), in the form that gRPC's client raises them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeAlias, TypeVar

import grpc
from google.rpc import status_pb2
from p4.v1 import p4runtime_pb2 as pb

from testbed.engine.switch import Refused

T = TypeVar("T")
Code: TypeAlias = grpc.StatusCode

# BMv2 answers all of these with UNKNOWN. The specification has better codes, so those are used.
_CODES = {
    "DUPLICATE_ENTRY": Code.ALREADY_EXISTS,
    "TABLE_FULL": Code.RESOURCE_EXHAUSTED,
    "IMMUTABLE_TABLE_ENTRIES": Code.PERMISSION_DENIED,
    "DEFAULT_ENTRY_IS_CONST": Code.PERMISSION_DENIED,
    "MBR_STILL_USED": Code.FAILED_PRECONDITION,
    "GRP_STILL_USED": Code.FAILED_PRECONDITION,
    "INVALID_INDEX": Code.OUT_OF_RANGE,
}


class StatusError(grpc.RpcError):
    """A refused call or update. `updates` has one result for each update of a batch: None if it was made."""

    def __init__(self, code: Code, message: str, updates: Sequence[StatusError | None] = ()) -> None:
        super().__init__(f"{code.name}: {message}")
        self._code = code
        self._message = message
        self._updates = updates

    def code(self) -> Code:
        """The canonical code."""
        return self._code

    def details(self) -> str:
        """The message."""
        return self._message

    def trailing_metadata(self) -> tuple[tuple[str, bytes], ...]:
        """The status with its details, where gRPC carries it."""
        status = status_pb2.Status(code=self._code.value[0], message=self._message)
        for update in self._updates:
            error = pb.Error()
            if update is not None:
                error.canonical_code = update.code().value[0]
                error.message = update.details()
            status.details.add().Pack(error)
        return (("grpc-status-details-bin", status.SerializeToString()),)


def invalid(message: str) -> StatusError:
    """The commonest refusal."""
    return StatusError(Code.INVALID_ARGUMENT, message)


def from_switch(refusal: Refused) -> StatusError:
    """What the switch itself refused, as a status."""
    return StatusError(_CODES.get(refusal.code, Code.INVALID_ARGUMENT), str(refusal))


@contextmanager
def switch_refusals() -> Iterator[None]:
    """Raise the switch's refusals as statuses."""
    try:
        yield
    except Refused as refusal:
        raise from_switch(refusal) from None


def by_id(objects: Mapping[int, T], p4_id: int, kind: str) -> T:
    """An object of the P4Info."""
    if p4_id not in objects:
        raise invalid(f"the P4Info has no {kind} with id {p4_id}")
    return objects[p4_id]


def by_id_or_all(objects: Mapping[int, T], p4_id: int, kind: str) -> list[T]:
    """The objects that a read names. Id 0 is the wildcard."""
    return [by_id(objects, p4_id, kind)] if p4_id else list(objects.values())


def check_presence(update_type: int, present: bool, what: str) -> None:
    """INSERT needs a new key; MODIFY and DELETE need an existing one."""
    if update_type == pb.Update.INSERT and present:
        raise StatusError(Code.ALREADY_EXISTS, f"{what} exists already; use MODIFY to change it")
    if update_type != pb.Update.INSERT and not present:
        raise StatusError(Code.NOT_FOUND, f"{what} does not exist")
