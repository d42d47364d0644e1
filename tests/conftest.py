import json
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from testbed.base import inputs
from testbed.p4.finding import find_program

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    has_compiler = shutil.which("p4c-bm2-ss") or shutil.which("p4c")
    if item.get_closest_marker("bmv2") and not (shutil.which("simple_switch_grpc") and has_compiler):
        pytest.skip("needs real BMv2 and p4c")


@pytest.fixture(scope="session")
def shared_data():
    """Public files that users bring, kept beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the public sample files in ../shared/data")
    return folder


@pytest.fixture
def bundled_copy(tmp_path, monkeypatch):
    """Bundled files that a test may edit."""
    for folder in ("p4src", "topologies", "workloads"):
        shutil.copytree(inputs.BUNDLED / folder, tmp_path / "bundled" / folder)
    monkeypatch.setattr(inputs, "BUNDLED", tmp_path / "bundled")
    return tmp_path / "bundled"


@pytest.fixture(autouse=True)
def without_p4c(request, monkeypatch):
    """As on a fresh machine, unless a test is marked `bmv2` or sets $P4C itself."""
    if not request.node.get_closest_marker("bmv2"):
        monkeypatch.delenv("P4C", raising=False)
        monkeypatch.setattr("testbed.p4.frontend.p4c.PROGRAMS", ())


@pytest.fixture
def without_checksum(tmp_path):
    """fabric.p4, compiled as if it lowered the TTL and left the checksum alone."""
    fabric = find_program("fabric")
    program = json.loads(fabric.json)
    (tmp_path / "careless.json").write_text(json.dumps({**program, "checksums": []}))
    shutil.copy(fabric.p4info_path, tmp_path / "careless.p4info.txtpb")
    return tmp_path / "careless.json"
