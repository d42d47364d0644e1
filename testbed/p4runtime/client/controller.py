"""Runs a user's Python controller, which gets the topology and a handle on each switch."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path

from p4.v1 import p4runtime_pb2

from testbed.base import usercode
from testbed.base.errors import RunError
from testbed.p4 import contract, hooks
from testbed.p4.entries import entities
from testbed.p4.entries.entities import Update, Values
from testbed.p4.entries.values import parse_value, to_bytes
from testbed.p4.p4info import Message, pick
from testbed.p4.programs import Program
from testbed.p4runtime.client.client import Client
from testbed.p4runtime.client.watching import Registers, digest_fields
from testbed.topology.graph import Topology


class SwitchHandle:
    """One switch, for a user's controller. Names may leave out their control's prefix."""

    def __init__(self, client: Client, program: Program, registers: Registers) -> None:
        self.name = client.name
        self.client = client  # write(updates) and read(entities) take P4Runtime's own messages
        self.info = program.info
        self.has_routes = False
        self._registers = registers
        self._routing_table = contract.routing_table(self.info)

    def add(self, table: str, match: Values, action: str, params: Values = (), priority: int = 0) -> None:
        """Insert an entry. Match fields and parameters are dicts by name, or lists in order."""
        found = self.info.tables.named(table)
        self._write(entities.table_entry(self.info, found, match, action, params, priority), Update.INSERT)
        self.has_routes |= found is self._routing_table
        usercode.made_progress()

    def modify(self, table: str, match: Values, action: str, params: Values = (), priority: int = 0) -> None:
        """Change the action of an entry."""
        found = self.info.tables.named(table)
        self._write(entities.table_entry(self.info, found, match, action, params, priority), Update.MODIFY)

    def delete(self, table: str, match: Values, priority: int = 0) -> None:
        """Remove an entry."""
        self._write(entities.keyed_entry(self.info.tables.named(table), match, priority), Update.DELETE)

    def set_default(self, table: str, action: str, params: Values = ()) -> None:
        """Set what a table does on a miss."""
        self._write(
            entities.default_entry(self.info, self.info.tables.named(table), action, params), Update.MODIFY
        )

    def multicast(self, group: int, ports: Iterable[int]) -> None:
        """Make a multicast group."""
        entity = entities.multicast_group(group, [(port, 0) for port in ports])
        self.client.write([Update(type=Update.INSERT, entity=entity)])

    def mirror(self, session: int, port: int) -> None:
        """Make a session for `clone`."""
        self.client.write([Update(type=Update.INSERT, entity=entities.clone_session(session, [(port, 0)]))])

    def counter(self, name: str, index: int) -> tuple[int, int]:
        """One cell's packets and bytes."""
        cell = {"counter_id": self.info.counters.named(name).preamble.id, "index": {"index": index}}
        data = self.client.read([p4runtime_pb2.Entity(counter_entry=cell)])[0].counter_entry.data
        return data.packet_count, data.byte_count

    def register(self, name: str) -> list[int]:
        """Every cell of a register."""
        return list(self._registers.read_register(self.name, self.info.registers.named(name).preamble.name))

    def set_register(self, name: str, index: int, value: int) -> None:
        """Write one cell of a register."""
        self._registers.write_register(self.name, self.info.registers.named(name).preamble.name, index, value)

    def send(self, frame: bytes, **metadata: int) -> None:
        """Send a packet out through the CPU port, with the fields of the program's `packet_out` header."""
        request = p4runtime_pb2.StreamMessageRequest(packet={"payload": bytes(frame)})
        fields = {field.name: field for field in self._controller_header("packet_out")}
        given = {pick("field", name, fields, "packet_out"): value for name, value in metadata.items()}
        for name, field in fields.items():
            value = to_bytes(parse_value(given.get(name, 0), field.bitwidth))
            request.packet.metadata.add(metadata_id=field.id, value=value)
        self.client.send(request)

    def _controller_header(self, name: str) -> list[Message]:
        return [field for header in self.info.packet_metadata.matching(name) for field in header.metadata]

    def metadata_of(self, packet: Message) -> dict[str, int]:
        """The fields of a packet-in's header, by name."""
        names = {field.id: field.name for field in self._controller_header("packet_in")}
        return {names[each.metadata_id]: int.from_bytes(each.value, "big") for each in packet.metadata}

    def _write(self, entry: Message, kind: int) -> None:
        self.client.write([entities.update_of(entry, kind)])


class Controller:
    """Calls the hooks of the user's file. What they raise ends the run, with the line of that file."""

    def __init__(self, path: Path, switches: Mapping[str, SwitchHandle]) -> None:
        self._path = path
        self._switches = dict(switches)
        self._module = hooks.load(path)
        self.wants_digests = hasattr(self._module, "on_digest")

    def set_up(self, topology: Topology) -> None:
        """Let the controller write its entries."""
        self._call("setup", topology, self._switches)

    def deliver(self, name: str, message: Message) -> None:
        """Hand over a message from a switch's stream."""
        switch = self._switches[name]
        if message.HasField("packet"):
            self._call("on_packet", switch, message.packet.payload, switch.metadata_of(message.packet))
        for data in message.digest.data:
            digest = switch.info.digests.by_id[message.digest.digest_id]
            self._call("on_digest", switch, digest.preamble.name, digest_fields(switch.info, digest, data))

    def tick(self, time_s: float) -> None:
        """Give the controller its turn after a poll."""
        self._call("on_poll", time_s, self._switches)

    def _call(self, hook: str, *arguments: object) -> None:
        if hasattr(self._module, hook):
            try:
                getattr(self._module, hook)(*arguments)
            except (Exception, SystemExit) as error:
                reason, place = usercode.explain(error, self._path)
                raise RunError(f"the controller failed: {place}: {reason}") from None
