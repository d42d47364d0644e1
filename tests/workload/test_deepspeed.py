import json

import pytest
from hypothesis import given

from testbed.base.errors import InputError
from tests.damage import damaged
from tests.workload.helpers import LEAFSPINE, buffers, bytes_sent, collectives, load, write_json

GPT2 = 124_439_808
CONFIG = {
    "train_batch_size": 48,
    "train_micro_batch_size_per_gpu": 2,
    "gradient_accumulation_steps": 3,
    "fp16": {"enabled": True},
    "zero_optimization": {"stage": 2, "reduce_bucket_size": 5e7, "offload_optimizer": {"device": "cpu"}},
}


def layout(tmp_path, config, **flags):
    path = write_json(tmp_path / "ds.json", **config)
    return load("gpt2", LEAFSPINE, deepspeed=str(path), **flags).description["layout"]


def job(tmp_path, config, model="gpt2", **flags):
    path = write_json(tmp_path / "ds.json", **{"train_micro_batch_size_per_gpu": 1, **config})
    return load(model, deepspeed=str(path), **flags)


def zero(stage, **keys):
    return {"bf16": {"enabled": True}, "zero_optimization": {"stage": stage, **keys}}


def test_the_file_sets_the_batch_the_ranks_the_types_and_zero(tmp_path):
    wanted = {"dp": 8, "micro_batch": 2, "micro_batches": 3, "zero": 2, "dtype": "fp16", "overlap": False}
    assert (wanted | {"bucket_bytes": 10**8}).items() <= layout(tmp_path, CONFIG).items()


def test_flags_override_the_file(tmp_path):
    found = layout(tmp_path, CONFIG, zero=0, dp=2, global_batch=4, dtype="fp32")
    assert {"zero": 0, "dp": 2, "micro_batches": 1, "grad_dtype": "fp32"}.items() <= found.items()


def test_what_the_file_leaves_out_has_deepspeeds_default(tmp_path):
    found = layout(tmp_path, {"train_batch_size": 256, "gradient_accumulation_steps": 2})
    assert {"dp": 64, "micro_batch": 2, "zero": 0, "dtype": "fp32"}.items() <= found.items()


