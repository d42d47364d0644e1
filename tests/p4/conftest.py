import json
from pathlib import Path

import pytest
from p4.v1 import p4runtime_pb2

from testbed import topology
from testbed.p4.loading import load_programs
from testbed.p4.options import ProgramOptions

DATA = Path(__file__).parent / "data"


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TESTBED_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("P4C", raising=False)


@pytest.fixture(scope="session")
def load():
    """Programs for leafspine. `p4` may name a program in data/."""
    leafspine = topology.load("leafspine")

    def load(p4=None, fabric=leafspine, cc=None, **options):
        if p4 and (DATA / f"{p4}.p4").exists():
            p4 = str(DATA / f"{p4}.p4")
        return load_programs(ProgramOptions(p4=p4, **options), fabric, cc)

    return load


@pytest.fixture(scope="session")
def read(load, tmp_path_factory):
    """The entities that a file of entries gives a switch. A dict is written as JSON."""
    path = tmp_path_factory.mktemp("entries") / "s1"
    dumbbell = topology.load("dumbbell")

    def read(content, p4="objects"):
        path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
        given = next(iter(load(p4, dumbbell, entries=(str(path),)).switches.values()))
        return [p4runtime_pb2.Update.FromString(entry.update).entity for entry in given.entries]

    return read
