"""Numbers for objects, given as BMv2 gives them, since files of commands rely on them."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from typing import Generic, TypeVar

from testbed.base.errors import InputError

T = TypeVar("T")

_VERSION = 1 << 24


class Handles(Generic[T]):
    """A new object takes the lowest free number. With `versioned`, each reuse of one adds 2**24 to it."""

    def __init__(self, what: str, versioned: bool = False) -> None:
        self._what, self._step = what, _VERSION * versioned
        self._objects: dict[int, T] = {}
        self._freed: list[tuple[int, int]] = []  # a heap of slots, each with its next handle

    def __len__(self) -> int:
        return len(self._objects)

    def __iter__(self) -> Iterator[T]:
        return (self._objects[handle] for handle in sorted(self._objects))

    def __getitem__(self, handle: int) -> T:
        if handle not in self._objects:
            shown = ", ".join(map(str, sorted(self._objects)[:8])) + ", ..." * (len(self) > 8)
            there = f"There are: {shown}." if shown else "There are none."
            raise InputError(f"there is no {self._what} with the handle {handle}. {there}")
        return self._objects[handle]

    def add(self, made: T) -> int:
        """The new object's handle."""
        handle = heapq.heappop(self._freed)[1] if self._freed else len(self._objects)
        self._objects[handle] = made
        return handle

    def remove(self, handle: int) -> T:
        """The object, whose number is free again."""
        removed = self[handle]
        del self._objects[handle]
        heapq.heappush(self._freed, (handle % _VERSION, (handle + self._step) % 2**32))
        return removed
