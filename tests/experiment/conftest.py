import itertools
import json
import shutil

import pytest

import testbed
from testbed import report
from testbed.base import locations


@pytest.fixture
def virtual(tmp_path, monkeypatch):
    """Runs in virtual time, from an empty folder, and without the report."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(report, "write", lambda folder: None)
    numbers = itertools.count()

    def run(*experiment, **settings):
        return testbed.run(*experiment, **{"clock": "virtual", "out": f"runs/{next(numbers)}", **settings})

    return run


@pytest.fixture
def without_checksum(tmp_path):
    """fabric.p4, compiled as if it lowered the TTL and left the checksum alone."""
    bundled = locations.bundled("p4src")
    program = json.loads((bundled / "fabric.json").read_text())
    (tmp_path / "careless.json").write_text(json.dumps({**program, "checksums": []}))
    shutil.copy(bundled / "fabric.p4info.txtpb", tmp_path / "careless.p4info.txtpb")
    return tmp_path / "careless.json"
