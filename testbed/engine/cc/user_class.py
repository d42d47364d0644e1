"""Loads the congestion-control classes of a user's file, and checks them."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from testbed.base import units, usercode
from testbed.base.errors import InputError, quote, suggest
from testbed.engine.cc import spelling
from testbed.engine.cc.base import CongestionControl, Receiver, hooks_of
from testbed.engine.cc.parameters import COMMON

_MODULE = "testbed_user_cc"
_UNITS = {"_s": units.parse_duration, "_bps": units.parse_rate, "_bytes": units.parse_size}


class Classes(NamedTuple):
    sender: type[CongestionControl]
    receiver: type[Receiver] | None


def load_classes(path: str, cc_param: Iterable[tuple[str, str]]) -> Classes:
    """The file's one subclass of each base, with the `--cc-param` values as their attributes."""
    module = usercode.load(Path(path), _MODULE)
    receiver = _find_class(module, Receiver, path, has_receiver=True)
    sender = _find_class(module, CongestionControl, path, bool(receiver)) or CongestionControl
    values: dict[type, dict[str, float]] = {each: {} for each in (sender, receiver) if each}
    numbers = [
        (each, name)
        for each in values
        for name in dir(each)
        if not name.startswith("_") and isinstance(getattr(each, name), int | float)
    ]
    for name, text in cc_param:
        owners = [(each, own) for each, own in numbers if own.lower() == name]
        if not owners and name not in COMMON:
            hint = suggest(name, [*(own.lower() for _, own in numbers), *COMMON])
            raise InputError(f"--cc-param: {sender.__name__} has no number named {quote(name)}.{hint}")
        for each, own in owners:
            values[each][own] = _parse_attribute(name, text, getattr(each, own))
    tuned = {each: type(each.__name__, (each,), own) for each, own in values.items()}
    return Classes(tuned[sender], tuned[receiver] if receiver else None)


def _check_hooks(found: type, base: type, path: str) -> None:
    for name in hooks_of(base):
        arguments = list(inspect.signature(getattr(base, name)).parameters)
        if inspect.isfunction(hook := inspect.getattr_static(found, name)):
            try:
                inspect.signature(hook).bind(*arguments)
            except TypeError:
                raise InputError(f"{name} must be a method of ({', '.join(arguments)}).", path) from None


def _parse_attribute(name: str, text: str, default: float) -> float:
    """A name that ends in a unit takes a quantity, such as `target_s=20us`."""
    parse = next((parse for suffix, parse in _UNITS.items() if name.endswith(suffix)), None)
    try:
        if isinstance(default, bool):
            return units.parse_bool(text)
        if parse:
            return parse(text)
        value = units.parse_share(text) if text.endswith("%") else units.parse_number(text)
        return int(value) if isinstance(default, int) and value.is_integer() else value
    except InputError as error:
        raise InputError(f"--cc-param {name}: {error}") from None


def _find_class(module: ModuleType, base: type, path: str, has_receiver: bool) -> Any:
    classes = {
        value
        for value in vars(module).values()
        if inspect.isclass(value) and issubclass(value, base) and value.__module__ == _MODULE
    }
    leaves = [each for each in classes if not classes.intersection(each.__subclasses__())]
    if has_receiver and not leaves:
        return None
    if len(leaves) != 1:
        names = ", ".join(sorted(each.__name__ for each in leaves)) or "none"
        raise InputError(
            f"must define one subclass of testbed.{base.__name__}, and has {names}. "
            "See examples/delay_cc.py.",
            path,
        )
    spelling.check(leaves[0], base, Path(path), has_receiver)
    _check_hooks(leaves[0], base, path)
    return leaves[0]
