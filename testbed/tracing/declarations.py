"""The source lines of parser states and actions, which p4c leaves out of its JSON."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import PurePath

from testbed.engine.switch.trace import TraceEvent

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_DECLARATION = re.compile(r"\b(state|action)\s+(\w+)\s*[({]")


class Declarations:
    """Those of one program's source files. A name that is declared twice has no line."""

    def __init__(self, sources: Mapping[str, bytes]) -> None:
        self._places: dict[tuple[str, str], list[str]] = defaultdict(list)
        for file, content in sources.items():
            code = _COMMENT.sub(lambda found: "\n" * found[0].count("\n"), content.decode(errors="replace"))
            for number, line in enumerate(code.split("\n"), 1):
                for kind, name in _DECLARATION.findall(line):
                    self._places[kind, name].append(f"{PurePath(file).name}:{number}")

    def placed(self, event: TraceEvent) -> TraceEvent:
        """The event with its declaration's line, if it has none of its own."""
        name = event.text.partition(":")[0].rpartition(".")[2]
        places = self._places.get((event.kind, name), [])
        return replace(event, place=places[0]) if len(places) == 1 and not event.place else event
