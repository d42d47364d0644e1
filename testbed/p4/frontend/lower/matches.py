"""Constant sets become what BMv2 matches: values with masks, prefixes and ranges."""

from __future__ import annotations

from testbed.p4.frontend.check import tree
from testbed.p4.frontend.check import types as ty
from testbed.p4.frontend.check.tree import Expression
from testbed.p4.frontend.lower.arithmetic import number
from testbed.p4.frontend.spans import CompileError

MATCH_KINDS = {
    "exact": "single values",
    "optional": "single values and _",
    "lpm": "prefixes, such as 0x0a00 &&& 0xff00",
    "ternary": "values, masks and _",
    "range": "values, ranges and _",
    "selector": "no constant entries",
}


def masks(keyset: Expression, bits: ty.Bits) -> list[tuple[int, int]]:
    """Values with masks, whose union is the set."""
    if keyset.type == ty.DONT_CARE:
        return [(0, 0)]
    if not isinstance(keyset, tree.Binary) or keyset.type != ty.SET:
        return [(number(keyset) & bits.mask, bits.mask)]
    low, high = number(keyset.left), number(keyset.right)
    if keyset.operator == "&&&":
        return [(low & high & bits.mask, high & bits.mask)]
    found = []
    while low <= high:  # the largest aligned block that fits
        size = min(low & -low or 1 << bits.width, 1 << (high - low + 1).bit_length() - 1)
        found.append((low & bits.mask, -size & bits.mask))
        low += size
    return found


def table_match(keyset: Expression, kind: str, bits: ty.Bits) -> tuple[int, int]:
    """A value and a mask, or for a range its two ends."""
    form = keyset.operator if isinstance(keyset, tree.Binary) else "_" if keyset.type == ty.DONT_CARE else "="
    allowed = {"exact": "=", "optional": "= _", "range": "= _ ..", "selector": ""}.get(kind, "= _ &&&")
    refusal = f"a key of the kind {kind} takes {MATCH_KINDS[kind]}."
    if form not in allowed.split():
        raise CompileError(keyset.at, refusal)
    if isinstance(keyset, tree.Binary) and kind == "range":
        if number(keyset.left) > number(keyset.right):
            raise CompileError(keyset.at, "this range is empty. Put its lower end first.")
        return number(keyset.left) & bits.mask, number(keyset.right) & bits.mask
    [(value, mask)] = masks(keyset, bits)
    open_bits = ~mask & bits.mask
    if kind == "lpm" and open_bits & open_bits + 1:
        raise CompileError(keyset.at, refusal)
    return (value, value | open_bits) if kind == "range" else (value, mask)
