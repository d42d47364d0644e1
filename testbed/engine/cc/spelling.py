"""Finds the names in a user's class that are nearly ours. Python takes any name, and would ignore these."""

from __future__ import annotations

import ast
import difflib
import re
from pathlib import Path

from testbed.base import reading
from testbed.base.errors import InputError, quote, suggest
from testbed.engine.cc.base import CongestionControl, hooks_of

_OTHER_NAMES = {
    "window_bytes": ("window", "cwnd", "wnd", "cwnd_bytes", "window_size", "congestion_window"),
    "rate_bps": ("rate", "pacing_rate", "send_rate", "sending_rate", "rate_gbps", "rate_mbps"),
    "timer_s": ("timer", "timer_us", "timer_ms", "period", "period_s"),
    "credit_bytes": ("credit", "credits"),
    "header": (),
}
_OF_THE_SENDER = "That is the CongestionControl's."
_OF_THE_RECEIVER = "That needs a Receiver in the file, and --transport uet."
_MISPLACED_HOOKS = {"on_data": ' A Receiver has "on_packet".', "on_packet": " It is a Receiver's."}


def check(found: type, base: type, path: Path, has_receiver: bool) -> None:
    """Raise an InputError for a hook that would never be called, or a setting that would have no effect."""
    nodes = list(ast.walk(ast.parse(reading.read_text(path))))
    read = _read_names(nodes)
    hooks = hooks_of(base)
    for name in dir(found):
        is_near = name.startswith("on_") or difflib.get_close_matches(_as_hook(name), hooks, cutoff=0.85)
        if name not in hooks and name not in read and callable(getattr(found, name)) and is_near:
            hint = _MISPLACED_HOOKS.get(name) or suggest(_as_hook(name), hooks)
            raise InputError(f"{quote(name)} is not a hook.{hint}", path)

    misplaced = dict.fromkeys(("rate_bps", "window_bytes", "credit_bytes"), _OF_THE_SENDER)
    if base is CongestionControl:
        misplaced = {"path": 'Set "packet.path" in on_send.'}
        misplaced |= {} if has_receiver else {"credit_bytes": _OF_THE_RECEIVER}
    own = (each for each in nodes if isinstance(each, ast.ClassDef) and each.name == found.__name__)
    for use in (node for each in own for node in ast.walk(each) if isinstance(node, ast.Attribute)):
        if use.attr in misplaced.keys() - read and _name(use.value) == "self":
            hint = misplaced[use.attr]
            raise InputError(f"setting {quote(use.attr)} has no effect. {hint}", f"{path}:{use.lineno}")

    # What the file sets in any way, or a base from another file may.
    stored = {_name(node) for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store)}
    stored |= {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    is_whole = all(each.__module__ == found.__module__ for each in found.__mro__ if each not in base.__mro__)
    sends_freely = base is CongestionControl and not stored & {"window_bytes", "rate_bps", "credit_bytes"}
    is_missed = {"window_bytes": sends_freely, "rate_bps": sends_freely}
    is_missed["timer_s"] = "timer_s" not in stored and found.on_timer is not base.on_timer  # type: ignore[attr-defined]
    for node in nodes if is_whole else ():
        name = _name(node)
        if not isinstance(node, ast.Attribute | ast.Name) or not isinstance(node.ctx, ast.Store):
            continue
        meant = _meant(name) if isinstance(node, ast.Attribute) or name in vars(found) else None
        if meant and (name not in read or is_missed.get(meant)):
            hint = f"Did you mean {quote(meant)}?"
            raise InputError(f"setting {quote(name)} has no effect. {hint}", f"{path}:{node.lineno}")
    for function in (node for node in nodes if isinstance(node, ast.FunctionDef) and node.name in hooks):
        names = [node for node in ast.walk(function) if isinstance(node, ast.Name)]
        unread = _OTHER_NAMES.keys() - {node.id for node in names if isinstance(node.ctx, ast.Load)}
        if local := next((node for node in names if node.id in unread), None):
            hint = f'Did you mean "self.{local.id}"?'
            raise InputError(f"setting {quote(local.id)} has no effect. {hint}", f"{path}:{local.lineno}")
    if is_whole and is_missed["timer_s"] and base is not CongestionControl:
        raise InputError('on_timer is never called, as nothing sets "timer_s".', path)


def _read_names(nodes: list[ast.AST]) -> set[str]:
    """Reading a name only to set it again, as in `self.window = self.window / 2`, is no use of it."""
    idle: set[ast.AST] = set()
    for node in nodes:
        match node:
            case ast.Assign([ast.Attribute() as to], value) | ast.AugAssign(ast.Attribute() as to, _, value):
                same = (each for each in ast.walk(value) if _name(each) == to.attr)
                idle |= {each for each in same if ast.unparse(each) == ast.unparse(to)}
    return {_name(n) for n in nodes if isinstance(getattr(n, "ctx", None), ast.Load) and n not in idle}


def _as_hook(name: str) -> str:
    """`handleAck` and `ack_received` as `on_ack`."""
    return re.sub(r"^(?:handle|process)_?(\w+)$|^(\w+?)_?received$", r"on_\1\2", name.lower())


def _name(node: ast.AST) -> str:
    return getattr(node, "attr", None) or getattr(node, "id", "")


def _meant(name: str) -> str | None:
    """The setting that a name is nearly, unless it is a longer name such as `max_window_bytes`."""
    if any(ours in name for ours in _OTHER_NAMES):
        return None
    near = difflib.get_close_matches(name.lower(), _OTHER_NAMES, n=1, cutoff=0.85)
    return next(
        (ours for ours, others in _OTHER_NAMES.items() if name.lower() in others or ours in near), None
    )
