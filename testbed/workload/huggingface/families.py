"""The model families of transformers, as data: which keys each reads, and what it takes without them.

A field named as one of `Model`'s sets that one; the others are read in this package's `__init__`. `only`
holds keys whose other values would make a model that we cannot describe. After adding a family, run
benchmarks/transformers_counts.py.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from testbed.base import units
from testbed.base.errors import InputError
from testbed.workload.huggingface import rules
from testbed.workload.huggingface.config import Config, Family, Key
from testbed.workload.huggingface.rules import after, but_each, every_layer, first, sliding, typed
from testbed.workload.model import parse_count, parse_heads, parse_width

_SIZES = {
    "layers": "num_hidden_layers",
    "hidden_size": "hidden_size",
    "heads": "num_attention_heads",
    "kv_heads": "num_key_value_heads",
    "head_size": "head_dim",
    "mlp_size": "intermediate_size",
    "vocabulary": "vocab_size",
    "context": "max_position_embeddings",
}
_GPT_SIZES = _SIZES | {
    "layers": "num_hidden_layers n_layer",
    "hidden_size": "hidden_size n_embd",
    "heads": "num_attention_heads n_head",
    "mlp_size": "n_inner",
    "context": "max_position_embeddings n_positions",
}


def sizes(*defaults: int | None, keys: dict[str, str] = _SIZES) -> dict[str, Any]:
    """Defaults in the order of `_SIZES`. None is the usual value: as many as heads, h / heads, or 4h."""
    fields = {field: Key(key, value) for (field, key), value in zip(keys.items(), defaults, strict=True)}
    return fields | {"tied_embeddings": Key("tie_word_embeddings", False)}


def bias(key: str, default: bool, *parts: str) -> dict[str, Any]:
    """One key that gives several projections a bias."""
    return {f"{part}_bias": Key(key, default) for part in parts}


def window(size: Any, layers: rules.Rule = every_layer) -> dict[str, Any]:
    """A sliding window: its default size, or a function that finds it."""
    return {"window": size if callable(size) else Key("sliding_window", size), "window_layers": layers}


def experts(keys: str, count: int | None, active: int | None, size: int | None = None) -> dict[str, Any]:
    """A mixture. Without a size, its experts are as wide as the MLP."""
    fields = {"experts": Key(keys, count), "active": Key("num_experts_per_tok", active)}
    return fields | ({"expert_size": Key("moe_intermediate_size", size)} if size else {})


def deepseek(
    count: int | None, active: int | None, size: int, shared: int | None, dense: int
) -> dict[str, Any]:
    """DeepSeek's mixture, which many others took over."""
    return experts("num_local_experts n_routed_experts", count, active, size) | {
        "shared_experts": Key("n_shared_experts", shared),
        "dense_layers": first(Key("first_k_dense_replace", dense)),
        **groups(1, 1),
        **MTP,
    }


def groups(count: int, active: int) -> dict[str, Any]:
    """Routing that keeps a token to some groups of experts."""
    return {"groups": Key("n_group", count), "active_groups": Key("topk_group", active)}


def latent(*defaults: int) -> dict[str, Any]:
    """Latent attention. Its heads' sizes follow from these."""
    keys = {
        "query_rank": "q_lora_rank",
        "kv_rank": "kv_lora_rank",
        "plain_size": "qk_nope_head_dim",
        "rope_size": "qk_rope_head_dim",
        "value_size": "v_head_dim",
    }
    fields = {field: Key(key, value) for (field, key), value in zip(keys.items(), defaults, strict=True)}
    return fields | PLAIN_HEADS | BIAS | {"only": {"use_mla": True}}


def indexer(heads: int) -> dict[str, Any]:
    """Sparse attention, with the mixture's keys as the families that have it spell them."""
    return {
        "index_heads": Key("index_n_heads", heads),
        "index_size": Key("index_head_dim", 128),
        "index_top": Key("index_topk", 2048),
        "experts": Key("num_local_experts num_experts n_routed_experts", 256),
        "dense_layers": _listed_dense(first(Key("first_k_dense_replace", 3))),
    }


def _listed_dense(otherwise: rules.Rule) -> rules.Rule:
    return typed("dense", otherwise, "mlp_layer_types", "sparse")


def _if_used(size: int | None) -> Any:
    window = Key("sliding_window", size)
    return lambda config: config.read(window, parse_count, 0) if config.on("use_sliding_window") else 0


