"""Registers by P4Runtime itself, for switches to which there is no side channel."""

from __future__ import annotations

from collections.abc import Mapping

from p4.v1 import p4runtime_pb2

from testbed.base.errors import RunError
from testbed.p4.entries.entities import Update
from testbed.p4.entries.values import to_bytes
from testbed.p4.p4info import Message
from testbed.p4.programs import Programs
from testbed.p4runtime.client.client import Client

_WHY = "Not every switch offers registers by P4Runtime: BMv2 does not."


class RuntimeRegisters:
    """See `watching.Registers`."""

    def __init__(self, clients: Mapping[str, Client], programs: Programs) -> None:
        self._clients, self._programs = clients, programs

    def read_register(self, switch: str, name: str) -> list[int]:
        register = self._register(switch, name)
        wanted = p4runtime_pb2.Entity(register_entry={"register_id": register.preamble.id})
        try:
            entries = [entity.register_entry for entity in self._clients[switch].read([wanted])]
        except RunError as error:
            raise RunError(f"the register {name} cannot be read: {error}\n{_WHY}") from None
        cells = {entry.index.index: int.from_bytes(entry.data.bitstring, "big") for entry in entries}
        return [cells.get(index, 0) for index in range(register.size)]

    def write_register(self, switch: str, name: str, index: int, value: int) -> None:
        entry = {
            "register_id": self._register(switch, name).preamble.id,
            "index": {"index": index},
            "data": {"bitstring": to_bytes(value)},
        }
        try:
            self._clients[switch].write([Update(type=Update.MODIFY, entity={"register_entry": entry})])
        except RunError as error:
            raise RunError(f"the register {name} cannot be written: {error}\n{_WHY}") from None

    def _register(self, switch: str, name: str) -> Message:
        return self._programs.switches[switch].program.info.registers.by_name[name]
