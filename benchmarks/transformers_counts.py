"""Compares our models with transformers', over random dimensions and options of every family.

The parameter count must be the same, and so must the layers that have a window or linear attention. Every
family gets the keys of all the others too, to show that we ignore a key wherever transformers does.
Needs torch and transformers, which the testbed does not. The models are built without memory.
"""

from __future__ import annotations

import argparse
import copy
import json
import random
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import torch
import transformers

from testbed.base.errors import InputError
from testbed.workload import huggingface
from testbed.workload.huggingface.families import FAMILIES, MULTIMODAL

RECORDED = 3
FLAG = (True, False)
FLAGS = """tie_word_embeddings attention_bias mlp_bias use_bias qkv_bias use_qkv_bias attention_out_bias
lm_head_bias enable_bias bias use_qk_norm qk_layernorm use_parallel_residual multi_query parallel_attn
new_decoder_architecture layer_norm_elementwise_affine use_sliding_window mamba_conv_bias use_conv_bias"""
CHOICES: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(FLAGS.split(), FLAG),
    "num_hidden_layers": (1, 2, 5, 7),
    "hidden_size": (384, 768, 1536),
    "num_attention_heads": (4, 8, 32),
    "num_key_value_heads": (1, 2, 4),
    "head_dim": (32, 80),
    "vocab_size": (1001, 50000),
    "max_position_embeddings": (128, 514),
    "intermediate_size": (100, 4096),
    **dict.fromkeys(("n_inner", "ffn_hidden_size"), (None, 1000)),
    **dict.fromkeys(("ffn_dim", "intermediate_size_mlp"), (1000, 300)),
    **dict.fromkeys(("n_embd", "n_embed"), (1152,)),
    "n_layer": (3,),
    "n_head": (6,),
    "n_positions": (77,),
    "num_kv_heads": (None, 2),
    "num_ln_in_parallel_attn": (None, 1, 2),
    "type_vocab_size": (1, 5),
    **dict.fromkeys(("sliding_window", "attention_chunk_size"), (64, 100)),
    **dict.fromkeys(("sliding_window_pattern", "max_window_layers", "full_attention_interval"), (2, 3)),
    "no_rope_layer_interval": (2, 3),
    **dict.fromkeys(("num_experts_per_tok", "moe_k", "moe_topk"), (1, 2)),
    **dict.fromkeys(("num_experts", "moe_num_experts"), (8, 16)),
    "num_local_experts": (24, 32),
    "n_routed_experts": (40, 48),
    "moe_intermediate_size": (64, 200),
    **dict.fromkeys(("n_shared_experts", "moe_num_shared_experts"), (1, 3)),
    **dict.fromkeys(("shared_expert_intermediate_size", "moe_shared_expert_intermediate_size"), (72, 300)),
    "shared_intermediate_size": (72, 300),
    **dict.fromkeys(("decoder_sparse_step", "interleave_moe_layer_step", "moe_layer_interval"), (1, 2, 3)),
    **dict.fromkeys(("first_k_dense_replace", "moe_layer_start_index"), (0, 1, 9)),
    "moe_layer_end_index": (-1, 3),
    "moe_layer_freq": (1, 2),
    **dict.fromkeys(("mlp_only_layers", "moe_layers"), ([0], [1, 3], None)),
    "num_nextn_predict_layers": (0, 1),
    "q_lora_rank": (None, 96, 64),
    "kv_lora_rank": (48,),
    "qk_rope_head_dim": (16,),
    "qk_nope_head_dim": (40,),
    "v_head_dim": (24,),
    "index_n_heads": (2, 6),
    "index_head_dim": (48,),
    "index_topk_freq": (1, 3),
    **dict.fromkeys(("linear_num_key_heads", "mamba_n_groups", "n_groups"), (2, 4)),
    **dict.fromkeys(("linear_num_value_heads", "mamba_n_heads", "mamba_num_heads"), (8, 16)),
    **dict.fromkeys(("linear_key_head_dim", "mamba_d_state", "ssm_state_size"), (16, 48)),
    **dict.fromkeys(("linear_value_head_dim", "mamba_head_dim"), (24, 40)),
    **dict.fromkeys(("linear_conv_kernel_dim", "mamba_d_conv", "conv_kernel"), (2, 3)),
    "mamba_expand": (1, 2),
    "hybrid_override_pattern": ("M-M*-", "MEM*EME"),
}
# Keys that transformers reads for these, though their configuration classes do not declare them.
UNDECLARED = """head_dim num_experts num_local_experts n_embed sliding_window_pattern full_attention_interval
index_topk_freq hybrid_override_pattern tie_word_embeddings hidden_size num_hidden_layers
num_attention_heads"""
SPECIAL = ("sliding_attention", "chunked_attention", "linear_attention")


