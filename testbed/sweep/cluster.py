"""Runs a sweep's tasks on a Dask cluster. A task takes its files along, and brings its run folder back."""

from __future__ import annotations

import io
import os
import pickle
import re
import sys
import tempfile
import zipfile
from collections.abc import Generator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from testbed.base import inputs
from testbed.base.errors import InputError, RunError, quote
from testbed.base.version import VERSION
from testbed.experiment.settings import Settings
from testbed.runfolder import files
from testbed.sweep import local, process
from testbed.sweep.folder import Task

_CONNECT_S = 10
_LACKS_A_FILE = re.compile("FileNotFoundError|ModuleNotFoundError")


def connect(address: str) -> Any:
    """A client of the scheduler at `address`."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError('--scheduler needs Dask. In the project\'s folder: pip install ".[dask]"') from None
    try:
        return Client(address, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"--scheduler: no Dask scheduler answers at {quote(address)} ({error}). "
            "Give the address that `dask scheduler` prints, such as tcp://HOST:8786."
        ) from None


def run(tasks: Sequence[Task], client: Any) -> Generator[tuple[Task, str | None]]:
    """Each task as it ends, with the reason if it failed. Dask repeats the task of a worker that dies."""
    from distributed import as_completed

    if tasks and not client.nthreads():
        print("The scheduler has no workers yet. Waiting for one.", file=sys.stderr)
    sent: dict[int, Any] = {}

    def submit(task: Task, record: inputs.Record) -> Any:
        # A record is sent once, as a task that the scheduler can repeat: scattered data dies with its worker.
        if id(record) not in sent:
            sent[id(record)] = client.submit(pickle.loads, pickle.dumps(record))
        return client.submit(work, task.settings, sent[id(record)], VERSION, pure=False)

    waiting = {submit(task, task.record): task for task in tasks}
    fuller: dict[int, inputs.Record] = {}
    repeated: set[Task] = set()
    for future in (endings := as_completed(waiting, loop=client.loop)):
        task = waiting.pop(future)
        if future.status in ("cancelled", "lost"):
            raise RunError("the connection to the Dask scheduler was lost. Run the command again to resume.")
        try:
            error, archive = future.result()
        except Exception as failure:  # whatever a worker raises ends this run only
            error, archive = f"the Dask worker failed: {type(failure).__name__}: {failure}", b""
        future.release()
        # What users' Python opens only as the run goes, one run on this machine must tell.
        if error and _LACKS_A_FILE.search(error):
            if id(task.record) in fuller and task not in repeated:
                repeated.add(task)
                waiting[future := submit(task, fuller[id(task.record)])] = task
                endings.add(future)
                continue
            ((_, error),), archive = local.run([task], 1), b""
            fuller.setdefault(id(task.record), _with_late_files(task))
        if archive:
            _unpack(archive, task.folder)
            if task.record.private:
                for copies in task.folder.glob(f"**/{inputs.FOLDER}"):
                    copies.chmod(0o700)
        yield task, error


def _with_late_files(task: Task) -> inputs.Record:
    run = task.result()
    copies = {name: inputs.copy_in(task.folder, name) for name in (run.summary["inputs"] if run else ())}
    late = {name: copy.read_bytes() for name, copy in copies.items() if copy}
    return replace(task.record, contents=late | task.record.contents)


def work(settings: Settings, copies: inputs.Record, version: str) -> tuple[str | None, bytes]:
    """On a worker: run with copies of the user's files. Gives the failure, if any, and the zipped folder."""
    if version != VERSION:
        return f"the Dask worker has testbed {VERSION}, not {version}.", b""
    with tempfile.TemporaryDirectory(prefix="testbed-") as scratch:
        folder = Path(scratch, "run")
        lifeline, held = os.pipe()
        try:
            error = process.run(settings, folder, lifeline, copies=copies)
        finally:
            os.close(lifeline)
            os.close(held)
        return error, _pack(folder) if folder.is_dir() else b""


def _pack(folder: Path) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for path in sorted(path for path in folder.rglob("*") if path.is_file()):
            archive.write(path, path.relative_to(folder).as_posix())
    return packed.getvalue()


def _unpack(packed: bytes, folder: Path) -> None:
    """The folder appears whole or not at all, so a resumed sweep never takes half of one for a result."""
    with files.writing(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
            with zipfile.ZipFile(io.BytesIO(packed)) as archive:
                archive.extractall(Path(scratch, "run"))
            Path(scratch, "run").rename(folder)
