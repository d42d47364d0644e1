"""Reads a file of commands for BMv2's `simple_switch_CLI`."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from p4.v1 import p4runtime_pb2

from testbed.base import reading, units
from testbed.base.errors import InputError, quote, suggest
from testbed.base.notes import Note, warning
from testbed.p4.entries import entities
from testbed.p4.entries.entry_set import EntrySet, Row, Written
from testbed.p4.entries.replication import Mirror, MulticastGroup, MulticastNode
from testbed.p4.entries.values import parse_value
from testbed.p4.p4info import MatchField, Message, needs_priority
from testbed.p4.programs import DROP_PORT, PRIORITY_QUEUES, QueueSetting, RegisterWrite

Words = Sequence[str]
Commands = dict[str, tuple[Callable[[Words], None], str]]  # what each does, and its arguments

# They only print or save, or they undo what no file can set here.
_NO_EFFECT = re.compile(
    r"show_\w+|\w+_(dump\w*|read|get\w*|info|num_entries|show_actions)|get_time\w+|help|\?\w*|greet"
    r"|write_config_to_file|serialize_state|pvs_remove|pvs_clear|table_indirect_reset_default"
)
_REFUSED = {
    command: reason
    for commands, reason in (
        ("pvs_add", "P4Runtime on BMv2 cannot fill a value set. Write the values in the parser."),
        (
            "set_crc16_parameters set_crc32_parameters set_toeplitz_hash_key",
            "P4Runtime cannot change a hash function. Remove the line, and vary the hash's input instead.",
        ),
        (
            "table_indirect_set_default table_indirect_set_default_with_group",
            "P4Runtime cannot set the default of a table with an action profile. Add an entry that matches.",
        ),
        ("port_add port_remove", "the topology sets a switch's ports. Change its links."),
        ("load_new_config_file swap_configs", "a switch runs one program. Give it with --p4."),
        ("shell", "a file of entries runs no programs. Remove the line."),
    )
    for command in commands.split()
}
_COMMENT = re.compile(r"(^|\s)(#|//).*")
_handle = units.integer(0, 2**32 - 1)
_count = units.integer(0, 2**63 - 1)


def read_commands(path: Path, into: EntrySet) -> None:
    """Add what a file's commands would leave in the switch."""
    parts = [kind(into) for kind in (_Tables, _Profiles, _Multicast, _Cells)]
    commands = {name: command for part in parts for name, command in part.commands().items()}
    strays, has_commands = [], False
    for number, line in enumerate(reading.read_text(path).split("\n"), 1):
        words, place = _COMMENT.sub("", line).replace("=>", " => ").split(), f"{path}:{number}"
        if words[:1] == ["EOF"]:
            break
        if words and words[0].isalpha() and words[0] not in _REFUSED and not _NO_EFFECT.fullmatch(words[0]):
            strays.append(f"{place}: {quote(line.strip())} is not a command")  # prose, not a misspelling
        elif words:
            has_commands = True
            for part in parts:
                part.place = place
            try:
                _run(commands, words[0], words[1:])
            except InputError as error:
                raise InputError(f"{words[0][:40]}: {error}", place) from None
    if strays and not has_commands:
        raise InputError(f"{strays[0]} of BMv2's CLI, and the file has none.")
    into.notes += [warning(f"{stray}, so it is skipped, as in BMv2's CLI.") for stray in strays]


def _run(commands: Commands, command: str, words: Words) -> None:
    if command in commands:
        apply, usage = commands[command]
        required = [word for word in usage.split() if word.isupper() and word[-1] not in ".]"]
        if len(words) < len(required) or (len(words) > len(usage.split()) and "..." not in usage):
            raise InputError(f"expected {usage or 'nothing after it'}.")
        apply(words)
    elif command in _REFUSED:
        raise InputError(_REFUSED[command])
    elif not _NO_EFFECT.fullmatch(command):
        raise InputError(f"is not a command of BMv2's CLI.{suggest(command, commands)}")


class _Part(ABC):
    """The commands for one kind of object."""

    def __init__(self, into: EntrySet) -> None:
        self.place = ""
        self._into, self._info = into, into.info

    @abstractmethod
    def commands(self) -> Commands: ...

    def _row(self, table: Message, handle: str) -> Row:
        return self._into.rows[table.preamble.id][_handle(handle)]

    def _profile_of(self, table: Message) -> Message:
        if not table.implementation_id:
            raise InputError(f"{table.preamble.name} has no action profile. Use table_add.")
        return self._info.action_profiles.by_id[table.implementation_id]


