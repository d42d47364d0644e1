"""Training traffic on P4 switches.

The Python API is what this module names: `run`, `load`, the errors and the bases of a congestion control.
Everything else is internal. Each helper process of a run imports this module too, so `run` and `load` import
late what takes 0.3 s.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from testbed.base.errors import Error, InputError, RunError
from testbed.base.version import VERSION
from testbed.engine.cc.base import Ack, CongestionControl, Hop, Packet, Receiver

if TYPE_CHECKING:
    from testbed.runfolder.run import Run

__version__ = VERSION
__all__ = [
    "Ack",
    "CongestionControl",
    "Error",
    "Hop",
    "InputError",
    "Packet",
    "Receiver",
    "RunError",
    "load",
    "run",
]


def run(
    experiment: str | os.PathLike[str] | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    **settings: object,
) -> Run:
    """Run an experiment, and give its results. Keywords are the flags, and override a file or a run."""
    from testbed.experiment import session
    from testbed.experiment.settings import Settings

    base = Settings.of() if experiment is None else Settings.read(Path(experiment).expanduser())
    folder = None if out is None else Path(out).expanduser()
    setup = session.start(base.replace(**settings), folder)
    finished = session.execute(setup)
    return session.execute_twin(setup) if session.owes_twin(setup, finished) else finished


def load(folder: str | os.PathLike[str]) -> Run:
    """The results of an earlier run."""
    from testbed.runfolder.run import Run

    return Run(Path(folder).expanduser())
