"""A class's marking: the teacher's seed, the submissions side by side, and the folder of results."""

from __future__ import annotations

import csv
import io
import os
import re
import secrets
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path

from testbed.base import outputs, reading
from testbed.base.errors import InputError
from testbed.marking import isolation
from testbed.marking.examiner import REPORT, Examiner, Result, isolation_obstacle
from testbed.marking.isolation import Limits
from testbed.marking.lab import COLUMNS, Lab
from testbed.runfolder import files, tables

MARKS, FEEDBACK, PRINTED = "marks.csv", "feedback.txt", "printed.txt"


def seed_file() -> Path:
    """Where the teacher's seed is kept."""
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "testbed", "seed")


def kept_seed() -> str:
    """Made at random on first use, since a default that students can read would be no secret."""
    path = seed_file()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError), open(path, "x", opener=partial(os.open, mode=0o600)) as file:
            print(secrets.token_hex(16), file=file)
    except OSError:
        raise InputError(
            "no seed can be kept here. Give --seed with a secret text of your own.", path
        ) from None
    if not (seed := reading.read_text(path).strip()):
        raise InputError("is empty. Delete it to get a new seed, or give --seed.", path)
    return seed


def mark(
    lab: Lab,
    folders: Sequence[Path],
    out: Path,
    seed: str,
    limits: Limits,
    jobs: int,
    on_result: Callable[[Path, Result], None],
) -> None:
    """Write each folder's feedback as it comes, and the marks at the end, in the order of `folders`."""
    places = _places(folders, out)
    if limits.isolated:
        _check_isolation([lab.folder, out, seed_file(), *folders])
    with ExitStack() as stack:
        for path in out / MARKS, *(p / name for p in places.values() for name in (FEEDBACK, PRINTED, REPORT)):
            stack.enter_context(outputs.replacing(path))
        try:
            out.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot be made: {error.strerror}. Choose another --out.", out) from None
        scratch = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="testbed-", ignore_cleanup_errors=True)
        )
        examiner, rows = Examiner(lab, seed, limits, Path(scratch)), {}
        (out / MARKS).unlink(missing_ok=True)  # old marks must never stand beside new feedback
        # Its threads do not outlast an interrupt, and a sandbox ends with its caller.
        pool = stack.enter_context(ThreadPool(jobs))
        for folder, result in pool.imap_unordered(lambda folder: (folder, examiner.mark(folder)), places):
            _hand_back(result, places[folder])
            rows[folder] = _row(folder, result)
            on_result(folder, result)
        table = io.StringIO()
        csv.writer(table).writerows([[*COLUMNS, *lab.goals], *(rows[folder] for folder in places)])
        files.write_text(out / MARKS, table.getvalue())


def _row(folder: Path, result: Result) -> list[object]:
    marks = [int(outcome.met) for outcome in result.outcomes]
    return [_cell(str(folder)), result.points, len(marks), _cell(result.error), *marks]


def _cell(text: str) -> str:
    """In much of the world, a spreadsheet starts a new cell at a semicolon."""
    return re.sub(r';(?=[\s"]*[-=+@])', ";'", tables.inert(text))


def _hand_back(result: Result, place: Path) -> None:
    contents = {FEEDBACK: result.feedback().encode(), PRINTED: result.printed.encode(), REPORT: result.report}
    for name, content in contents.items():
        if content:
            files.write_bytes(place / name, content)
        else:
            (place / name).unlink(missing_ok=True)


def _places(folders: Sequence[Path], out: Path) -> dict[Path, Path]:
    """Each submission's folder of feedback, named by as much of its path as tells it from the others."""
    if not any(map(os.path.isdir, folders)):
        raise InputError("is not a folder. Give a folder for each student.", folders[0])
    whole = {folder: Path(os.path.abspath(folder)) for folder in folders}
    common = os.path.commonpath([path.parent for path in whole.values()])
    places = {}
    for folder, path in whole.items():
        first, *rest = path.relative_to(common).parts or ("root",)
        place = places[folder] = out.joinpath(first + "_" * first.startswith(MARKS), *rest)
        if any(each.resolve().is_relative_to(folder.resolve()) for each in (out, place)):
            raise InputError(f"feedback would be written into the submission {folder}. Choose another --out.")
    return places


def _check_isolation(secret: Sequence[Path]) -> None:
    shown = [path.resolve() for path in isolation.software()]
    for path in secret:
        if within := next(filter(path.resolve().is_relative_to, shown), None):
            raise InputError(f"lies in {within}, which submissions can read. Move it.", path)
    if obstacle := isolation_obstacle():
        raise InputError(
            f"this machine cannot isolate submissions ({obstacle}). Allow user namespaces or sudo, or give a "
            "container --privileged. If you trust every submission, use --no-isolation."
        )
