"""The one record of the files that a run reads, and the copies of them that its folder keeps.

A copy has its original's absolute path under the run's `inputs/`, so files that name one another by relative
paths still find each other there. `seen_from` and `from_cwd` do the same for the other ways to name a file.
"""

from __future__ import annotations

import filecmp
import hashlib
import json
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path

from testbed.base.errors import InputError

FOLDER = "inputs"
NOTE = "raw/inputs.json"
_UNCOPIED = "raw/uncopied.txt"

PACKAGE = Path(__file__).resolve().parents[1]
BUNDLED = PACKAGE / "data" if (PACKAGE / "data").is_dir() else PACKAGE.parent
_PRESET_FOLDERS = ("p4src", "topologies", "workloads")


@dataclass
class Record:
    """What has been read, by the originals' absolute paths. A file gives the same bytes each time."""

    cwd: str = field(default_factory=os.getcwd)
    bundled: str = str(BUNDLED)  # where the bundled files were
    presets: dict[str, Path] = field(default_factory=dict)  # folders of copies that stand in for bundled ones
    contents: dict[str, bytes] = field(default_factory=dict, repr=False)  # until they are saved
    read_at: dict[str, str] = field(default_factory=dict)  # the original, or an earlier run's copy
    uncopied: set[str] = field(default_factory=set)  # folders that were listed, and hidden or huge files
    private: bool = False  # whether other users may not read one of the originals
    run: Path | None = None  # the folder that they are saved in

    @classmethod
    def repeating(cls, run: Path, anew: frozenset[str] = frozenset()) -> Record:
        """An empty record that takes bundled files from a run's copies, but for the folders in `anew`."""
        record = _noted(run)
        copies = {name: _copy(run, os.path.join(record.bundled, name)) for name in _PRESET_FOLDERS}
        return replace(record, presets={name: copy for name, copy in copies.items() if name not in anew})

    def name_of(self, path: str | Path) -> str:
        """The absolute path of a file's original."""
        name = Path(original(path))
        if any(name.is_relative_to(BUNDLED / folder) for folder in _PRESET_FOLDERS) and not run_of(path):
            return os.path.join(self.bundled, name.relative_to(BUNDLED))
        return str(name)

    def recall(self, path: Path) -> bytes | None:
        """What a file held when it was first read."""
        name = self.name_of(path)
        return self._content(name) if self.read_at.get(name) == os.path.abspath(path) else None

    def contents_of(self, suffix: str) -> dict[str, bytes]:
        """The files of one kind that have been read, by name."""
        return {name: self._content(name) for name in self.read_at if name.endswith(suffix)}

    def _content(self, name: str) -> bytes:
        return self.contents[name] if self.run is None else _copy(self.run, name).read_bytes()

    def keep(self, path: Path, content: bytes) -> None:
        """Note that a file was read, or that this content must stand in its place."""
        name, place = self.name_of(path), os.path.abspath(path)
        if (other := self.read_at.setdefault(name, place)) != place and self._content(name) != content:
            raise InputError(f"this run would read both {other} and {place}, which differ. Name only one.")
        earlier = run_of(path)
        self.private |= _is_private(earlier / FOLDER if earlier else path)
        if self.run is None:
            self.contents[name] = content
        else:
            self._write(self.run, name, content)

    def saw(self, path: str) -> None:
        """Note something that was looked at, and is not to be copied."""
        if (name := original(path)) not in self.uncopied:
            self.uncopied.add(name)
            if self.run:
                with (self.run / _UNCOPIED).open("ab") as file:
                    file.write(os.fsencode(name) + b"\n")

    def saved_in(self, run: Path) -> Record:
        """The record of a run that has its copies. What is read later is copied at once."""
        (run / FOLDER).mkdir(parents=True, exist_ok=True)
        for name, content in self.contents.items():
            self._write(run, name, content)
        saved = replace(self, contents={}, read_at=dict(self.read_at), uncopied=set(), run=run)
        saved.note()
        for name in self.uncopied:
            saved.saw(name)
        return saved

    def _write(self, run: Path, name: str, content: bytes) -> None:
        if self.private:
            (run / FOLDER).chmod(0o700)
        copy = _copy(run, name)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if not (copy.is_file() and copy.read_bytes() == content):  # agents read and write side by side
            draft = run / f".input-{os.getpid()}.part"
            draft.write_bytes(content)
            draft.replace(copy)

    def note(self) -> None:
        """Write down which copies the run has, also those that other processes made."""
        assert self.run
        copies = sorted(path for path in (self.run / FOLDER).rglob("*") if path.is_file())
        files = {f"/{path.relative_to(self.run / FOLDER)}": digest(path.read_bytes()) for path in copies}
        draft = self.run / f"{NOTE}.part"
        draft.parent.mkdir(exist_ok=True)
        draft.write_text(json.dumps({"format": 1, "cwd": self.cwd, "bundled": self.bundled, "files": files}))
        draft.replace(self.run / NOTE)


