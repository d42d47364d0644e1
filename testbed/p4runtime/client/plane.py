"""The control plane of a whole fabric: set-up, repair and polling."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from p4.v1 import p4runtime_pb2

from testbed.base.notes import Note
from testbed.p4 import contract
from testbed.p4.entries.entities import Update, clone_session, entry_key, update_of
from testbed.p4.programs import Programs, Watched
from testbed.p4runtime.client.cells import RawCells
from testbed.p4runtime.client.client import Client, NotPrimaryError
from testbed.p4runtime.client.controller import Controller, SwitchHandle
from testbed.p4runtime.client.copying import copy_entries
from testbed.p4runtime.client.ports import PortCounters, PortSeries, PortTotals
from testbed.p4runtime.client.routes import RouteTables, RouteWriter, avoidable
from testbed.p4runtime.client.thresholds import Queues, threshold_entries
from testbed.p4runtime.client.watching import RawValues, Registers, UserSeries, Watcher, digest_subscription
from testbed.runfolder.records import PortSample, UserSample
from testbed.topology.graph import Link, Topology


@dataclass(frozen=True)
class Snapshot:
    """One poll of every switch, not yet decoded."""

    time_s: float
    final: bool
    ports: Mapping[str, RawCells]
    user: Mapping[str, RawValues]


@dataclass(frozen=True)
class Reading:
    """A decoded poll. Switches whose programs lack counters.p4 have no ports in it."""

    ports: list[PortSample]
    totals: dict[tuple[str, int], PortTotals]  # by switch and port
    user: list[UserSample]  # the values that changed


class Decoder:
    """Turns snapshots into records. It must see them in order, but may skip those that hold no digests."""

    def __init__(self, ports: Mapping[str, PortSeries], user: Mapping[str, UserSeries]) -> None:
        self._ports = ports
        self._user = user

    def decode(self, snapshot: Snapshot, time_s: float | None = None) -> Reading:
        """The records of one snapshot, at its own time unless another is given."""
        time_s = snapshot.time_s if time_s is None else time_s
        reading = Reading([], {}, [])
        for name, raw in snapshot.ports.items():
            for sample, totals in self._ports[name].advance(time_s, raw, snapshot.final):
                reading.ports.append(sample)
                reading.totals[name, sample.port] = totals
        for name, values in snapshot.user.items():
            reading.user.extend(self._user[name].advance(time_s, values))
        return reading


class ControlPlane:
    """Drives every switch through its client. Failures are RunErrors. Call it from one thread at a time."""

    def __init__(
        self,
        topology: Topology,
        programs: Programs,
        clients: Mapping[str, Client],
        queues: Queues,
        registers: Registers,
    ) -> None:
        self.notes: list[Note] = []  # what happened that the user should know
        self._topology = topology
        self._programs = programs
        self._clients = clients
        self._queues = queues
        self._registers = registers
        self._writers: dict[str, RouteWriter] = {}
        self._avoided: Collection[Link] | None = None
        self._controller: Controller | None = None
        self._listening: set[str] = set()
        self._counters = {
            name: PortCounters(
                given.program.info,
                {number: queues.most_packets(p) for number, p in topology.ports[name].items()},
            )
            for name, given in programs.switches.items()
            if given.program.has_port_counters
        }
        self._watchers = {
            name: Watcher(clients[name], given, registers)
            for name, given in programs.switches.items()
            if given.watched
        }

    def set_up(self, load_programs: bool = True) -> None:
        """Load the programs, unless the switches have them, and write all entries."""
        for name, given in self._programs.switches.items():
            if load_programs:
                self._clients[name].load(given.program)
            self._write_entries(name)
        handles = {
            name: SwitchHandle(self._clients[name], given.program, self._registers)
            for name, given in self._programs.switches.items()
        }
        if self._programs.controller:
            self._controller = Controller(self._programs.controller, handles)
        for name in self._clients:
            self._subscribe(name)
        if self._controller:
            self._controller.set_up(self._topology)
        self._writers = {
            name: RouteWriter(self._clients[name], given.program, self._registers)
            for name, given in self._programs.switches.items()
            if given.generate_routes and not handles[name].has_routes
        }
        self._avoided = None
        self.reroute(())
        for name, client in self._clients.items():
            if name not in self._listening:
                client.step_down()

    def reroute(self, down: Collection[Link]) -> None:
        """Rewrite the generated routes to avoid these links. Only what changes is written."""
        down = avoidable(self._topology, down)
        if down == self._avoided:
            return
        self._avoided, tables = down, RouteTables(self._topology, down)
        if down and (own := [name for name in self._clients if name not in self._writers]):
            shown = ", ".join(own[:4]) + (" and others" if len(own) > 4 else "")
            self._note(f"The routes of {shown} were not repaired: they come from your entries or controller.")
        for name, writer in self._writers.items():
            try:
                writer.write(tables)
            except NotPrimaryError:
                self._avoided = None
                self._note(f"The routes of {name} were not repaired: another controller holds it.")

    def generated_routes(self) -> dict[str, list[str]]:
        """Those that each switch has now, as commands of BMv2's CLI."""
        return {name: list(writer.commands(self._topology)) for name, writer in self._writers.items()}

    def copy_switch(self, client: Client, registers: Registers) -> None:
        """Give a fresh switch the program, the entries and the registers that its namesake has now."""
        program = self._programs.switches[client.name].program
        client.load(program)
        copy_entries(program.info, self._clients[client.name], client)
        for name in program.info.registers.by_name:
            for index, value in enumerate(self._registers.read_register(client.name, name)):
                if value:
                    registers.write_register(client.name, name, index, value)

    def poll(self, time_s: float, final: bool = False, ports: bool = True) -> Snapshot:
        """Read all telemetry, and give the user's controller its turn.

        `final` says that the queues are empty. Without `ports`, only what the user named is read.
        """
        wanted = self._counters if ports else {}
        replies = {name: self._clients[name].start_read(each.query) for name, each in wanted.items()}
        cells = {name: wait() for name, wait in replies.items()}
        user = {}
        for name, client in self._clients.items():
            messages = client.receive() if name in self._listening else []
            for message in messages:
                if message.HasField("digest"):
                    ack = {"digest_id": message.digest.digest_id, "list_id": message.digest.list_id}
                    client.send(p4runtime_pb2.StreamMessageRequest(digest_ack=ack))
                if self._controller:
                    self._controller.deliver(name, message)
            if name in self._watchers:
                user[name] = self._watchers[name].read(messages, final)
        if self._controller:
            self._controller.tick(time_s)
        return Snapshot(time_s, final, cells, user)

    def decoder(self, baseline: Snapshot | None = None) -> Decoder:
        """A decoder whose counters start from `baseline`, such as a poll between the probes and the job."""
        ports, user = (baseline.ports, baseline.user) if baseline else ({}, {})
        return Decoder(
            {name: PortSeries(name, counters, ports.get(name)) for name, counters in self._counters.items()},
            {name: UserSeries(watcher, user.get(name)) for name, watcher in self._watchers.items()},
        )

    def close(self) -> None:
        """End every session."""
        for client in self._clients.values():
            client.close()

    def _note(self, text: str) -> None:
        if Note(text) not in self.notes:
            self.notes.append(Note(text))

    def _subscribe(self, name: str) -> None:
        """Digests and packets reach only the primary controller, so a switch that sends them is kept."""
        given = self._programs.switches[name]
        digests = [
            digest
            for digest in given.program.info.digests
            if Watched("digest", digest.preamble.name) in given.watched
            or (self._controller and self._controller.wants_digests)
        ]
        self._clients[name].write([digest_subscription(digest) for digest in digests])
        if digests or self._controller:
            self._listening.add(name)

    def _write_entries(self, name: str) -> None:
        given, client = self._programs.switches[name], self._clients[name]
        updates = [p4runtime_pb2.Update.FromString(entry.update) for entry in given.entries]
        switch, options = self._topology.switch[name], self._programs.options
        ours = list(threshold_entries(given.program.info, options, self._topology, switch, self._queues))
        tables, theirs = {entry.table_id for entry in ours}, (update.entity.table_entry for update in updates)
        taken = {entry_key(entry) for entry in theirs if entry.table_id in tables}
        client.write([update_of(entry) for entry in ours if entry_key(entry) not in taken])
        if contract.FEEDBACK in given.program.info.counters.by_name:
            session = clone_session(contract.FEEDBACK_SESSION, [(0, 0)])  # no link has port 0
            client.write([Update(type=Update.INSERT, entity=session)])
        # A switch may reorder a batch, and a file's lines can depend on each other.
        for update, entry in zip(updates, given.entries, strict=True):
            client.write([update], [entry.place])
        for write in given.register_writes:
            self._registers.write_register(name, write.name, write.index, write.value)
