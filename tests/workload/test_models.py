import csv
import json
import re

import pytest
from hypothesis import given

from testbed.base import locations
from testbed.base.errors import InputError
from testbed.workload import model_file
from testbed.workload.huggingface.families import FAMILIES, MULTIMODAL
from tests.damage import damaged
from tests.workload.helpers import collectives, compute_s, load, write_json

# What transformers counts for each model's own config.json.
PRESETS = {
    "llama2-7b": 6_738_415_616,
    "llama2-13b": 13_015_864_320,
    "llama2-70b": 68_976_648_192,
    "llama1b": 1_235_814_400,
    "llama3b": 3_212_749_824,
    "llama8b": 8_030_261_248,
    "llama70b": 70_553_706_496,
    "llama405b": 405_853_388_800,
    "gpt2": 124_439_808,
    "gpt2-xl": 1_557_611_200,
    "gpt3-13b": 12_853_386_240,
    "gpt3": 174_604_259_328,
    "bert-base": 109_482_240,
    "bert-large": 335_141_888,
    "roberta-base": 124_645_632,
    "roberta-large": 355_359_744,
    "falcon-7b": 6_921_720_704,
    "falcon-40b": 41_303_293_952,
    "mixtral-8x7b": 46_702_792_704,
    "deepseek-v3": 671_026_404_352,
    "qwen3-30b-a3b": 30_532_122_624,
    "qwen3-235b-a22b": 235_093_634_560,
    "qwen3-8b": 8_190_735_360,
    "mistral-7b": 7_241_732_096,
    "gpt-oss-20b": 20_914_757_184,
    "deepseek-v3.2": 671_877_929_216,
    "deepseek-v2": 235_741_434_880,
    "deepseek-v2-lite": 15_706_484_224,
    "kimi-k2": 1_026_408_209_408,
    "gpt-oss-120b": 116_829_156_672,
    "llama4-scout": 107_769_861_120,
    "llama4-maverick": 400_711_848_960,
    "gemma3-27b": 27_009_346_304,
    "glm4.5": 352_797_814_784,
    "glm4.5-air": 106_852_245_504,
    "mixtral-8x22b": 140_620_634_112,
    "qwen3-32b": 32_762_123_264,
    "qwen3-next-80b": 79_674_391_296,
    "qwen3.5-35b-a3b": 34_660_610_688,
    "olmo2-7b": 7_298_617_344,
    "smollm3-3b": 3_075_098_624,
}
BY_HAND = """\
layers: 2
hidden_size: 64
heads: 4
mlp_size: 128
vocabulary: 100
experts: {count: 4, active: 2, dense_layers: [0]}
latent: {kv_rank: 8, rope_size: 4, value_size: 16}
window: {size: 16, layers: [1]}
linear: {key_heads: 1, value_heads: 2, key_size: 8, value_size: 8, full_every: 2}
"""
CONFIG = {"model_type": "qwen3_moe", "num_hidden_layers": 2, "num_experts": 8, "mlp_only_layers": [0]}
HYBRID = {"model_type": "nemotron_h", "hybrid_override_pattern": "ME*", "n_group": 2, "topk_group": 1}
NESTED = {"model_type": "llama4", "text_config": {"num_hidden_layers": 2, "no_rope_layers": [1, 0]}}
SMALL = {"num_hidden_layers": 2, "hidden_size": 64, "num_attention_heads": 4, "vocab_size": 100}


def read(tmp_path, **values):
    return model_file.read(write_json(tmp_path / "config.json", **values))


def parameters(path):
    return model_file.read(path)[0].weights.total


def test_presets_have_the_counts_of_the_real_models():
    assert {
        name: parameters(path) for name, path in locations.presets("workloads", ".yaml").items()
    } == PRESETS


@pytest.mark.parametrize("name", [*model_file.ALIASES, "LLaMA-70B", "Mixtral_8x7B", "DeepSeek-V3"])
def test_names_find_a_preset_in_any_spelling(name):
    assert model_file.find(name).stem in PRESETS


def test_configurations_have_the_counts_recorded_from_transformers(tmp_path, request):
    recorded = json.loads((request.path.parent / "transformers_counts.json").read_text())
    outer = {config["model_type"] for config, _ in recorded}
    inner = {config["text_config"]["model_type"] for config, _ in recorded if "text_config" in config}
    assert outer | inner == {*FAMILIES, *MULTIMODAL}
    for config, count in recorded:
        assert parameters(write_json(tmp_path / "config.json", **config)) == count, config


