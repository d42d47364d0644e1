"""Answers that are arithmetic, one for each key of a YAML file. They are worked out, and never run."""

from __future__ import annotations

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping
from pathlib import Path

from testbed.base import reading
from testbed.base.errors import InputError, quote, suggest

Formula = Callable[[Mapping[str, float]], float]

_OPERATORS: dict[type, Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS: dict[str, Callable[[float], float]] = {"floor": math.floor, "ceil": math.ceil}
_AS_TYPED = str.maketrans({"×": "*", "·": "*", "÷": "/", "−": "-", "–": "-", "^": "**"})


def read(path: Path, key: str) -> Formula:
    """One key's formula. A mistake in another key's lines does not matter."""
    text, place = _find(path, key)

    def formula(names: Mapping[str, float]) -> float:
        try:
            return _value(
                ast.parse(" ".join(text.lower().translate(_AS_TYPED).split()), mode="eval").body, names
            )
        except InputError as error:
            raise InputError(f"{key}: {error}", place) from None
        except (ArithmeticError, ValueError) as error:
            raise InputError(f"{key}: {quote(text)} has no value: {error}.", place) from None
        except (SyntaxError, RecursionError, MemoryError):
            hint = "Use numbers, names, + - * / // % ** and parentheses."
            raise InputError(f"{key}: {quote(text)} is not a formula. {hint}", place) from None

    return formula


def _find(path: Path, key: str) -> tuple[str, str]:
    try:
        fields = reading.read_yaml(path).fields([key], ignore_others=True)
        if key in fields:
            return fields[key].text(), fields[key].place
    except InputError:
        pass
    text = reading.read_text(path)
    lines = list(re.finditer(rf"(?im)^[ \t]*{key.replace('_', '[-_ ]')}[ \t]*:(.*)", text))
    if len(lines) != 1:
        raise InputError(f"{key} is {'given twice. Keep one' if lines else 'missing'}.", path)
    place = f"{path}:{len(text[: lines[0].end()].splitlines())}"
    if not (formula := lines[0][1].partition("#")[0].strip().strip("'\"")):
        raise InputError(f"{key} has no answer.", place)
    return formula, place


def _value(node: ast.expr, names: Mapping[str, float]) -> float:
    """In floats, which cannot grow without end."""
    match node:
        case ast.Constant(int(number) | float(number)):
            return float(number)
        case ast.Name(name) if name in names:
            return float(names[name])
        case ast.Name(name):
            raise InputError(f"unknown name {quote(name)}.{suggest(name, names)}")
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_value(left, names), _value(right, names))
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_value(operand, names))
        case ast.Call(ast.Name(name), [argument], []) if name in _FUNCTIONS:
            return float(_FUNCTIONS[name](_value(argument, names)))
    raise SyntaxError
