"""Runs p4c.

It works on copies of the sources, under plain names in one scratch folder. p4c hands its file's name to a
shell, a compiler in a container sees only the working folder, and the output must name no local path.
"""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from google.protobuf import text_format
from p4.config.v1 import p4info_pb2

from testbed.base.errors import InputError, quote
from testbed.p4.frontend.sources import FLAGS, INCLUDE, Sources, include_folder, included_file

_TIMEOUT_S = 600
_HOW_TO_GET = """\
  - install p4c: the package p4lang-p4c, or https://github.com/p4lang/p4c; the VM in vagrant/ has it;
  - or name a command that runs it: export P4C='docker run --rm -v "$PWD:/w" -w /w p4lang/p4c p4c';
  - or compile elsewhere, and give the JSON file, with its .p4info.txtpb beside it."""


class Output(NamedTuple):
    """What p4c made, and what it said."""

    json: str
    p4info: str
    warnings: str


def command() -> str | None:
    """The shell command that runs p4c: $P4C, or else the first compiler on PATH."""
    return os.environ.get("P4C", "").strip() or next(filter(shutil.which, ("p4c-bm2-ss", "p4c")), None)


def has_preprocessor_flags() -> bool:
    """Whether $P4C defines macros or adds include folders, so that the sources do not fix the output."""
    return bool(re.search(r"\s['\"]?-[DUI]", os.environ.get("P4C", "")))


def compile_sources(sources: Sources) -> Output:
    """Compile for simple_switch. A refusal is an InputError with the compiler's own words."""
    compiler = command()
    if compiler is None:
        raise InputError(
            f"{sources.path} needs compiling, and there is no p4c on PATH. Either:\n{_HOW_TO_GET}"
        )
    in_container = bool(os.environ.get("P4C", "").strip()) and os.access(".", os.W_OK)
    parent = "." if in_container else None
    with tempfile.TemporaryDirectory(prefix="p4c-", dir=parent, ignore_cleanup_errors=True) as name:
        scratch = Path(name).resolve()
        scratch.chmod(0o755 if in_container else 0o700)
        if re.search(r"(^|[\s/])p4c$", compiler):
            (scratch / "out").mkdir()  # if a container's root made it, we could not empty it
        stage = _Stage(sources, scratch)
        said = stage.run(compiler)
        # The p4c driver takes -o as a folder, and its back end as a file.
        made = scratch / "out" if (scratch / "out").is_file() else next(scratch.glob("out/*.json"), None)
        if made is None or not (scratch / "p4info.bin").is_file():
            hint = said or "Does it end with `V1Switch(...) main;`?"
            raise InputError(f"{quote(compiler)} wrote no program. {hint}", sources.path)
        info = p4info_pb2.P4Info.FromString((scratch / "p4info.bin").read_bytes())
        program = stage.with_short_names(made.read_text(encoding="utf-8", errors="replace"))
        return Output(program, text_format.MessageToString(info), said)


class _Stage:
    """The copies of the sources, and the way back from their names to the user's."""

    def __init__(self, sources: Sources, scratch: Path) -> None:
        self._sources = sources
        self._scratch = scratch
        self._names: dict[Path, str] = {}
        for position, file in enumerate(sources.texts):
            stem = re.sub(r"\W", "_", file.stem, flags=re.ASCII)[:60]
            self._names[file] = (
                f"{stem}_{position}.p4" if f"{stem}.p4" in self._names.values() else f"{stem}.p4"
            )
        for file, text in sources.texts.items():
            copy = INCLUDE.sub(partial(self._include_line, file), text)
            (scratch / self._names[file]).write_text(copy, encoding="utf-8")

    def _include_line(self, file: Path, line: re.Match[str]) -> str:
        found = included_file(file, line)
        if found in self._names:
            return f'#include "{self._names[found]}"'
        return f"#include <{line['quoted']}>" if line["quoted"] else line[0]

    def run(self, compiler: str) -> str:
        """Compile, and return the warnings."""
        folder = self._scratch.name
        program = next(iter(self._names.values()))
        outputs = "-o", f"{folder}/out", "--p4runtime-files", f"{folder}/p4info.bin"
        try:
            done = subprocess.run(
                f"{compiler} {shlex.join((*FLAGS, *outputs, f'{folder}/{program}'))}",
                shell=True,
                cwd=self._scratch.parent,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=_TIMEOUT_S,
            )
        except subprocess.TimeoutExpired:
            raise InputError(f"p4c did not finish in {_TIMEOUT_S} s.", self._sources.path) from None
        said = self._rename(done.stdout.decode(errors="replace").strip(), self._as_the_user_knows_it)
        if done.returncode in (126, 127):
            raise InputError(f"the compiler {quote(compiler)} cannot be run: {said}\nEither:\n{_HOW_TO_GET}")
        if done.returncode:
            raise InputError(f"{self._sources.path} does not compile:\n{said}")
        # A program need not use all that our includes offer.
        ours = rf"^{re.escape(str(include_folder()))}/.*--W(?:warn=unused|info=removed).*\n.*\n *\^*\n?"
        return re.sub(ours, "", said, flags=re.MULTILINE).strip()

    def with_short_names(self, program: str) -> str:
        """The JSON on one line, with each source file named without its folder."""
        renamed = self._rename(program, lambda file: json.dumps(_short_name(file))[1:-1])
        renamed = re.sub(r'("filename" *: *")[^"]*/p4include/', r"\1", renamed)
        return json.dumps(json.loads(renamed, strict=False), separators=(",", ":")) + "\n"

    def _as_the_user_knows_it(self, file: Path) -> str:
        return str(self._sources.path if file == next(iter(self._names)) else file)

    def _rename(self, text: str, name_of: Callable[[Path], str]) -> str:
        files = {name: file for file, name in self._names.items()}
        copy = re.compile(rf"(?:\./)?{re.escape(self._scratch.name)}/(?:out/)?(\w+\.p4)i?")
        return copy.sub(lambda match: name_of(files.get(match[1], Path(match[1]))), text)


def _short_name(file: Path) -> str:
    return str(file.relative_to(include_folder())) if file.is_relative_to(include_folder()) else file.name
