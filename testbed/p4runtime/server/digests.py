"""Batches digests into lists, and holds back repeats until they are acknowledged (section 9.8)."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from p4.config.v1 import p4info_pb2 as p4info
from p4.v1 import p4runtime_pb2 as pb

from testbed.engine.switch import P4Switch
from testbed.p4runtime.server.status import Code, StatusError, check_presence
from testbed.p4runtime.server.values import to_bytes

Sample = tuple[int, ...]


@dataclass
class _Stream:
    """One configured digest."""

    digest: p4info.Digest
    config: pb.DigestEntry.Config
    next_list_id: int = 1
    waiting: list[Sample] = field(default_factory=list)
    waiting_since_ns: int = 0
    held_back: set[Sample] = field(default_factory=set)
    unacknowledged: dict[int, tuple[int, list[Sample]]] = field(default_factory=dict)  # with the time sent

    def acknowledge(self, list_id: int) -> None:
        if list_id in self.unacknowledged:
            self.held_back.difference_update(self.unacknowledged.pop(list_id)[1])

    def advance(self, now_ns: int) -> Iterator[pb.DigestList]:
        due_ns = self.waiting_since_ns + self.config.max_timeout_ns
        if self.waiting and due_ns <= now_ns:
            yield self._send(due_ns)
        while self.unacknowledged:
            oldest = next(iter(self.unacknowledged))
            if self.unacknowledged[oldest][0] + self.config.ack_timeout_ns > now_ns:
                break
            self.acknowledge(oldest)

    def add(self, sample: Sample, now_ns: int) -> Iterator[pb.DigestList]:
        yield from self.advance(now_ns)
        if sample in self.held_back:
            return
        if not self.waiting:
            self.waiting_since_ns = now_ns
        self.held_back.add(sample)
        self.waiting.append(sample)
        if len(self.waiting) == self.config.max_list_size:
            yield self._send(now_ns)

    def _send(self, now_ns: int) -> pb.DigestList:
        message = pb.DigestList(
            digest_id=self.digest.preamble.id, list_id=self.next_list_id, timestamp=now_ns
        )
        kind = self.digest.type_spec.WhichOneof("type_spec")
        for sample in self.waiting:
            data = message.data.add()
            for value in sample:
                part = getattr(data, kind).members.add() if kind in ("struct", "tuple") else data
                part.bitstring = to_bytes(value)
        self.unacknowledged[self.next_list_id] = (now_ns, self.waiting)
        self.next_list_id += 1
        self.waiting = []
        return message


class Digests:
    """The digests of a loaded program. One that no controller has configured is dropped."""

    def __init__(self, info: p4info.P4Info, switch: P4Switch) -> None:
        self._switch = switch
        self._digests = {digest.preamble.id: digest for digest in info.digests}
        self._streams: dict[str, _Stream] = {}

    def write(self, update_type: int, entry: pb.DigestEntry) -> None:
        """Start, reconfigure or stop a digest."""
        digest = self._find(entry.digest_id)
        name = digest.preamble.name
        check_presence(update_type, name in self._streams, f"the configuration of {name}")
        if update_type == pb.Update.DELETE:
            del self._streams[name]
        else:
            self._streams.setdefault(name, _Stream(digest, pb.DigestEntry.Config())).config.CopyFrom(
                entry.config
            )

    def read(self, wanted: pb.DigestEntry) -> Iterator[pb.Entity]:
        """One digest's configuration."""
        if wanted.digest_id == 0:
            raise StatusError(
                Code.UNIMPLEMENTED, "a read needs a digest_id: BMv2 has no wildcard for digests"
            )
        name = self._find(wanted.digest_id).preamble.name
        if name not in self._streams:
            raise StatusError(Code.NOT_FOUND, f"{name} is not configured")
        yield pb.Entity(
            digest_entry=pb.DigestEntry(digest_id=wanted.digest_id, config=self._streams[name].config)
        )

    def acknowledge(self, ack: pb.DigestListAck) -> None:
        """Let the samples of a list be sent again."""
        for stream in self._streams.values():
            if stream.digest.preamble.id == ack.digest_id:
                stream.acknowledge(ack.list_id)

    def collect(self, now_ns: int) -> Iterator[pb.DigestList]:
        """Take the program's new samples, and give the lists that are due."""
        for sample in self._switch.take_digests() if self._digests else ():
            if stream := self._streams.get(sample.name):
                yield from stream.add(sample.values, sample.time_ns)
        for stream in self._streams.values():
            yield from stream.advance(now_ns)

    def _find(self, digest_id: int) -> p4info.Digest:
        if digest_id not in self._digests:
            raise StatusError(Code.NOT_FOUND, f"the P4Info has no digest with id {digest_id}")
        return self._digests[digest_id]
