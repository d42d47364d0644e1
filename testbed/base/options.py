"""Declares a setting once, for the command line, the experiment file and the Python API alike.

A package keeps its settings in a frozen dataclass of `option` fields. The field `seq_len` is the flag
`--seq-len` and the key `seq_len`.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from testbed.base.errors import InputError

T = TypeVar("T")


@dataclass(frozen=True)
class Option:
    """How one setting is read and shown."""

    parse: Callable[[str], Any]
    help: str
    metavar: str | None
    repeat: bool
    path: bool


def option(
    default: Any,
    parse: Callable[[str], Any],
    help: str,
    *,
    metavar: str | None = None,
    repeat: bool = False,
    path: bool = False,
) -> Any:
    """A dataclass field that users can set.

    With `units.parse_bool` the flag is `--name` and `--no-name`. With `repeat` the value is a tuple. With
    `path`, a value in an experiment file that names a file beside that file becomes that file's path.
    """
    return dataclasses.field(default=default, metadata={"option": Option(parse, help, metavar, repeat, path)})


def options_of(group: type) -> dict[str, Option]:
    """The settings that a dataclass declares, by name."""
    return {f.name: f.metadata["option"] for f in dataclasses.fields(group) if "option" in f.metadata}


def parse_flag(flag: str, text: str, parse: Callable[[str], T]) -> T:
    """A flag's value, or an error that names the flag."""
    try:
        return parse(text)
    except InputError as error:
        raise InputError(f"{flag}: {error}") from None
