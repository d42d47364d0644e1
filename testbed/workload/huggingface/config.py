"""One `config.json`, read through its family's description."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from testbed.base import units
from testbed.base.errors import InputError, quote
from testbed.workload.model import parse_layers

T = TypeVar("T")

# A family gives each of our fields a constant, a `Key`, or a function of the `Config`.
Family = Mapping[str, Any]


@dataclass(frozen=True)
class Key:
    """A value that the file may give, and what transformers takes if it does not."""

    names: str  # with spaces between, the strongest first
    default: Any = None


class Config:
    """Values are typed on request, and an error names the file's key."""

    def __init__(self, values: Mapping[str, Any], family: Family) -> None:
        self.values = values
        self.family = family

    def raw(self, source: Any) -> Any:
        """What a constant, a key or a function stands for."""
        if isinstance(source, Key):
            return self.values.get(self._name(source), source.default)
        return source(self) if callable(source) else source

    def read(self, source: Any, parse: Callable[[str], T], null: T | None = None) -> T:
        """The same, with a type. A null means `null`, where there is one."""
        value = self.raw(source)
        if value is None and null is not None:
            return null
        try:
            return parse("null" if value is None else str(value))
        except InputError as error:
            raise InputError(
                f"{self._name(source)}: {error}" if isinstance(source, Key) else str(error)
            ) from None

    def get(self, field: str, parse: Callable[[str], T], null: T | None = None) -> T:
        """One of our fields. One that the family lacks is null."""
        return self.read(self.family.get(field), parse, null)

    def on(self, key: str, default: bool = False) -> bool:
        """A key of the file that is on or off."""
        return self.read(Key(key, default), units.parse_bool, False)

    @property
    def layers(self) -> range:
        """The layers' numbers."""
        return range(self.get("layers", parse_layers))

    def listed(self, key: str) -> list[Any] | None:
        """A key that holds a list, if the file gives it."""
        value = self.raw(Key(key))
        if value is not None and not (
            isinstance(value, list) and all(isinstance(v, int | str) for v in value)
        ):
            raise InputError(f"{self._name(Key(key))}: {quote(value)} is not a list of numbers or names.")
        return value

    def each_layer(self, key: str, parse: Callable[[str], T]) -> list[T] | None:
        """A key that holds one value for each layer, if the file gives it."""
        if not (listed := self.listed(key)):
            return None
        name = self._name(Key(key))
        if len(listed) < len(self.layers):
            raise InputError(f"{name}: has {len(listed)} entries for {len(self.layers)} layers.")
        try:
            return [parse(str(value)) for value in listed[: len(self.layers)]]
        except InputError as error:
            raise InputError(f"{name}: {error}") from None

    def _name(self, key: Key) -> str:
        names = key.names.split()
        return next((name for name in names if name in self.values), names[0])
