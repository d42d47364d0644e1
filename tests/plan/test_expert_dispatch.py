import numpy as np
import pytest

from testbed.plan.collectives import expert_dispatch
from testbed.workload.operations import Routing
from tests.plan.playing import planned, play

TOKENS, TOKEN_BYTES = 1024, 2 * 64


def routed(routing, tokens):
    """Each token's experts by random scores, in the groups whose best two score most, as in DeepSeek-V3."""
    scores = np.random.default_rng(1).random((tokens, routing.groups, routing.experts // routing.groups))
    losers = np.argsort(np.sort(scores)[:, :, -2:].sum(2))[:, : routing.groups - routing.active_groups]
    np.put_along_axis(scores, losers[:, :, None], -1, 1)
    return np.argsort(scores.reshape(tokens, -1))[:, -routing.active :]


@pytest.mark.parametrize(
    "routing", [Routing(128, 8), Routing(16, 1), Routing(256, 8, 8, 4), Routing(64, 6, 8, 3)]
)
@pytest.mark.parametrize("places", [2, 4, 8, 16])
def test_a_token_reaches_as_many_places_as_routed_tokens_do(routing, places):
    counted = np.mean([len(set(row)) for row in (routed(routing, 4000) * places // routing.experts).tolist()])
    # Choosing groups by their scores spreads a token a little more evenly than choosing them at random.
    assert places * expert_dispatch.reached(routing, 1 / places) == pytest.approx(
        counted, rel=0.12 if routing.groups > 1 else 0.02
    )


def plan_of(tmp_path, experts, topo="leafspine", **settings):
    path = tmp_path / "m.yaml"
    path.write_text(
        f"{{layers: 1, hidden_size: 64, heads: 1, mlp_size: 8, vocabulary: 8, experts: {experts}}}"
    )
    return planned(topo=topo, model=str(path), dp=32, ep=32, seq_len=TOKENS, **settings)


def across(the_plan):
    """The experts' bytes between servers, in each all-to-all."""
    exchanges = (node.exchange for node in the_plan.problem.training.nodes if node.exchange)
    return [sum(int(s.sizes_bytes.sum()) for s in e.pattern.stages) for e in exchanges if e.category == "ep"]


def test_a_token_for_every_expert_crosses_once_to_each_server_and_not_once_to_each_expert(tmp_path):
    once, plain = (
        plan_of(tmp_path, "{count: 32, active: 32}", dispatch=kind) for kind in ("deepep", "alltoall")
    )
    assert across(once) == [32 * 3 * TOKENS * TOKEN_BYTES] * 4
    assert across(plain) == [32 * 24 * TOKENS * TOKEN_BYTES] * 4
    assert play(once).iteration_s() == pytest.approx(once.predicted.iteration_s, rel=0.05)


def test_a_token_kept_to_one_server_leaves_its_own_three_times_in_four(tmp_path):
    found = across(plan_of(tmp_path, "{count: 64, active: 8, groups: 4, active_groups: 1}"))
    assert found == [32 * 3 / 4 * TOKENS * TOKEN_BYTES] * 4


def test_in_fp8_tokens_go_out_in_a_byte_with_their_scales_and_come_back_in_two(tmp_path):
    out, back = 32 * 3 * TOKENS * 64 * (1 + 4 / 128), 32 * 3 * TOKENS * TOKEN_BYTES
    assert across(plan_of(tmp_path, "{count: 32, active: 32}", dtype="fp8")) == [out, back, out, back]


def test_with_one_expert_a_token_even_skewed_bytes_are_those_of_a_plain_all_to_all(tmp_path):
    once, plain = (
        across(plan_of(tmp_path, "{count: 32, active: 1}", dispatch=kind, expert_skew=1))
        for kind in ("deepep", "alltoall")
    )
    assert once == pytest.approx(plain, rel=1e-3)


def test_tokens_keep_to_their_rails(tmp_path):
    loads = plan_of(tmp_path, "{count: 64, active: 8}", topo="rail").link_loads()
    assert {node[:4] for (node, _), load in loads.items() if load and not node.startswith("h")} == {"leaf"}
