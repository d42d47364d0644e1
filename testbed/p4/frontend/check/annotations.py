"""Reads annotations. The body of one that the compiler does not know is passed on as text."""

from __future__ import annotations

from testbed.p4.frontend.check import tree
from testbed.p4.frontend.check import types as ty
from testbed.p4.frontend.check.conversions import plain
from testbed.p4.frontend.check.expressions import expression
from testbed.p4.frontend.check.scope import Scope
from testbed.p4.frontend.spans import CompileError
from testbed.p4.frontend.syntax import nodes
from testbed.p4.frontend.syntax.lexer import Token
from testbed.p4.frontend.syntax.parser import parse_annotation

_STRINGS = ("name", "brief", "description", "deprecated", "noWarn", "controller_header", "alias")
_NUMBERS = ("id", "priority", "max_group_size", "max_member_weight")
_EMPTY = ("atomic", "defaultonly", "tableonly", "hidden", "optional", "pure", "noSideEffects")
_BODIES: dict[str, tuple[str, tuple[type, ...]]] = {
    **dict.fromkeys((*_STRINGS, "selector_size_semantics"), ("one string", (str,))),
    **dict.fromkeys(_NUMBERS, ("one number", (int,))),
    **dict.fromkeys(_EMPTY, ("no arguments", ())),
    "match": ("one match kind", (str,)),
}
_PAIRS = ("pkginfo", "platform_property")


def read_annotations(tokens: nodes.Annotations, scope: Scope) -> ty.Annotations:
    read = ty.Annotations(_annotation(token, scope) for token in tokens)
    for position, each in enumerate(read):
        twin = ty.Annotations(read[:position]).get(each.name)
        if twin and (each.is_structured or twin.is_structured):
            raise CompileError(each.at, f"@{each.name} is structured, so it can be given only once.")
    return read


def _annotation(token: Token, scope: Scope) -> ty.Annotation:
    name, words = token.text, [each.text for each in token.body[1:-1]]
    text = f"@{name}({' '.join(words)})" if words else f"@{name}"
    is_structured = bool(token.body) and token.body[0].kind == "["
    if name == "p4runtime_translation":
        return ty.Annotation(name, text, token.at, _translation(token, scope))
    if not is_structured and name not in (*_BODIES, *_PAIRS, "field_list"):
        return ty.Annotation(name, text, token.at)
    arguments = parse_annotation(token)
    values = tuple(_value(each.value, scope, is_structured) for each in arguments)
    keys = tuple(each.name.text for each in arguments if each.name)
    if (keys or name in _PAIRS) and len(set(keys)) != len(values):
        raise CompileError(token.at, f"@{name} needs a different name for each value, as in a = 1, b = 2.")
    if name in _BODIES and tuple(map(type, values)) != _BODIES[name][1]:
        raise CompileError(token.at, f"@{name} takes {_BODIES[name][0]}.")
    if name in _NUMBERS and not 0 <= int(values[0]) < 2 ** (32 if name == "id" else 31):
        raise CompileError(token.at, f"this number is out of range for @{name}.")
    if name == "field_list" and any(type(value) is not int for value in values):
        raise CompileError(token.at, "@field_list takes constant numbers.")
    if name == "name" and not str(values[0]).strip("."):
        raise CompileError(token.at, "a name cannot be empty.")
    if name in _BODIES and values and isinstance(values[0], str) and name != "match":
        text = f'@{name}("{values[0]}")'
    return ty.Annotation(name, text, token.at, values, keys, is_structured)


def _value(node: nodes.Node, scope: Scope, is_structured: bool) -> int | bool | str:
    value = plain(expression(node, scope))
    if not isinstance(value, tree.Literal | tree.Text):
        raise CompileError(node.at, "an annotation takes only constant numbers, strings and truth values.")
    if is_structured and isinstance(value.value, int) and not -(2**63) <= value.value < 2**63:
        raise CompileError(node.at, "this number does not fit in 64 bits. Write it as a string.")
    return bool(value.value) if value.type == ty.BOOL else value.value


def _translation(token: Token, scope: Scope) -> tuple[str, int]:
    """A URI, and the width that the controller sees; 0 for a string."""
    match [each.kind for each in token.body]:
        case ["(", "QUOTED", ",", "string", ")"]:
            return token.body[1].text[1:-1], 0
        case ["(", "QUOTED", ",", "NUMBER", ")"] | ["(", "QUOTED", ",", "bit", _, "NUMBER", _, ")"]:
            width = parse_annotation(token)[1].value
            width = width.width if isinstance(width, nodes.SizedType) else width
            if isinstance(width, nodes.Number) and width.value < 2**31:
                return token.body[1].text[1:-1], width.value
    raise CompileError(token.at, "@p4runtime_translation takes a URI in quotes, and then bit<W> or string.")
