"""How keys and action calls lie in 64-bit words. The generated C and the control plane must agree on it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from testbed.p4.ir.entries import Exact, Lpm, Match, Range, Ternary
from testbed.p4.ir.expressions import ones
from testbed.p4.ir.model import Action, Key, Table, words_for


class PackedKey(NamedTuple):
    """Over the range keys, `value` has the low ends and `mask` the high ones. The lowest order wins."""

    value: int
    mask: int
    order: int


class KeyLayout:
    """Range keys come first, in words of their own. No other key of up to 64 bits straddles two words."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self.offsets_bits = [0] * len(table.keys)
        self.range_words: list[int] = []
        end = 0
        for position, key in sorted(enumerate(table.keys), key=lambda pair: pair[1].kind != "range"):
            bits = 64 * words_for(key.bits) if key.kind == "range" or key.bits > 64 else max(key.bits, 1)
            if end % 64 + bits > 64:
                end += -end % 64
            self.offsets_bits[position] = end
            end += bits
            if key.kind == "range":
                self.range_words.append(bits // 64)
        self.words = words_for(end)

    def pack(self, matches: Sequence[Match], priority: int) -> PackedKey:
        """Raises ValueError if the matches do not suit the table's keys."""
        if len(matches) != len(self.offsets_bits):
            raise ValueError(f"the key has {len(self.offsets_bits)} fields, not {len(matches)}")
        if not -(2**31) <= priority < 2**31:
            raise ValueError(f"the priority {priority} does not fit in 32 bits")
        value = mask = longest = 0
        for match, key, offset in zip(matches, self._table.keys, self.offsets_bits, strict=True):
            own_value, own_mask = _pack_match(match, key)
            value |= own_value << offset
            mask |= own_mask << offset
            longest += match.prefix_length if isinstance(match, Lpm) else 0
        return PackedKey(value, mask, 2**31 + (priority if self._table.has_priorities else -longest))


def _pack_match(match: Match, key: Key) -> tuple[int, int]:
    padded_bits = (key.bits + 7) // 8 * 8
    match match, key.kind:
        case Exact(value), "exact" | "valid":
            mask = ones(key.bits)
        case Ternary(value, mask), "ternary":
            pass
        case Lpm(value, length), "lpm" if 0 <= length <= padded_bits:
            # BMv2 counts a prefix from the top of the first byte, not from the top of the field.
            mask = ones(length) << padded_bits - length & ones(key.bits)
        case Range(value, mask), "range":
            pass
        case _:
            raise ValueError(f"{match} does not suit the {key.kind} key {key.name}")
    if not 0 <= value | mask <= ones(key.bits):
        raise ValueError(f"{match} does not fit the {key.bits} bits of {key.name}")
    return value if key.kind == "range" else value & mask & key.mask, mask


def call_words(actions: Iterable[Action]) -> int:
    """The room for a call of any of these actions."""
    return 1 + max((sum(p.words for p in action.parameters) for action in actions), default=0)


def pack_call(action: Action, arguments: Sequence[int]) -> int:
    """The action's number, then its arguments. Raises ValueError if they do not suit it."""
    if len(arguments) != len(action.parameters):
        raise ValueError(f"{action.name} takes {len(action.parameters)} arguments, not {len(arguments)}")
    packed, offset = action.number, 64
    for value, parameter in zip(arguments, action.parameters, strict=True):
        if value >> parameter.bits not in (0, -parameter.may_be_negative):
            raise ValueError(f"{value} does not fit the {parameter.bits} bits of {parameter.name}")
        packed |= (value & ones(64 * parameter.words)) << offset
        offset += 64 * parameter.words
    return packed


def data_words(table: Table) -> int:
    """What follows an entry's key, before any direct meter: a call, or the address of a group of calls."""
    return call_words(table.actions.values() if table.profile is None else ())