def _falcon_kv_heads(config: Config) -> int | None:
    if config.on("new_decoder_architecture"):
        return config.read(Key("num_kv_heads"), parse_heads, 0) or None
    return 1 if config.on("multi_query", True) else None


def _falcon_norms(config: Config) -> int:
    usual = 2 if config.on("new_decoder_architecture") else 1
    norms = config.read(Key("num_ln_in_parallel_attn"), units.integer(1, 2), usual)
    return norms if config.on("parallel_attn", True) else 2


def _opt_positions(config: Config) -> int:
    hidden = config.get("hidden_size", parse_width)
    if config.read(Key("word_embed_proj_dim"), parse_width, hidden) != hidden:
        raise InputError(
            "word_embed_proj_dim: embeddings of another size than hidden_size are not supported."
        )
    return config.get("context", parse_width) + 2


def _granite_mamba_head(config: Config) -> int:
    inner = config.read(Key("mamba_expand", 2), parse_width) * config.get("hidden_size", parse_width)
    return inner // config.get("value_heads", parse_heads)


def _even_head(config: Config) -> int:
    """transformers sizes some families' norms on queries and keys so, whatever their heads' size."""
    size = config.get("hidden_size", parse_width) // config.get("heads", parse_heads)
    if config.read(HEAD, parse_width, size) != size:
        raise InputError(f"head_dim: transformers can run this model only with heads of {size}.")
    return size


def _context(config: Config) -> int:
    return config.get("context", parse_width)


def _v2_groups(config: Config) -> Any:
    return None if config.values.get("topk_method", "greedy") == "greedy" else config.values.get("n_group")


HEAD = Key("head_dim")
TIED = {"tied_embeddings": Key("tie_word_embeddings", True)}
BIAS = bias("attention_bias", False, "qkv", "output")
LLAMA = BIAS | bias("mlp_bias", False, "mlp")
PLAIN_HEADS = {"kv_heads": None, "head_size": None}
QK_NORM = {"qk_norm": True}
WIDE_QK_NORM = QK_NORM | {"qk_norm_per_head": True}
# transformers builds no such layers, so a file that does not name them has none.
MTP = {"mtp_layers": Key("num_mtp_layers num_nextn_predict_layers mtp_num_hidden_layers", 0)}
LAYER_NORM = {"norm_bias": True}
CLASSIC = LAYER_NORM | {"gated_mlp": False, "qkv_bias": True, "output_bias": True, "mlp_bias": True}
GPT = CLASSIC | PLAIN_HEADS | TIED | {"whole_heads": True}
BERT = GPT | {
    "encoder": True,
    "tied_embeddings": True,  # the bare encoder has no output projection to untie
    "positions": _context,
    "token_types": Key("type_vocab_size", 2),
    "only": {"is_decoder": False, "position_embedding_type": "absolute"},
}
GEMMA = BIAS | TIED | {"bidirectional": Key("use_bidirectional_attention")}
GEMMA2 = sizes(26, 2304, 8, 4, 256, 9216, 256000, 8192) | GEMMA | window(4096, sliding(but_each(2)))
GLM = sizes(40, 4096, 32, 2, 128, 13696, 151552, 131072) | bias("attention_bias", True, "qkv")
GLM_MOE = deepseek(128, 8, 1408, 1, 1) | bias("attention_bias", False, "qkv")
GRANITE = sizes(32, 4096, 32, None, None, 11008, 32000, 2048) | BIAS
GRANITE_MOE = GRANITE | experts("num_local_experts", 8, 2)
OLMO = sizes(32, 4096, 32, None, None, 11008, 50304, 2048) | BIAS
COHERE = sizes(40, 8192, 64, None, None, 22528, 256000, 8192) | BIAS | TIED | {"norms": 1}
MISTRAL = sizes(32, 4096, 32, 8, None, 14336, 32000, 131072)
QWEN_WINDOW = window(_if_used(4096), sliding(after(Key("max_window_layers", 28))))
QWEN2_VL = sizes(80, 8192, 64, 8, None, 29568, 152064, 32768) | {
    **window(_if_used(4096), sliding(after(Key("max_window_layers", 80)))),
    "qkv_bias": True,
    "head_size": None,
}
QWEN3_MOE = BIAS | QK_NORM | {"dense_layers": rules.qwen_dense}
QWEN_SHARED = {"shared_size": Key("shared_expert_intermediate_size", 512), "shared_gate": True}
QWEN_NEXT = {
    **(BIAS | QK_NORM | MTP),
    "gated_attention": True,
    "linear_layers": typed("linear_attention", but_each(Key("full_attention_interval", 4))),
    "key_heads": Key("linear_num_key_heads", 16),
    "value_heads": Key("linear_num_value_heads", 32),
    "linear_key_size": Key("linear_key_head_dim", 128),
    "linear_value_size": Key("linear_value_head_dim", 128),
    "convolution": Key("linear_conv_kernel_dim", 4),
}
DEEPSEEK_V3 = latent(1536, 512, 128, 64, 128) | deepseek(256, 8, 2048, 1, 3) | groups(8, 4)
_EITHER = "num_experts num_local_experts"
_EITHER_LOCAL = "num_local_experts num_experts"

