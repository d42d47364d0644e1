"""An embedded switch's tables and action profiles. C holds what a lookup needs, and these hold the rest."""

from __future__ import annotations

import heapq
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar
from weakref import WeakKeyDictionary

from testbed.engine.core.binding import CData, core
from testbed.engine.core.build import ffi
from testbed.engine.switch.arrays import Count, CounterArray, Guard, MeterArray, Rate, Refused, to_words
from testbed.p4.ir import model, packing
from testbed.p4.ir.entries import Call, Entry, Group, Match, Member, Target

T = TypeVar("T")

# A program's own entries, packed once for all its switches. They are calls, so they hold no address.
_OWN_ENTRIES: WeakKeyDictionary[model.Table, list[tuple[packing.PackedKey, bytes]]] = WeakKeyDictionary()


class _Handles(Generic[T]):
    """Objects by handle. As in BMv2 a new one gets the lowest free handle, which settles ties in priority."""

    def __init__(self, refusal: str) -> None:
        self.items: dict[int, T] = {}
        self._free: list[int] = []
        self._refusal = refusal

    def take(self) -> int:
        return heapq.heappop(self._free) if self._free else len(self.items)

    def remove(self, handle: int) -> None:
        del self.items[handle]
        heapq.heappush(self._free, handle)

    def __getitem__(self, handle: int) -> T:
        if handle not in self.items:
            raise Refused(self._refusal, str(handle))
        return self.items[handle]


def _pack_call(actions: Mapping[str, model.Action], call: Call) -> bytes:
    if call.action not in actions:
        raise Refused("INVALID_ACTION_NAME", call.action)
    try:
        packed = packing.pack_call(actions[call.action], call.arguments)
    except ValueError as error:
        raise Refused("BAD_ACTION_DATA", str(error)) from None
    return to_words(packed, packing.call_words(actions.values()))


@dataclass(eq=False)
class _Choice:
    """A struct group: the calls that an entry can lead to. A member is a group with one call of its own."""

    group: CData = field(default_factory=lambda: ffi().new("struct group *"))
    calls: CData = None  # the memory that `group` points to
    own_call: CData = None
    members: Sequence[_Choice] = ()
    users: int = 0  # the entries and defaults that name it
    groups: int = 0

    def point_to(self, members: Sequence[_Choice]) -> None:
        self.calls = ffi().new("uint64_t *[]", [member.own_call for member in members])
        self.group.size, self.group.calls = len(members), self.calls

    @property
    def address(self) -> bytes:
        return to_words(int(ffi().cast("uintptr_t", self.group)), 1)


class ActionProfile:
    def __init__(self, guard: Guard, declared: model.Profile, actions: Mapping[str, model.Action]) -> None:
        self._guard, self._declared, self._actions = guard, declared, actions
        self._members: _Handles[_Choice] = _Handles("INVALID_MBR_HANDLE")
        self._groups: _Handles[_Choice] = _Handles("INVALID_GRP_HANDLE")

    def add_member(self, call: Call) -> int:
        member = _Choice(own_call=ffi().from_buffer("uint64_t[]", bytearray(_pack_call(self._actions, call))))
        member.point_to([member])
        handle = self._members.take()
        self._members.items[handle] = member
        return handle

    def modify_member(self, member: int, call: Call) -> None:
        packed = _pack_call(self._actions, call)
        with self._guard():
            ffi().memmove(self._members[member].own_call, packed, len(packed))

    def delete_member(self, member: int) -> None:
        if self._members[member].users or self._members[member].groups:
            raise Refused("MBR_STILL_USED", str(member))
        self._members.remove(member)

    def add_group(self) -> int:
        if not self._declared.has_selector:
            raise Refused("WRONG_TABLE_TYPE", "this action profile has no selector")
        handle = self._groups.take()
        self._groups.items[handle] = _Choice()
        return handle

    def set_group(self, group: int, members: Sequence[int]) -> None:
        """The hash picks among the members in the order given. BMv2's order is that of their handles."""
        target, chosen = self._groups[group], [self._members[member] for member in members]
        with self._guard():
            target.point_to(chosen)
        for change, affected in ((-1, target.members), (1, chosen)):
            for member in affected:
                member.groups += change
        target.members = chosen

    def delete_group(self, group: int) -> None:
        if self._groups[group].users:
            raise Refused("GRP_STILL_USED", str(group))
        self.set_group(group, ())
        self._groups.remove(group)

    def choice(self, target: Member | Group) -> _Choice:
        return (self._members if isinstance(target, Member) else self._groups)[target.handle]


@dataclass
class _Stored:
    entry: Entry
    key: packing.PackedKey
    address: CData  # a struct entry


