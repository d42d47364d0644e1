import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from testbed.base import inputs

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
