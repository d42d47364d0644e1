"""Compiles P4 programs into pairs beside them, so that they run where there is no p4c.

python -m testbed.program           rebuilds every stale pair of the checkout
python -m testbed.program MY.p4     gives a program its pair
"""

from __future__ import annotations

import sys
from pathlib import Path

from testbed.base import locations, outputs
from testbed.base.errors import Error
from testbed.p4.frontend import compiler, pairs
from testbed.p4.frontend.sources import read_sources


def precompiled() -> list[Path]:
    """The bundled programs, and the other programs of the checkout that have a pair."""
    root = locations.bundled("p4src").parent
    others = (path for folder in ("examples", "labs", "tests") for path in (root / folder).rglob("*.p4"))
    paired = sorted(path for path in others if pairs.p4info_beside(path))
    return [*locations.presets("p4src", ".p4").values(), *paired]


def main(arguments: list[str]) -> int:
    """Returns the exit code."""
    try:
        for path in [Path(argument) for argument in arguments] or precompiled():
            sources = read_sources(path)
            if not pairs.is_fresh(path.with_suffix(".json"), sources.key):
                if not pairs.is_stamped(path.with_suffix(".json")):
                    for file in filter(outputs.is_taken, pairs.files_of(path)):
                        raise outputs.refusal(file)
                output = compiler.compile_sources(sources)
                pairs.write(path.with_suffix(".json"), sources.key, output)
                print(f"compiled {path}\n{output.warnings}".strip())
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_code
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
