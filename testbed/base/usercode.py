"""Loads users' Python: a congestion control or a controller. It is code, and runs with the user's rights."""

from __future__ import annotations

import faulthandler
import io
import modulefinder
import os
import random
import re
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from testbed.base import inputs, reading, userfiles
from testbed.base.errors import Error, InputError, suggest

_LOOK_S = 0.25
_PATIENT_WITH = {"<module>": 3, "setup": 3}  # times the limit: these may import and prepare much
_LAST_CHANCE = 2  # times the limit, after which the process ends

_scripts: set[str] = set()  # the files that have been loaded, as their frames name them
_imported: set[str] = set()  # the modules that those found beside them
_looks = 0  # for how long one call has lasted
_rehearsal = False


class OverdueError(SystemExit):
    """A call has not returned. It is no `Exception`, so that the user's own handlers let it pass."""


@dataclass(frozen=True)
class Scripting:
    """A run's terms for its Python: reads are recorded, `random` follows the seed, and a call has a limit."""

    record: inputs.Record
    seed: int
    limit_s: float

    @contextmanager
    def applied(self, host: str = "") -> Iterator[None]:
        """Where that Python may be loaded and called. Each host's process gets other random numbers."""
        with ExitStack() as stack:
            stack.enter_context(inputs.recording(self.record))
            stack.callback(random.setstate, random.getstate())
            random.seed(f"{self.seed}{host}")
            if numpy := sys.modules.get("numpy"):
                stack.callback(numpy.random.set_state, numpy.random.get_state())
                numpy.random.seed(random.getrandbits(32))
            while _imported:  # so that no state, and no old text, of one run reaches the next
                sys.modules.pop(_imported.pop(), None)
            stack.callback(_forget, set(sys.modules), list(sys.path), sys.dont_write_bytecode)
            if self.record.presets:  # only a repeat has stored scripts
                stack.enter_context(userfiles.from_copies(_caller))
            if threading.current_thread() is threading.main_thread():
                stack.enter_context(_limited(self.limit_s))
            yield


def _forget(modules: set[str], import_path: list[str], dont_write_bytecode: bool) -> None:
    for name in sys.modules.keys() - modules if _scripts else ():
        names = getattr(sys.modules[name], "__dict__", {})
        place = names.get("__file__") or next(iter(names.get("__path__", ())), None)
        if isinstance(place, str) and userfiles.is_the_users(place):
            _imported.add(name)
    sys.path[:], sys.dont_write_bytecode = import_path, dont_write_bytecode


@contextmanager
def rehearsing() -> Iterator[None]:
    """Around a run that the user did not ask for. Their Python is silent, and fails rather than write."""
    global _rehearsal
    _rehearsal = True
    try:
        with redirect_stdout(io.StringIO()), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        _rehearsal = False


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if _rehearsal and inputs.active() and userfiles.has_effect(event, arguments) and _caller():
        raise SystemExit(event)  # which passes the user's own handlers
    userfiles.record(_caller, event, arguments)


