"""Hugging Face `config.json` files. A key that a file leaves out has the value that transformers gives it."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from testbed.base import locations, units
from testbed.base.errors import InputError, quote
from testbed.base.notes import Note, warning
from testbed.workload.huggingface.config import Config
from testbed.workload.huggingface.families import FAMILIES, MULTIMODAL, RENAMED
from testbed.workload.model import (
    Experts,
    Indexer,
    Latent,
    Linear,
    Model,
    Window,
    parse_count,
    parse_experts,
    parse_heads,
    parse_mtp_layers,
    parse_width,
)

_INNER_KEYS = ("text_config", "language_config", "llm_config")
_TIED = "tie_word_embeddings"


def read(values: Mapping[str, Any], path: Path) -> tuple[Model, tuple[Note, ...]]:
    """The model that a configuration describes, and what the user should know about the reading."""
    notes = []
    outer, within = values.get("model_type"), ""
    if "quantization_config" in values:
        notes.append(Note("quantization_config describes stored weights. Training uses --dtype."))
    try:
        if inner := _language_model(values):
            values, within = inner, f"the language model of {quote(outer)}: "
            notes.insert(0, warning(f"only the language model of this {quote(outer)} model is planned."))
        family = _family(values) or _refuse(values.get("model_type"))
        name = path.absolute().parent.name if path.name == "config.json" else path.stem
        config = Config(values, FAMILIES[family])
        model = _model(name or family, config)
    except InputError as error:
        raise InputError(f"{within}{error}", path) from None
    try:
        model = _with_groups(model, config)
    except InputError as error:  # transformers builds such a model too
        notes.append(warning(f"n_group and topk_group do not limit the routing: {error}"))
    return model, tuple(notes)


def _type(values: Mapping[str, Any]) -> str:
    return str(values.get("model_type")).strip().lower()


def _family(values: Mapping[str, Any]) -> str | None:
    """By `model_type`; or by the class in `architectures`, which a renamed family keeps."""
    if (named := RENAMED.get(_type(values), _type(values))) in FAMILIES:
        return named
    classes = values.get("architectures")
    stems = [
        locations.plain(re.sub(r"(For[A-Z]\w*|LMHeadModel|Model)$", "", str(name)))
        for name in (classes if isinstance(classes, list) else ())
    ]
    return next((name for name in FAMILIES if locations.plain(name.removesuffix("_text")) in stems), None)


def _language_model(values: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """The keys of the language model inside a multimodal one."""
    if _type(values) in FAMILIES:
        return None
    known = MULTIMODAL.get(_type(values))
    inner = next((values[key] for key in _INNER_KEYS if isinstance(values.get(key), dict)), None)
    if not known:
        return {**inner, _TIED: values[_TIED]} if inner and _TIED in values else inner
    if inner is None and not known.flat:
        raise InputError(f'this {quote(_type(values))} model has no "text_config" for its language model.')
    inner = dict(values if inner is None else inner)
    if _type(inner) in (_type(values), "none"):
        inner["model_type"] = known.family
    if known.tied is None:
        return inner
    tied = Config(values, {}).on(_TIED, known.tied)
    if known.heeds_inner and not tied:
        return inner
    return inner | {_TIED: tied}


def _refuse(family: object) -> NoReturn:
    found = f"the model family {quote(family)} is not known" if family else 'has no "model_type"'
    raise InputError(
        f"{found}. The known ones are {', '.join(FAMILIES)}.\n"
        "Describe the model by hand in a YAML file like this, with its own figures (see docs/models.md):\n"
        "  layers: 32\n  hidden_size: 4096\n  heads: 32\n  kv_heads: 8\n  mlp_size: 14336\n"
        "  gated_mlp: true\n  vocabulary: 128256\n  tied_embeddings: false\n  context: 8192"
    )


def _check(config: Config) -> None:
    """Refuse the keys that would make another model than the one that we describe."""
    values = config.values
    if values.get("per_layer_config"):
        raise InputError("per_layer_config: layers with sizes of their own are not supported.")
    if values.get("add_cross_attention") and "whole_heads" in config.family:
        raise InputError("add_cross_attention: encoder-decoder models are not supported. Set it to false.")
    for key, only in config.family.get("only", {}).items():
        if values.get(key) not in (None, only):
            raise InputError(
                f"{quote(values[key])} is not supported. Describe the model in a YAML file.", key
            )
    for old, new in config.family.get("renamed", {}).items():
        if old in values and new not in values:
            raise InputError(f'transformers ignores the old key "{old}". Rename it to "{new}".')


def _model(name: str, config: Config) -> Model:
    _check(config)
    hidden, heads = config.get("hidden_size", parse_width), config.get("heads", parse_heads)
    if hidden % heads and _flag(config, "whole_heads"):
        raise InputError(f"{heads} heads do not divide the hidden size of {hidden}.")
    head_size = config.get("head_size", parse_width, hidden // heads)
    mlp_size = config.get("mlp_size", parse_width, 4 * hidden)
    experts, latent = _experts(config, mlp_size), _latent(config)
    if not experts and _flag(config, "shared_alone"):
        mlp_size = config.get("shared_size", parse_width)
    flags: dict[str, Any] = {
        field.name: _flag(config, field.name)
        for field in dataclasses.fields(Model)
        if isinstance(field.default, bool) and field.name in config.family
    }
    return Model(
        name=name,
        layers=len(config.layers),
        hidden_size=hidden,
        heads=heads,
        kv_heads=config.get("kv_heads", parse_heads, heads),
        head_size=config.get("plain_size", parse_count) + latent.rope_size if latent else head_size,
        mlp_size=mlp_size,
        vocabulary=config.get("vocabulary", parse_width),
        context=max(1, config.get("context", parse_width) - config.get("reserved_positions", parse_count, 0)),
        norms=config.get("norms", parse_count, 2),
        activation_weights=config.get("activation_weights", parse_count, 0),
        positions=config.get("positions", parse_count, 0),
        token_types=config.get("token_types", parse_count, 0),
        mtp_layers=config.get("mtp_layers", parse_mtp_layers, 0),
        without_attention=_layers(config, "without_attention"),
        without_mlp=_layers(config, "without_mlp"),
        experts=experts,
        latent=latent,
        indexer=_indexer(config),
        window=_window(config),
        linear=_linear(config),
        **flags,
    )


def _flag(config: Config, field: str) -> bool:
    return config.get(field, units.parse_bool, False)


def _layers(config: Config, field: str) -> frozenset[int]:
    return frozenset(config.raw(config.family.get(field, ())))


def _experts(config: Config, mlp_size: int) -> Experts | None:
    dense = _layers(config, "dense_layers")
    count = config.get("experts", units.integer(0, 2**14), 0)
    if not count or len(dense) == len(config.layers):
        return None
    size = config.get("expert_size", parse_width, mlp_size)
    return Experts(
        count=count,
        active=config.get("active", parse_experts),
        mlp_size=size,
        shared_size=config.get(
            "shared_size", parse_count, size * config.get("shared_experts", parse_count, 0)
        ),
        dense_layers=dense,
        bias=_flag(config, "expert_bias"),
        router_bias=_flag(config, "router_bias"),
        shared_gate=_flag(config, "shared_gate"),
    )


def _with_groups(model: Model, config: Config) -> Model:
    if not model.experts or (groups := config.get("groups", parse_experts, 1)) == 1:
        return model
    active = config.get("active_groups", parse_experts, groups)
    return replace(model, experts=replace(model.experts, groups=groups, active_groups=active))


def _latent(config: Config) -> Latent | None:
    if "kv_rank" not in config.family:
        return None
    return Latent(
        query_rank=config.get("query_rank", parse_width, 0),
        kv_rank=config.get("kv_rank", parse_width),
        rope_size=config.get("rope_size", parse_count),
        value_size=config.get("value_size", parse_width),
    )


def _indexer(config: Config) -> Indexer | None:
    if "index_heads" not in config.family:
        return None
    heads, size, top = (config.get(f"index_{field}", parse_width) for field in ("heads", "size", "top"))
    return Indexer(heads, size, top, _layers(config, "shared_indexers"))


def _window(config: Config) -> Window | None:
    size = config.get("window", parse_count, 0)
    layers = _layers(config, "window_layers") if size else None
    return Window(size, layers, _flag(config, "chunked")) if layers else None


def _linear(config: Config) -> Linear | None:
    if not (layers := _layers(config, "linear_layers")):
        return None
    return Linear(
        layers=layers,
        key_heads=config.get("key_heads", parse_heads),
        value_heads=config.get("value_heads", parse_heads),
        key_size=config.get("linear_key_size", parse_width),
        value_size=config.get("linear_value_size", parse_width),
        convolution=config.get("convolution", parse_count),
        mamba=_flag(config, "mamba"),
        convolution_bias=_flag(config, "convolution_bias"),
    )
