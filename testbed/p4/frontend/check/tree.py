"""The typed tree. A name has become the thing that it names, and every implicit cast is written out."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from testbed.p4.frontend.check import types as ty
from testbed.p4.frontend.check.types import Annotations, Type
from testbed.p4.frontend.spans import Span


@dataclass(frozen=True)
class Node:
    """An expression or a statement."""

    at: Span = field(compare=False, repr=False)

    @cached_property
    def children(self) -> tuple[Node, ...]:
        values = (getattr(self, name) for name in self.__dataclass_fields__ if name != "at")
        items = (item for value in values for item in (value if isinstance(value, tuple) else (value,)))
        return tuple(item for item in items if isinstance(item, Node))

    @cached_property
    def has_effects(self) -> bool:
        """Whether evaluating it may change something."""
        return isinstance(self, Call | TableApply) or any(child.has_effects for child in self.children)


def walk(*roots: Node) -> Iterator[Node]:
    """Every node under these. It does not follow calls."""
    waiting = list(reversed(roots))
    while waiting:
        yield (node := waiting.pop())
        waiting += reversed(node.children)


# Expressions


@dataclass(frozen=True)
class Expression(Node):
    type: Type


@dataclass(frozen=True)
class Literal(Expression):
    """A number, a truth value, or the code of an error or of an enum's member."""

    value: int
    overflowed: int | None = field(default=None, compare=False)  # what was written, if it did not fit


@dataclass(frozen=True)
class Text(Expression):
    """A string, or a match kind."""

    value: str


@dataclass(frozen=True)
class Placeholder(Expression):
    """`_`, `default`, `...` or `{#}`, by its type. With a header's type, it is an invalid header."""


@dataclass(frozen=True)
class Reference(Expression):
    variable: Variable


@dataclass(frozen=True)
class Part(Expression):
    """A field of a struct, a header or a union, or an element at a constant index."""

    base: Expression
    position: int


@dataclass(frozen=True)
class Index(Expression):
    base: Expression
    index: Expression


@dataclass(frozen=True)
class StackCursor(Expression):
    stack: Expression
    name: str  # next, last or lastIndex


@dataclass(frozen=True)
class Slice(Expression):
    """Its type gives its width."""

    base: Expression
    low: Expression


@dataclass(frozen=True)
class Unary(Expression):
    operator: str
    operand: Expression


@dataclass(frozen=True)
class Binary(Expression):
    operator: str
    left: Expression
    right: Expression


@dataclass(frozen=True)
class Cast(Expression):
    operand: Expression


@dataclass(frozen=True)
class Conditional(Expression):
    condition: Expression
    if_true: Expression
    if_false: Expression


@dataclass(frozen=True)
class Aggregate(Expression):
    """One item for each part of its type."""

    items: tuple[Expression, ...]


@dataclass(frozen=True)
class IsValid(Expression):
    header: Expression


@dataclass(frozen=True)
class Argument(Node):
    parameter: Variable
    type: Type  # the parameter's, in this call
    value: Expression


@dataclass(frozen=True)
class Call(Expression):
    """Arguments are in the order of their evaluation."""

    callee: Signature
    receiver: Expression | None
    arguments: tuple[Argument, ...]


@dataclass(frozen=True)
class HeaderCall(Call):
    """A method that the language gives to headers or to stacks."""


@dataclass(frozen=True)
class TableApply(Expression):
    """Its value is whether the table was hit."""

    table: Table


@dataclass(frozen=True)
class Construction(Expression):
    type: ObjectType
    arguments: tuple[Argument, ...]


# Statements


@dataclass(frozen=True)
class Declare(Node):
    variable: Variable
    value: Expression | None


@dataclass(frozen=True)
class Assign(Node):
    target: Expression
    value: Expression
    operator: str | None = None


@dataclass(frozen=True)
class Evaluate(Node):
    call: Expression


@dataclass(frozen=True)
class If(Node):
    condition: Expression
    if_true: Body
    if_false: Body


@dataclass(frozen=True)
class Case(Node):
    labels: tuple[Expression | Action, ...]  # none for the default
    body: Body


@dataclass(frozen=True)
class Switch(Node):
    """With a TableApply as its subject, the labels are actions."""

    subject: Expression
    cases: tuple[Case, ...]


@dataclass(frozen=True)
class Loop(Node):
    condition: Expression
    body: Body
    step: Body


@dataclass(frozen=True)
class Return(Node):
    value: Expression | None


@dataclass(frozen=True)
class Jump(Node):
    word: str  # exit, break or continue


@dataclass(frozen=True)
class SelectCase(Node):
    """One set for each key; or one value set for them all; or none, to match anything."""

    sets: tuple[Expression, ...]
    state: str


