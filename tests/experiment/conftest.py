import itertools
import json
import shutil

import pytest

import testbed
from testbed import report
from testbed.p4.finding import find_program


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
    fabric = find_program("fabric")
    program = json.loads(fabric.json)
    (tmp_path / "careless.json").write_text(json.dumps({**program, "checksums": []}))
    shutil.copy(fabric.p4info_path, tmp_path / "careless.p4info.txtpb")
    return tmp_path / "careless.json"
