"""The syntax tree. Types are written like expressions, and only the checker tells the two apart."""

from __future__ import annotations

from dataclasses import dataclass, field

from testbed.p4.frontend.spans import Span
from testbed.p4.frontend.syntax.lexer import Token

Annotations = tuple[Token, ...]


@dataclass
class Node:
    at: Span


# Expressions and types


@dataclass
class Name(Node):
    text: str
    is_global: bool = False  # written with a leading dot


@dataclass
class Number(Node):
    value: int
    width: int | None
    signed: bool


@dataclass
class String(Node):
    text: str


@dataclass
class Special(Node):
    """`true`, `false`, `default`, `...` or `{#}`."""

    word: str


@dataclass
class BaseType(Node):
    word: str


@dataclass
class SizedType(Node):
    word: str
    width: Node


@dataclass
class TupleType(Node):
    elements: tuple[Node, ...]


@dataclass
class Specialized(Node):
    base: Node
    arguments: tuple[Node, ...]


@dataclass
class Member(Node):
    base: Node
    name: Name


@dataclass
class Index(Node):
    base: Node
    index: Node


@dataclass
class Slice(Node):
    base: Node
    high: Node
    low: Node


@dataclass
class SliceFrom(Node):
    base: Node
    low: Node
    width: Node


@dataclass
class Argument(Node):
    value: Node
    name: Name | None = None


@dataclass
class Call(Node):
    callee: Node
    arguments: tuple[Argument, ...]


@dataclass
class Unary(Node):
    operator: str
    operand: Node


@dataclass
class Binary(Node):
    operator: str
    left: Node
    right: Node


@dataclass
class Conditional(Node):
    condition: Node
    if_true: Node
    if_false: Node


@dataclass
class Cast(Node):
    type: Node
    operand: Node


@dataclass
class Braces(Node):
    items: tuple[Argument, ...]


@dataclass
class Keysets(Node):
    items: tuple[Node, ...]


# Statements


@dataclass
class Annotated(Node):
    """What annotations may stand before."""

    annotations: Annotations = field(default=(), kw_only=True)


@dataclass
class Block(Annotated):
    items: tuple[Node, ...]


@dataclass
class Empty(Node):
    pass


@dataclass
class Assignment(Node):
    target: Node
    value: Node
    operator: str | None = None  # the + of +=


@dataclass
class Evaluation(Node):
    call: Node


@dataclass
class If(Node):
    condition: Node
    if_true: Node
    if_false: Node | None


@dataclass
class SwitchCase(Node):
    label: Node
    body: Block | None


@dataclass
class Switch(Node):
    subject: Node
    cases: tuple[SwitchCase, ...]


@dataclass
class For(Annotated):
    start: tuple[Node, ...]
    condition: Node
    step: tuple[Node, ...]
    body: Node


@dataclass
class Return(Node):
    value: Node | None


@dataclass
class Jump(Node):
    word: str


@dataclass
class Transition(Node):
    state: Name


@dataclass
class SelectCase(Node):
    keyset: Node
    state: Name


@dataclass
class Select(Node):
    keys: tuple[Node, ...]
    cases: tuple[SelectCase, ...]


# Declarations


@dataclass
class Variable(Annotated):
    """An instantiation too, if its type is a call."""

    type: Node
    name: Name
    value: Node | None


@dataclass
class Constant(Annotated):
    type: Node
    name: Name
    value: Node


@dataclass
class Parameter(Node):
    annotations: Annotations
    direction: str | None
    type: Node
    name: Name
    default: Node | None


@dataclass
class Prototype(Annotated):
    returns: Node | None  # None for a constructor
    name: Name
    type_parameters: tuple[Name, ...]
    parameters: tuple[Parameter, ...]


@dataclass
class Function(Prototype):
    body: Block


@dataclass
class Action(Annotated):
    name: Name
    parameters: tuple[Parameter, ...]
    body: Block


@dataclass
class Typedef(Annotated):
    type: Node
    name: Name


@dataclass
class NewType(Typedef):
    pass


@dataclass
class Field(Node):
    annotations: Annotations
    type: Node
    name: Name


@dataclass
class Composite(Annotated):
    word: str
    name: Name
    type_parameters: tuple[Name, ...]
    fields: tuple[Field, ...]


@dataclass
class EnumMember(Node):
    name: Name
    value: Node | None


@dataclass
class Enum(Annotated):
    underlying: Node | None
    name: Name
    members: tuple[EnumMember, ...]


@dataclass
class Errors(Node):
    names: tuple[Name, ...]


@dataclass
class MatchKinds(Node):
    names: tuple[Name, ...]


@dataclass
class Extern(Annotated):
    name: Node  # with its type parameters
    methods: tuple[Prototype, ...]


@dataclass
class BlockType(Annotated):
    word: str
    name: Name
    type_parameters: tuple[Name, ...]
    parameters: tuple[Parameter, ...]


@dataclass
class ParserOrControl(BlockType):
    constructor_parameters: tuple[Parameter, ...] | None
    items: tuple[Node, ...]


@dataclass
class Apply(Node):
    annotations: Annotations
    body: Block


@dataclass
class State(Annotated):
    name: Name
    items: tuple[Node, ...]


@dataclass
class ValueSet(Annotated):
    type: Node
    size: Node
    name: Name


@dataclass
class Key(Node):
    value: Node
    match_kind: Name
    annotations: Annotations


@dataclass
class ActionReference(Node):
    annotations: Annotations
    action: Node


@dataclass
class Entry(Node):
    is_const: bool
    priority: Node | None
    keyset: Node
    action: Node
    annotations: Annotations


@dataclass
class KeysProperty(Node):
    annotations: Annotations
    keys: tuple[Key, ...]


@dataclass
class ActionsProperty(Node):
    annotations: Annotations
    actions: tuple[ActionReference, ...]


@dataclass
class EntriesProperty(Node):
    annotations: Annotations
    is_const: bool
    entries: tuple[Entry, ...]


@dataclass
class Property(Node):
    annotations: Annotations
    is_const: bool
    name: Name
    value: Node


@dataclass
class Table(Annotated):
    name: Name
    properties: tuple[Node, ...]