class MatchTable:
    """`addresses` are of its struct table and its default, or None if it was compiled to a plain call."""

    def __init__(
        self,
        guard: Guard,
        declared: model.Table,
        profile: ActionProfile | None,
        addresses: tuple[CData, CData] | None,
    ) -> None:
        self._guard, self._declared, self._profile = guard, declared, profile
        self._address, self._default_address = addresses or (ffi().NULL, ffi().NULL)
        self._layout = packing.KeyLayout(declared)
        self._shape = self._layout.words, sum(self._layout.range_words)
        self._entries: _Handles[_Stored] = _Handles("INVALID_HANDLE")
        self._by_key: dict[packing.PackedKey, int] = {}
        self._default: Target | None = declared.default
        self._own_default = (
            ActionProfile(guard, model.Profile(1, None), declared.actions) if profile else None
        )
        if addresses:
            self._write_default(None)
        if declared not in _OWN_ENTRIES:
            _OWN_ENTRIES[declared] = [self._pack(entry) for entry in declared.entries]
        for entry, packed in zip(declared.entries, _OWN_ENTRIES[declared], strict=True):
            self._insert(entry, *packed)

    def add(self, entry: Entry) -> int:
        """Returns the entry's handle."""
        self._check_mutable()
        if not self._declared.keys:
            raise Refused("NO_TABLE_KEY", self._declared.name)
        return self._insert(entry, *self._pack(entry))

    def _pack(self, entry: Entry) -> tuple[packing.PackedKey, bytes]:
        key, data = self._pack_key(entry.key, entry.priority), self._pack_target(entry.target)
        words = b"".join(to_words(part, self._layout.words) for part in (key.value, key.mask)) + data
        return key, words + bytes(ffi().sizeof("struct meter") if self._declared.meter is not None else 0)

    def _insert(self, entry: Entry, key: packing.PackedKey, words: bytes) -> int:
        if key in self._by_key:
            raise Refused("DUPLICATE_ENTRY", self._declared.name)
        if len(self._by_key) >= self._declared.size:
            raise Refused("TABLE_FULL", f"{self._declared.name} holds {self._declared.size} entries")
        with self._guard():
            handle = self._by_key[key] = self._entries.take()
            rank = key.order << 32 | handle
            address = core().table_insert(self._address, *self._shape, rank, words, len(words))
        self._entries.items[handle] = _Stored(entry, key, address)
        self._count_users(None, entry.target)
        return handle

    def modify(self, handle: int, target: Target) -> None:
        self._check_mutable()
        stored, data = self._entries[handle], self._pack_target(target)
        with self._guard():
            ffi().memmove(self._data_address(handle), data, len(data))
        self._count_users(stored.entry.target, target)
        stored.entry = replace(stored.entry, target=target)

    def delete(self, handle: int) -> None:
        self._check_mutable()
        stored = self._entries[handle]
        with self._guard():
            core().table_remove(self._address, *self._shape, stored.address)
        self._entries.remove(handle)
        del self._by_key[stored.key]
        self._count_users(stored.entry.target, None)

    def find(self, key: Sequence[Match], priority: int = 0) -> int | None:
        """The handle of the entry with this key."""
        return self._by_key.get(self._pack_key(key, priority))

    def entries(self) -> dict[int, Entry]:
        """By handle, the program's own too."""
        return {handle: stored.entry for handle, stored in sorted(self._entries.items.items())}

    def default(self) -> Target | None:
        return self._default

    def set_default(self, target: Target | None) -> None:
        """None restores the program's."""
        if self._declared.default_is_const and target is not None:
            raise Refused("DEFAULT_ENTRY_IS_CONST", self._declared.name)
        if self._default_address:
            self._write_default(target)

    def _write_default(self, target: Target | None) -> None:
        own = self._declared.default
        if target is not None:
            data = self._pack_target(target)
        elif own is None:
            data = bytes(8)
        elif self._own_default:
            data = self._own_default.choice(Member(self._own_default.add_member(own))).address
        else:
            data = self._pack_target(own)
        with self._guard():
            ffi().memmove(self._default_address, data, len(data))
        self._count_users(self._default, target)
        self._default = target or own

    def count(self, handle: int) -> Count:
        """The entry's direct counter."""
        return self._counter(handle).read()[0]

    def set_count(self, handle: int, count: Count) -> None:
        self._counter(handle).write(0, count)

    def rates(self, handle: int) -> tuple[Rate, ...]:
        """The entry's direct meter."""
        return self._meter(handle).rates(0)

    def set_rates(self, handle: int, rates: Sequence[Rate]) -> None:
        self._meter(handle).set_rates(0, rates)

    def last_hit_ns(self, handle: int) -> int | None:
        """On the switch's clock, in a table with timeouts. None if the entry was never hit."""
        with self._guard():
            stored = self._entries[handle].address.last_hit_ns
        return stored - 1 if stored else None

    def _counter(self, handle: int) -> CounterArray:
        if not self._declared.has_counters:
            raise Refused("COUNTERS_DISABLED", self._declared.name)
        return CounterArray(self._guard, ffi().addressof(self._entries[handle].address, "count"), 1)

    def _meter(self, handle: int) -> MeterArray:
        if self._declared.meter is None:
            raise Refused("METERS_DISABLED", self._declared.name)
        address = self._data_address(handle) + packing.data_words(self._declared)
        return MeterArray(self._guard, ffi().cast("struct meter *", address), 1)

    def _data_address(self, handle: int) -> CData:
        return self._entries[handle].address.words + 2 * self._layout.words

    def _check_mutable(self) -> None:
        if self._declared.entries_are_const:
            raise Refused("IMMUTABLE_TABLE_ENTRIES", self._declared.name)

    def _pack_key(self, key: Sequence[Match], priority: int) -> packing.PackedKey:
        try:
            return self._layout.pack(key, priority)
        except ValueError as error:
            raise Refused("BAD_MATCH_KEY", str(error)) from None

    def _pack_target(self, target: Target) -> bytes:
        if isinstance(target, Call) and self._profile is None:
            return _pack_call(self._declared.actions, target)
        if isinstance(target, Call) or self._profile is None:
            raise Refused("WRONG_TABLE_TYPE", self._declared.name)
        return self._profile.choice(target).address

    def _count_users(self, old: Target | None, new: Target | None) -> None:
        for target, change in ((old, -1), (new, 1)):
            if self._profile and isinstance(target, Member | Group):
                self._profile.choice(target).users += change