# fmt: off
FAMILIES: dict[str, Family] = {
    "apertus": sizes(32, 4096, 32, None, None, 14336, 131072, 65536) | BIAS | QK_NORM
        | {"gated_mlp": False, "activation_weights": 2},
    "arcee": sizes(32, 2560, 32, None, None, 18432, 32000, 4096) | LLAMA | {"gated_mlp": False},
    "bert": sizes(12, 768, 12, None, None, 3072, 30522, 512) | BERT,
    "bloom": sizes(2, 64, 8, None, None, None, 250880, 2048, keys=_GPT_SIZES) | GPT
        | {"hidden_size": Key("n_embed hidden_size", 64), "mlp_size": None, "embedding_norm": True},
    "cohere": COHERE | {"qk_norm": Key("use_qk_norm"), "qk_norm_per_head": True},
    "cohere2": COHERE | window(4096, sliding(but_each(Key("sliding_window_pattern", 4)))),
    "deepseek_v2": sizes(32, 4096, 32, None, None, 11008, 102400, 2048) | latent(1536, 512, 128, 64, 128)
        | deepseek(64, None, 1407, 2, 0) | LLAMA
        | {"experts": Key("num_experts n_routed_experts", 64), "groups": _v2_groups},
    "deepseek_v3": sizes(61, 7168, 128, None, None, 18432, 129280, 4096) | DEEPSEEK_V3,
    "deepseek_v32": sizes(61, 7168, 128, None, None, 18432, 129280, 163840) | DEEPSEEK_V3 | indexer(64),
    "dots1": sizes(62, 4608, 32, 32, None, 10944, 152064, 2048) | BIAS | QK_NORM
        | deepseek(None, None, 1408, None, 0) | window(4096, sliding(after(Key("max_window_layers", 62)))),
    "ernie4_5": sizes(18, 1024, 16, 2, 128, 3072, 103424, 131072) | TIED
        | bias("use_bias", False, "qkv", "output", "mlp"),
    "ernie4_5_moe": sizes(28, 2560, 20, 4, None, 12288, 103424, 131072) | TIED | MTP
        | bias("use_bias", False, "qkv", "output", "mlp", "head")
        | experts("num_experts moe_num_experts", 64, 6, 1536)
        | {"active": Key("num_experts_per_tok moe_k", 6), "shared_experts": Key("moe_num_shared_experts", 2)}
        | {"dense_layers": rules.ernie_dense, "router_bias": True},
    "exaone4": sizes(32, 4096, 32, 32, None, 16384, 102400, 2048) | QK_NORM
        | window(4096, sliding(but_each(Key("sliding_window_pattern", 4)))),
    "falcon": sizes(32, 4544, 71, None, None, None, 65024, 2048) | GPT
        | bias("bias", False, "qkv", "output", "mlp")
        | {"hidden_size": Key("n_embed hidden_size", 4544), "mlp_size": Key("ffn_hidden_size")}
        | {"kv_heads": _falcon_kv_heads, "norms": _falcon_norms}
        | {"renamed": {"n_layer": "num_hidden_layers", "n_head": "num_attention_heads"}},
    "flex_olmo": sizes(32, 4096, 32, None, None, 11008, 100352, 4096) | BIAS | WIDE_QK_NORM
        | experts(_EITHER_LOCAL, 7, 5),
    "gemma": sizes(28, 3072, 16, 16, 256, 24576, 256000, 8192) | GEMMA,
    "gemma2": GEMMA2 | {"norms": 4},
    "gemma3_text": sizes(26, 2304, 8, 4, 256, 9216, 262208, 131072) | GEMMA | QK_NORM | {"norms": 4}
        | window(4096, sliding(but_each(Key("sliding_window_pattern", 6)))),
    "glm": GLM,
    "glm4": GLM | {"norms": 4},
    "glm4_moe": sizes(46, 4096, 96, 8, None, 10944, 151552, 131072) | GLM_MOE
        | {"qk_norm": Key("use_qk_norm")},
    "glm4_moe_lite": sizes(47, 2048, 20, None, None, 10240, 154880, 202752) | latent(768, 512, 192, 64, 256)
        | deepseek(64, 4, 1536, 1, 1)
        | {"dense_layers": _listed_dense(first(1)), "rope_size": Key("head_dim qk_rope_head_dim", 64)},
    "glm4v_moe_text": sizes(46, 4096, 96, 8, None, 10944, 151424, 65536) | GLM_MOE
        | bias("attention_bias", True, "qkv"),
    "glm4v_text": sizes(40, 4096, 32, 2, None, 13696, 151552, 32768)
        | {"norms": 4, "qkv_bias": True, "head_size": None},
    "glm_moe_dsa": sizes(78, 6144, 64, None, None, 12288, 154880, 202752) | latent(2048, 512, 192, 64, 256)
        | deepseek(256, 8, 2048, 1, 3) | indexer(32)
        | {"shared_indexers": typed("shared", rules.glm_shared_indexers, "indexer_types", "full")},
    "gpt2": sizes(12, 768, 12, None, None, None, 50257, 1024, keys=_GPT_SIZES) | GPT
        | {"positions": _context, "conv1d": True},
    "gpt_bigcode": sizes(12, 768, 12, None, None, None, 50257, 1024, keys=_GPT_SIZES) | GPT
        | {"positions": _context, "kv_heads": lambda config: 1 if config.on("multi_query", True) else None},
    "gpt_neox": GPT | sizes(44, 6144, 64, None, None, 24576, 50432, 2048) | PLAIN_HEADS
        | bias("attention_bias", True, "qkv", "output"),
    "gpt_oss": sizes(36, 2880, 64, 8, 64, 2880, 201088, 131072) | experts(_EITHER, 128, 4)
        | bias("attention_bias", True, "qkv", "output") | window(128, sliding(but_each(2)))
        | {"sinks": True, "expert_bias": True, "router_bias": True},
    "gptj": GPT | sizes(28, 4096, 16, None, None, None, 50400, 2048, keys=_GPT_SIZES) | PLAIN_HEADS
        | {"norms": 1, "qkv_bias": False, "output_bias": False, "head_bias": True},
    "granite": GRANITE | LLAMA,
    "granitemoe": GRANITE_MOE,
    "granitemoehybrid": GRANITE_MOE
        | {"shared_size": Key("shared_intermediate_size", 1024), "shared_alone": True, "mamba": True}
        | {"linear_layers": typed("linear_attention", every_layer, "layers_block_type layer_types")}
        | {"key_heads": Key("mamba_n_groups", 1), "linear_key_size": Key("mamba_d_state", 256)}
        | {"value_heads": Key("mamba_n_heads", 128), "linear_value_size": _granite_mamba_head}
        | {"convolution": Key("mamba_d_conv", 4), "convolution_bias": Key("mamba_conv_bias", True)}
        | {"only": {"mamba_proj_bias": False}},
    "granitemoeshared": GRANITE_MOE | {"shared_size": Key("shared_intermediate_size", 0)},
    "hunyuan_v1_dense": sizes(32, 4096, 32, None, None, 11008, 290943, 2048) | BIAS | QK_NORM,
    "hunyuan_v1_moe": sizes(32, 4096, 32, None, None, 11008, 290943, 2048) | BIAS | QK_NORM
        | experts(_EITHER_LOCAL, 1, 1)
        | {"active": Key("num_experts_per_tok moe_topk", 1), "shared_experts": 1},
    "llama": sizes(32, 4096, 32, None, None, 11008, 32000, 2048) | LLAMA,
    "llama4_text": sizes(48, 5120, 40, 8, 128, None, 202048, 131072) | BIAS
        | experts("num_local_experts", 16, 1) | {"shared_experts": 1, "dense_layers": rules.llama4_dense}
        | {"mlp_size": Key("intermediate_size_mlp", 16384), "expert_size": Key("intermediate_size", 8192)}
        | {"window": Key("attention_chunk_size", 8192), "chunked": True}
        | {"window_layers": typed("chunked_attention", rules.with_rope)},
    "minimax_m2": sizes(62, 3072, 48, 8, 128, 1536, 200064, 196608) | WIDE_QK_NORM | experts(_EITHER, 256, 8),
    "ministral": MISTRAL | window(4096, sliding(every_layer)),
    "ministral3": sizes(34, 4096, 32, 8, 128, 14336, 131072, 262144) | window(None),
    "mistral": MISTRAL | window(4096, sliding(every_layer)),
    "mistral4": sizes(36, 4096, 32, None, None, 12288, 131072, 1048576) | latent(1024, 256, 64, 64, 128)
        | deepseek(128, 4, 2048, 1, 0),
    "mixtral": MISTRAL | experts(_EITHER, 8, 2) | window(None),
    "nemotron": sizes(32, 6144, 48, None, None, 24576, 256000, 4096) | LLAMA | LAYER_NORM
        | {"gated_mlp": False},
    "nemotron_h": sizes(None, 4096, 32, 8, 128, 21504, 131072, 4096) | deepseek(8, 2, 7688, 0, 0)
        | {"layers": lambda config: len(rules.nemotron_types(config)), "norms": 1, "gated_mlp": False}
        | {"without_attention": rules.nemotron("moe", "mlp"), "dense_layers": rules.nemotron("mlp")}
        | {"without_mlp": rules.nemotron("linear_attention", "full_attention"), "mamba": True}
        | {"linear_layers": rules.nemotron("linear_attention"), "mlp_bias": Key("mlp_bias")}
        | {"shared_size": Key("moe_shared_expert_intermediate_size", 7688)}
        | {"key_heads": Key("mamba_n_groups n_groups", 8), "linear_key_size": Key("ssm_state_size", 128)}
        | {"value_heads": Key("mamba_num_heads", 128), "linear_value_size": Key("mamba_head_dim", 64)}
        | {"convolution": Key("mamba_d_conv conv_kernel", 4)}
        | {"convolution_bias": Key("mamba_conv_bias use_conv_bias", True), "tied_embeddings": False}
        | {"only": {"moe_latent_size": None, "use_bias": False}},
    "olmo": OLMO | {"norm_weights": False},
    "olmo2": OLMO | WIDE_QK_NORM,
    "olmo3": OLMO | WIDE_QK_NORM | window(4096, sliding(but_each(4))),
    "olmoe": sizes(16, 2048, 16, None, None, 2048, 50304, 4096) | BIAS | WIDE_QK_NORM
        | experts(_EITHER_LOCAL, 64, 8) | {"head_size": _even_head},
    "opt": sizes(12, 768, 12, None, None, None, 50272, 2048) | GPT
        | bias("enable_bias", True, "qkv", "output", "mlp")
        | {"mlp_size": Key("ffn_dim", 3072), "positions": _opt_positions}
        | dict.fromkeys(("norm_weights", "norm_bias"), Key("layer_norm_elementwise_affine", True))
        | {"only": {"do_layer_norm_before": True, "_remove_final_layer_norm": False, "layerdrop": 0}},
    "phi": sizes(24, 2048, 32, None, None, 8192, 51200, 2048) | CLASSIC
        | {"norms": 1, "head_bias": True, "qk_norm": Key("qk_layernorm")}
        | {"head_size": lambda config: _even_head(config) if config.on("qk_layernorm") else config.raw(HEAD)},
    "phi3": sizes(32, 3072, 32, None, None, 8192, 32064, 4096) | window(None),
    "phimoe": sizes(32, 4096, 32, 8, None, 6400, 32064, 131072) | BIAS | LAYER_NORM | window(None)
        | experts("num_local_experts", 16, 2) | bias("lm_head_bias", False, "head"),
    "qwen2": sizes(32, 4096, 32, 32, None, 22016, 151936, 32768) | QWEN_WINDOW | {"qkv_bias": True},
    "qwen2_5_vl_text": QWEN2_VL,
    "qwen2_moe": sizes(24, 2048, 16, 16, None, 5632, 151936, 32768) | bias("qkv_bias", True, "qkv")
        | experts("num_experts", 60, 4, 1408) | window(_if_used(4096), sliding(rules.qwen2_moe_sliding))
        | {"shared_size": Key("shared_expert_intermediate_size", 5632), "shared_gate": True}
        | {"dense_layers": rules.qwen_dense},
    "qwen2_vl_text": QWEN2_VL,
    "qwen3": sizes(32, 4096, 32, 32, 128, 22016, 151936, 32768) | BIAS | QK_NORM | QWEN_WINDOW,
    "qwen3_5_moe_text": sizes(40, 2048, 16, 2, 256, None, 248320, 32768) | QWEN_NEXT | QWEN_SHARED
        | experts("num_experts", 256, 8, 512),
    "qwen3_5_text": sizes(32, 4096, 16, 4, 256, 12288, 248320, 32768) | QWEN_NEXT,
    "qwen3_moe": sizes(24, 2048, 32, 4, None, 6144, 151936, 32768) | QWEN3_MOE | window(_if_used(4096))
        | experts(_EITHER_LOCAL, 128, 8, 768),
    "qwen3_next": sizes(48, 2048, 16, 2, 256, 5632, 151936, 32768) | QWEN_NEXT | QWEN_SHARED
        | experts("num_experts", 512, 10, 512) | {"dense_layers": rules.qwen_dense},
    "qwen3_vl_moe_text": sizes(24, 2048, 16, 16, None, 5632, 151936, 128000) | QWEN3_MOE | TIED
        | experts(_EITHER_LOCAL, 60, 4, 1408),
    "qwen3_vl_text": sizes(32, 4096, 32, 32, 128, 22016, 151936, 128000) | BIAS | QK_NORM,
    "roberta": sizes(12, 768, 12, None, None, 3072, 50265, 512) | BERT | {"reserved_positions": 2},
    "seed_oss": sizes(64, 4096, 80, 8, 128, 27648, 155136, 524288) | LLAMA
        | bias("attention_bias", True, "qkv") | bias("attention_out_bias", False, "output"),
    "smollm3": sizes(36, 2048, 16, 4, None, 11008, 128256, 32768) | LLAMA | TIED
        | window(_if_used(None), sliding(rules.without_rope)),
    "solar_open": sizes(48, 4096, 64, 8, 128, None, 196608, 131072) | deepseek(128, 8, 1280, 1, 0)
        | bias("attention_bias", False, "qkv") | {"dense_layers": ()},
    "stablelm": sizes(32, 2560, 32, 32, None, 6912, 50304, 4096) | LAYER_NORM
        | bias("use_qkv_bias", False, "qkv")
        | {"head_size": None, "qk_norm": Key("qk_layernorm"), "qk_norm_per_head": True}
        | {"norms": lambda config: 1 if config.on("use_parallel_residual") else 2},
    "starcoder2": sizes(30, 3072, 24, 2, None, 12288, 49152, 4096) | CLASSIC | TIED | window(None)
        | bias("use_bias", True, "qkv", "output", "mlp"),
    "vaultgemma": GEMMA2 | {"bidirectional": False},
}
# fmt: on
RENAMED = {"kimi_k2": "deepseek_v3"}


