"""What each name means at one place in a program, and what may be done there."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from testbed.base.errors import quote, suggest
from testbed.p4.frontend.check import tree
from testbed.p4.frontend.check import types as ty
from testbed.p4.frontend.spans import CompileError
from testbed.p4.frontend.syntax import nodes

_MISTYPED_AS_TYPES = ("action", "apply", "const", "control", "header", "parser", "return", "state", "struct")
_WORDS_FOR_TYPES = ("bit", "bool", "int", "table", "transition", "typedef", *_MISTYPED_AS_TYPES)
_NEED_INCLUDES = {"packet_in", "packet_out", "NoAction", "standard_metadata_t", "V1Switch"}


@dataclass(frozen=True)
class TypeName:
    type: ty.Type
    parameters: tuple[ty.TypeVariable, ...] = ()


@dataclass
class Functions:
    """The overloads of one name. A generic function's body is checked anew for each use, by its maker."""

    overloads: list[tree.Signature] = field(default_factory=list)
    makers: dict[tree.Signature, Callable[[ty.Bindings], tree.Routine]] = field(default_factory=dict)


# An expression is a constant's value.
Symbol = TypeName | Functions | tree.Expression | tree.Variable | tree.Action | tree.Table | tree.State


@dataclass
class Scope:
    parent: Scope | None = None
    names: dict[str, Symbol] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)  # the whole program's
    place: Literal["top level", "parser", "control", "action", "function"] = "top level"
    block: tree.Block | None = None
    returns: ty.Type = ty.VOID
    in_loop: bool = False
    holds_locals: bool = False  # those of a parser or a control, which alone may hide a parameter

    def inner(self, **changes: Any) -> Scope:
        return replace(self, parent=self, names={}, **{"holds_locals": False, **changes})

    def outwards(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent

    def get(self, name: nodes.Name) -> Symbol | None:
        scopes = list(self.outwards())[-1:] if name.is_global else self.outwards()
        return next((scope.names[name.text] for scope in scopes if name.text in scope.names), None)

    def declare(self, name: nodes.Name, symbol: Symbol) -> None:
        if name.text in self.names:
            raise CompileError(name.at, f"{quote(name.text)} is declared twice. Rename one.")
        hidden = self.get(name)
        is_parameter = isinstance(symbol, tree.Variable) and symbol.is_parameter
        if (
            isinstance(hidden, tree.Variable)
            and hidden.is_parameter
            and not is_parameter
            and not self.holds_locals
        ):
            raise CompileError(name.at, f"{quote(name.text)} hides the parameter of that name. Rename one.")
        self.names[name.text] = symbol

    def find(self, name: nodes.Name, what: str = "name") -> Symbol:
        symbol = self.get(name)
        if symbol is None:
            raise self._unknown(name, what)
        return symbol

    def find_type(self, name: nodes.Name) -> TypeName:
        symbol = self.get(name)
        if symbol is None:
            raise self._unknown(name, "type")
        if not isinstance(symbol, TypeName):
            raise CompileError(name.at, f"{quote(name.text)} is not a type here.")
        return symbol

    def _unknown(self, name: nodes.Name, what: str) -> CompileError:
        known = [
            text
            for scope in self.outwards()
            for text, symbol in scope.names.items()
            if what != "type" or isinstance(symbol, TypeName)
        ]
        hint = suggest(name.text, [*known, *(_WORDS_FOR_TYPES if what == "type" else ("true", "false"))])
        if name.text in _NEED_INCLUDES:
            hint = " Start the program with #include <v1model.p4>."
        elif name.text == "list":
            hint = " The embedded compiler does not support list types, which nothing in v1model takes."
        elif not hint.endswith("?"):
            hint = " Declare it before this line."
        return CompileError(name.at, f"the {what} {quote(name.text)} is not declared.{hint}")