def test_deepspeed_reduces_bf16_gradients_in_bf16(tmp_path):
    path = write_json(tmp_path / "ds.json", bf16={"enabled": "auto"}, zero_optimization={"stage": 3})
    assert buffers(load("gpt2", dp=4, deepspeed=str(path))) == {
        "all_gather": 2 * GPT2,  # so small a model stays gathered from its forward pass to its backward pass
        "reduce_scatter": 2 * GPT2,
    }


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"train_batch_size": 50}, "50 is not a multiple"),
        ({"bf16": {"enabled": True}}, "both enabled"),
        ({"zero_optimization": {"stage": 4}}, "zero_optimization.stage"),
        ({"zero_optimization": {"stage": 2, "zenflow": {"topk_ratio": 0.1}}}, "zenflow"),
        ({"zero_optimization": {"stage": 3, "zero_hpz_partition_size": 3}}, "3 does not divide the 8"),
        ({"sequence_parallel_size": 8}, "8 does not divide a rank's 12 attention heads"),
        ({"optimizer": {"type": "OneBitAdam"}}, "optimizer.type"),
        ({"progressive_layer_drop": {"enabled": True}}, "progressive_layer_drop"),
    ],
)
def test_a_wrong_file_is_refused_with_its_key(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        layout(tmp_path, CONFIG | change)


def test_public_configurations_are_read(shared_data):
    jobs = {
        path.stem: load("llama8b", dp=8, deepspeed=str(path))
        for path in (shared_data / "deepspeed").iterdir()
    }
    found = {
        name: [job.description["layout"][key] for key in ("zero", "micro_batch")]
        for name, job in jobs.items()
    }
    assert found == {"bf16_baseline": [3, 4], "ds_z2_config": [2, 1], "ds_z3_offload_config": [3, 1]}
    assert jobs["ds_z3_offload_config"].description["memory"]["optimizer_bytes"] == 0


@given(text=damaged(json.dumps(CONFIG)))
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "damaged-ds.json"
    path.write_text(text)
    try:
        assert load("gpt2", deepspeed=str(path)).ranks > 0
    except InputError as error:
        assert "damaged-ds.json" in str(error) or "batch" in str(error)


def test_the_bytes_are_those_recorded_from_deepspeed(tmp_path, request):
    """benchmarks/deepspeed_bytes.py measured them on the wire, with TCP/IP's headers."""
    for case, row in json.loads((request.path.parent / "deepspeed_bytes.json").read_text()).items():
        model = write_json(tmp_path / "config.json", **row["model"])
        planned = bytes_sent(job(tmp_path, row["deepspeed"], model, **row["sizes"]))
        assert sum(planned.values()) == pytest.approx(row["sent_bytes"], rel=0.01), case


def test_a_batch_alone_is_one_step(tmp_path):
    found = layout(tmp_path, {"train_batch_size": 128}, dp=16)
    assert (found["micro_batch"], found["micro_batches"]) == (8, 1)


def test_a_small_batch_takes_as_many_gpus_as_divide_it(tmp_path):
    assert layout(tmp_path, {"train_batch_size": 24, "train_micro_batch_size_per_gpu": 3})["dp"] == 8


def test_stage_2_all_reduces_and_so_moves_three_times_the_parameters(tmp_path):
    assert bytes_sent(job(tmp_path, zero(2), dp=16)) == {"dp": 15 * 3 * 2 * GPT2}


def test_old_spellings_are_read(tmp_path):
    assert layout(tmp_path, {"zero_optimization": True})["zero"] == 1
    assert job(tmp_path, zero(2, cpu_offload=True), dp=2).description["memory"]["optimizer_bytes"] == 0
    assert layout(tmp_path, {"train_batch_size": 64, "amp": {"enabled": True}})["dtype"] == "fp16"


def test_sequence_parallelism_trades_heads_and_reduces_in_fp32(tmp_path):
    found = job(tmp_path, zero(0) | {"sequence_parallel_size": 4, "data_parallel_size": 2})
    share_bytes = 1024 // 4 * 768 * 2
    assert collectives(found, axis="cp") == {
        ("all_to_all", 3 * share_bytes): 24,
        ("all_to_all", share_bytes): 24,
    }
    assert (found.ranks, buffers(found)) == (8, {"all_reduce": 4 * GPT2})


@pytest.mark.parametrize(("enabled", "calls"), [(True, 4 * 32), (False, 0)])
def test_experts_spread_only_if_the_file_says_so(tmp_path, enabled, calls):
    config = zero(1) | {"expert_parallel": {"enabled": enabled, "autoep_size": 4, "top_k": 1}}
    found = job(tmp_path, config, "mixtral", dp=8, seq_len=512)
    assert collectives(found, axis="ep")["all_to_all", 512 * 4096 * 2] == calls


def test_the_pipeline_section_sets_stages_and_recomputation(tmp_path):
    found = layout(tmp_path, zero(1) | {"pipeline": {"stages": 4, "activation_checkpoint_interval": 1}})
    assert (found["pp"], found["recompute"]) == (4, "full")


def test_zero_plus_plus_sends_between_servers_a_quarter_of_stage_3s_three_model_sizes(tmp_path):
    """arXiv 2306.10209, table 1: a half for the forward pass, none backward, and a quarter for gradients."""
    keys = {"zero_hpz_partition_size": 8, "zero_quantized_weights": True, "zero_quantized_gradients": True}
    keys |= {"max_reuse_distance": 0, "max_live_parameters": 0}
    found = job(tmp_path, zero(3, **keys), "llama8b", dp=32)
    across = [op for op in found.programs[0] if getattr(op, "group", "near-8") != "near-8"]
    sent = sum(op.size_bytes * (8 if op.group == "far-8" else 1) for op in across)
    assert sent == pytest.approx(0.75 * 2 * 8_030_261_248, rel=1e-3)


def test_mics_gathers_among_neighbours_and_sums_across_them_once(tmp_path):
    found = job(tmp_path, zero(3, mics_shard_size=4) | {"gradient_accumulation_steps": 2}, dp=8)
    assert buffers(found)["all_reduce"] == 2 * GPT2 // 4
    assert found.groups["near-4"] == ((0, 1, 2, 3), (4, 5, 6, 7))
    assert found.description["memory"]["optimizer_bytes"] == 12 * GPT2 // 4


@pytest.mark.parametrize(
    ("change", "each_bytes"),
    [
        ({"optimizer": {"type": "Lion"}}, 8),
        (
            {"bf16": {"enabled": True, "bf16_master_weights_and_grads": True, "bf16_optimizer_states": True}},
            6,
        ),
        (zero(3, offload_optimizer={"device": "cpu", "ratio": 0.75}), 3),
    ],
)
def test_the_optimisers_memory_follows_its_keys(tmp_path, change, each_bytes):
    assert (
        job(tmp_path, zero(1) | change, dp=2).description["memory"]["optimizer_bytes"]
        == each_bytes * GPT2 // 2
    )


def test_muon_at_stage_3_gathers_the_layers_matrices_four_more_times(tmp_path):
    config = zero(3, reduce_scatter=False)
    adam, muon = (job(tmp_path, config | {"optimizer": {"type": name}}, dp=2) for name in ("Adam", "Muon"))
    assert bytes_sent(muon)["dp"] - bytes_sent(adam)["dp"] == 4 * 2 * 12 * 12 * 768**2


def test_autocast_of_other_modules_than_the_usual_is_refused(tmp_path):
    def cast(*modules):
        return {"torch_autocast": {"enabled": True, "lower_precision_safe_modules": modules}}

    assert job(tmp_path, cast("torch.nn.Linear", "torch.nn.Conv2d"), dp=2).ranks == 2
    with pytest.raises(InputError, match="lower_precision_safe_modules: this changes the traffic"):
        job(tmp_path, cast("torch.nn.Embedding"), dp=2)
