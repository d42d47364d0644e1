import re

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from testbed.base.errors import InputError
from testbed.plan import planning
from testbed.plan.document import describe
from testbed.workload import schedule
from testbed.workload.operations import Cluster, Collective, Compute, Send
from testbed.workload.options import WorkloadOptions, parse_rank_order
from tests.workload.helpers import (
    LEAFSPINE,
    buffers,
    bytes_sent,
    collectives,
    compute_s,
    load,
    run_to_the_end,
)

GPT2, LLAMA_8B, LLAMA_70B = 124_439_808, 8_030_261_248, 70_553_706_496
BSH = 2048 * 5120 * 2  # of GPT-13B, in bytes
LLAMA_8B_BSH = 8192 * 4096 * 2


def messages(job):
    """The sizes sent from each rank to each other rank."""
    found = {}
    for group in job.groups["pp"]:
        for rank in group:
            for op in job.programs[job.program_of[rank]]:
                if isinstance(op, Send):
                    found.setdefault((rank, group[op.peer]), []).append(op.size_bytes)
    return found


def test_llama70b_on_leafspine_is_the_documented_job():
    job = load("llama70b", LEAFSPINE)
    wanted = {"tp": 8, "pp": 2, "dp": 4, "zero": 1, "seq_len": 8192, "micro_batch": 1, "global_batch": 32}
    assert wanted.items() <= job.description["layout"].items()
    assert (job.gpu.name, job.notes) == ("h100", ())
    assert bytes_sent(job)["dp"] == pytest.approx(3 * (4 + 2) * LLAMA_70B, rel=2e-4)


def test_gpt_13b_makes_the_162_all_reduces_that_aicb_lists():
    found = collectives(load("gpt3-13b", tp=8, dp=1, sequence_parallel=False))
    assert found == {("all_reduce", 20_971_520): 162, ("all_reduce", 8192): 3}


@pytest.mark.parametrize("tp_overlap", [False, True])
def test_with_sequence_parallelism_it_makes_240_all_gathers_and_160_reduce_scatters(tp_overlap):
    found = collectives(load("gpt3-13b", tp=8, dp=1, sequence_parallel=True, tp_overlap=tp_overlap))
    assert [found[kind, BSH] for kind in ("all_gather", "reduce_scatter", "all_reduce")] == [240, 160, 2]


def test_full_recomputation_repeats_the_forward_collectives_and_selective_does_not():
    counts = [
        collectives(load("gpt3-13b", tp=8, dp=1, sequence_parallel=False, recompute=kind))["all_reduce", BSH]
        for kind in ("selective", "full")
    ]
    assert counts == [4 * 40 + 2, 6 * 40 + 2]


def test_gpt2_sends_the_payload_measured_with_pytorch_ddp():
    made = planning.make(WorkloadOptions("gpt2", dp=4, zero=0, dtype="fp32"), None)
    assert describe(made)["bytes_sent"] == {"tp": 0, "pp": 0, "dp": 2_986_555_392, "cp": 0, "ep": 0}


@pytest.mark.parametrize("overlap", [True, False])
@pytest.mark.parametrize(
    ("zero", "times"),
    [
        (0, {"all_reduce": 1}),
        (1, {"reduce_scatter": 1, "all_gather": 1}),
        (2, {"reduce_scatter": 3, "all_gather": 1}),
        (3, {"reduce_scatter": 3, "all_gather": 6}),
    ],
)
def test_with_three_micro_batches_zero_repeats_only_what_it_does_not_keep(zero, times, overlap):
    job = load("gpt2", dp=4, global_batch=12, zero=zero, dtype="fp16", overlap=overlap)
    assert buffers(job) == {kind: count * 2 * GPT2 for kind, count in times.items()}


def test_bf16_gradients_travel_in_fp32_unless_told_otherwise():
    assert buffers(load("gpt2", dp=2)) == {"reduce_scatter": 4 * GPT2, "all_gather": 2 * GPT2}
    assert buffers(load("gpt2", dp=2, grad_dtype="bf16"))["reduce_scatter"] == 2 * GPT2


def test_buckets_set_how_often_gradients_are_reduced():
    def calls(bucket_size):
        program = load("gpt2", dp=2, zero=0, bucket_size=bucket_size).programs[0]
        return sum(op.calls for op in program if isinstance(op, Collective))

    assert calls(10**9) == 1
    assert calls(10**6) == pytest.approx(4 * GPT2 / 10**6, rel=0.03)