class Multimodal(NamedTuple):
    """A model with a language model inside. Its own `tie_word_embeddings` is the one that counts."""

    family: str  # of the language model, unless the file names another
    tied: bool | None = False  # without that key; None where only the language model's counts
    heeds_inner: bool = False  # the language model's key can tie them too, as older files have it
    flat: bool = False  # older files have the language model's keys at the top


MULTIMODAL = {
    "aya_vision": Multimodal("cohere2", tied=True),
    "cohere2_vision": Multimodal("cohere2", tied=True),
    "gemma3": Multimodal("gemma3_text", tied=True),
    "glm4v": Multimodal("glm4v_text", heeds_inner=True, flat=True),
    "glm4v_moe": Multimodal("glm4v_moe_text", heeds_inner=True, flat=True),
    "idefics3": Multimodal("llama"),
    "internvl": Multimodal("qwen2", tied=True),
    "kimi_k25": Multimodal("deepseek_v3", tied=True),
    "llama4": Multimodal("llama4_text", tied=None),
    "llava": Multimodal("llama", heeds_inner=True),
    "llava_next": Multimodal("llama"),
    "llava_onevision": Multimodal("qwen2", heeds_inner=True),
    "mistral3": Multimodal("mistral", tied=True),
    "paligemma": Multimodal("gemma", tied=True),
    "qwen2_5_vl": Multimodal("qwen2_5_vl_text", heeds_inner=True, flat=True),
    "qwen2_vl": Multimodal("qwen2_vl_text", heeds_inner=True, flat=True),
    "qwen3_5": Multimodal("qwen3_5_text"),
    "qwen3_5_moe": Multimodal("qwen3_5_moe_text"),
    "qwen3_vl": Multimodal("qwen3_vl_text"),
    "qwen3_vl_moe": Multimodal("qwen3_vl_moe_text"),
    "smolvlm": Multimodal("llama"),
}
