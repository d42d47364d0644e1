"""Finds a model by name or path, and reads our own YAML description of one."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from testbed.base import locations, reading, units
from testbed.base.errors import InputError
from testbed.base.notes import Note
from testbed.workload import huggingface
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
    parse_layers,
    parse_mtp_layers,
    parse_width,
)

T = TypeVar("T")

ALIASES = {
    "bert": "bert-base",
    "falcon": "falcon-7b",
    "gpt-oss": "gpt-oss-120b",
    "gpt3-175b": "gpt3",
    "llama7b": "llama2-7b",
    "llama13b": "llama2-13b",
    "llama3-1b": "llama1b",
    "llama3-3b": "llama3b",
    "llama3-8b": "llama8b",
    "llama3-70b": "llama70b",
    "llama3-405b": "llama405b",
    "llama3.1-8b": "llama8b",
    "llama3.1-70b": "llama70b",
    "llama3.1-405b": "llama405b",
    "mixtral": "mixtral-8x7b",
    "qwen3-moe": "qwen3-30b-a3b",
    "roberta": "roberta-base",
}

_FLAGS = {f.name: f.default for f in dataclasses.fields(Model) if isinstance(f.default, bool)}


def find(name: str, other_names: Iterable[str] = ()) -> Path:
    """The file or folder that `--model` names."""
    if not os.path.isfile(name):
        if os.path.isfile(first_rank := os.path.expanduser(f"{name}.0.et")):  # as ASTRA-sim names a trace
            return Path(first_rank)
        aliases = {locations.plain(alias): preset for alias, preset in ALIASES.items()}
        name = aliases.get(locations.plain(name), name)
    path = locations.find("model", name, "workloads", ".yaml", (*ALIASES, *other_names))
    return path / "config.json" if os.path.isfile(path / "config.json") else path


def read(path: Path) -> tuple[Model, tuple[Note, ...]]:
    """A model from a `config.json` or a YAML file, told apart by content, and any notes on it."""
    text = reading.read_text(path, reading.MAX_YAML_BYTES)
    is_yaml = path.suffix.lower() in (".yaml", ".yml") and "model_type" not in text
    if is_yaml or not reading.looks_like_json(text):
        return _describe(reading.read_yaml(path), path.stem), ()
    values = reading.read_json(path, reading.MAX_YAML_BYTES)
    if "layers" in values and "model_type" not in values:
        return _describe(reading.wrap(values, str(path)), path.stem), ()
    if "zero_optimization" in values:
        raise InputError("is a DeepSpeed configuration, not a model. Give it with --deepspeed.", path)
    return huggingface.read(values, path)


def _describe(node: reading.Node, name: str) -> Model:
    fields = node.fields(("format", *_keys(Model)))
    fields.check_format(1)
    layers = fields["layers"].parse(parse_layers)
    hidden = fields["hidden_size"].parse(parse_width)
    heads = fields["heads"].parse(parse_heads)
    if hidden % heads and "head_size" not in fields:
        fields["heads"].fail(f"{heads} heads do not divide the hidden size of {hidden}. Give head_size.")
    head_size = fields.get("head_size", parse_width, hidden // heads)
    mlp_size = fields["mlp_size"].parse(parse_width)
    positions = fields.get("positions", parse_count, 0)
    if "latent" in fields and "kv_heads" in fields:
        fields["kv_heads"].fail("latent attention has keys and values for every head. Remove kv_heads.")
    values: dict[str, Any] = {
        "name": fields.get("name", str, name),
        "kv_heads": fields.get("kv_heads", parse_heads, heads),
        "vocabulary": fields["vocabulary"].parse(parse_width),
        "context": fields.get("context", parse_width, positions or 2048),
        "norms": fields.get("norms", units.integer(0, 16), 2),
        "mtp_layers": fields.get("mtp_layers", parse_mtp_layers, 0),
        **{key: fields.get(key, parse_count, 0) for key in ("token_types", "activation_weights")},
        **{key: _layers(fields, key, layers) for key in ("without_attention", "without_mlp")},
        **{key: fields.get(key, units.parse_bool, default) for key, default in _FLAGS.items()},
    }
    parts: dict[str, Callable[[reading.Node], object]] = {
        "experts": lambda part: _experts(part, layers, mlp_size, values["mlp_bias"]),
        "latent": lambda part: _latent(part, head_size),
        "indexer": lambda part: _indexer(part, layers),
        "window": lambda part: _window(part, layers),
        "linear": lambda part: _linear(part, layers),
    }
    values |= {key: read_part(fields[key]) for key, read_part in parts.items() if key in fields}
    sizes = {"hidden_size": hidden, "heads": heads, "head_size": head_size, "mlp_size": mlp_size}
    return _made(node, Model, layers=layers, positions=positions, **sizes, **values)


def _keys(kind: type) -> list[str]:
    return [field.name for field in dataclasses.fields(kind)]


def _made(node: reading.Node, kind: type[T], **values: Any) -> T:
    try:
        return kind(**values)
    except InputError as error:
        node.fail(str(error))


def _layers(fields: reading.Fields, key: str, layers: int) -> frozenset[int]:
    listed = fields[key].items() if key in fields else []
    return frozenset(item.parse(units.integer(0, layers - 1)) for item in listed)


def _most_layers(fields: reading.Fields, layers: int) -> frozenset[int]:
    """The listed layers, or all but each nth, which has full attention."""
    if "layers" in fields:
        if "full_every" in fields:
            fields["full_every"].fail("layers already says which layers these are. Keep one.")
        return _layers(fields, "layers", layers)
    every = fields.get("full_every", parse_layers, layers + 1)
    return frozenset(layer for layer in range(layers) if (layer + 1) % every)


def _experts(node: reading.Node, layers: int, mlp_size: int, bias: bool) -> Experts:
    fields = node.fields((*_keys(Experts), "shared"))
    size, groups = fields.get("mlp_size", parse_width, mlp_size), fields.get("groups", parse_experts, 1)
    return _made(
        node,
        Experts,
        count=fields["count"].parse(parse_experts),
        active=fields["active"].parse(parse_experts),
        mlp_size=size,
        shared_size=fields.get("shared_size", parse_count, size * fields.get("shared", parse_count, 0)),
        dense_layers=_layers(fields, "dense_layers", layers),
        groups=groups,
        active_groups=fields.get("active_groups", parse_experts, groups),
        bias=fields.get("bias", units.parse_bool, bias),
        **{key: fields.get(key, units.parse_bool, False) for key in ("router_bias", "shared_gate")},
    )


def _latent(node: reading.Node, head_size: int) -> Latent:
    fields = node.fields(_keys(Latent))
    return Latent(
        query_rank=fields.get("query_rank", parse_count, 0),
        kv_rank=fields["kv_rank"].parse(parse_width),
        rope_size=fields["rope_size"].parse(units.integer(0, head_size)),
        value_size=fields["value_size"].parse(parse_width),
    )


def _indexer(node: reading.Node, layers: int) -> Indexer:
    fields = node.fields(_keys(Indexer))
    heads, head_size, top = (fields[key].parse(parse_width) for key in ("heads", "head_size", "top"))
    return Indexer(heads, head_size, top, _layers(fields, "shared_layers", layers))


def _window(node: reading.Node, layers: int) -> Window:
    fields = node.fields((*_keys(Window), "full_every"))
    chunked = fields.get("chunked", units.parse_bool, False)
    return Window(fields["size"].parse(parse_width), _most_layers(fields, layers), chunked)


def _linear(node: reading.Node, layers: int) -> Linear:
    fields = node.fields((*_keys(Linear), "full_every"))
    sizes = ("key_heads", "value_heads", "key_size", "value_size")
    return _made(
        node,
        Linear,
        layers=_most_layers(fields, layers),
        convolution=fields.get("convolution", parse_count, 4),
        **{key: fields[key].parse(parse_width) for key in sizes},
        **{key: fields.get(key, units.parse_bool, False) for key in ("mamba", "convolution_bias")},
    )
