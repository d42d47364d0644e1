"""A program's P4Info, indexed by id and by name."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf import text_format
from p4.config.v1 import p4info_pb2

from testbed.base.errors import InputError, quote, suggest

Message = Any  # protobuf's generated classes carry no types
MatchField = p4info_pb2.MatchField


def pick(what: str, name: str, known: Iterable[str], owner: str = "the program") -> str:
    """The full name that `name` means: itself, or the only one that ends with it, as in BMv2's CLI."""
    names = list(known)
    if name in names:
        return name
    found = [full for full in names if full.endswith(f".{name}")]
    if len(found) > 1:
        raise InputError(f"the {what} {quote(name)} could be {' or '.join(found)}. Write its full name.")
    if not found:
        hint = suggest(name, names if "." in name else [full.rpartition(".")[2] for full in names])
        raise InputError(f"{owner} has no {what} {quote(name)}.{hint}")
    return found[0]


class Objects:
    """The objects of one kind, such as tables."""

    def __init__(self, what: str, messages: Iterable[Message]) -> None:
        self.what = what
        self.by_id: dict[int, Message] = {each.preamble.id: each for each in messages}
        self.by_name: dict[str, Message] = {each.preamble.name: each for each in self.by_id.values()}

    def __iter__(self) -> Iterator[Message]:
        return iter(self.by_id.values())

    def matching(self, name: str) -> list[Message]:
        """The object of this full name, or else all whose names end with it."""
        if name in self.by_name:
            return [self.by_name[name]]
        return [each for full, each in self.by_name.items() if full.endswith(f".{name}")]

    def named(self, name: str) -> Message:
        """One object, by its name or the end of it. Raises InputError, without a place."""
        return self.by_name.get(name) or self.by_name[pick(self.what, name, self.by_name)]


class P4Info:
    """What a controller can see of a program."""

    def __init__(self, message: Message) -> None:
        self.message = message
        self.tables = Objects("table", message.tables)
        self.actions = Objects("action", message.actions)
        self.action_profiles = Objects("action profile", message.action_profiles)
        self.counters = Objects("counter", message.counters)
        self.direct_counters = Objects("direct counter", message.direct_counters)
        self.meters = Objects("meter", message.meters)
        self.direct_meters = Objects("direct meter", message.direct_meters)
        self.registers = Objects("register", message.registers)
        self.digests = Objects("digest", message.digests)
        self.packet_metadata = Objects("controller header", message.controller_packet_metadata)

    @classmethod
    def parse(cls, text: str, source: str = "P4Info") -> P4Info:
        """From the text format. Fields of later P4Runtime versions are skipped."""
        try:
            return cls(text_format.Parse(text, p4info_pb2.P4Info(), allow_unknown_field=True))
        except (text_format.ParseError, RecursionError, ValueError) as error:
            detail = quote(str(error).splitlines()[0])
            raise InputError(f"is not P4Info in text format: {detail}. Compile again.", source) from None

    def actions_of(self, table: Message) -> Objects:
        """The actions that a table lists."""
        return Objects("action", (self.actions.by_id[reference.id] for reference in table.action_refs))


def needs_priority(table: Message) -> bool:
    """Whether a table's entries can overlap, and so carry a priority (P4Runtime 9.1)."""
    overlapping = MatchField.TERNARY, MatchField.RANGE, MatchField.OPTIONAL
    return any(field.match_type in overlapping for field in table.match_fields)
