"""P4Runtime's byte strings, match keys and actions, to and from the switch's plain values."""

from __future__ import annotations

from collections.abc import Sequence

from p4.config.v1 import p4info_pb2 as p4info
from p4.v1 import p4runtime_pb2 as pb

from testbed.p4.ir.entries import Call, Exact, Lpm, Match, Range, Ternary
from testbed.p4runtime.server.status import by_id, invalid

MAX_PRIORITY = 2**31 - 1  # P4Runtime's highest priority is the switch's 0, as on BMv2

_KINDS = {
    p4info.MatchField.EXACT: "exact",
    p4info.MatchField.LPM: "lpm",
    p4info.MatchField.TERNARY: "ternary",
    p4info.MatchField.RANGE: "range",
    p4info.MatchField.OPTIONAL: "optional",
}


def to_int(data: bytes, bits: int, name: str) -> int:
    """A byte string of any length, if its value fits (specification, section 8.4)."""
    value = int.from_bytes(data, "big")
    if value.bit_length() > bits:
        raise invalid(f"the value of {name} does not fit in {bits} bits")
    return value


def to_bytes(value: int) -> bytes:
    """The canonical byte string: the shortest, but never empty."""
    return value.to_bytes((value.bit_length() + 7) // 8 or 1, "big")


class KeyFormat:
    """The match fields of one table."""

    def __init__(self, table: p4info.Table) -> None:
        self._fields = [
            (f.id, f.name, _KINDS.get(f.match_type, "exact"), f.bitwidth) for f in table.match_fields
        ]
        self._has_priority = any(kind not in ("exact", "lpm") for _, _, kind, _ in self._fields)

    def decode(self, entry: pb.TableEntry) -> tuple[tuple[Match, ...], int]:
        """An entry's key, and its priority as the switch orders them (specification, section 9.1.1)."""
        given = {match.field_id: match for match in entry.match}
        if len(given) != len(entry.match):
            raise invalid("the match key has a field twice")
        key = tuple(
            _match(given.pop(field_id), name, kind, bits) if field_id in given else _any(name, kind, bits)
            for field_id, name, kind, bits in self._fields
        )
        if given:
            raise invalid(f"the table has no match field with id {min(given)}")
        if self._has_priority and entry.priority <= 0:
            raise invalid(
                "an entry of a table with a ternary, range or optional field needs a priority above 0"
            )
        if not self._has_priority and entry.priority > 0:
            raise invalid("an entry of a table with only exact and lpm fields takes no priority")
        return key, MAX_PRIORITY - entry.priority if self._has_priority else 0

    def encode(self, key: Sequence[Match], priority: int, entry: pb.TableEntry) -> None:
        """Fill in an entry's key and priority. A field that matches anything is left out."""
        if self._has_priority:
            entry.priority = MAX_PRIORITY - priority
        for (field_id, _, kind, bits), match in zip(self._fields, key, strict=True):
            if isinstance(match, Exact):
                entry.match.add(field_id=field_id).exact.value = to_bytes(match.value)
            elif isinstance(match, Lpm) and match.prefix_length:
                lpm = pb.FieldMatch.LPM(value=to_bytes(match.value), prefix_len=match.prefix_length)
                entry.match.add(field_id=field_id, lpm=lpm)
            elif isinstance(match, Ternary) and match.mask and kind == "optional":
                entry.match.add(field_id=field_id).optional.value = to_bytes(match.value)
            elif isinstance(match, Ternary) and match.mask:
                ternary = pb.FieldMatch.Ternary(value=to_bytes(match.value), mask=to_bytes(match.mask))
                entry.match.add(field_id=field_id, ternary=ternary)
            elif isinstance(match, Range) and match != Range(0, 2**bits - 1):
                bounds = pb.FieldMatch.Range(low=to_bytes(match.low), high=to_bytes(match.high))
                entry.match.add(field_id=field_id, range=bounds)


def _any(name: str, kind: str, bits: int) -> Match:
    if kind == "exact":
        raise invalid(f"the match key lacks the exact field {name}")
    return Lpm(0, 0) if kind == "lpm" else Range(0, 2**bits - 1) if kind == "range" else Ternary(0, 0)


def _match(match: pb.FieldMatch, name: str, kind: str, bits: int) -> Match:
    if match.WhichOneof("field_match_type") != kind:
        raise invalid(f"{name} takes a match of kind {kind}")
    if kind == "exact":
        return Exact(to_int(match.exact.value, bits, name))
    if kind == "optional":
        return Ternary(to_int(match.optional.value, bits, name), 2**bits - 1)
    if kind == "lpm":
        return _lpm(match.lpm, name, bits)
    if kind == "range":
        return _range(match.range, name, bits)
    value, mask = to_int(match.ternary.value, bits, name), to_int(match.ternary.mask, bits, name)
    if not mask:
        raise invalid(f"{name} has a mask of 0; leave the field out to match anything")
    if value & ~mask:
        raise invalid(f"the value of {name} has bits set outside its mask")
    return Ternary(value, mask)


def _lpm(match: pb.FieldMatch.LPM, name: str, bits: int) -> Lpm:
    value = to_int(match.value, bits, name)
    if not 0 < match.prefix_len <= bits:
        raise invalid(
            f"the prefix of {name} must have 1 to {bits} bits; leave the field out to match anything"
        )
    # BMv2 counts a prefix from the top of the field's whole bytes.
    if value % 2 ** ((bits + 7) // 8 * 8 - match.prefix_len):
        raise invalid(f"the value of {name} has bits set after its prefix")
    return Lpm(value, match.prefix_len)


def _range(match: pb.FieldMatch.Range, name: str, bits: int) -> Range:
    low, high = to_int(match.low, bits, name), to_int(match.high, bits, name)
    # BMv2 judges by the bytes as sent, not by the field's width.
    if low == 0 and match.high == b"\xff" * len(match.low):
        raise invalid(
            f"the range of {name} is all that its bytes can hold; "
            "leave the field out to match anything, or pad the bounds to the field's width"
        )
    if low > high:
        raise invalid(f"the range of {name} ends before it starts")
    return Range(low, high)


class Actions:
    """The actions of a P4Info."""

    def __init__(self, info: p4info.P4Info) -> None:
        self._by_id = {
            action.preamble.id: (action.preamble.name, [(p.id, p.name, p.bitwidth) for p in action.params])
            for action in info.actions
        }
        self._ids = {name: action_id for action_id, (name, _) in self._by_id.items()}

    def decode(self, action: pb.Action) -> Call:
        """An action with its arguments in the program's order."""
        name, parameters = by_id(self._by_id, action.action_id, "action")
        given = {param.param_id: param.value for param in action.params}
        if len(action.params) != len(parameters) or any(
            param_id not in given for param_id, _, _ in parameters
        ):
            raise invalid(f"{name} takes the parameters ({', '.join(p[1] for p in parameters)}), each once")
        return Call(name, tuple(to_int(given[param_id], bits, what) for param_id, what, bits in parameters))

    def encode(self, call: Call, action: pb.Action) -> None:
        """Fill in an action. One that the P4Info hides keeps id 0."""
        action.SetInParent()
        if call.action in self._ids:
            action.action_id = self._ids[call.action]
            for (param_id, _, _), value in zip(
                self._by_id[action.action_id][1], call.arguments, strict=False
            ):
                action.params.add(param_id=param_id, value=to_bytes(value))
