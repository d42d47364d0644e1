"""Where the bundled files and the cache are, in a checkout and in an installed wheel."""

from __future__ import annotations

import contextlib
import difflib
import os
import re
import shlex
import shutil
from collections.abc import Iterable
from pathlib import Path

from testbed.base import inputs
from testbed.base.errors import InputError, quote, suggest


def c_compiler() -> list[str]:
    """The C compiler's command: $CC where that is a program, or else the first usual one."""
    # `make run CC=dcqcn` exports CC too, so a value that is no program is passed over.
    for command in (os.environ.get("CC", ""), "gcc", "cc", "clang"):
        try:
            words = shlex.split(command)
        except ValueError:
            continue
        if words and not words[0].endswith(".py") and shutil.which(words[0]):
            return words
    raise InputError(
        "compiling P4 and running it need a C compiler, and none is installed. "
        "Install one: sudo apt-get install gcc libc6-dev"
    )


def bundled(folder: str) -> Path:
    """One of the top-level data folders: `p4src`, `topologies`, `workloads` or `examples`."""
    return inputs.BUNDLED / folder


def presets(folder: str, suffix: str) -> dict[str, Path]:
    """The bundled files of one kind, by name. A run that is repeated has its own copies of some."""
    record = inputs.active()
    places = bundled(folder), *([record.presets[folder]] if record and folder in record.presets else ())
    files = (path for place in places for path in sorted(place.glob(f"*{suffix}")))
    return {path.name.removesuffix(suffix): path for path in files}


def find(what: str, name: str, folder: str, suffix: str, other_names: Iterable[str] = ()) -> Path:
    """The file that `name` means: a file's path, a preset in any letter case, or a folder's path."""
    path = Path(os.path.expanduser(name))
    if os.path.isfile(path):
        return path
    known = presets(folder, suffix)
    for preset, file in known.items():
        if plain(preset) == plain(name):
            return file
    if name and os.path.exists(path):
        return path
    names = [*known, *other_names]
    is_path = "/" in name or re.search(r"\.[a-z]\w*$", name, re.IGNORECASE)
    hint = _nearest_file(path, names) if is_path else suggest(name, names)
    raise InputError(f"the {what} {quote(name)} is neither a file nor a bundled name.{hint}")


def _nearest_file(path: Path, names: Iterable[str]) -> str:
    """A sentence with the file beside `path`, or the bundled name, that was probably meant."""
    meant = {name.lower(): name for name in names}
    with contextlib.suppress(OSError, ValueError):
        meant |= {file.name.lower(): str(file) for file in path.parent.iterdir()}
    nearest = difflib.get_close_matches(path.name.lower(), meant, n=1, cutoff=0.75)
    return f' Did you mean "{meant[nearest[0]]}"?' if nearest else " Check the path, or see testbed list."


def plain(name: str) -> str:
    """A name without the differences that people do not mean."""
    return name.strip().lower().replace("-", "").replace("_", "")


def cache(folder: str) -> Path:
    """A folder for what can be built again: under $TESTBED_CACHE, or else the user's cache folder."""
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "testbed"
    path = Path(os.environ.get("TESTBED_CACHE") or base) / folder
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot be made: {error.strerror}. Set TESTBED_CACHE.", path) from None
    return path
