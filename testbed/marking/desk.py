"""A checker's own folder, with copies of all that it may see of the lab and of one submission."""

from __future__ import annotations

import difflib
import os
import re
import shutil
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from testbed.base.errors import InputError, quote

_MOST_FILE_BYTES, _MOST_FILES = 2**20, 200
_SKIPPED = ("__pycache__", "__MACOSX", "runs", "venv")


class Desk:
    """Its parts are under `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.lab, self.submission = folder / "lab", folder / "submission"
        self.root, self.runs = folder / "root", folder / "runs"
        self.outcomes, self.printed = folder / "outcomes.jsonl", folder / "printed.txt"

    def lay(self, lab: Path, submission: Path, name: str) -> Path:
        """Copy the lab's top level, which has no solution, and the submission. Gives the answer's copy."""
        for folder in self.lab, self.submission, self.root, self.runs:
            folder.mkdir()
        for file in filter(Path.is_file, lab.iterdir()):
            shutil.copyfile(file, self.lab / file.name)
        try:
            answer = _find(submission, name)
            for file in {answer, *_entries(answer.parent)}:
                if not _obstacle(file) and ".p4info" not in file.name:  # P4 is marked from its source
                    copy = self.submission / (name if file == answer else file.relative_to(answer.parent))
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file, copy)
        except OSError as error:
            raise InputError(f"cannot be read: {error.strerror}.", error.filename) from None
        for path in self.submission, *self.submission.rglob("*"):
            path.chmod(0o755)  # its Python may run as another user
        return self.submission / name


def _walk(folder: Path) -> Iterator[Path]:
    waiting = deque([folder])
    while waiting:
        for path in sorted(waiting.popleft().iterdir()):
            if not path.name.startswith(".") and path.name not in _SKIPPED:
                yield path
                waiting += [path] if path.is_dir() and not path.is_symlink() else []


def _entries(folder: Path) -> list[Path]:
    """The nearest first."""
    return list(islice(_walk(folder), _MOST_FILES))


def _obstacle(path: Path) -> str:
    if path.is_symlink():  # it could lead to the solution
        return "is a link, and links are not followed."
    if not path.is_file():
        return "is not a file."
    return "is larger than the limit of 1 MiB." if path.stat().st_size > _MOST_FILE_BYTES else ""


def _find(folder: Path, name: str) -> Path:
    """The answer, also in other letter case, or further down, as an unpacked archive has it."""
    if not folder.is_dir():
        raise InputError("is not a folder." if folder.exists() else "there is no such folder.", folder)
    entries = _entries(folder)
    first_with: dict[str | bytes, Path] = {}  # copies that are alike count as one
    for path in entries:
        if re.sub(r" ?\(\d+\)", "", path.name.lower()) == name.lower():
            first_with.setdefault(_obstacle(path) or path.read_bytes(), path)
    found = list(first_with.values())
    if not found and os.path.lexists(folder / name):  # beyond the entries that were looked at
        found = [folder / name]
    if len(found) > 1:
        places = " and ".join(quote(path.relative_to(folder)) for path in found[:2])
        raise InputError(f"there are both {places}. Keep one.")
    if not found:
        near = difflib.get_close_matches(name, [path.name for path in entries], n=1)
        raise InputError(
            "is missing." + "".join(f" Rename {quote(each)}, if that is it." for each in near), name
        )
    if obstacle := _obstacle(found[0]):
        raise InputError(obstacle, name)
    return found[0]
