"""Multicast groups and clone sessions (specification, section 9.5), within BMv2's limits."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from p4.v1 import p4runtime_pb2 as pb

from testbed.engine.switch import P4Switch, Replica
from testbed.p4runtime.server.status import Code, StatusError, check_presence, invalid

MAX_ID = 2**15 - 1
MAX_PORT = 511


def _replicas(messages: Sequence[pb.Replica]) -> list[tuple[Replica, pb.Replica]]:
    """Each replica with its message, by instance and then by port."""
    found = {}
    for message in messages:
        kind = message.WhichOneof("port_kind")
        port = int.from_bytes(message.port, "big") if kind == "port" else message.egress_port
        if kind is None or (kind == "port" and port == 0) or port > MAX_PORT:
            raise invalid(f"each replica needs a port, of at most {MAX_PORT}")
        if (message.instance, port) in found:
            raise invalid(f"port {port} has the instance {message.instance} twice")
        found[message.instance, port] = message
    return [(Replica(port, instance % 2**16), found[instance, port]) for instance, port in sorted(found)]


def _check_group_id(group_id: int) -> None:
    if group_id > MAX_ID:
        raise StatusError(Code.OUT_OF_RANGE, f"a multicast group's id can be at most {MAX_ID}")


class Replication:
    """The packet replication engine of one switch."""

    def __init__(self, switch: P4Switch) -> None:
        self._switch = switch
        self._groups: dict[int, pb.PacketReplicationEngineEntry] = {}
        self._sessions: dict[int, pb.PacketReplicationEngineEntry] = {}

    def write(self, update_type: int, entry: pb.PacketReplicationEngineEntry) -> None:
        """Insert, modify or delete a group or a session."""
        if entry.HasField("multicast_group_entry"):
            self._write_group(update_type, entry.multicast_group_entry)
        elif entry.HasField("clone_session_entry"):
            self._write_session(update_type, entry.clone_session_entry)
        else:
            raise invalid("the entry is neither a multicast group nor a clone session")

    def read(self, wanted: pb.PacketReplicationEngineEntry) -> Iterator[pb.Entity]:
        """One group or session, or with id 0 all of that kind."""
        if wanted.HasField("multicast_group_entry"):
            kept, wanted_id, what = (
                self._groups,
                wanted.multicast_group_entry.multicast_group_id,
                "multicast group",
            )
            _check_group_id(wanted_id)
        elif wanted.HasField("clone_session_entry"):
            kept, wanted_id, what = self._sessions, wanted.clone_session_entry.session_id, "clone session"
        else:
            raise invalid("the entry is neither a multicast group nor a clone session")
        if wanted_id and wanted_id not in kept:
            raise StatusError(Code.NOT_FOUND, f"{what} {wanted_id} does not exist")
        for entry in [kept[wanted_id]] if wanted_id else kept.values():
            yield pb.Entity(packet_replication_engine_entry=entry)

    def entries(self) -> list[pb.Entity]:
        """Every group and session."""
        kept = (*self._groups.values(), *self._sessions.values())
        return [pb.Entity(packet_replication_engine_entry=entry) for entry in kept]

    def clear(self) -> None:
        """Remove everything from the switch, which keeps it across programs."""
        for group_id in self._groups:
            self._switch.set_multicast_group(group_id, None)
        for session_id in self._sessions:
            self._switch.set_mirror(session_id)

    def _write_group(self, update_type: int, group: pb.MulticastGroupEntry) -> None:
        group_id = group.multicast_group_id
        if group_id == 0:
            raise invalid("a multicast group's id cannot be 0")
        _check_group_id(group_id)
        check_presence(update_type, group_id in self._groups, f"multicast group {group_id}")
        if update_type == pb.Update.DELETE:
            self._switch.set_multicast_group(group_id, None)
            del self._groups[group_id]
            return
        replicas = _replicas(group.replicas)
        self._switch.set_multicast_group(group_id, [replica for replica, _ in replicas])
        kept = pb.MulticastGroupEntry(
            multicast_group_id=group_id, replicas=[message for _, message in replicas]
        )
        self._groups[group_id] = pb.PacketReplicationEngineEntry(multicast_group_entry=kept)

    def _write_session(self, update_type: int, session: pb.CloneSessionEntry) -> None:
        session_id = session.session_id
        if not 0 < session_id <= MAX_ID:
            raise invalid(f"a clone session's id must be from 1 to {MAX_ID}")
        check_presence(update_type, session_id in self._sessions, f"clone session {session_id}")
        if update_type == pb.Update.DELETE:
            self._switch.set_mirror(session_id)
            del self._sessions[session_id]
            return
        replicas = _replicas(session.replicas)
        if session.class_of_service or session.packet_length_bytes:
            raise StatusError(
                Code.UNIMPLEMENTED,
                "as on BMv2, a clone session takes no class_of_service or packet_length_bytes",
            )
        self._switch.set_mirror(session_id, [replica for replica, _ in replicas])
        kept = pb.CloneSessionEntry(session_id=session_id, replicas=[message for _, message in replicas])
        self._sessions[session_id] = pb.PacketReplicationEngineEntry(clone_session_entry=kept)
