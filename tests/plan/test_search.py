from dataclasses import replace

import pytest

from testbed import topology
from testbed.base.errors import InputError
from testbed.plan import planning, search
from testbed.plan.document import describe
from testbed.plan.options import PlanOptions
from testbed.workload.options import WorkloadOptions


def ranked(**options):
    return search.search(WorkloadOptions(**options), topology.load("leafspine"), PlanOptions(), seed=1)


def test_layouts_are_ranked_on_one_batch_and_their_flags_repeat_the_prediction():
    options = WorkloadOptions("llama70b", tp=8, chunks=1, global_batch=8)
    found = ranked(**vars(options))
    assert len(found) > 2 and found == sorted(found, key=lambda candidate: candidate.iteration_s)
    for candidate in found:
        assert candidate.flags.startswith("--tp 8 ") and candidate.flags.endswith("--global-batch 8")
        assert candidate.settings["pp"] * candidate.settings["dp"] == 8
        assert candidate.memory_bytes < 80 * 2**30
    best = describe(planning.make(replace(options, **found[0].settings), topology.load("leafspine")))
    assert best["memory"]["fits"]
    assert best["predicted"]["ideal_iteration_s"] == pytest.approx(found[0].iteration_s, rel=0.03)
    assert found[0].flags in search.table(found).splitlines()[1]


def test_a_model_that_cannot_fit_and_a_micro_workload_are_refused():
    with pytest.raises(InputError, match="no layout fits llama3-405b in the memory of 64 h100"):
        ranked(model="llama405b", tp=8)
    with pytest.raises(InputError, match="is not one"):
        ranked(model="incast")
