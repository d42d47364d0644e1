"""Runs p4c, on copies of the sources."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from google.protobuf import text_format
from p4.config.v1 import p4info_pb2

from testbed.base.errors import InputError, quote
from testbed.base.notes import Note
from testbed.p4.frontend.output import Output
from testbed.p4.frontend.sources import FLAGS, Sources, include_folder, short_name
from testbed.p4.frontend.staging import stage

PROGRAMS = ("p4c-bm2-ss", "p4c")

_TIMEOUT_S = 600
_HOW_TO_GET = """\
  - use --compiler embedded;
  - or install p4c: the package p4lang-p4c, or https://github.com/p4lang/p4c;
  - or name a command that runs it: export P4C='docker run --rm -v "$PWD:/w" -w /w p4lang/p4c p4c'."""


def command() -> str | None:
    """The shell command that runs p4c: $P4C, or else the first compiler on PATH."""
    return os.environ.get("P4C", "").strip() or next(filter(shutil.which, PROGRAMS), None)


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
        copies = _Copies(sources, scratch)
        said = copies.run(compiler)
        # The p4c driver takes -o as a folder, and its back end as a file.
        made = scratch / "out" if (scratch / "out").is_file() else next(scratch.glob("out/*.json"), None)
        if made is None or not (scratch / "p4info.bin").is_file():
            hint = said or "Does it end with `V1Switch(...) main;`?"
            raise InputError(f"{quote(compiler)} wrote no program. {hint}", sources.path)
        info = p4info_pb2.P4Info.FromString((scratch / "p4info.bin").read_bytes())
        program = copies.with_short_names(made.read_text(encoding="utf-8", errors="replace"))
        notes = (Note(f"p4c warns about {sources.path.name}:\n{said}"),) if said else ()
        return Output(program, text_format.MessageToString(info), notes)


class _Copies:
    """The copies of the sources, and the way back from their names to the user's."""

    def __init__(self, sources: Sources, scratch: Path) -> None:
        self._sources = sources
        self._scratch = scratch
        self._files = stage(sources, scratch, "#include <{}>".format)

    def run(self, compiler: str) -> str:
        """Compile, and return the warnings."""
        folder = self._scratch.name
        program = next(iter(self._files))
        macros = (f"-D{macro}" for macro in self._sources.macros)
        outputs = "-o", f"{folder}/out", "--p4runtime-files", f"{folder}/p4info.bin"
        try:
            done = subprocess.run(
                f"{compiler} {shlex.join((*FLAGS, *macros, *outputs, f'{folder}/{program}'))}",
                shell=True,
                cwd=self._scratch.parent,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=_TIMEOUT_S,
            )
        except subprocess.TimeoutExpired:
            raise InputError(f"p4c did not finish in {_TIMEOUT_S} s.", self._sources.path) from None
        said = self._rename(done.stdout.decode(errors="replace").strip(), self._sources.shown_name)
        if done.returncode in (126, 127):
            raise InputError(f"the compiler {quote(compiler)} cannot be run: {said}\nEither:\n{_HOW_TO_GET}")
        if done.returncode:
            raise InputError(f"{self._sources.path} does not compile:\n{said}")
        # A program need not use all that our includes offer.
        ours = rf"^{re.escape(str(include_folder()))}/.*--W(?:warn=unused|info=removed).*\n.*\n *\^*\n?"
        return re.sub(ours, "", said, flags=re.MULTILINE).strip()

    def with_short_names(self, program: str) -> str:
        """The JSON on one line, with each source file named without its folder."""
        renamed = self._rename(program, lambda file: json.dumps(short_name(file))[1:-1])
        renamed = re.sub(r'("filename" *: *")[^"]*/p4include/', r"\1", renamed)
        return json.dumps(json.loads(renamed, strict=False), separators=(",", ":")) + "\n"

    def _rename(self, text: str, name_of: Callable[[Path], str]) -> str:
        copy = re.compile(rf"(?:\./)?{re.escape(self._scratch.name)}/(?:out/)?(\w+\.p4)i?")
        return copy.sub(lambda match: name_of(self._files.get(match[1], Path(match[1]))), text)
