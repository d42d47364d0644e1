"""The flat form of a program: BMv2's storage, its primitives, and jumps between basic blocks.

Its expressions are those of the typed tree, with no side effects and with these as their leaves.
A struct has no storage of its own: it is an Aggregate of its parts.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from testbed.p4.frontend.check import tree
from testbed.p4.frontend.check import types as ty
from testbed.p4.frontend.check.tree import Expression
from testbed.p4.frontend.spans import Span


@dataclass(frozen=True)
class Header(Expression):
    """With a struct's type, it is metadata."""

    name: str


@dataclass(frozen=True)
class Union(Expression):
    name: str
    members: tuple[Header, ...]


@dataclass(frozen=True)
class Stack(Expression):
    name: str
    elements: tuple[Header | Union, ...]


@dataclass(frozen=True)
class Cursor(Expression):
    """A stack's next or last header. In a stack of unions, `member` picks one."""

    stack: Stack
    name: str
    member: str | None = None


@dataclass(frozen=True)
class Field(Expression):
    header: Expression  # a Header, a Cursor, or an Index into a Stack
    name: str
    position: int


@dataclass(frozen=True)
class ActionData(Expression):
    position: int


@dataclass(frozen=True)
class Lookahead(Expression):
    pass


@dataclass(eq=False)
class Instance:
    """An extern or a value set."""

    name: str
    type: ty.Type
    arguments: dict[str, int]
    annotations: ty.Annotations
    at: Span
    table: Table | None = None  # that a direct counter or meter belongs to
    result: Field | None = None  # where a direct meter puts its colour

    @property
    def kind(self) -> str:
        return self.type.name if isinstance(self.type, tree.ObjectType) else "value_set"


@dataclass(frozen=True)
class Calculation:
    algorithm: str
    inputs: tuple[Expression, ...]
    with_payload: bool = False


@dataclass(frozen=True)
class FieldList:
    """The metadata that a copy of a packet keeps; none for the index None."""

    index: int | None


@dataclass(frozen=True)
class Digest:
    name: str
    type: ty.Type
    fields: tuple[Expression, ...]


@dataclass(frozen=True)
class Checksum:
    condition: Expression
    calculation: Calculation
    target: Expression
    is_update: bool
    at: Span


Operand = Expression | Instance | Calculation | Checksum | FieldList | Digest | tuple[Expression, ...]


@dataclass(frozen=True)
class Primitive:
    op: str  # BMv2's name for it
    operands: tuple[Operand, ...]
    at: Span


@dataclass(frozen=True)
class Goto:
    pass


@dataclass(frozen=True)
class Branch:
    """Its successors are for true, and for false."""

    condition: Expression
    at: Span


@dataclass(frozen=True)
class Apply:
    """Its successors are for a hit and a miss; or else one for each action, and then one for none."""

    table: Table
    by_hit: bool
    at: Span


@dataclass(frozen=True)
class Select:
    """It has a successor for each case. A case is a value set, or a value and a mask for each key."""

    keys: tuple[Expression, ...]
    cases: tuple[Instance | tuple[tuple[int, int], ...], ...]
    at: Span


@dataclass(eq=False)
class Block:
    """A basic block. None, as a successor, is the end."""

    primitives: list[Primitive] = field(default_factory=list)
    end: Goto | Branch | Apply | Select = Goto()
    successors: list[Block | None] = field(default_factory=lambda: [None])
    state: tuple[str, Span] | None = None  # the parser state that it starts


@dataclass(eq=False)
class Action:
    name: str
    declaration: tree.Action
    parameters: tuple[tree.Variable, ...]  # those that entries give
    blocks: list[Block]


@dataclass(frozen=True)
class Key:
    declaration: tree.Key
    value: Expression  # a Field, or an IsValid
    mask: int | None


@dataclass(frozen=True)
class ActionCall:
    action: Action
    data: tuple[int, ...] = ()


@dataclass(frozen=True)
class Entry:
    """A match is a value and a mask, or for a range its two ends."""

    matches: tuple[tuple[int, int], ...]
    call: ActionCall
    priority: int
    at: Span


@dataclass(eq=False)
class Table:
    """BMv2 runs actions only from tables, so a plain call of one has a table too, with no declaration."""

    name: str
    declaration: tree.Table | None
    actions: list[Action]
    default: ActionCall
    keys: list[Key] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    size: int = 1024
    supports_timeout: bool = False
    externs: dict[str, Instance] = field(default_factory=dict)  # by the name of the property


@dataclass
class Program:
    """The first block of a list is where it starts."""

    source: tree.Program
    blocks: list[tree.Block]  # the parsers and controls in use
    layouts: dict[Header, list[Field]]
    groups: list[Union | Stack]
    packet_headers: Expression
    field_lists: dict[int, list[Field]]
    instances: list[Instance]
    parser: list[Block]
    ingress: list[Block]
    egress: list[Block]
    checksums: list[Checksum]
    emitted: list[Header]

    @property
    def tables(self) -> list[Table]:
        return tables_of(self.ingress + self.egress)

    @property
    def primitives(self) -> list[Primitive]:
        """Those of ingress and egress."""
        in_actions = [block for table in self.tables for action in table.actions for block in action.blocks]
        return [each for block in (*self.ingress, *self.egress, *in_actions) for each in block.primitives]


def tables_of(blocks: list[Block]) -> list[Table]:
    return list(dict.fromkeys(block.end.table for block in blocks if isinstance(block.end, Apply)))


class Names:
    """Gives out names, each once."""

    def __init__(self, *taken: str) -> None:
        self._counts = dict.fromkeys(taken, 0)

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self._counts:
            self._counts[wanted] += 1
            name = f"{wanted}_{self._counts[wanted]}"
        self._counts[name] = 0
        return name
