"""Loads the congestion-control class of a user's file, and checks it."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from pathlib import Path

from testbed.base import units, usercode
from testbed.base.errors import InputError, quote, suggest
from testbed.engine.cc.base import HOOKS, CongestionControl
from testbed.engine.cc.parameters import COMMON

_MODULE = "testbed_user_cc"
_UNITS = {"_s": units.parse_duration, "_bps": units.parse_rate, "_bytes": units.parse_size}


def load_class(path: str, cc_param: Iterable[tuple[str, str]]) -> type[CongestionControl]:
    """The file's one subclass of CongestionControl, with the `--cc-param` values as its attributes."""
    found = _find_class(path)
    public = {name: getattr(found, name) for name in dir(found) if not name.startswith("_")}
    for name, value in public.items():
        if name.startswith("on_") and callable(value) and name not in HOOKS:
            raise InputError(f"{quote(name)} is not a hook.{suggest(name, HOOKS)}", path)
    _check_hooks(found, path)
    numbers = {name.lower(): name for name, value in public.items() if isinstance(value, int | float)}
    values = {}
    for name, text in cc_param:
        if name in numbers:
            values[numbers[name]] = _parse_attribute(name, text, public[numbers[name]])
        elif name not in COMMON:
            hint = suggest(name, [*numbers, *COMMON])
            raise InputError(f"--cc-param: {found.__name__} has no number named {quote(name)}.{hint}")
    return type(found.__name__, (found,), values)


def _check_hooks(found: type[CongestionControl], path: str) -> None:
    for name in HOOKS:
        arguments = list(inspect.signature(getattr(CongestionControl, name)).parameters)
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


def _find_class(path: str) -> type[CongestionControl]:
    module = usercode.load(Path(path), _MODULE)
    classes = {
        value
        for value in vars(module).values()
        if inspect.isclass(value) and issubclass(value, CongestionControl) and value.__module__ == _MODULE
    }
    leaves = [each for each in classes if not classes.intersection(each.__subclasses__())]
    if len(leaves) != 1:
        names = ", ".join(sorted(each.__name__ for each in leaves)) or "none"
        raise InputError(
            f"must define one subclass of testbed.CongestionControl, and has {names}. "
            "See examples/delay_cc.py.",
            path,
        )
    return leaves[0]