def theirs(values: dict[str, Any]) -> tuple[int, list[int] | None]:
    """The count, and the layers that are not of full attention if the configuration lists them.

    BERT and RoBERTa count with their pooler and no task head, and the others as language models.
    """
    config = transformers.AutoConfig.for_model(**copy.deepcopy(values))
    family, text = values["model_type"], config.get_text_config()
    with torch.device("meta"):
        if family in MULTIMODAL:
            model = transformers.AutoModelForImageTextToText.from_config(config)
            parts = [model.get_decoder(), model.get_output_embeddings()]
        elif family in ("bert", "roberta"):
            parts = [transformers.AutoModel.from_config(config)]
        elif family == "mistral4":
            parts = [transformers.Mistral4ForCausalLM(config)]
        else:
            parts = [transformers.AutoModelForCausalLM.from_config(config)]
    count = sum(parameter.numel() for parameter in torch.nn.ModuleList(parts).parameters())
    types = getattr(text, "layer_types", None)
    return count, types and [layer for layer, kind in enumerate(types) if kind in SPECIAL]


def ours(values: dict[str, Any]) -> tuple[int, list[int]]:
    model = huggingface.read(values, Path("model"))[0]
    return model.weights.total, [i for i in range(model.layers) if model.window_in(i) or model.linear_in(i)]


def variant(family: str, generator: random.Random, keep: float, foreign: float) -> dict[str, Any]:
    """A share `keep` of the family's own keys and `foreign` of the others. The rest keep their defaults."""
    if family in MULTIMODAL:
        inner = variant(MULTIMODAL[family].family, generator, keep, foreign)
        tied = {"tie_word_embeddings": generator.choice(FLAG)} if generator.random() < keep else {}
        # The default image encoder of this one cannot be built.
        vision = {"vision_config": {"model_type": "siglip_vision_model"}} if family == "aya_vision" else {}
        return {"model_type": family, "text_config": inner, **tied, **vision}
    own = {*transformers.AutoConfig.for_model(family).to_dict(), *UNDECLARED.split()}
    given = {
        key: generator.choice(values)
        for key, values in CHOICES.items()
        if generator.random() < (keep if key in own else foreign)
    }
    if keep:
        given.setdefault("num_hidden_layers", 4)  # deep models are slow to build
    if "kv_lora_rank" in own:
        given["num_key_value_heads"] = given.setdefault("num_attention_heads", 16)
    if family == "falcon":
        given.pop("head_dim", None)  # transformers refuses it
    return {"model_type": family, "pad_token_id": 0, **given}


def compare(values: dict[str, Any]) -> tuple[str, int]:
    try:
        count, special = theirs(values)
    except Exception:  # transformers refuses in many ways
        return "invalid", 0
    try:
        our_count, our_special = ours(values)
    except InputError:
        return "refused", count
    if our_count == count and special in (None, our_special):
        return "exact", count
    print(f"differs by {our_count - count}, in layers {our_special} and {special}: {values}")
    return "wrong", count


def main() -> int:
    # Those that exist only inside a multimodal model are built there.
    inside = [name for name in FAMILIES if "vl_" in name or "4v_" in name]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "families", nargs="*", default=[*(f for f in FAMILIES if f not in inside), *MULTIMODAL]
    )
    parser.add_argument("--variants", type=int, default=40, help="for each family")
    parser.add_argument("--record", type=Path, help="save each family's first counts here, for the tests")
    args = parser.parse_args()
    transformers.logging.set_verbosity_error()
    warnings.simplefilter("ignore")
    recorded, total = [], Counter[str]()
    print(f"transformers {transformers.__version__}")
    for family in args.families:
        generator, tally = random.Random(family), Counter[str]()
        for index in range(args.variants):
            values = variant(family, generator, 0.7 if index else 0, 0.3 if index % 3 == 0 < index else 0)
            outcome, count = compare(values)
            tally[outcome] += 1
            if outcome == "exact" and tally[outcome] <= RECORDED:
                recorded.append(json.dumps([values, count]))
        total += tally
        print(f"{family:20}{dict(tally)}", flush=True)
    print(f"{len(args.families)} families: {dict(total)}")
    if args.record:
        args.record.write_text("[\n" + ",\n".join(recorded) + "\n]\n")
    return 1 if total["wrong"] else 0


if __name__ == "__main__":
    raise SystemExit(main())