def load(path: Path, name: str) -> ModuleType:
    """Run a file afresh, as the module `name`. The files that it imports and opens are inputs too."""
    text, folder = reading.read_text(path), path.resolve().parent
    if not _scripts:
        sys.addaudithook(_audit)
    _scripts.add(str(path))
    module = sys.modules[name] = ModuleType(name)  # dataclasses look their module up
    # C libraries find what lies beside a script, and was never copied, only at its first place.
    module.__file__ = inputs.original(path) if inputs.originals_stand(inputs.run_of(path)) else str(path)
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(folder))
    try:
        exec(compile(text, str(path), "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        raise InputError(*explain(error, path)) from None
    finally:
        sys.path.remove(str(folder))
        sys.path.append(str(folder))
    for file in _neighbours(path, folder):
        inputs.keep(path.parent / file.relative_to(folder), file.read_bytes())
    return module


def _neighbours(path: Path, folder: Path) -> list[Path]:
    """The modules beside a file that it imports, also late or for the second time."""
    finder = modulefinder.ModuleFinder([str(folder)])
    with suppress(Exception):  # a module that cannot be read fails when it is imported
        finder.run_script(str(path))
    files = (
        getattr(module, "__file__", None) for name, module in finder.modules.items() if name != "__main__"
    )
    return [Path(file) for file in files if file and userfiles.is_the_users(file)]


def explain(error: BaseException, path: Path) -> tuple[str, str]:
    """What went wrong, and where: the last line of that file that ran."""
    lines = [each.lineno for each in traceback.extract_tb(error.__traceback__) if each.filename == str(path)]
    if isinstance(error, SyntaxError) and not lines:
        return f"{type(error).__name__}: {error.msg}", f"{path}:{error.lineno}"
    kind = "" if isinstance(error, Error | OverdueError) else f"{type(error).__name__}: "
    return f"{kind}{error}{_near_attribute(error)}", f"{path}:{lines[-1]}" if lines else str(path)


def _near_attribute(error: BaseException) -> str:
    """Python adds such a hint only to a traceback, and has none for an assignment."""
    found = re.search(r"no attribute '(\w+)'", str(error)) if isinstance(error, AttributeError) else None
    if not found:
        return ""
    frame = [each for each, _ in traceback.walk_tb(error.__traceback__)][-1]
    owners = [each for each in frame.f_locals.values() if f"'{type(each).__name__}' object" in str(error)]
    names = [name for each in (getattr(error, "obj", None), *owners) for name in dir(each) if name[0] != "_"]
    hint = suggest(found[1], [name for name in names if name.startswith(f"{found[1]}_")][:1] or names)
    return f".{hint}" if hint else ""


def made_progress() -> None:
    """The call under way has done something that it cannot do for ever, so its time starts again."""
    global _looks
    _looks = 0


def _call_under_way(frame: FrameType | None) -> FrameType | None:
    """The outermost frame of a user's file."""
    frames = [each for each, _ in traceback.walk_stack(frame)] if frame else []
    return next((each for each in reversed(frames) if each.f_code.co_filename in _scripts), None)


def _caller() -> Path | None:
    call = _call_under_way(sys._getframe())
    return Path(call.f_code.co_filename) if call else None


@contextmanager
def _limited(limit_s: float) -> Iterator[None]:
    """A signal ends the call, as it also wakes one that sleeps or waits for input.

    Another ends the process, with a traceback, if the call catches the first or never returns from C.
    """
    main, ended, call = threading.get_ident(), threading.Event(), None
    most_s = limit_s * max(_PATIENT_WITH.values()) + 1

    def watch() -> None:
        global _looks
        nonlocal call
        while not ended.wait(_LOOK_S):
            frame = sys._current_frames().get(main) if _scripts else None
            before, call = call, _call_under_way(frame)
            _looks = _looks + 1 if call is before else 0
            if frame:  # in CPU time, which stands still after Ctrl-Z
                faulthandler.register(signal.SIGVTALRM, 2, chain=True)
                signal.setitimer(signal.ITIMER_VIRTUAL, most_s + 10)
            stack = traceback.walk_stack(frame) if call else ()
            if not call or any(each.f_globals.get("__name__") == "bdb" for each, _ in stack):
                continue
            over = _looks * _LOOK_S / (limit_s * _PATIENT_WITH.get(call.f_code.co_name, 1))
            if over >= _LAST_CHANCE + 1 / limit_s:
                place = f"{call.f_code.co_filename}:{call.f_lineno}"
                os.write(2, f"\nerror: {place}: still running here, and will not stop.\n".encode())
                os._exit(1)
            if over >= 1:
                signal.pthread_kill(main, signal.SIGURG)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    def interrupt(_: int, frame: FrameType | None) -> None:
        if call and call is _call_under_way(frame):
            raise OverdueError(f"still running here after {_looks * _LOOK_S:g} s (see --hook-limit)")

    usual = signal.signal(signal.SIGURG, interrupt)
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
        signal.signal(signal.SIGURG, usual)
