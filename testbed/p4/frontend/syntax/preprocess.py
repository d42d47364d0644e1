"""Runs the C compiler's preprocessor, as p4c does, on copies of the sources."""

from __future__ import annotations

import os
import re
import signal
import subprocess
import tempfile
from pathlib import Path

from testbed.base import locations
from testbed.base.errors import InputError, quote, suggest
from testbed.p4.frontend.sources import Sources, include_folder, short_name
from testbed.p4.frontend.spans import Listing, SourceFile, underlined
from testbed.p4.frontend.staging import stage

LIBRARY = Path(__file__).parent.parent / "library"

_LIBRARY_FILES = ("core.p4", "v1model.p4")
_OTHER_ARCHITECTURES = r"(.*/)?(psa|pna|tna|t2na|\w+_model)\.p4"
_FLAGS = ("-E", "-undef", "-nostdinc", "-w", "-x", "assembler-with-cpp", "-D__TARGET_BMV2__")
_MISSING = "missing include "
_TIMEOUT_S = 30
# Macros can grow without bound. The limits are 1 GiB of memory, and 16 MiB of output or more.
_WITHIN_LIMITS = 'ulimit -v 1048576 2>/dev/null; ulimit -f 32768 2>/dev/null; exec "$@"'


def preprocess(sources: Sources) -> Listing:
    """The whole program as one text."""
    with tempfile.TemporaryDirectory(prefix="p4-") as folder:
        files = {
            name: SourceFile(
                sources.shown_name(file),
                short_name(file),
                sources.texts[file],
                file.is_relative_to(include_folder()),
            )
            for name, file in stage(sources, Path(folder), _outside).items()
        }
        program = next(iter(files))
        for name in _LIBRARY_FILES:
            files[str(LIBRARY / name)] = SourceFile(name, name, (LIBRARY / name).read_text("utf-8"), True)
        macros = (f"-D{macro}" for macro in sources.macros)
        said = _run([*_FLAGS, *macros, "-I", str(LIBRARY), f"./{program}", "-o", "listing"], folder)
        if said is not None:
            raise _refusal(said, files)
        return Listing(Path(folder, "listing").read_text("utf-8", errors="replace"), files)


def _outside(name: str) -> str:
    return f"#include <{name}>" if name in _LIBRARY_FILES else f"#error {_MISSING}{name}"


def _run(arguments: list[str], folder: str) -> str | None:
    """What the preprocessor said, if it failed."""
    compiler = locations.c_compiler()
    with subprocess.Popen(
        ["/bin/sh", "-c", _WITHIN_LIMITS, "sh", *compiler, *arguments],
        cwd=folder,
        env={**os.environ, "LC_ALL": "C"},
        stdin=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        try:
            said = process.communicate(timeout=_TIMEOUT_S)[1].decode(errors="replace")
        except subprocess.TimeoutExpired:
            return f"it did not finish in {_TIMEOUT_S} s"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    return said if process.returncode else None


def _refusal(said: str, files: dict[str, SourceFile]) -> InputError:
    found = re.search(
        r"^(?:\./)?(.+?):(\d+):(?:\d+:)? (?:fatal )?error: (?:#error )?(.*)", said, re.MULTILINE
    )
    if not found or found[1] not in files:
        program = next(iter(files.values())).name
        return InputError(f"the preprocessor failed: {said.strip()[:300]}. Check the macros.", program)
    file, number, message = files[found[1]], int(found[2]), found[3]
    if message.startswith(_MISSING):
        name = message.removeprefix(_MISSING).strip()
        message = f"cannot find {quote(name)} to include."
        if re.fullmatch(_OTHER_ARCHITECTURES, name):
            message += " The switches run v1model: include <v1model.p4>."
        else:
            known = [*_LIBRARY_FILES, *(path.name for path in include_folder().glob("*.p4"))]
            hint = suggest(name, [*known, *(path.name for path in Path(file.name).parent.glob("*.p4"))])
            message += hint if hint.endswith("?") else " Check the path."
    line = "".join(file.text.split("\n")[number - 1 : number]).strip()
    return InputError(f"{message}\n{underlined(line, 0, len(line))}", f"{file.name}:{number}")