def test_public_configurations_get_their_expected_outcome(shared_data):
    with (shared_data / "hf" / "parameters.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    for row in rows:
        try:
            model, notes = model_file.read(shared_data / "hf" / row["file"])
        except InputError as error:
            assert "refused" in row["expected"] and row["model_type"] in str(error)
            continue
        if row["expected"].startswith("exact"):
            assert model.weights.total == int(row["parameters"]), row["file"]
        else:
            assert "only the language model" in notes[0].text


def test_mixtral_uses_13_of_its_47_billion_parameters_for_a_token():
    assert round(model_file.read(model_file.find("mixtral"))[0].active_parameters / 1e9, 1) == 12.9


def test_an_unknown_family_is_refused_with_yaml_that_works(tmp_path):
    with pytest.raises(InputError, match='"rwkv" is not known') as refusal:
        load(write_json(tmp_path / "config.json", model_type="rwkv", hidden_size=4096))
    (tmp_path / "mine.yaml").write_text(str(refusal.value).split(":\n")[1])
    assert parameters(tmp_path / "mine.yaml") == PRESETS["llama8b"]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"hidden_size": -4}, 'hidden_size: "-4" is negative'),
        ({"num_hidden_layers": None}, 'num_hidden_layers: "null"'),
        ({"num_hidden_layers": 10**9}, "at most 4,096"),
        ({"num_key_value_heads": 5}, "5 key-value heads do not divide the 32 heads"),
        ({"model_type": "gpt2", "add_cross_attention": True}, "encoder-decoder"),
        ({"model_type": "bert", "position_embedding_type": "relative_key"}, "relative_key"),
        ({"model_type": "falcon", "n_layer": 60}, 'Rename it to "num_hidden_layers"'),
        ({"model_type": "mixtral", "num_experts_per_tok": 9}, "9 of 8 experts"),
        ({"zero_optimization": {}}, "--deepspeed"),
        ({"per_layer_config": {"3": {"head_dim": 64}}}, "per_layer_config"),
        ({"model_type": "gemma2", "layer_types": ["full_attention"]}, "layer_types: has 1 entries for 26"),
        ({"model_type": "qwen3_next", "layer_types": ["conv"] * 48}, 'layer_types: "conv"'),
        ({"model_type": "opt", "word_embed_proj_dim": 512}, "word_embed_proj_dim"),
        ({"model_type": "nemotron_h", "moe_latent_size": 64}, "moe_latent_size"),
        ({"model_type": "gemma3"}, 'no "text_config"'),
    ],
)
def test_a_wrong_configuration_is_refused_with_its_key(tmp_path, values, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(write_json(tmp_path / "config.json", **{"model_type": "llama", **values}))


def test_a_models_folder_with_a_windows_file_reads_as_the_clean_one(tmp_path):
    folder = tmp_path / "my model"
    folder.mkdir()
    (folder / "config.json").write_text(
        '{\r\n"model_type": "GPT2",\r\n"n_layer": "12"}', encoding="utf-8-sig"
    )
    model = load(folder, dp=2).description["model"]
    assert (model["name"], model["parameters"]) == ("my model", PRESETS["gpt2"])


def test_a_misspelt_yaml_key_is_refused_with_its_line(tmp_path):
    (tmp_path / "m.yaml").write_text(BY_HAND.replace("mlp_size", "mlp_sise"))
    with pytest.raises(InputError, match=r'm.yaml:4: unknown key "mlp_sise". Did you mean "mlp_size"'):
        load(tmp_path / "m.yaml")


@pytest.mark.parametrize(
    ("name", "text"),
    [("m.yaml", BY_HAND), *(("config.json", json.dumps(config)) for config in (CONFIG, HYBRID, NESTED))],
)
def test_a_damaged_model_is_planned_or_refused(tmp_path, name, text):
    @given(damaged(text))
    def check(content):
        (tmp_path / name).write_text(content)
        try:
            assert load(tmp_path / name, dp=2).description["model"]["parameters"] > 0
        except InputError as error:
            assert name in str(error)

    check()


@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("DeepseekV3ForCausalLM", "deepseek_v3"),
        ("GPT2LMHeadModel", "gpt2"),
        ("Gemma3ForCausalLM", "gemma3_text"),
    ],
)
def test_architectures_names_a_renamed_family(tmp_path, name, family):
    assert read(tmp_path, model_type="mine", architectures=[name]) == read(tmp_path, model_type=family)


@pytest.mark.parametrize("outer", ["qwen3_vl", "one that we have never met"])
def test_the_outer_key_ties_a_multimodal_models_embeddings(tmp_path, outer):
    inner = {"model_type": "qwen3_vl_text", **SMALL, "num_key_value_heads": 4}
    (tied, notes), (untied, _) = (
        read(tmp_path, model_type=outer, text_config=inner, tie_word_embeddings=tie) for tie in (True, False)
    )
    assert untied.weights.total - tied.weights.total == 100 * 64
    assert "only the language model" in notes[0].text


