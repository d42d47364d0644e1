"""What a lab's check works with: runs in virtual time, and the answer that is on trial."""

from __future__ import annotations

import functools
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from testbed.base import inputs
from testbed.base.errors import Error, RunError
from testbed.experiment import session
from testbed.experiment.settings import Settings
from testbed.marking import probe
from testbed.marking.host import RELAYED, Guest
from testbed.marking.isolation import Limits
from testbed.runfolder.run import Run

# The embedded compiler, so that the marks are the same on a machine that has p4c.
_ALWAYS = {"clock": "virtual", "threads": 1, "compiler": "embedded", "twin": False, "hook_limit": "24h"}
_RELAY = Path(__file__).with_name("relay_cc.py")


class Bench:
    """Makes runs in a scratch folder. Their `topo` may be a dictionary of a topology file's keys."""

    def __init__(self, scratch: Path) -> None:
        self.last_run: Path | None = None  # the folder of the run that was last asked for
        self._scratch = scratch
        self._runs: dict[str, tuple[Path, Run | Error]] = {}

    def run(self, **settings: Any) -> Run:
        """As `testbed.run`, at true size unless `scale` is given. The same settings are run only once."""
        if (key := repr(settings)) not in self._runs:
            folder = Path(tempfile.mkdtemp(dir=self._scratch))
            try:
                self._runs[key] = folder, session.execute(session.start(self._settings(settings), folder))
            except Error as error:
                self._runs[key] = folder, error
        self.last_run, result = self._runs[key]
        if isinstance(result, Error):
            raise result
        return result

    def send(self, frames: Sequence[probe.Frame], **settings: Any) -> list[probe.Passage]:
        """Put these very frames into an idle fabric, and tell what became of each."""
        return probe.send(frames, self._settings({"model": "incast", **settings}), self._scratch)

    def _settings(self, given: dict[str, Any]) -> Settings:
        if isinstance(given.get("topo"), dict):
            text = json.dumps(given["topo"])
            path = self._scratch / inputs.digest(text.encode()) / "fabric.yaml"
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
            given = {**given, "topo": path}
        return Settings.of(**{"scale": 1, **given, **_ALWAYS})


class Trial(Bench):
    """A bench with one submission's `answer`. Its Python never runs in this process."""

    def __init__(self, scratch: Path, answer: Path, limits: Limits) -> None:
        super().__init__(scratch)
        self.answer, self._limits = answer, limits

    @functools.cached_property
    def _guest(self) -> Guest:
        return Guest(self.answer, Path(tempfile.mkdtemp(dir=self._scratch)), self._limits)

    def call(self, function: str, *arguments: object) -> Any:
        """What a function of the answer returns, as JSON carries it. Expect anything."""
        return self._guest.ask("call", function, *arguments)

    def run(self, **settings: Any) -> Run:
        """With `cc=trial.answer`, each hook is passed to the answer's process."""
        try:
            return super().run(**settings)
        except Error as error:
            if error.place.startswith(str(_RELAY)):
                is_placed = error.message.startswith(str(self.answer))
                raise RunError(error.message, "" if is_placed else self.answer) from None
            raise

    def _settings(self, given: dict[str, Any]) -> Settings:
        if given.get("cc") == self.answer and self.answer.suffix == ".py":
            RELAYED.set((self._guest, self._guest.ask("load_control")))
            given = {**given, "cc": _RELAY}
        for name in "cc", "controller", "estimator":
            if given.get(name) == self.answer:
                raise ValueError(f"as {name}, the answer could rewrite the results. Use trial.call.")
        return super()._settings(given)

    def close(self) -> str:
        """End the answer's Python, and give what it printed."""
        return self._guest.close() if "_guest" in vars(self) else ""
