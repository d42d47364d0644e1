"""The rules by which families say which of their layers are of a kind. Each gives the layers' numbers."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from testbed.base import units
from testbed.base.errors import InputError, quote
from testbed.workload.huggingface.config import Config, Key
from testbed.workload.model import parse_count, parse_layers

Rule = Callable[[Config], Iterable[int]]

_OLD_TYPES = {"mamba": "linear_attention", "attention": "full_attention"}
_LETTERS = {"M": "linear_attention", "*": "full_attention", "E": "moe", "-": "mlp"}


def every_layer(config: Config) -> Iterable[int]:
    """All."""
    return config.layers


def but_each(nth: int | Key) -> Rule:
    """All but each nth."""
    return lambda config: [i for i in config.layers if (i + 1) % config.read(nth, parse_layers)]


def first(count: int | Key) -> Rule:
    """The first few."""
    return lambda config: config.layers[: config.read(count, parse_count, 0)]


def after(count: Key) -> Rule:
    """All but the first few."""
    return lambda config: config.layers[config.read(count, parse_count, 0) :]


def typed(kind: str, otherwise: Rule, key: str = "layer_types", other: str = "full_attention") -> Rule:
    """Those that the file lists as `kind` and not as `other`; without that list, another rule's."""

    def rule(config: Config) -> Iterable[int]:
        types = config.each_layer(key, lambda name: _type(name, kind, other))
        return otherwise(config) if types is None else [i for i in config.layers if types[i] == kind]

    return rule


def _type(name: Any, *known: str) -> str:
    if (found := _OLD_TYPES.get(name, name)) not in known:
        raise InputError(f"{quote(name)} is not a kind of layer of this family. Use {' or '.join(known)}.")
    return found


def sliding(otherwise: Rule) -> Rule:
    """Those with a sliding window."""
    return typed("sliding_attention", otherwise)


def with_rope(config: Config) -> Iterable[int]:
    """Those with rotary positions. Despite its name, the list has a 1 for each of them."""
    if rope := config.each_layer("no_rope_layers", units.parse_bool):
        return [i for i in config.layers if rope[i]]
    return but_each(Key("no_rope_layer_interval", 4))(config)


def without_rope(config: Config) -> Iterable[int]:
    """The others."""
    return set(config.layers).difference(with_rope(config))


def qwen2_moe_sliding(config: Config) -> Iterable[int]:
    """Every other one of the first few."""
    return set(first(Key("max_window_layers", 28))(config)).intersection(but_each(2)(config))


def qwen_dense(config: Config) -> Iterable[int]:
    """Those without experts."""
    listed = set(config.listed("mlp_only_layers") or ()).intersection(config.layers)
    return listed.union(but_each(Key("decoder_sparse_step", 1))(config))


def llama4_dense(config: Config) -> Iterable[int]:
    """Those without experts."""
    if (sparse := config.listed("moe_layers")) is not None:
        return set(config.layers).difference(sparse)
    return but_each(Key("interleave_moe_layer_step", 1))(config)


def ernie_dense(config: Config) -> Iterable[int]:
    """Those without experts."""
    start = config.read(Key("moe_layer_start_index", 1), parse_count)
    last = Key("moe_layer_end_index", -1)
    end = len(config.layers) if config.raw(last) == -1 else config.read(last, parse_count)
    outside = {i for i in config.layers if not start <= i <= end}
    return outside.union(but_each(Key("moe_layer_interval", 1))(config))


def glm_shared_indexers(config: Config) -> Iterable[int]:
    """Those that reuse an earlier layer's indexer."""
    if pattern := config.values.get("index_topk_pattern"):
        return [
            i for i, kind in zip(config.layers, _sequence(pattern), strict=False) if kind in ("S", "shared")
        ]
    each = max(1, config.read(Key("index_topk_freq", 1), parse_count))
    offset = config.read(Key("index_skip_topk_offset", 2), parse_count)
    return [i for i in config.layers if max(i - offset + 1, 0) % each]


def nemotron_types(config: Config) -> list[str]:
    """Nemotron-H's layers each do one thing, and their list says how many there are."""
    kinds = config.listed("layer_types layers_block_type") or [
        _LETTERS.get(str(letter), letter)
        for letter in _sequence(config.values.get("hybrid_override_pattern") or "ME*-")
    ]
    return [_type(str(kind), *_LETTERS.values()) for kind in kinds]


def nemotron(*kinds: str) -> Rule:
    """Nemotron-H's layers of some kinds."""
    return lambda config: [i for i, kind in enumerate(nemotron_types(config)) if kind in kinds]


def _sequence(pattern: Any) -> str | list[Any]:
    if not isinstance(pattern, str | list):
        raise InputError(f"{quote(pattern)} is not a pattern of layers.")
    return pattern
