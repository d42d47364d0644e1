"""In-network aggregation on the wall clock."""

import pytest

import testbed
from testbed import report
from tests.experiment.test_aggregation import TREE, planted
from tests.experiment.test_transports import fabric

pytestmark = pytest.mark.live

SIZE = 2**18


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "write", lambda *given: None)
    job = {
        "topo": fabric(tmp_path, TREE),
        "model": "allreduce",
        "size": f"{SIZE}B",
        "algorithm": "in-network",
    }
    pace = {"clock": "wall", "scale": 1, "slowdown": 30_000, "twin": False, "cc_param": "timeout=20us"}
    return lambda **settings: testbed.run(out=tmp_path / "run", **{**job, **pace, **settings})


@pytest.mark.parametrize("compiler", ["embedded", pytest.param("p4c", marks=pytest.mark.bmv2)])
def test_sums_are_right_with_loss(run, switch, compiler):
    summary = run(switch=switch, compiler=compiler, fault="loss:leaf1-spine1:10%").summary
    assert summary["complete"] and summary["bytes"]["delivered"] == 4 * SIZE
    assert summary["sums"]["checked"] >= SIZE and summary["sums"]["wrong"] == 0
    assert summary["drops"]["fault"] > 0 == summary["drops"]["program"]


@pytest.mark.bmv2
@pytest.mark.parametrize(("model", "sums"), [("reducescatter", SIZE // 4), ("allgather", 3 * SIZE // 4)])
def test_bmv2_survives_chunks_to_which_a_host_gives_nothing(run, model, sums):
    summary = run(switch="bmv2", model=model, cc_param="timeout=200us").summary
    assert summary["complete"] and summary["sums"] == {"checked": sums, "wrong": 0}


def test_a_wrong_sum_ends_the_run(run, tmp_path):
    with pytest.raises(testbed.RunError, match=r"(?s)a wrong sum reached h\d.*Only the low 16 bits"):
        run(switch="embedded", p4=planted(tmp_path, "a narrow adder"))