class _Tables(_Part):
    def commands(self) -> Commands:
        into, table = self._into, self._info.tables.named
        return {
            "table_add": (self._add, "TABLE ACTION KEY... => PARAMETER... [PRIORITY]"),
            "table_modify": (self._modify, "TABLE ACTION ENTRY => PARAMETER..."),
            "table_delete": (self._delete, "TABLE ENTRY"),
            "table_clear": (lambda words: into.clear(table(words[0])), "TABLE"),
            "table_set_default": (self._set_default, "TABLE ACTION PARAMETER..."),
            "table_reset_default": (lambda words: into.reset_default(table(words[0])), "TABLE"),
            "table_set_timeout": (self._set_timeout, "TABLE ENTRY MILLISECONDS"),
            "table_indirect_add": (partial(self._add_indirect, False), "TABLE KEY... => MEMBER [PRIORITY]"),
            "table_indirect_add_with_group": (
                partial(self._add_indirect, True),
                "TABLE KEY... => GROUP [PRIORITY]",
            ),
            "table_indirect_delete": (self._delete, "TABLE ENTRY"),
            "reset_state": (lambda _: into.reset(), ""),
        }

    def _add(self, words: Words) -> None:
        table = self._info.tables.named(words[0])
        match, params, priority = self._split(table, words[2:])
        self._insert(entities.table_entry(self._info, table, match, words[1], params, priority))

    def _add_indirect(self, with_group: bool, words: Words) -> None:
        table = self._info.tables.named(words[0])
        profile = self._profile_of(table).preamble.id
        match, rest, priority = self._split(table, words[1:])
        if len(rest) != 1:
            raise InputError('expected one handle after "=>".')
        entry, handle = entities.keyed_entry(table, match, priority), _handle(rest[0])
        if with_group:
            entry.action.action_profile_group_id = self._into.groups[profile][handle].message.group_id
        else:
            entry.action.action_profile_member_id = self._into.members[profile][handle].message.member_id
        self._insert(entry)

    def _insert(self, entry: Message) -> None:
        if rival := self._into.rival_of(entry):
            self._skip(f"it has the same match as {rival}")
        else:
            self._into.add_entry(self.place, entry)

    def _skip(self, reason: str) -> None:
        self._into.notes.append(warning(f"the line is skipped, as in BMv2's CLI: {reason}.", self.place))

    def _modify(self, words: Words) -> None:
        table = self._info.tables.named(words[0])
        row = self._row(table, words[2])
        row.message.action.CopyFrom(entities.table_action(self._info, table, words[1], _params(words[3:])))
        row.place = self.place

    def _delete(self, words: Words) -> None:
        self._into.remove_entry(self._info.tables.named(words[0]), _handle(words[1]))

    def _set_default(self, words: Words) -> None:
        table = self._info.tables.named(words[0])
        if table.const_default_action_id:
            self._info.actions_of(table).named(words[1])
            self._skip(f"the default action of {table.preamble.name} is constant")
        else:
            entry = entities.default_entry(self._info, table, words[1], _params(words[2:]))
            self._into.add_entry(self.place, entry)

    def _set_timeout(self, words: Words) -> None:
        table = self._info.tables.named(words[0])
        if not table.idle_timeout_behavior:
            raise InputError(f"{table.preamble.name} has no timeouts. Give it support_timeout = true.")
        self._row(table, words[1]).message.idle_timeout_ns = _handle(words[2]) * 10**6

    def _split(self, table: Message, words: Words) -> tuple[Words, Words, int]:
        """The key, what follows the arrow, and the priority in P4Runtime's order, which is the reverse."""
        arrow = words.index("=>") if "=>" in words else len(table.match_fields)
        match, rest = list(words[:arrow]), _params(words[arrow:])
        for position, field in enumerate(table.match_fields[: len(match)]):
            tidy = self._without_host_bits if field.match_type == MatchField.LPM else self._within_width
            match[position] = tidy(field, match[position])
        if not needs_priority(table):
            return match, rest, 0
        if not rest or not rest[-1].isdecimal():
            raise InputError(
                f"{table.preamble.name} needs a priority at the end of the line; the lowest wins."
            )
        return match, rest[:-1], entities.MAX_PRIORITY - units.integer(0, entities.MAX_PRIORITY - 1)(rest[-1])

    def _within_width(self, field: Message, word: str) -> str:
        """The CLI takes whole bytes, and BMv2 drops the bits beyond the field: 0xffff can mask a port."""
        parts = re.split("(&&&|->)", word)
        try:
            numbers = [parse_value(part, -(-field.bitwidth // 8) * 8) for part in parts[::2]]
        except InputError:
            return word  # refused later, with the field's name
        if numbers[0] >> field.bitwidth:
            self._note_ignored(field, word, f"its {field.bitwidth} bits")
        parts[::2] = [str(number % (1 << field.bitwidth)) for number in numbers]
        return "".join(parts)

    def _note_ignored(self, field: Message, word: str, limit: str) -> None:
        self._into.notes.append(
            Note(
                f"match field {field.name}: {word} has bits set beyond {limit}. "
                "They are ignored, as in BMv2's CLI.",
                self.place,
            )
        )

    def _without_host_bits(self, field: Message, word: str) -> str:
        """P4Runtime refuses 10.0.1.1/24, but the CLI takes it, and files rely on that."""
        value, _, length = word.partition("/")
        try:
            spare = field.bitwidth - units.integer(0, field.bitwidth)(length)
            number = parse_value(value, field.bitwidth)
        except InputError:
            return word  # refused later, with the field's name
        if number % (1 << spare):
            self._note_ignored(field, word, "its prefix")
        return f"{number >> spare << spare}/{length}"


def _params(words: Words) -> Words:
    return [word for word in words if word != "=>"]


class _Profiles(_Part):
    """Handles count from 0, and P4Runtime's ids from 1."""

    def commands(self) -> Commands:
        commands: Commands = {}
        for name, apply, usage in (
            ("create_member", self._create_member, "ACTION PARAMETER..."),
            ("modify_member", self._modify_member, "ACTION MEMBER => PARAMETER..."),
            ("delete_member", self._delete_member, "MEMBER"),
            ("create_group", self._create_group, ""),
            ("delete_group", self._delete_group, "GROUP"),
            ("add_member_to_group", partial(self._regroup, True), "MEMBER GROUP"),
            ("remove_member_from_group", partial(self._regroup, False), "MEMBER GROUP"),
        ):
            commands[f"act_prof_{name}"] = partial(self._by_profile, apply), f"PROFILE {usage}".strip()
            commands[f"table_indirect_{name}"] = partial(self._by_table, apply), f"TABLE {usage}".strip()
        return commands

    def _by_profile(self, apply: Callable[[Message, Words], None], words: Words) -> None:
        apply(self._info.action_profiles.named(words[0]), words[1:])

    def _by_table(self, apply: Callable[[Message, Words], None], words: Words) -> None:
        apply(self._profile_of(self._info.tables.named(words[0])), words[1:])

    def _tables(self, profile: Message) -> list[Message]:
        return [table for table in self._info.tables if table.implementation_id == profile.preamble.id]

    def _set_action(self, profile: Message, member: Message, action: str, params: Words) -> None:
        tables = self._tables(profile)
        member.ClearField("action")
        found = (self._info.actions_of(tables[0]) if tables else self._info.actions).named(action)
        entities.set_action(member.action, found, _params(params))

    def _create_member(self, profile: Message, words: Words) -> None:
        member = p4runtime_pb2.ActionProfileMember(action_profile_id=profile.preamble.id)
        self._set_action(profile, member, words[0], words[1:])
        member.member_id = self._into.members[profile.preamble.id].add(Written(self.place, member)) + 1

    def _modify_member(self, profile: Message, words: Words) -> None:
        member = self._into.members[profile.preamble.id][_handle(words[1])]
        self._set_action(profile, member.message, words[0], words[2:])
        member.place = self.place

    def _delete_member(self, profile: Message, words: Words) -> None:
        number = self._into.members[profile.preamble.id].remove(_handle(words[0])).message.member_id
        self._check_unused(profile, "action_profile_member_id", number)
        for group in self._into.groups[profile.preamble.id]:
            if any(member.member_id == number for member in group.message.members):
                raise InputError(f"the member is still in the group of {group.place}. Remove it from that.")

    def _create_group(self, profile: Message, _: Words) -> None:
        if not profile.with_selector:
            raise InputError(f"{profile.preamble.name} is not an action selector, so it has no groups.")
        group = p4runtime_pb2.ActionProfileGroup(action_profile_id=profile.preamble.id)
        group.group_id = self._into.groups[profile.preamble.id].add(Written(self.place, group)) + 1

    def _delete_group(self, profile: Message, words: Words) -> None:
        group = self._into.groups[profile.preamble.id].remove(_handle(words[0]))
        self._check_unused(profile, "action_profile_group_id", group.message.group_id)

    def _check_unused(self, profile: Message, field: str, number: int) -> None:
        for row in (row for table in self._tables(profile) for row in self._into.rows[table.preamble.id]):
            if getattr(row.message.action, field) == number:
                raise InputError(f"the entry of {row.place} still uses it. Delete that first.")

    def _regroup(self, joins: bool, profile: Message, words: Words) -> None:
        number = self._into.members[profile.preamble.id][_handle(words[0])].message.member_id
        group = self._into.groups[profile.preamble.id][_handle(words[1])].message
        numbers = {member.member_id for member in group.members}
        group.ClearField("members")
        for each in sorted(numbers | {number} if joins else numbers - {number}):
            group.members.add(member_id=each, weight=1)


class _Multicast(_Part):
    def commands(self) -> Commands:
        return {
            "mc_mgrp_create": (self._create_group, "GROUP"),
            "mc_mgrp_destroy": (self._destroy_group, "GROUP"),
            "mc_node_create": (self._create_node, "INSTANCE PORT... | LAG..."),
            "mc_node_update": (self._update_node, "NODE PORT... | LAG..."),
            "mc_node_destroy": (self._destroy_node, "NODE"),
            "mc_node_associate": (self._associate, "GROUP NODE"),
            "mc_node_dissociate": (self._dissociate, "GROUP NODE"),
            "mc_set_lag_membership": (self._set_lag, "LAG PORT..."),
            "mirroring_add": (self._mirror_to_port, "SESSION PORT"),
            "mirroring_add_mc": (self._mirror_to_group, "SESSION GROUP"),
            "mirroring_delete": (self._delete_mirror, "SESSION"),
        }

    def _create_group(self, words: Words) -> None:
        self._into.replication.groups.setdefault(_handle(words[0]), MulticastGroup(self.place))

    def _destroy_group(self, words: Words) -> None:
        self._into.replication.groups.pop(_handle(words[0]), None)

    def _create_node(self, words: Words) -> None:
        self._into.replication.nodes.add(MulticastNode(parse_value(words[0], 16), *_outputs(words[1:])))

    def _update_node(self, words: Words) -> None:
        node = self._into.replication.nodes[_handle(words[0])]
        node.ports, node.lags = _outputs(words[1:])

    def _destroy_node(self, words: Words) -> None:
        replication = self._into.replication
        node = replication.nodes.remove(_handle(words[0]))
        if (group := replication.group_of(node)) is not None:
            replication.groups[group].nodes.remove(node)

    def _associate(self, words: Words) -> None:
        group, node = self._group_and_node(words)
        if (owner := self._into.replication.group_of(node)) is None:
            group.nodes.append(node)
        elif node not in group.nodes:
            raise InputError(f"the node is in group {owner} already. Make a node for each group.")

    def _dissociate(self, words: Words) -> None:
        group, node = self._group_and_node(words)
        if node not in group.nodes:
            raise InputError(f"the node is not in group {words[0]}.")
        group.nodes.remove(node)

    def _group_and_node(self, words: Words) -> tuple[MulticastGroup, MulticastNode]:
        replication, group = self._into.replication, _handle(words[0])
        if group not in replication.groups:
            raise InputError(f"there is no multicast group {group} yet. Put mc_mgrp_create {group} first.")
        return replication.groups[group], replication.nodes[_handle(words[1])]

    def _set_lag(self, words: Words) -> None:
        self._into.replication.lags[_handle(words[0])] = _ports(words[1:])

    def _mirror_to_port(self, words: Words) -> None:
        mirror = Mirror(self.place, [MulticastNode(0, _ports(words[1:]))])
        self._into.replication.mirrors[_handle(words[0])] = mirror

    def _mirror_to_group(self, words: Words) -> None:
        self._into.replication.mirrors[_handle(words[0])] = Mirror(self.place, group=_handle(words[1]))

    def _delete_mirror(self, words: Words) -> None:
        self._into.replication.mirrors.pop(_handle(words[0]), None)


def _ports(words: Words) -> list[int]:
    return sorted({units.integer(0, DROP_PORT)(word) for word in words})


def _outputs(words: Words) -> tuple[list[int], list[int]]:
    """Ports, and the link aggregation groups after a bar."""
    bar = words.index("|") if "|" in words else len(words)
    return _ports(words[:bar]), _ports(words[bar + 1 :])


class _Cells(_Part):
    """Meters, counters, registers and queues."""

    def commands(self) -> Commands:
        return {
            "meter_set_rates": (self._set_meter, "METER INDEX RATE:BURST RATE:BURST"),
            "meter_array_set_rates": (self._set_meters, "METER RATE:BURST RATE:BURST"),
            "counter_write": (self._write_counter, "COUNTER INDEX PACKETS BYTES"),
            "counter_reset": (self._reset_counter, "COUNTER"),
            "register_write": (self._write_register, "REGISTER INDEX VALUE"),
            "register_reset": (self._reset_register, "REGISTER"),
            "set_queue_rate": (partial(self._set_queue, True), "PACKETS_PER_SECOND [PORT] [PRIORITY]"),
            "set_queue_depth": (partial(self._set_queue, False), "PACKETS [PORT] [PRIORITY]"),
        }

    def _table_of(self, kind: str, name: str) -> Message | None:
        """The table of a direct meter or counter."""
        direct = self._info.direct_meters if kind == "meter" else self._info.direct_counters
        return self._info.tables.by_id[direct.named(name).direct_table_id] if direct.matching(name) else None

    def _write(self, kind: str, name: str, index: str, value: dict[str, dict[str, int]]) -> None:
        """The index of a direct meter or counter is an entry's handle."""
        if table := self._table_of(kind, name):
            self._row(table, index).direct[f"direct_{kind}_entry"] = Written(self.place, value)
            return
        array = (self._info.meters if kind == "meter" else self._info.counters).named(name)
        cell = {f"{kind}_id": array.preamble.id, "index": {"index": units.integer(0, array.size - 1)(index)}}
        self._into.cells.append(Written(self.place, p4runtime_pb2.Entity(**{f"{kind}_entry": cell | value})))

    def _set_meter(self, words: Words) -> None:
        self._write("meter", words[0], words[1], {"config": _meter_config(words[2:])})

    def _set_meters(self, words: Words) -> None:
        value = {"config": _meter_config(words[1:])}
        if table := self._table_of("meter", words[0]):
            for row in self._into.rows[table.preamble.id]:
                row.direct["direct_meter_entry"] = Written(self.place, value)
            return
        for index in range(self._info.meters.named(words[0]).size):  # BMv2 takes no write to a whole array
            self._write("meter", words[0], str(index), value)

    def _write_counter(self, words: Words) -> None:
        counts = {"packet_count": _count(words[2]), "byte_count": _count(words[3])}
        self._write("counter", words[0], words[1], {"data": counts})

    def _reset_counter(self, words: Words) -> None:
        if table := self._table_of("counter", words[0]):
            for row in self._into.rows[table.preamble.id]:
                row.direct.pop("direct_counter_entry", None)
            return
        number, cells = self._info.counters.named(words[0]).preamble.id, self._into.cells
        cells[:] = [cell for cell in cells if cell.message.counter_entry.counter_id != number]

    def _write_register(self, words: Words) -> None:
        register = self._info.registers.named(words[0])
        kind = register.type_spec.bitstring
        bits = kind.bit.bitwidth or kind.int.bitwidth or 64
        index = units.integer(0, register.size - 1)(words[1])
        self._into.register_writes.append(
            RegisterWrite(register.preamble.name, index, parse_value(words[2], bits))
        )

    def _reset_register(self, words: Words) -> None:
        name, writes = self._info.registers.named(words[0]).preamble.name, self._into.register_writes
        writes[:] = [write for write in writes if write.name != name]

    def _set_queue(self, is_rate: bool, words: Words) -> None:
        port = units.integer(0, DROP_PORT - 1)(words[1]) if words[1:] else None
        priority = units.integer(0, PRIORITY_QUEUES - 1)(words[2]) if words[2:] else None
        rate_pps, depth = (
            (_count(words[0]), None) if is_rate else (None, units.integer(0, 2**31 - 1)(words[0]))
        )
        self._into.queue_settings.append(QueueSetting(port, priority, rate_pps, depth, self.place))


def _meter_config(words: Words) -> dict[str, int]:
    """The CLI's rates are per microsecond, and P4Runtime's per second."""
    config = {}
    for prefix, word in zip("cp", words, strict=True):
        rate, colon, burst = word.partition(":")
        if not colon:
            raise InputError(f"{quote(word)} is not RATE:BURST.")
        config[f"{prefix}ir"] = min(round(units.parse_number(rate) * 1e6), 2**62)
        config[f"{prefix}burst"] = units.integer(1, 2**31 - 1)(burst)
    if config["cir"] > config["pir"]:
        raise InputError("the first rate is above the second. Give the committed rate, then the peak.")
    return config