@pytest.mark.parametrize("zero", [0, 3])
def test_overlap_hides_data_parallel_traffic(zero):
    jobs = [load("llama1b", dp=16, zero=zero, overlap=overlap, micro_batch=2) for overlap in (True, False)]
    hidden, shown = (planning.estimate(job, None).breakdown_s["dp"] for job in jobs)
    assert hidden < shown / 2


def test_four_stages_send_four_messages_each_way_to_their_neighbours_only():
    job = load("llama8b", pp=4, dp=1, global_batch=4)
    pairs = [(0, 1), (1, 0), (1, 2), (2, 1), (2, 3), (3, 2)]
    assert messages(job) == dict.fromkeys(pairs, [LLAMA_8B_BSH] * 4)
    assert bytes_sent(job) == {"pp": 24 * LLAMA_8B_BSH}


@pytest.mark.parametrize(
    ("options", "parts"),
    [({}, 4), ({"sequence_parallel": False}, 1), ({"sequence_parallel": False, "scatter_gather": True}, 4)],
)
def test_sequence_parallelism_or_scatter_gather_divides_a_pipeline_message(options, parts):
    assert messages(load("llama8b", tp=4, pp=2, dp=1, global_batch=1, **options))[0, 4] == [
        LLAMA_8B_BSH // parts
    ]


def test_interleaving_crosses_a_boundary_between_every_two_chunks():
    job = load("llama8b", pp=4, chunks=2, dp=1, global_batch=8)
    assert bytes_sent(job)["pp"] == 2 * 7 * 8 * LLAMA_8B_BSH


def test_tied_embeddings_are_summed_between_the_ends_of_a_pipeline():
    job = load("gpt2", pp=3, dp=1)
    table = {("all_reduce", 50257 * 768 * 4): 1}
    assert [collectives(job, rank) for rank in range(3)] == [table, {}, table]


def test_the_first_of_three_stages_runs_1f1b_and_gpipe_in_their_published_order():
    def order(gpipe):
        return " ".join(f"{'BF'[one.forward]}{one.micro_batch}" for one in schedule.passes(0, 3, 1, 4, gpipe))

    assert order(False) == "F0 F1 F2 B0 F3 B1 B2 B3"
    assert order(True) == "F0 F1 F2 F3 B0 B1 B2 B3"


@pytest.mark.parametrize(("options", "chunks"), [({}, 1), ({"schedule": "gpipe"}, 1), ({"chunks": 2}, 2)])
def test_the_pipeline_bubble_is_that_of_the_paper(tmp_path, options, chunks):
    (tmp_path / "even.yaml").write_text(
        "{layers: 16, hidden_size: 8192, heads: 8, mlp_size: 65536, vocabulary: 8}"
    )
    job = load(tmp_path / "even.yaml", pp=4, dp=1, global_batch=8, seq_len=32768, **options)
    bubble = planning.estimate(job, None).iteration_s / compute_s(job) - 1
    assert bubble == pytest.approx(3 / (8 * chunks), abs=0.01)


def test_context_parallelism_passes_keys_and_values_round_and_widens_the_gradient_group():
    job = load("llama8b", cp=4, dp=2, zero=0)
    keys_and_values = 2 * 8192 * 8 * 128 * 2
    assert collectives(job, axis="cp") == {
        ("all_gather", keys_and_values): 64,
        ("reduce_scatter", keys_and_values): 32,
    }
    assert bytes_sent(job)["dp"] == 2 * 7 * 4 * LLAMA_8B


def test_experts_add_no_ranks_and_reduce_their_gradients_among_their_own_copies():
    job = load("mixtral", dp=16, ep=8, seq_len=4096, zero=0)
    experts = 32 * 8 * 3 * 4096 * 14336
    assert job.ranks == 16
    assert (job.groups["ep"][0], job.groups["expert-dp"][0]) == (tuple(range(8)), (0, 8))
    assert collectives(job, axis="ep") == {("all_to_all", 4096 * 2 * 4096 * 2): 4 * 32}
    assert bytes_sent(job)["dp"] == 2 * 4 * (15 * (46_702_792_704 - experts) + experts)


def test_skew_is_seeded_and_moves_bytes_between_pairs_without_adding_any():
    def shares(job):
        return [op.shares for op in job.programs[0] if isinstance(op, Collective) and op.shares]

    even, one, again, other = (
        load("mixtral", dp=8, ep=8, expert_skew=skew, seed=seed)
        for skew, seed in ((0, 1), (1, 1), (1, 1), (1, 2))
    )
    assert not shares(even) and shares(one) == shares(again) != shares(other)
    assert max(shares(one)[0]) == pytest.approx(1 / sum(1 / n for n in range(1, 9)))
    assert bytes_sent(one) == bytes_sent(even) and compute_s(one) > compute_s(even)
    steepest = shares(load("mixtral", dp=8, ep=8, expert_skew=10))[0]
    assert (max(steepest), sum(steepest)) == pytest.approx((0.5, 1))


