"""What each variable stands for in one instance of a block, and how a call's arguments are passed."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from testbed.p4.frontend.check import tree
from testbed.p4.frontend.check.tree import Expression, Variable
from testbed.p4.frontend.lower import flat
from testbed.p4.frontend.lower.storage import Storage, is_plain_field, overlap
from testbed.p4.frontend.spans import Span


@dataclass(frozen=True)
class EarlyRead(Expression):
    """An inout argument whose value was read before the later arguments were evaluated."""

    target: Expression
    value: Expression


class CopyOut(NamedTuple):
    target: Expression
    value: Expression


@dataclass(eq=False)
class Frame:
    """One instance of a parser or a control, or the top level."""

    name: str
    block: tree.Block | None
    storage: Storage
    values: dict[Variable, Expression] = field(default_factory=dict)
    tables: dict[tree.Table, tuple[flat.Table, list[Expression]]] = field(default_factory=dict)
    _places: dict[Variable, Expression] = field(default_factory=dict)

    @property
    def parameters(self) -> tuple[Variable, ...]:
        return self.block.methods[0].parameters if self.block else ()

    def place(self, variable: Variable) -> Expression:
        """Its storage, which is the same each time that the instance is applied."""
        if variable not in self._places:
            self._places[variable] = self.storage.allocate(variable.at, variable.type, variable.name)
        return self._places[variable]

    def copy_in(
        self, at: Span, arguments: dict[Variable, Expression], routine: tree.Routine | None = None
    ) -> tuple[CopyOut, ...]:
        """For a routine, or else for this block. Where no one could tell, a parameter is its argument."""
        declared = (
            node.variable
            for node in (self.block.body if self.block else ())
            if isinstance(node, tree.Declare)
        )
        reachable = routine.variables & {*self.parameters, *declared} if routine else ()
        shared = [self.values[each] for each in reachable if each in self.values]
        copies = []
        for parameter, value in arguments.items():
            rivals = [
                v
                for p, v in arguments.items()
                if p is not parameter and (p.is_written or parameter.is_written)
            ]
            is_unused = (
                routine is not None
                and parameter not in routine.variables
                and not isinstance(value, EarlyRead)
            )
            if (is_unused or _is_cheap(value)) and not any(
                overlap(value, other) for other in (*rivals, *shared)
            ):
                self.values[parameter] = value
                continue
            place = self.values[parameter] = self.place(parameter)
            target, early = (value.target, value.value) if isinstance(value, EarlyRead) else (value, value)
            if parameter.direction != "out":
                self.storage.assign(at, place, early)
            copies += [CopyOut(target, place)] * parameter.is_written
        for parameter in arguments:
            if parameter.direction == "out":
                self.storage.invalidate(at, self.values[parameter])
        return tuple(copies)


@dataclass(frozen=True)
class BlockReference(Expression):
    frame: Frame


def _is_cheap(value: Expression) -> bool:
    """Whether it is a constant or plain storage, and so costs nothing to name again."""
    if isinstance(value, tree.Aggregate):
        return all(map(_is_cheap, value.items))
    if isinstance(value, flat.Cursor):
        return value.name == "next"
    computed = tree.Slice, tree.Unary, tree.Binary, tree.Cast, tree.Conditional, tree.Index, EarlyRead
    return is_plain_field(value) or not isinstance(value, (*computed, flat.Field, tree.IsValid))
