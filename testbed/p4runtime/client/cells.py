"""Counter cells in bulk.

Each poll brings hundreds of cells a switch, so replies stay raw and are decoded by hand. That takes 6 µs a
cell; protobuf 3.20, which is pure Python from Python 3.11 on, takes 32 µs.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from p4.v1 import p4runtime_pb2

Cells = NDArray[np.int64]  # a row of packets and bytes for each cell
RawCells = bytes | Cells  # ReadResponses end to end, or cells that need no decoding

_ENTITIES, _COUNTER_ENTRY = 1, 7  # field numbers of p4runtime.proto
_COUNTER_ID, _INDEX, _DATA = 1, 2, 3
_BYTE_COUNT, _PACKET_COUNT = 1, 2


class CellQuery:
    """Some cells of some counters, in a fixed order."""

    def __init__(self, indices: Mapping[int, Sequence[int]], whole: bool = False) -> None:
        """`indices` is by counter id. With `whole`, they are every cell of their counters."""
        self.indices = indices
        self._whole = whole
        self._requests: dict[int, bytes] = {}

    @cached_property
    def _rows(self) -> dict[tuple[int, int], int]:
        cells = ((counter, index) for counter, indices in self.indices.items() for index in indices)
        return {cell: row for row, cell in enumerate(cells)}

    def request(self, device_id: int) -> bytes:
        """The serialised ReadRequest."""
        if device_id not in self._requests:
            request = p4runtime_pb2.ReadRequest(device_id=device_id)
            for counter, indices in self.indices.items():
                if self._whole:
                    request.entities.add().counter_entry.counter_id = counter
                    continue
                for index in indices:
                    entry = request.entities.add().counter_entry
                    entry.counter_id, entry.index.index = counter, index
            self._requests[device_id] = request.SerializeToString()
        return self._requests[device_id]

    def decode(self, raw: RawCells) -> Cells:
        """A row for each cell, in the query's order."""
        if not isinstance(raw, bytes):
            return raw
        cells = [(0, 0)] * len(self._rows)
        for number, entity in _fields(raw):
            if number == _ENTITIES:
                entry = _message(_message(entity).get(_COUNTER_ENTRY))
                index = _message(entry.get(_INDEX)).get(1, 0)
                data = _message(entry.get(_DATA))
                row = self._rows[entry[_COUNTER_ID], index]  # type: ignore[index]
                cells[row] = data.get(_PACKET_COUNT, 0), data.get(_BYTE_COUNT, 0)  # type: ignore[assignment]
        return np.array(cells, dtype=np.int64).reshape(-1, 2)


def _message(data: int | bytes | None) -> dict[int, int | bytes]:
    return dict(_fields(data)) if isinstance(data, bytes) else {}


def _fields(data: bytes) -> Iterator[tuple[int, int | bytes]]:
    """The fields of a message that has only integers and messages, with numbers below 16."""
    position, end = 0, len(data)
    while position < end:
        tag, value = data[position], data[position + 1]
        position += 2
        if value > 127:
            value, shift = value & 127, 7
            while data[position - 1] > 127:
                value |= (data[position] & 127) << shift
                position += 1
                shift += 7
        if tag & 7:
            yield tag >> 3, data[position : position + value]
            position += value
        else:
            yield tag >> 3, value
