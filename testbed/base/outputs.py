"""No command overwrites a file that it did not write."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from testbed.base import inputs, locations
from testbed.base.errors import InputError


def is_taken(path: Path) -> bool:
    """Whether writing here would lose something. A device or a pipe holds nothing."""
    return os.path.isfile(path) and os.path.getsize(path) > 0


def refusal(path: Path) -> InputError:
    """The error for a file that is not ours to replace."""
    return InputError("exists, and is not as the testbed wrote it. Move it, or write elsewhere.", path)


@contextmanager
def replacing(path: Path) -> Iterator[None]:
    """Around the writing of an export. Other tools' formats have no room for a mark, so the cache has it."""
    mark = locations.cache("written") / inputs.digest(os.fsencode(os.path.realpath(path)))
    if is_taken(path) and not (mark.exists() and mark.read_text() == inputs.digest(path.read_bytes())):
        raise refusal(path)
    try:
        yield
    finally:
        with suppress(OSError):
            if is_taken(path):
                mark.write_text(inputs.digest(path.read_bytes()))
