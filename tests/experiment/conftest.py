import itertools

import pytest

import testbed
from testbed import report


@pytest.fixture
def virtual(tmp_path, monkeypatch):
    """Runs in virtual time, from an empty folder, and without the report."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(report, "write", lambda *given: None)
    numbers = itertools.count()

    def run(*experiment, **settings):
        return testbed.run(*experiment, **{"clock": "virtual", "out": f"runs/{next(numbers)}", **settings})

    return run