_active: ContextVar[Record | None] = ContextVar("record", default=None)
active = _active.get


@contextmanager
def recording(record: Record | None) -> Iterator[None]:
    """Every file that `reading` reads meanwhile goes into `record`, or with None, nowhere."""
    token = _active.set(record)
    try:
        yield
    finally:
        _active.reset(token)


def keep(path: Path, content: bytes) -> None:
    """See `Record.keep`."""
    if record := active():
        record.keep(path, content)


def digest(content: bytes) -> str:
    """What tells one content from another in results."""
    return hashlib.sha256(content).hexdigest()[:12]


def run_of(path: str | Path) -> Path | None:
    """The run folder among whose copies a file is."""
    folders = (folder.parent for folder in Path(os.path.abspath(path)).parents if folder.name == FOLDER)
    return next((run for run in folders if os.path.isfile(run / NOTE)), None)


def original(path: str | Path) -> str:
    """The absolute path of a file, or of the one that it is a copy of."""
    run = run_of(path)
    return os.path.abspath(path).removeprefix(str(run / FOLDER) if run else "")


def originals_stand(run: Path | None) -> bool:
    """Whether each file that a run read is still where and as it was."""
    if not run:
        return False
    copies = [path for path in (run / FOLDER).rglob("*") if path.is_file() and ".compiled." not in path.name]
    return all(os.path.isfile(original(c)) and filecmp.cmp(c, original(c), shallow=False) for c in copies)


def uncopied_changed(run: Path) -> bool:
    """Whether something that a run looked at, and has no copy of, has changed since it ended."""
    names = (run / _UNCOPIED).read_bytes().splitlines() if (run / _UNCOPIED).exists() else []
    return any(os.path.exists(n) and os.stat(n).st_ctime > (run / NOTE).stat().st_mtime for n in names)


def copy_in(run: Path, path: str | Path) -> Path | None:
    """A run's copy of a file, of a folder, or of the files that `path` names but for their endings."""
    copy = _copy(run, _noted(run).name_of(path))
    endings = os.path.isdir(copy.parent) and any(
        n.startswith(copy.name + ".") for n in os.listdir(copy.parent)
    )
    return copy if endings or os.path.exists(copy) else None


def seen_from(file: Path, path: Path) -> Path:
    """A path that `file` names. A run's copy names that run's copies."""
    run = run_of(file)
    return _copy(run, _noted(run).name_of(path)) if run and run != run_of(path) else path


def from_cwd(file: Path, name: str) -> Path:
    """A path that `file` names from the working folder, as that was when the file was first read."""
    run = run_of(file)
    return seen_from(file, Path(_noted(run).cwd if run else os.getcwd(), os.path.expanduser(name)))


def is_bundled(path: Path, folder: str) -> bool:
    """Whether a file is a preset, or a run's copy of one."""
    return os.path.abspath(path.parent) == str(seen_from(path, BUNDLED / folder))


def _copy(run: Path, name: str) -> Path:
    return Path(os.path.abspath(run), FOLDER, os.path.abspath(name).lstrip("/"))


def _noted(run: Path) -> Record:
    try:
        note = json.loads((run / NOTE).read_text(encoding="utf-8"))
        return Record(str(note["cwd"]), str(note["bundled"]))
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError("is damaged, so the run's copies of its files cannot be used.", run / NOTE) from None


def _is_private(path: Path) -> bool:
    return os.path.exists(path) and not os.stat(path).st_mode & stat.S_IROTH
