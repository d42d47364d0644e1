import json
import pickle
from collections import Counter

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from testbed.base.errors import InputError
from testbed.plan import planning
from testbed.plan.document import describe
from testbed.plan.options import ALGORITHMS, PlanOptions
from testbed.plan.place.tenants import Tenant
from testbed.workload.operations import Collective, Compute, Receive, Send, Workload
from tests.plan.playing import planned, play, star


def by_hand(programs, program_of):
    ranks = tuple(range(len(program_of)))
    workload = Workload("handmade", tuple(map(tuple, programs)), tuple(program_of), {"all": (ranks,)})
    return planning.assemble(
        [Tenant("", workload, PlanOptions(), tuple(f"h{r + 1}" for r in ranks))], star(4)
    )


def send(peer, after=(), **more):
    return Send(
        name="out", phase="p", after=after, group="all", peer=peer, axis="pp", size_bytes=1000, **more
    )


def receive(peer, after=(), **more):
    return Receive(name="in", phase="p", after=after, group="all", peer=peer, **more)


def collective(kind="all_reduce", after=()):
    return Collective(name=kind, phase="p", after=after, kind=kind, group="all", axis="dp", size_bytes=10**6)


def test_the_main_job_sends_what_the_formulas_give():
    document = describe(planned(topo="leafspine", model="llama70b"))
    activation_bytes, micro_batches, parameters = 8192 * 8192 * 2, 8, 70_553_706_496
    assert document["model"]["parameters"] == parameters
    assert document["bytes_sent"]["pp"] == 2 * micro_batches * 4 * activation_bytes
    # fp32 gradients out and bf16 parameters back, each times d - 1 over the four replicas.
    assert document["bytes_sent"]["dp"] == pytest.approx(3 * (4 + 2) * parameters, rel=1e-3)
    matrix = document["traffic_matrix"]
    assert matrix["h1"].keys() == {"h2", "h5"} and matrix["h4"].keys() == {"h1", "h8"}
    assert matrix["h1"]["h5"] == matrix["h5"]["h1"] == micro_batches * activation_bytes
    across = sum(size for row in matrix.values() for size in row.values())
    assert across == document["bytes_sent"]["dp"] + document["bytes_sent"]["pp"]
    assert json.loads(json.dumps(document, allow_nan=False)) == document


def test_only_neighbouring_stages_talk_four_times_each_way():
    result = play(planned(topo="leafspine", model="llama8b", tp=8, pp=4, dp=1, global_batch=4, channels=1))
    flows = (result.job.flows[step.flow] for step in result.job.steps if step.flow is not None)
    neighbours = [("h1", "h2"), ("h2", "h3"), ("h3", "h4")]
    expected = dict.fromkeys(neighbours + [pair[::-1] for pair in neighbours], 4)
    assert Counter((flow.source, flow.destination) for flow in flows) == expected


def test_traffic_does_not_depend_on_compute_times_or_the_transport():
    matrices = [
        planned(topo="leafspine", model="gpt2", **more).traffic_matrix()
        for more in ({}, {"compute": False}, {"transport": "tcp"})
    ]
    assert matrices[0] and matrices[0] == matrices[1] == matrices[2]


def test_a_ring_leaves_each_server_once():
    document = describe(planned(topo="leafspine", model="gpt2", dp=16, zero=0, dtype="fp32"))
    share = 2 * 15 / 16 * 4 * 124_439_808
    assert document["traffic_matrix"] == {
        "h1": {"h2": pytest.approx(share)},
        "h2": {"h1": pytest.approx(share)},
    }
    assert document["bytes_sent"]["dp"] == 16 * share


def test_on_rails_a_collective_uses_every_rail_and_no_spine():
    the_plan = planned(topo="rail", model="gpt2", dp=32)
    matrix = the_plan.traffic_matrix()
    assert {source: list(row) for source, row in matrix.items()} == {
        f"h{n + 1}": [f"h{(n + 8) % 32 + 1}"] for n in range(32)
    }
    assert not any(load for (node, _), load in the_plan.link_loads().items() if node.startswith("spine"))


@pytest.mark.parametrize("algorithm", ["auto", "ring"])
def test_nccls_rings_send_one_rings_bytes_through_all_of_a_servers_interfaces(algorithm):
    matrix = planned(topo="rail", model="llama1b", dp=16, algorithm=algorithm).traffic_matrix()
    each = pytest.approx(15 / 16 * (4 + 2) * 1_235_814_400 / 8)
    assert matrix == {f"h{n + 1}": {f"h{(n + 8) % 16 + 1}": each} for n in range(16)}


def test_there_are_as_many_rings_as_the_server_with_the_fewest_interfaces_has():
    matrix = planned(topo="rail", model="allreduce", dp=10, size="10MB").traffic_matrix()
    assert matrix == {
        a: {b: 9_000_000} for a, b in (("h1", "h9"), ("h2", "h10"), ("h9", "h1"), ("h10", "h2"))
    }