def test_an_older_multimodal_file_has_its_language_model_at_the_top(tmp_path):
    sizes = {**SMALL, "num_key_value_heads": 2, "intermediate_size": 128}
    flat, alone = (read(tmp_path, model_type=name, **sizes)[0] for name in ("qwen2_5_vl", "qwen2"))
    assert flat.weights == alone.weights


def test_deepseeks_routing_and_prediction_keys_are_read(tmp_path):
    model, _ = read(tmp_path, model_type="deepseek_v3", n_group=16, topk_group=2, num_nextn_predict_layers=1)
    assert (model.experts.groups, model.experts.active_groups) == (16, 2)
    # DeepSeek's README_WEIGHTS.md: 671B in the main model, and about 11.5B that only the module has.
    assert model.weights.total == PRESETS["deepseek-v3"]
    assert model.mtp_parameters == pytest.approx(11.5e9, rel=0.01)


def test_groups_that_do_not_suit_the_experts_are_named(tmp_path):
    model, notes = read(tmp_path, model_type="deepseek_v3", n_routed_experts=12)
    assert model.experts.groups == 1 and "n_group" in notes[0].text


@pytest.mark.parametrize(
    ("values", "layers"),
    [
        ({"model_type": "mistral"}, [0, 1, 2, 3]),
        ({"model_type": "mistral", "sliding_window": None}, []),
        ({"model_type": "gemma3_text", "sliding_window_pattern": 3}, [0, 1, 3]),
        ({"model_type": "qwen2", "sliding_window": 64, "max_window_layers": 2}, []),
        ({"model_type": "qwen2", "use_sliding_window": True, "max_window_layers": 2}, [2, 3]),
        ({"model_type": "gpt_oss", "layer_types": ["full_attention"] * 3 + ["sliding_attention"]}, [3]),
        ({"model_type": "llama", "sliding_window": 64}, []),
    ],
)
def test_the_layers_with_a_window_are_those_of_transformers(tmp_path, values, layers):
    model, _ = read(tmp_path, **values, num_hidden_layers=4)
    assert [layer for layer in range(4) if model.window_in(layer)] == layers


@pytest.mark.parametrize(
    ("attention", "growth"),
    [
        ("", 4),
        ("window: {size: 1024}", 2),
        ("window: {size: 1024, chunked: true}", 2),
        ("linear: {key_heads: 8, value_heads: 8, key_size: 128, value_size: 128}", 2),
    ],
)
def test_only_full_attention_takes_time_as_the_square_of_the_sequence(tmp_path, attention, growth):
    path = tmp_path / "m.yaml"
    path.write_text(f"layers: 2\nhidden_size: 1024\nheads: 8\nmlp_size: 64\nvocabulary: 8\n{attention}")
    short, long = (compute_s(load(path, dp=1, seq_len=tokens)) for tokens in (2**20, 2**21))
    assert long / short == pytest.approx(growth, rel=0.02)


def test_context_parallel_ranks_trade_heads_in_linear_attention_and_keys_in_the_rest():
    found = collectives(load("qwen3-next-80b", dp=1, cp=2, seq_len=2048), axis="cp")
    assert found == {
        ("all_to_all", 1024 * (12288 + 64) * 2): 2 * 36,
        ("all_to_all", 1024 * 4096 * 2): 2 * 36,
        ("all_gather", 2048 * 2 * 512 * 2): 2 * 12,
        ("reduce_scatter", 2048 * 2 * 512 * 2): 12,
    }


def test_more_tensor_parallel_ranks_than_key_value_heads_gather_the_projection():
    job = load("qwen3-30b-a3b", tp=8, dp=1, seq_len=1024)
    qkv_bytes, found = 1024 * (32 + 4 + 4) * 128 * 2, collectives(job, axis="tp")
    assert found["all_gather", qkv_bytes] == found["reduce_scatter", qkv_bytes] == 48
    assert "Each of the 4 key-value heads is on 2 ranks." in map(str, job.notes)


@pytest.mark.parametrize(
    "values",
    [
        {"schemaVersion": 1, "deviceProperties": [], "traceEvents": [{"ph": "X"}]},
        {"schema": "1.1.1-chakra.0.0.4", "pid": 7, "nodes": []},
    ],
)
def test_a_pytorch_profile_is_named_with_the_way_to_convert_it(tmp_path, values):
    with pytest.raises(InputError, match="not yet a Chakra trace.*chakra_converter"):
        load(write_json(tmp_path / "rank0.json", **values))


def test_a_linked_configuration_is_named_after_the_folder_of_its_link(tmp_path):
    for folder in ("blobs", "tiny"):
        (tmp_path / folder).mkdir()
    (tmp_path / "tiny/config.json").symlink_to(write_json(tmp_path / "blobs/0a1b", model_type="gpt2"))
    assert load(tmp_path / "tiny", dp=2).name == "tiny"
