"""P4Runtime entities from names and plain values, checked against P4Info. The caller adds the place."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

from p4.config.v1 import p4info_pb2
from p4.v1 import p4runtime_pb2

from testbed.base.errors import InputError, quote
from testbed.p4.entries.values import format_value, parse_value, to_bytes
from testbed.p4.p4info import MatchField, Message, P4Info, needs_priority, pick

Values = Mapping[str, Any] | Sequence[Any]  # by name, or in the program's order

MAX_PRIORITY = 2**31 - 1
Update = p4runtime_pb2.Update

_PAIRS = {
    MatchField.LPM: ("/", "a prefix and its length, such as 10.0.1.0/24"),
    MatchField.TERNARY: ("&&&", "a value and a mask, such as 0x0800&&&0xffff"),
    MatchField.RANGE: ("->", "two ends, such as 10->20"),
}


def table_entry(
    info: P4Info, table: Message, match: Values, action: str, params: Values = (), priority: int = 0
) -> Message:
    """A `p4.v1.TableEntry`. Among overlapping entries, the highest priority wins."""
    entry = keyed_entry(table, match, priority)
    entry.action.CopyFrom(table_action(info, table, action, params))
    return entry


def table_action(info: P4Info, table: Message, action: str, params: Values) -> Message:
    """A `p4.v1.TableAction` for an entry that is not the default."""
    if table.implementation_id:
        raise InputError(f"{table.preamble.name} takes members of an action profile, not actions.")
    made = p4runtime_pb2.TableAction()
    set_action(made.action, _action_of(info, table, action, p4info_pb2.ActionRef.DEFAULT_ONLY), params)
    return made


def default_entry(info: P4Info, table: Message, action: str, params: Values = ()) -> Message:
    """The `p4.v1.TableEntry` that sets what a table does on a miss."""
    if table.const_default_action_id or table.implementation_id:
        raise InputError(f"the default action of {table.preamble.name} cannot be changed. Remove this entry.")
    entry = p4runtime_pb2.TableEntry(table_id=table.preamble.id, is_default_action=True)
    set_action(entry.action.action, _action_of(info, table, action, p4info_pb2.ActionRef.TABLE_ONLY), params)
    return entry


def keyed_entry(table: Message, match: Values, priority: int = 0) -> Message:
    """A `p4.v1.TableEntry` that has no action yet."""
    name = table.preamble.name
    if table.is_const_table:
        raise InputError(f"{name} has constant entries, and takes no others.")
    if not table.match_fields:
        raise InputError(f"{name} has no key. Set its default action instead.")
    entry = p4runtime_pb2.TableEntry(table_id=table.preamble.id)
    for field, value in _in_order("match field", name, table.match_fields, match):
        try:
            _add_match(entry, field, value)
        except InputError as error:
            raise InputError(f"match field {field.name}: {error}") from None
    if needs_priority(table) and not 1 <= priority <= MAX_PRIORITY:
        field = next(f for f in table.match_fields if f.match_type not in (MatchField.EXACT, MatchField.LPM))
        kind = MatchField.MatchType.Name(field.match_type).lower()
        raise InputError(
            f'needs a "priority" of 1 or more, because {name} has a {kind} match on {field.name}.'
        )
    if priority and not needs_priority(table):
        raise InputError(f'has a "priority", but {name} has no ternary, range or optional field. Remove it.')
    entry.priority = priority
    return entry


def set_action(target: Message, action: Message, params: Values) -> None:
    """Fill a `p4.v1.Action`."""
    target.action_id = action.preamble.id
    for param, value in _in_order("parameter", action.preamble.name, action.params, params):
        if value is None:
            raise InputError(f"the parameter {quote(param.name)} of {action.preamble.name} is missing.")
        try:
            target.params.add(param_id=param.id, value=to_bytes(parse_value(value, param.bitwidth)))
        except InputError as error:
            raise InputError(f"parameter {param.name}: {error}") from None


def multicast_group(group: int, replicas: Iterable[tuple[int, int]]) -> Message:
    """A `p4.v1.Entity`. A replica is a port and an instance number."""
    if not 1 <= group < 2**16:
        raise InputError(f"the multicast group {group} is out of range. Use 1 to 65,535.")
    entity = p4runtime_pb2.Entity()
    entry = entity.packet_replication_engine_entry.multicast_group_entry
    entry.multicast_group_id = group
    _add_replicas(entry, replicas)
    return entity


def clone_session(session: int, replicas: Iterable[tuple[int, int]], length_bytes: int = 0) -> Message:
    """A `p4.v1.Entity`. Clones are cut to `length_bytes`, unless that is 0."""
    if not 1 <= session < 2**15:
        raise InputError(f"the mirroring session {session} is out of range. Use 1 to 32,767.")
    entity = p4runtime_pb2.Entity()
    entry = entity.packet_replication_engine_entry.clone_session_entry
    entry.session_id, entry.packet_length_bytes = session, length_bytes
    _add_replicas(entry, replicas)
    return entity


def _add_replicas(entry: Message, replicas: Iterable[tuple[int, int]]) -> None:
    seen = set()
    for port, instance in replicas:
        if (port, instance) in seen:
            raise InputError(f"port {port} is given twice with instance {instance}. Keep one.")
        seen.add((port, instance))
        entry.replicas.add(egress_port=parse_value(port, 9), instance=parse_value(instance, 16))


def update_of(entry: Message, kind: int = Update.INSERT) -> Message:
    """The `p4.v1.Update` of a table entry. A default entry always exists, so it can only be modified."""
    update = Update(type=Update.MODIFY if entry.is_default_action else kind)
    update.entity.table_entry.CopyFrom(entry)
    return update


def entry_key(entry: Message) -> Hashable:
    """What makes two table entries the same entry."""
    match = frozenset(field.SerializeToString() for field in entry.match)
    return entry.table_id, entry.is_default_action, entry.priority, match


def describe_match(table: Message, entry: Message) -> str:
    """An entry's key, much as BMv2's CLI writes it."""
    given = {field.field_id: field for field in entry.match}
    words = []
    for field in table.match_fields:
        if field.id not in given:
            words.append("*")
            continue
        part = getattr(given[field.id], given[field.id].WhichOneof("field_match_type"))
        if field.match_type == MatchField.LPM:
            halves = [format_value(part.value, field.bitwidth), str(part.prefix_len)]
        else:
            halves = [
                format_value(getattr(part, half.name), field.bitwidth) for half in part.DESCRIPTOR.fields
            ]
        words.append(_PAIRS.get(field.match_type, ("",))[0].join(halves))
    return " ".join(words)


def _action_of(info: P4Info, table: Message, name: str, wrong_scope: int) -> Message:
    references = {info.actions.by_id[each.id].preamble.name: each for each in table.action_refs}
    reference = references[pick("action", name, references, table.preamble.name)]
    if reference.scope == wrong_scope:
        scope = p4info_pb2.ActionRef.Scope.Name(wrong_scope).lower().replace("_", "")
        raise InputError(f"{table.preamble.name} lists the action {quote(name)} as @{scope}.")
    return info.actions.by_id[reference.id]


def _in_order(what: str, owner: str, fields: Sequence[Message], values: Values) -> list[tuple[Message, Any]]:
    """Each field with its value, or with None."""
    names = [field.name for field in fields]
    if isinstance(values, Mapping):
        named = {pick(what, str(name), names, owner): value for name, value in values.items()}
        if len(named) < len(values):
            raise InputError(f"a {what} of {owner} is given twice. Keep one.")
        return [(field, named.get(field.name)) for field in fields]
    if len(values) != len(fields):
        raise InputError(f"{owner} has the {what}s ({', '.join(names)}), but {len(values)} values are given.")
    return list(zip(fields, values, strict=True))


def _add_match(entry: Message, field: Message, value: Any) -> None:
    """A field that matches everything must be left out (P4Runtime 9.1.1)."""
    kind, bits = field.match_type, field.bitwidth
    if value is None:
        if kind == MatchField.EXACT:
            raise InputError("is missing. An exact match needs a value.")
    elif kind == MatchField.EXACT:
        entry.match.add(field_id=field.id).exact.value = to_bytes(parse_value(value, bits))
    elif kind == MatchField.OPTIONAL:
        # BMv2's CLI sees an optional field as a ternary one.
        first, mask = _halves(value, MatchField.TERNARY) if "&&&" in str(value) else (value, -1)
        if parse_value(mask, bits) not in (0, (1 << bits) - 1):
            raise InputError(f"the mask of {quote(value)} must be all ones or 0, as the match is optional.")
        if parse_value(mask, bits):
            entry.match.add(field_id=field.id).optional.value = to_bytes(parse_value(first, bits))
    elif kind in _PAIRS:
        _add_pair(entry, field, value)
    else:
        raise InputError(f"the match kind {quote(field.other_match_type)} is not supported.")


def _add_pair(entry: Message, field: Message, value: Any) -> None:
    kind, bits = field.match_type, field.bitwidth
    first, second = _halves(value, kind)
    number, other = parse_value(first, bits), parse_value(second, 32 if kind == MatchField.LPM else bits)
    if kind == MatchField.LPM:
        if other > bits:
            raise InputError(f"the prefix length {quote(second)} is out of range. Use 0 to {bits}.")
        prefix = number >> (bits - other) << (bits - other)
        if prefix != number:
            clean = format_value(to_bytes(prefix), bits)
            raise InputError(
                f'"{first}/{other}" has bits set beyond its prefix. Write {clean}/{other} or {first}/{bits}.'
            )
        if other:
            entry.match.add(field_id=field.id, lpm={"value": to_bytes(number), "prefix_len": other})
    elif kind == MatchField.TERNARY:
        if other:
            ternary = {"value": to_bytes(number & other), "mask": to_bytes(other)}
            entry.match.add(field_id=field.id, ternary=ternary)
    elif number > other:
        raise InputError(f"the range {quote(value)} starts after its end.")
    elif (number, other) != (0, (1 << bits) - 1):
        entry.match.add(field_id=field.id, range={"low": to_bytes(number), "high": to_bytes(other)})


def _halves(value: Any, kind: int) -> Sequence[Any]:
    separator, what = _PAIRS[kind]
    halves = value.split(separator) if isinstance(value, str) else value
    if not isinstance(halves, list | tuple) or len(halves) != 2:
        raise InputError(f"{quote(value)} is not {what}.")
    return halves
