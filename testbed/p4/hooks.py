"""The hooks of a user's Python controller and estimator."""

from __future__ import annotations

import difflib
import inspect
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType

from testbed.base import usercode
from testbed.base.errors import InputError, quote

CONTROLLER = "testbed_controller"
HOOKS = {
    "setup": ("topology", "switches"),
    "on_poll": ("time_s", "switches"),
    "on_digest": ("switch", "name", "fields"),
    "on_packet": ("switch", "frame", "metadata"),
}
ESTIMATORS = {"estimate": ("switch", "flow"), "queues": ("switch", "time_s")}


def load(path: Path) -> ModuleType:
    """Run a controller's file, and check the hooks that it defines."""
    module = usercode.load(path, CONTROLLER)
    if not hasattr(module, "setup"):
        raise InputError(f"has no function setup({', '.join(HOOKS['setup'])}). Add it.", path)
    return _checked(module, HOOKS, path)


def load_estimator(path: Path, controller: Path | None) -> ModuleType:
    """Likewise. A file that is the controller too, which must be loaded by now, shares its variables."""
    is_both = controller and path.resolve() == controller.resolve()
    module = _checked(
        sys.modules[CONTROLLER] if is_both else usercode.load(path, "testbed_estimator"), ESTIMATORS, path
    )
    if not ESTIMATORS.keys() & vars(module).keys():
        raise InputError("has no function estimate(switch, flow), or queues(switch, time_s). Add one.", path)
    if not is_both and (idle := sorted(HOOKS.keys() & vars(module).keys())):
        raise InputError(
            f"has a controller's {idle[0]}, which would not run. Give it as --controller too.", path
        )
    return module


def _checked(module: ModuleType, hooks: Mapping[str, tuple[str, ...]], path: Path) -> ModuleType:
    for name in vars(module).keys() - hooks.keys():
        meant = difflib.get_close_matches(name, hooks.keys() - vars(module).keys(), n=1, cutoff=0.85)
        if meant and inspect.isfunction(getattr(module, name)):
            raise InputError(f'{quote(name)} is not a hook. Did you mean "{meant[0]}"?', path)
    for name, arguments in hooks.items():
        if inspect.iscoroutinefunction(getattr(module, name, None)):
            raise InputError(f"{name} is async, and would never run. Make it a plain function.", path)
        try:
            if hasattr(module, name):
                inspect.signature(getattr(module, name)).bind(*arguments)
        except (TypeError, ValueError):
            raise InputError(f"{name} must be a function of ({', '.join(arguments)}).", path) from None
    return module