@pytest.mark.parametrize(
    ("model", "channels"), [("allreduce", 2), ("gpt2", 2), ("alltoall", 1), ("incast", 1), ("permutation", 1)]
)
def test_a_ring_has_nccls_two_channels_and_a_pattern_of_flows_has_one(model, channels):
    job = play(planned(topo="leafspine", model=model, dp=16 if model == "gpt2" else 4), packets=4000).job
    assert set(Counter((flow.source, flow.destination) for flow in job.flows).values()) == {channels}


def test_a_job_inside_one_server_says_that_the_fabric_is_idle():
    the_plan = planned(topo="leafspine", model="gpt2", dp=8)
    assert the_plan.traffic_matrix() == {} and "no traffic crosses the fabric" in str(the_plan.notes[-1])
    assert play(the_plan).iteration_s() == pytest.approx(the_plan.predicted.iteration_s)


def test_a_plan_survives_pickling():
    the_plan = planned(topo="leafspine", model="gpt2", checkpoint="async")
    assert describe(pickle.loads(pickle.dumps(the_plan))) == describe(the_plan)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """A small mixture of experts, with tied embeddings."""
    path = tmp_path_factory.mktemp("model") / "config.json"
    sizes = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 8, "vocab_size": 1024}
    heads = {"num_attention_heads": 8, "num_key_value_heads": 8, "max_position_embeddings": 512}
    experts = {"num_local_experts": 4, "num_experts_per_tok": 2, "tie_word_embeddings": True}
    path.write_text(json.dumps({"model_type": "mixtral", **sizes, **heads, **experts}))
    return path


@given(
    layout=st.fixed_dictionaries(
        {
            "topo": st.sampled_from(["leafspine", "rail"]),
            "tp": st.sampled_from([1, 2]),
            "pp": st.sampled_from([1, 2, 3, 4]),
            "dp": st.sampled_from([1, 2, 3, 4]),
            "cp": st.sampled_from([1, 2]),
            "ep": st.sampled_from([1, 2]),
            "chunks": st.sampled_from([1, 1, 2]),
            "zero": st.integers(0, 3),
            "algorithm": st.sampled_from(ALGORITHMS),
            "rank_order": st.sampled_from(["tp-dp-pp", "pp-tp-dp"]),
            "checkpoint": st.sampled_from(["none", "sync", "async"]),
        }
    )
)
def test_no_valid_layout_deadlocks_and_every_planned_byte_arrives(tiny, layout):
    try:
        the_plan = planned(model=tiny, iterations=2, global_batch=layout["dp"] * layout["pp"], **layout)
    except InputError as error:
        assert "circle" not in str(error) and "never" not in str(error) and "no rank" not in str(error)
        assume(False)
    result = play(the_plan, packets=600)
    assert result.delivered_bytes.total() == result.job.planned_bytes


def test_a_rank_that_starts_two_seconds_late_holds_up_the_collective():
    late = [Compute(name="late", phase="p", duration_s=2.0), collective(after=(0,))]
    result = play(by_hand([late, [collective()]], [0, 1, 1, 1]))
    assert result.iteration_s() == pytest.approx(2.0, abs=1e-3)
    assert result.delivered_bytes.total() == 4 * 1_500_000


def test_a_group_of_one_rank_sends_nothing():
    assert play(by_hand([[collective()]], [0])).job.planned_bytes == 0


def test_ranks_of_one_program_that_cannot_keep_in_lockstep_still_run():
    relay = [receive(-1, relative=True), send(1, after=(0,), relative=True)]
    the_plan = by_hand([[send(1)], relay, [receive(2)]], [0, 1, 1, 2])
    assert the_plan.traffic_matrix() == {"h1": {"h2": 1000}, "h2": {"h3": 1000}, "h3": {"h4": 1000}}
    assert play(the_plan).iteration_s() > 3 * 2e-6


@pytest.mark.parametrize(
    ("programs", "message"),
    [
        ([[receive(1), send(1, after=(0,))], [receive(0), send(0, after=(0,))]], "in a circle"),
        ([[receive(1)], []], '"in" on rank 0 waits for a message that no rank sends'),
        ([[], [send(0)]], '"out" on rank 1 sends a message that no rank receives'),
        ([[collective()], []], "waits for rank 1, which never joins it"),
        ([[collective()], [collective("all_gather")]], "meets rank 0's all_reduce"),
        ([[send(7)], []], "names a peer, 7, that is not in its group"),
    ],
)
def test_programs_that_do_not_match_are_refused_by_rank_and_operation(programs, message):
    with pytest.raises(InputError, match=message):
        by_hand(programs, [0, 1])
