import pytest

from testbed.base.errors import InputError
from testbed.plan import planning
from testbed.workload.options import parse_grad_dtype, parse_recompute
from tests.workload.helpers import buffers, bytes_sent, collectives, compute_s, load

QWEN = {"seq_len": 4096, "expert_tp": 1, "fold": True}


def activations(job):
    return job.description["memory"]["activations_bytes"]


def test_three_layouts_of_qwen3_235b_are_in_their_published_order():
    """Megatron-MoE-ModelZoo's steps for 2,048 samples. An eighth of them keeps the test short."""
    runs = {
        19.7: {"tp": 2, "pp": 8, "chunks": 4, "dp": 16, "ep": 32, "ep_overlap": False},
        24.2: {"tp": 2, "pp": 32, "chunks": 3, "dp": 4, "ep": 8, "dispatch": "alltoall"},
        29.0: {"tp": 4, "pp": 8, "chunks": 4, "dp": 8, "ep": 8},
    }
    jobs = [load("qwen3-235b-a22b", global_batch=256, **QWEN, **layout) for layout in runs.values()]
    found = [planning.estimate(job, None) for job in jobs]
    steps_s = [8 * one.iteration_s - 7 * (one.breakdown_s["bubble"] + one.breakdown_s["dp"]) for one in found]
    assert steps_s == sorted(steps_s) and steps_s == pytest.approx(list(runs), rel=0.2)
    assert all(job.description["memory"]["fits"] for job in jobs)


def test_deepseek_v3_fits_as_it_was_trained_by_recomputing_what_is_cheap():
    job = load("deepseek-v3", gpu="h800", dtype="fp8", pp=16, dp=128, ep=64, global_batch=2048, fold=True)
    assert job.description["memory"]["fits"]
    assert "To save memory, the job uses --recompute layernorm,moe_act,mla_up_proj." in map(str, job.notes)


@pytest.mark.parametrize("fold", [False, True])
def test_overlap_hides_all_to_alls_and_sends_the_same(fold):
    layout = {"dp": 32, "ep": 32, "global_batch": 256, "seq_len": 4096, "fold": fold}
    hidden, shown = (load("deepseek-v2-lite", ep_overlap=overlap, **layout) for overlap in (None, False))
    assert bytes_sent(hidden) == bytes_sent(shown) and compute_s(hidden) > compute_s(shown)
    hidden_s, shown_s = (planning.estimate(job, None).breakdown_s["ep"] for job in (hidden, shown))
    assert hidden_s < shown_s / 4


def test_many_small_experts_take_longer_than_a_few_with_the_same_flops(tmp_path):
    def seconds(count, active, size):
        experts = f"{{count: {count}, active: {active}, mlp_size: {size}}}"
        (tmp_path / "m.yaml").write_text(
            f"{{layers: 4, hidden_size: 2048, heads: 16, mlp_size: 8, vocabulary: 8, experts: {experts}}}"
        )
        return compute_s(load(tmp_path / "m.yaml", dp=8, ep=8))

    assert seconds(128, 16, 512) > 1.5 * seconds(8, 1, 8192)


def test_fp8_is_faster_by_less_than_half_and_leaves_dense_traffic_in_bf16():
    fp8, bf16 = (load("llama70b", tp=8, pp=2, dp=2, dtype=dtype, fold=True) for dtype in ("fp8", "bf16"))
    assert bytes_sent(fp8) == bytes_sent(bf16)
    assert 0.5 < compute_s(fp8) / compute_s(bf16) < 0.8 and activations(fp8) < activations(bf16)


def test_multi_token_prediction_adds_a_layer_a_loss_and_a_copy_of_the_embeddings():
    one, none = (load("deepseek-v3", tp=2, pp=2, dp=4, ep=8, global_batch=4, mtp_layers=n) for n in (None, 0))

    def count(job, axis, size_bytes=None):
        found = collectives(job, 0, axis) + collectives(job, 8, axis)
        return sum(n for (_, size), n in found.items() if size_bytes in (None, size))

    assert (count(one, "ep"), count(none, "ep")) == (4 * 59, 4 * 58)
    assert (count(one, "tp", 4 * 4096), count(none, "tp", 4 * 4096)) == (6, 3)
    assert buffers(one, axis="pp") == {"all_reduce": 129280 // 2 * 7168 * 4} and not buffers(none, axis="pp")


def test_recomputing_some_layers_repeats_only_their_collectives():
    job = load("gpt3-13b", tp=8, dp=1, sequence_parallel=False, recompute_layers=10)
    assert collectives(job)["all_reduce", 2048 * 5120 * 2] == 4 * 40 + 2 + 2 * 10


@pytest.mark.parametrize("module", ["layernorm", "moe_act", "mla_up_proj", "mlp", "shared_experts", "moe"])
def test_recomputing_a_module_trades_time_for_memory_and_only_the_mixture_sends_again(module):
    some, none, full = (
        load("deepseek-v2", pp=4, dp=8, ep=8, recompute=kind, global_batch=32, fold=True)
        for kind in (module, "none", "full")
    )
    assert compute_s(none) < compute_s(some) < compute_s(full)
    assert activations(full) < activations(some) <= activations(none)
    assert bytes_sent(some)["ep"] == bytes_sent(none)["ep"] * (1.5 if module == "moe" else 1)


@pytest.mark.parametrize(
    ("parse", "text", "message"),
    [
        (parse_recompute, "full,moe", '"full"'),
        (parse_recompute, "moe_akt", "moe_act"),
        (parse_grad_dtype, "fp8", "not reduced in fp8"),
    ],
)
def test_a_wrong_flag_is_refused_with_its_value(parse, text, message):
    with pytest.raises(InputError, match=message):
        parse(text)