def test_groups_follow_megatrons_rank_order_or_another():
    groups = load("llama8b", tp=2, pp=4, dp=2).groups
    assert [groups[axis][:2] for axis in ("tp", "dp")] == [((0, 1), (2, 3)), ((0, 2), (1, 3))]
    assert groups["pp"][:2] == ((0, 4, 8, 12), (1, 5, 9, 13))
    llama_3 = load("llama8b", tp=2, pp=4, dp=2, rank_order=parse_rank_order("TP-CP-PP-DP"))
    assert (llama_3.groups["pp"][0], llama_3.groups["dp"][0]) == ((0, 2, 4, 6), (0, 8))
    assert llama_3.program_of == (0, 0, 1, 1, 2, 2, 3, 3) * 2


def test_without_compute_the_traffic_is_the_same():
    on, off = (load("llama8b", tp=2, pp=2, dp=2, compute=compute) for compute in (True, False))
    assert compute_s(off) == 0 < compute_s(on)
    traffic = [[op for op in job.programs[0] if not isinstance(op, Compute)] for job in (on, off)]
    assert traffic[0] == traffic[1]


def test_an_uneven_split_of_layers_is_stated():
    job = load("llama70b", tp=8, pp=3, dp=1)
    assert job.description["layout"]["stage_layers"] == [27, 27, 26]
    assert any("27, 27, 26" in note for note in map(str, job.notes))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tp": 3}, "tp=3 does not divide the 64 attention heads of llama3-70b. Use 1, 2, 4 or 8."),
        ({"model": "glm4.5", "tp": 12}, "tp=12 does not divide the 8 key-value heads"),
        ({"gpu": "a100", "dtype": "fp8"}, "the a100 has no fp8"),
        (
            {"dp": 4, "global_batch": 10},
            "batch of 10 does not divide among dp=4 ranks in micro-batches of 1. Use 8 or 12.",
        ),
        ({"tp": 8, "pp": 2, "global_batch": 10}, "batch of 10 does not divide among dp=4"),
        ({"tp": 8, "dp": 16}, "128 ranks, and the fabric has 64 GPUs"),
        ({"tp": 8, "pp": 16}, "128 ranks, and the fabric has 64 GPUs"),
        ({"pp": 81, "dp": 1}, "81 parts of the 80 layers"),
        ({"pp": 4, "chunks": 2, "dp": 1, "global_batch": 6}, "multiple of pp=4 micro-batches"),
        ({"chunks": 2, "dp": 1}, "pp is 1"),
        ({"cp": 3, "dp": 1}, "cp=3 does not divide the sequence of 8192"),
        ({"tp": 8, "seq_len": 100, "sequence_parallel": True}, "100 tokens among tp=8"),
        ({"ep": 2}, "llama3-70b has none"),
        ({"model": "mixtral", "ep": 3}, "Use 1, 2, 4 or 8"),
        ({"model": "mixtral", "ep": 8, "dp": 4}, "the 4 ranks of a stage"),
        ({"global_batch": 2**30}, "the limit is 250,000"),
    ],
)
def test_what_does_not_divide_is_refused_with_the_numbers(options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(**{"model": "llama70b", **options}, cluster=LEAFSPINE)


def test_a_job_that_does_not_fit_in_memory_is_planned_with_a_warning():
    job = load("llama70b", dp=8, zero=0)
    held = job.description["memory"]
    assert held["weights_bytes"] + held["gradients_bytes"] + held["optimizer_bytes"] == 18 * LLAMA_70B
    assert not held["fits"] and str(job.notes[0]).startswith("warning: the job would not fit")


def test_activation_memory_is_that_of_korthikanti_et_al():
    s, h, heads, layers, t = 2048, 12288, 96, 96, 8

    def saved(**options):
        job = load("gpt3", tp=t, pp=8, dp=1, gpu="a100", global_batch=8, **options)
        return job.description["memory"]["activations_bytes"] / (s * h * layers)

    assert saved(sequence_parallel=False) == pytest.approx(10 + 24 / t + 5 * heads * s / (h * t))
    assert saved(recompute="selective") == pytest.approx(34 / t)


@pytest.mark.parametrize("gpus", [1, 3, 4, 6, 16, 1024])
def test_the_chosen_layout_uses_every_gpu_of_any_fabric(gpus):
    assert load("llama70b", Cluster(gpus, gpus, 1), fold=True).ranks == gpus


def test_checkpoints_have_the_size_that_mlperf_storage_gives():
    assert round(sum(load("llama8b").checkpoint_bytes) / 2**30, 1) == 104.7
    assert round(sum(load("llama405b", tp=8, pp=2, dp=1, fold=True).checkpoint_bytes) / 2**30, 1) == 5291.7


@pytest.fixture(scope="module")
def small_models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    sizes = "layers: 7\nhidden_size: 64\nheads: 4\nmlp_size: 128\nvocabulary: 101\ncontext: 48\n"
    (folder / "dense.yaml").write_text(sizes + "tied_embeddings: true\nmlp_bias: true\n")
    (folder / "sparse.yaml").write_text(
        sizes + "experts: {count: 4, active: 2, shared: 1, dense_layers: [0, 3]}"
    )
    return folder


@st.composite
def jobs(draw):
    def pick(*values):
        return draw(st.sampled_from(values))

    model, pp, dp = pick("dense.yaml", "sparse.yaml"), pick(1, 2, 3, 4), pick(1, 2, 4)
    chunks = pick(1, 2, 3) if pp > 1 else 1
    experts = {"ep": pick(1, 2, 4), "expert_tp": pick(None, 1), "expert_skew": pick(0, 1)}
    experts |= {"ep_overlap": pick(True, False), "dispatch": pick("deepep", "alltoall")}
    return model, {
        **{
            "tp": pick(1, 2),
            "cp": pick(1, 2),
            "pp": pp,
            "dp": dp,
            "chunks": chunks,
            "zero": pick(0, 1, 2, 3),
        },
        **(experts if model == "sparse.yaml" else {}),
        **{
            flag: pick(True, False)
            for flag in ("sequence_parallel", "overlap", "scatter_gather", "tp_overlap")
        },
        "global_batch": dp * (pp * pick(1, 2) if chunks > 1 else pick(1, 2, 5)),
        "schedule": pick("1f1b", "gpipe"),
        "recompute": pick("none", "full", "moe,mlp,layernorm"),
        "mtp_layers": pick(0, 1),
        "bucket_size": pick(None, 100_000),
        "rank_order": parse_rank_order("-".join(draw(st.permutations(["tp", "cp", "ep", "dp", "pp"])))),
    }


@settings(max_examples=60)
@given(jobs())
def test_any_valid_layout_finishes_folds_without_loss_and_saves_one_copy(small_models, case):
    model, options = case
    try:
        job, folded = (load(small_models / model, fold=fold, **options) for fold in (False, True))
    except InputError:
        assume(False)
    assert run_to_the_end(job) and run_to_the_end(folded)
    assert bytes_sent(folded) == bytes_sent(job)
    assert compute_s(folded) == pytest.approx(compute_s(job))
    counts = job.description["model"]
    assert sum(job.checkpoint_bytes) == 14 * (counts["parameters"] + counts["mtp_parameters"])
    assert planning.estimate(folded, None).iteration_s >= compute_s(job) * (1 - 1e-9)


@pytest.mark.parametrize(
    ("hidden", "layers", "heads", "tp", "pp", "gpus", "batch", "micro_batch", "chunks", "tflops"),
    [(2304, 24, 24, 1, 1, 32, 512, 16, 1, 137), (8192, 48, 64, 8, 2, 512, 1536, 4, 1, 138)],
)
def test_predictions_are_near_table_1_of_narayanan_et_al(
    tmp_path, hidden, layers, heads, tp, pp, gpus, batch, micro_batch, chunks, tflops
):
    sizes = f'"n_embd": {hidden}, "n_layer": {layers}, "n_head": {heads}, "n_positions": 2048'
    (tmp_path / "gpt.json").write_text(f'{{"model_type": "gpt2", "vocab_size": 51200, {sizes}}}')
    job = load(
        tmp_path / "gpt.json",
        **{"tp": tp, "pp": pp, "dp": gpus // tp // pp, "chunks": chunks, "zero": 0, "fold": True},
        **{"gpu": "a100", "dtype": "fp16", "recompute": "full", "sequence_parallel": False},
        **{"global_batch": batch, "micro_batch": micro_batch},
    )
    flops = (
        96 * batch * 2048 * layers * hidden**2 * (1 + 2048 / (6 * hidden) + 51200 / (16 * layers * hidden))
    )
    assert planning.estimate(job, None).iteration_s == pytest.approx(flops / (gpus * tflops * 1e12), rel=0.08)
