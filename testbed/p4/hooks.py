"""The hooks of a user's Python controller."""

from __future__ import annotations

import difflib
import inspect
from pathlib import Path
from types import ModuleType

from testbed.base import usercode
from testbed.base.errors import InputError, quote

HOOKS = {
    "setup": ("topology", "switches"),
    "on_poll": ("time_s", "switches"),
    "on_digest": ("switch", "name", "fields"),
    "on_packet": ("switch", "frame", "metadata"),
}


def load(path: Path) -> ModuleType:
    """Run the file, and check the hooks that it defines."""
    module = usercode.load(path, "testbed_controller")
    if not hasattr(module, "setup"):
        raise InputError(f"has no function setup({', '.join(HOOKS['setup'])}). Add it.", path)
    for name in vars(module).keys() - HOOKS.keys():
        meant = difflib.get_close_matches(name, HOOKS.keys() - vars(module).keys(), n=1, cutoff=0.85)
        if meant and inspect.isfunction(getattr(module, name)):
            raise InputError(f'{quote(name)} is not a hook. Did you mean "{meant[0]}"?', path)
    for name, arguments in HOOKS.items():
        if inspect.iscoroutinefunction(getattr(module, name, None)):
            raise InputError(f"{name} is async, and would never run. Make it a plain function.", path)
        try:
            if hasattr(module, name):
                inspect.signature(getattr(module, name)).bind(*arguments)
        except (TypeError, ValueError):
            raise InputError(f"{name} must be a function of ({', '.join(arguments)}).", path) from None
    return module
