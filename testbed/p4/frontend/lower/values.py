"""Evaluates expressions: their side effects become code, in the order that P4 gives them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from testbed.p4.frontend.check import fold, tree
from testbed.p4.frontend.check import types as ty
from testbed.p4.frontend.check.tree import Expression, Literal
from testbed.p4.frontend.lower import arithmetic, flat
from testbed.p4.frontend.lower.flat import Block
from testbed.p4.frontend.lower.flow import Flow
from testbed.p4.frontend.lower.storage import Storage, is_valid, parts
from testbed.p4.frontend.spans import CompileError, Span, unsupported


class Evaluator(ABC):
    """It leaves names and calls to a subclass."""

    def __init__(self, flow: Flow, storage: Storage) -> None:
        self.flow, self.storage = flow, storage

    @property
    @abstractmethod
    def in_parser(self) -> bool: ...

    @abstractmethod
    def lookup(self, variable: tree.Variable) -> Expression: ...

    @abstractmethod
    def call(self, node: tree.Call | tree.Construction) -> Expression: ...

    @abstractmethod
    def table(self, declaration: tree.Table) -> flat.Table:
        """The table, with its keys made ready."""

    def values(self, nodes: Sequence[Expression]) -> list[Expression]:
        """From left to right: an operand keeps the value that it had before a later one's side effects."""
        last = max((position for position, node in enumerate(nodes) if node.has_effects), default=0)
        return [
            self.storage.snapshot(self.value(node)) if position < last else self.value(node)
            for position, node in enumerate(nodes)
        ]

    def value(self, node: Expression) -> Expression:
        """For an l-value, the result is its storage."""
        at = node.at
        self.flow.spend(at)
        match node:
            case tree.Reference():
                return replace(self.lookup(node.variable), at=at)
            case tree.Part():
                base = self.value(node.base)
                if isinstance(base, flat.Cursor) and base.name == "next" and isinstance(base.type, ty.Header):
                    raise CompileError(at, "a stack's next has not been extracted yet. Did you mean last?")
                return replace(parts(base)[node.position], at=at)
            case tree.Index():
                return self._element(node)
            case tree.StackCursor():
                stack = self.value(node.stack)
                if not isinstance(stack, flat.Stack):
                    raise unsupported(at, f"{node.name} on this stack")
                return flat.Cursor(at, node.type, stack, node.name)
            case tree.Slice():
                base, low = self.value(node.base), self.value(node.low)
                if (
                    not 0
                    <= arithmetic.number(low)
                    <= ty.bits_of(base.type).width - ty.bits_of(node.type).width
                ):
                    raise CompileError(at, f"this slice reaches outside its {base.type}.")
                return fold.slice_(at, ty.bits_of(node.type).width, base, low)
            case tree.Unary():
                return fold.unary(at, node.operator, self.value(node.operand))
            case tree.Cast():
                return arithmetic.cast(at, node.type, self.value(node.operand))
            case tree.Binary(operator="&&" | "||") if node.right.has_effects:
                return self._choice(node, node, Literal(at, ty.BOOL, 1), Literal(at, ty.BOOL, 0))
            case tree.TableApply():
                return self._choice(node, node, Literal(at, ty.BOOL, 1), Literal(at, ty.BOOL, 0))
            case tree.Binary():
                return arithmetic.binary(at, node.type, node.operator, *self.values((node.left, node.right)))
            case tree.Conditional() if node.has_effects or not ty.representation(node.type):
                return self._choice(node, node.condition, node.if_true, node.if_false)
            case tree.Conditional():
                return fold.conditional(at, *self.values((node.condition, node.if_true, node.if_false)))
            case tree.Aggregate():
                return replace(node, items=tuple(self.values(node.items)))
            case tree.IsValid():
                return is_valid(at, self.value(node.header))
            case tree.Call() | tree.Construction():
                return self.call(node)
        return node

    def _element(self, node: tree.Index) -> Expression:
        base, index = self.value(node.base), self.storage.snapshot(self.value(node.index))
        if isinstance(index, Literal):
            if not 0 <= index.value < len(base.type.parts):
                raise CompileError(
                    node.at, f"the index {index.value} is outside 0 to {len(base.type.parts) - 1}."
                )
            return parts(base)[index.value]
        if not isinstance(base, flat.Stack) or not isinstance(node.type, ty.Header):
            raise unsupported(node.at, "a variable index, except into a stack of headers", "Use a constant.")
        return tree.Index(node.at, node.type, base, index)

    def _choice(self, node: Expression, condition: Expression, *choices: Expression) -> Expression:
        result, arms, after = self.storage.allocate(node.at, node.type), (Block(), Block()), Block()
        self.branch(condition, *arms)
        for arm, choice in zip(arms, choices, strict=True):
            with self.flow.arm(arm, after):
                self.storage.assign(node.at, result, self.value(choice))
        return result

    def branch(self, node: Expression, if_true: Block, if_false: Block) -> None:
        """Jumps on a condition, and evaluates no more of it than P4 does."""
        match node:
            case tree.TableApply():
                self.flow.finish(flat.Apply(self.table(node.table), True, node.at), if_true, if_false)
            case tree.Unary(operator="!") if node.has_effects:
                self.branch(node.operand, if_false, if_true)
            case tree.Binary(operator="&&" | "||") if node.has_effects:
                middle = Block()
                self.branch(node.left, *((middle, if_false) if node.operator == "&&" else (if_true, middle)))
                self.flow.current = middle
                self.branch(node.right, if_true, if_false)
            case _:
                self.jump_on(node.at, self.value(node), if_true, if_false)

    def jump_on(self, at: Span, condition: Expression, if_true: Block, if_false: Block) -> None:
        """A parser can choose only by selecting on a field."""
        if isinstance(condition, Literal):
            self.flow.goto(if_true if condition.value else if_false)
        elif self.in_parser:
            self.flow.finish(
                flat.Select((self.storage.in_field(condition),), (((1, 1),), ()), at), if_true, if_false
            )
        else:
            self.flow.finish(flat.Branch(condition, at), if_true, if_false)
