"""Counter arrays (specification, section 9.3).

Telemetry polls them while the switches need the CPU, so replies are encoded by hand. That takes 5 µs a cell,
and 0.6 µs from the cache; protobuf 3.20, which is pure Python from Python 3.11 on, takes 48 µs.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache

from p4.config.v1 import p4info_pb2 as p4info
from p4.v1 import p4runtime_pb2 as pb

from testbed.base.protobuf import varint
from testbed.engine.switch import Count, P4Switch
from testbed.p4runtime.server.status import Code, StatusError, by_id, by_id_or_all, invalid


def cell_index(entry: pb.CounterEntry | pb.MeterEntry, size: int) -> int:
    """The one cell that a write names."""
    if not entry.HasField("index"):
        raise StatusError(Code.UNIMPLEMENTED, "a write needs an index: BMv2 has no wildcard writes")
    check_indices([entry.index.index], size)
    return int(entry.index.index)


def check_indices(indices: Sequence[int], size: int) -> None:
    """Refuse an index outside an array."""
    if min(indices) < 0:
        raise invalid(f"the index {min(indices)} is negative")
    if max(indices) >= size:
        raise StatusError(Code.OUT_OF_RANGE, f"the index {max(indices)} is past the array's {size} cells")


def written_count(update_type: int, data: pb.CounterData, unit: int, old: Count) -> Count:
    """A cell after an update. As on BMv2, DELETE clears it, and MODIFY sets only the counter's own unit."""
    if update_type == pb.Update.INSERT:
        raise invalid("a counter's cells always exist; use MODIFY")
    if update_type == pb.Update.DELETE:
        return Count(0, 0)
    return Count(
        old.packets if unit == p4info.CounterSpec.BYTES else data.packet_count % 2**64,
        old.bytes if unit == p4info.CounterSpec.PACKETS else data.byte_count % 2**64,
    )


@lru_cache(maxsize=2**15)
def _encode(counter_id: int, index: int, packets: int, size_bytes: int) -> bytes:
    """Entity{counter_entry}. Most cells do not change between polls, hence the cache."""
    where = b"\x08" + varint(index) if index else b""
    data = (b"\x08" + varint(size_bytes) if size_bytes else b"") + (
        b"\x10" + varint(packets) if packets else b""
    )
    entry = b"\x08%b\x12%c%b\x1a%c%b" % (varint(counter_id), len(where), where, len(data), data)
    return b"\x3a%c%b" % (len(entry), entry)


class Counters:
    """The counter arrays of a loaded program."""

    def __init__(self, info: p4info.P4Info, switch: P4Switch) -> None:
        self._counters = {counter.preamble.id: counter for counter in info.counters}
        self._switch = switch

    def write(self, update_type: int, entry: pb.CounterEntry) -> None:
        """Set or clear one cell."""
        counter = by_id(self._counters, entry.counter_id, "counter")
        index = cell_index(entry, counter.size)
        cells = self._switch.counter(counter.preamble.name)
        cells.write(index, written_count(update_type, entry.data, counter.spec.unit, cells.read(index, 1)[0]))

    def raw(self, counter_id: int) -> bytes:
        """A whole array as native 64-bit words: packets, then bytes, for each cell."""
        return self._switch.counter(by_id(self._counters, counter_id, "counter").preamble.name).raw()

    def read(self, counter_id: int, indices: Sequence[int] | None) -> Iterator[bytes]:
        """Serialised entities for some cells, or with None for all."""
        for counter in by_id_or_all(self._counters, counter_id, "counter"):
            wanted = range(counter.size) if indices is None else indices
            if not wanted:
                continue
            check_indices(wanted, counter.size)
            first, p4_id = min(wanted), counter.preamble.id
            raw = self._switch.counter(counter.preamble.name).raw(first, max(wanted) - first + 1)
            words = memoryview(raw).cast("Q")
            packets, sizes = words[::2], words[1::2]
            yield from [
                _encode(p4_id, index, packets[index - first], sizes[index - first]) for index in wanted
            ]