@dataclass(frozen=True)
class Select(Node):
    """A plain transition is a select with no keys."""

    keys: tuple[Expression, ...]
    cases: tuple[SelectCase, ...]


Body = tuple[Node, ...]


# Declarations


@dataclass(eq=False, repr=False)
class Declaration:
    name: str
    at: Span
    annotations: Annotations

    def control_plane_name(self, prefix: str) -> str:
        """Within the instance of that name. A leading dot makes a name absolute."""
        name = self.annotations.string("name", self.name)
        return f"{prefix}.{name}" if prefix and not name.startswith(".") else name.removeprefix(".")


@dataclass(eq=False, repr=False)
class Variable(Declaration):
    """Also a parameter, an instance or a value set."""

    type: Type
    direction: str | None = None
    is_parameter: bool = False
    default: Expression | None = None

    @property
    def is_written(self) -> bool:
        """Whether, as a parameter, it is copied out."""
        return self.direction in ("out", "inout")


@dataclass(eq=False, repr=False)
class Signature(Declaration):
    """An extern's function or method, a constructor, or a block's `apply`."""

    type_parameters: tuple[ty.TypeVariable, ...]
    parameters: tuple[Variable, ...]
    returns: Type


@dataclass(eq=False, repr=False)
class Routine(Signature):
    """A function, or an action."""

    body: Body

    @cached_property
    def variables(self) -> frozenset[Variable]:
        """All that it names, itself or in what it calls."""
        nodes = list(walk(*self.body))
        callees = {
            node.callee for node in nodes if isinstance(node, Call) and isinstance(node.callee, Action)
        }
        named = frozenset(node.variable for node in nodes if isinstance(node, Reference))
        return named.union(*(callee.variables for callee in callees))


@dataclass(eq=False, repr=False)
class Action(Routine):
    is_global: bool = False


@dataclass(frozen=True)
class Key:
    value: Expression
    name: str
    match_kind: str
    annotations: Annotations


@dataclass(frozen=True)
class ActionCall:
    """In a table's list it has the arguments with a direction, and elsewhere those without."""

    action: Action
    arguments: tuple[Argument, ...]
    annotations: Annotations
    at: Span


@dataclass(frozen=True)
class Entry:
    sets: tuple[Expression, ...]
    call: ActionCall
    at: Span


@dataclass(frozen=True)
class Property:
    value: Expression
    annotations: Annotations


@dataclass(eq=False, repr=False)
class Table(Declaration):
    keys: tuple[Key, ...]
    actions: tuple[ActionCall, ...]
    default: ActionCall
    default_is_const: bool
    entries: tuple[Entry, ...] | None  # the one that wins first
    entries_are_const: bool
    properties: Mapping[str, Property]


@dataclass(eq=False, repr=False)
class State(Declaration):
    body: Body  # it ends with a Select


@dataclass(eq=False, repr=False)
class Interface(Declaration):
    """What an extern, a parser, a control or a package declares."""

    kind: str  # extern, parser, control or package
    type_parameters: tuple[ty.TypeVariable, ...]
    constructors: list[Signature] = field(default_factory=list)
    methods: list[Signature] = field(default_factory=list)


@dataclass(eq=False, repr=False)
class Block(Interface):
    """A parser or a control with a body. Its one method is `apply`."""

    instances: list[Declare] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    actions: list[Action] = field(default_factory=list)
    body: Body = ()  # its variables, and then a control's apply block
    states: dict[str, State] = field(default_factory=dict)


@dataclass(frozen=True)
class ObjectType(ty.Generic):
    interface: Interface = field(compare=False)

    @property
    def bindings(self) -> ty.Bindings:
        return dict(zip(self.interface.type_parameters, self.arguments, strict=True))


@dataclass(frozen=True)
class ValueSetType(Type):
    element: Type

    def __str__(self) -> str:
        return f"value_set<{self.element}>"


@dataclass(frozen=True)
class Program:
    instances: tuple[Declare, ...]
    main: Declare
    types: tuple[ty.Named, ...]
    errors: tuple[str, ...]
    actions: tuple[Action, ...]  # those of the top level


def is_writable(value: Expression) -> bool:
    """Whether it is an l-value."""
    match value:
        case Reference(variable=variable):
            is_object = isinstance(variable.type, ObjectType | ValueSetType)
            return not is_object and (variable.is_written or not variable.is_parameter)
        case Part(base=base) | Index(base=base) | Slice(base=base) | StackCursor(stack=base, name="next"):
            return is_writable(base)
    return False


def is_compile_time(value: Node) -> bool:
    """Whether its value is known once every block is instantiated and every call is inlined."""
    if isinstance(value, Reference):
        is_object = isinstance(value.type, ObjectType | ValueSetType)
        return is_object or (value.variable.is_parameter and not value.variable.direction)
    return not isinstance(value, Call | TableApply) and all(map(is_compile_time, value.children))
