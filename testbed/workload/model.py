"""A transformer's dimensions, and the parameters that follow from them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from testbed.base import units
from testbed.base.errors import InputError

MAX_LAYERS = 4096
MAX_EXPERTS = 2**14
parse_layers = units.integer(1, MAX_LAYERS)
parse_mtp_layers = units.integer(0, 16)
parse_experts = units.integer(1, MAX_EXPERTS)
parse_heads = units.integer(1, 2**14)
parse_width = units.integer(1, 2**26)
parse_count = units.integer(0, 2**26)


@dataclass(frozen=True)
class Weights:
    """Parameters, by how parallelism divides them."""

    split: int = 0  # divided among tensor parallel ranks
    whole: int = 0  # on every one of them: norms, routers, some biases
    expert: int = 0  # divided among expert ranks

    def __add__(self, other: Weights) -> Weights:
        return Weights(self.split + other.split, self.whole + other.whole, self.expert + other.expert)

    @property
    def total(self) -> int:
        """All of them, counted once."""
        return self.split + self.whole + self.expert


@dataclass(frozen=True)
class Experts:
    """A mixture of experts in place of the MLP."""

    count: int
    active: int  # for each token
    mlp_size: int  # of one expert
    shared_size: int = 0  # of a further MLP that every token visits
    dense_layers: frozenset[int] = frozenset()  # these keep a plain MLP
    groups: int = 1  # of neighbouring experts
    active_groups: int = 1  # a token's experts are all in this many groups
    bias: bool = False
    router_bias: bool = False
    shared_gate: bool = False  # one learned weight for each token on the shared MLP

    def __post_init__(self) -> None:
        if self.active > self.count:
            raise InputError(f"a token cannot visit {self.active} of {self.count} experts.")
        if self.count % self.groups or self.active_groups > self.groups:
            raise InputError(
                f"a token cannot keep to {self.active_groups} of {self.groups} equal groups of the "
                f"{self.count} experts."
            )
        if self.active > self.count // self.groups * self.active_groups:
            raise InputError(
                f"{self.active_groups} of {self.groups} groups hold under {self.active} experts."
            )


@dataclass(frozen=True)
class Latent:
    """Multi-head latent attention (arXiv 2405.04434). The model's head size includes `rope_size`."""

    query_rank: int  # 0 where queries are not compressed
    kv_rank: int
    rope_size: int
    value_size: int


@dataclass(frozen=True)
class Indexer:
    """Sparse attention, as in DeepSeek-V3.2: a small attention picks each token's `top` keys."""

    heads: int
    head_size: int
    top: int
    shared_layers: frozenset[int] = frozenset()  # these reuse an earlier layer's choice


@dataclass(frozen=True)
class Window:
    """Layers whose tokens see only the latest keys."""

    size: int
    layers: frozenset[int]
    chunked: bool = False  # the window does not slide: a token sees its own chunk


@dataclass(frozen=True)
class Linear:
    """Layers that keep a state of fixed size in place of attention: gated DeltaNet, or Mamba-2."""

    layers: frozenset[int]
    key_heads: int  # Mamba's groups
    value_heads: int
    key_size: int  # Mamba's state
    value_size: int
    convolution: int = 4  # tokens
    mamba: bool = False
    convolution_bias: bool = False

    @property
    def output_size(self) -> int:
        """The width of one token's values."""
        return self.value_heads * self.value_size

    @property
    def convolved_size(self) -> int:
        """The width of one token's queries, keys and values."""
        return 2 * self.key_heads * self.key_size + self.output_size

    @property
    def input_size(self) -> int:
        """Those, a gate on the output, and each head's rates."""
        return self.convolved_size + self.output_size + self.value_heads * (1 if self.mamba else 2)


@dataclass(frozen=True)
class Model:
    """A stack of layers, each with a kind of attention and a kind of MLP.

    The layers that predict further tokens are numbered after the others.
    """

    name: str
    layers: int
    hidden_size: int
    heads: int
    kv_heads: int
    head_size: int
    mlp_size: int
    vocabulary: int
    context: int  # the longest sample, in tokens
    gated_mlp: bool = True
    gated_attention: bool = False  # a gate on attention's output, projected beside the queries
    qkv_bias: bool = False
    output_bias: bool = False  # of attention
    mlp_bias: bool = False
    head_bias: bool = False
    norm_bias: bool = False  # LayerNorm has one, RMSNorm has none
    norm_weights: bool = True
    norms: int = 2  # in each layer
    qk_norm: bool = False
    qk_norm_per_head: bool = False  # the heads do not share that norm's weights
    conv1d: bool = False  # the projections are GPT-2's Conv1D modules
    sinks: bool = False  # a learned logit for each head
    activation_weights: int = 0  # of an MLP's activation function
    tied_embeddings: bool = False
    embedding_norm: bool = False
    positions: int = 0  # rows of learned position embeddings
    token_types: int = 0
    encoder: bool = False  # as BERT: no causal mask, a norm after the embedding, and a pooler
    bidirectional: bool = False  # no causal mask
    mtp_layers: int = 0  # multi-token prediction (arXiv 2412.19437, section 2.2)
    without_attention: frozenset[int] = frozenset()
    without_mlp: frozenset[int] = frozenset()
    experts: Experts | None = None
    latent: Latent | None = None
    indexer: Indexer | None = None
    window: Window | None = None
    linear: Linear | None = None

    def __post_init__(self) -> None:
        if self.heads % self.kv_heads:
            raise InputError(f"{self.kv_heads} key-value heads do not divide the {self.heads} heads.")
        if self.head_size < 1:
            raise InputError(f"{self.heads} heads are more than the hidden size of {self.hidden_size}.")
        if self.indexer and not (self.latent and self.latent.query_rank):
            raise InputError("an indexer needs latent attention with compressed queries.")

    @property
    def value_size(self) -> int:
        """The width of one head's values."""
        return self.latent.value_size if self.latent else self.head_size

    @property
    def qkv_size(self) -> int:
        """The width of one token's queries, keys and values, with any gate."""
        queries = self.heads * (1 + self.gated_attention)
        return (queries + self.kv_heads) * self.head_size + self.kv_heads * self.value_size

    @property
    def attention_inputs(self) -> int:
        """How many projections lead into attention, in transformers. GPT's kind has one for all three."""
        return 3 if self.gated_mlp or self.encoder else 1

    @property
    def mlp_inputs(self) -> int:
        """How many projections lead into the MLP."""
        return 2 if self.gated_mlp else 1

    def experts_in(self, layer: int) -> Experts | None:
        """A layer's experts, unless it is dense."""
        sparse = self.experts and layer not in self.experts.dense_layers and layer not in self.without_mlp
        return self.experts if sparse else None

    def linear_in(self, layer: int) -> Linear | None:
        """A layer's linear attention, if that is its kind."""
        return self.linear if self.linear and layer in self.linear.layers else None

    def window_in(self, layer: int) -> Window | None:
        """A layer's window, if it has one."""
        return self.window if self.window and layer in self.window.layers else None

    def indexer_in(self, layer: int) -> Indexer | None:
        """A layer's own indexer, if it has one."""
        return self.indexer if self.indexer and layer not in self.indexer.shared_layers else None

    def layer(self, index: int) -> Weights:
        """One layer's parameters."""
        return self._layers[index]

    def matrices(self, layer: int) -> list[int]:
        """The sizes of a layer's matrices in their order, as transformers keeps most, but for experts'."""
        hidden, experts, widths = self.hidden_size, self.experts_in(layer), []
        if linear := self.linear_in(layer):
            widths = [linear.input_size, linear.output_size]
        elif self.latent:
            widths = [self._attention().total // hidden]
        elif layer not in self.without_attention:
            keys = self.kv_heads * self.head_size
            widths = [self.qkv_size - 2 * keys, keys, keys] if self.attention_inputs > 1 else [self.qkv_size]
            widths.append(self.heads * self.value_size)
        columns = experts.shared_size if experts else self.mlp_size * (layer not in self.without_mlp)
        return [hidden * width for width in (*widths, *[columns] * (self.mlp_inputs + 1))]

    @property
    def table(self) -> Weights:
        """The token embeddings; the output projection is as large."""
        return Weights(split=self.vocabulary * self.hidden_size)

    @property
    def embedding(self) -> Weights:
        """What comes before the first layer."""
        learned = Weights(whole=(self.positions + self.token_types) * self.hidden_size)
        return self.table + learned + self._norms(self.encoder or self.embedding_norm)

    @property
    def head(self) -> Weights:
        """What comes after the last layer, without a table that is tied to the embedding."""
        pooler = Weights(whole=(self.hidden_size + 1) * self.hidden_size)
        last = pooler if self.encoder else self._norms(1) + Weights(whole=self.vocabulary * self.head_bias)
        return last if self.tied_embeddings else last + self.table

    @cached_property
    def weights(self) -> Weights:
        """The model's parameters, as transformers counts them: without those that predict further tokens."""
        return sum(self._layers[: self.layers], self.embedding + self.head)

    @property
    def mtp_parameters(self) -> int:
        """The parameters that predict further tokens."""
        return sum(layer.total for layer in self._layers[self.layers :])

    @property
    def active_parameters(self) -> int:
        """The parameters that one token meets."""
        idle = self.weights.expert * (self.experts.count - self.experts.active) if self.experts else 0
        return self.weights.total - (idle // self.experts.count if self.experts else 0)

    @cached_property
    def _layers(self) -> list[Weights]:
        return [self._layer(index) for index in range(self.layers + self.mtp_layers)]

    def _layer(self, index: int) -> Weights:
        weights = self._norms(self.norms)
        if linear := self.linear_in(index):
            weights += self._linear(linear)
        elif index not in self.without_attention:
            weights += self._attention() + self._indexer(index)
        if experts := self.experts_in(index):
            weights += self._mixture(experts)
        elif index not in self.without_mlp:
            weights += self._mlp(self.mlp_size, self.mlp_bias)
        if index >= self.layers:  # it joins the stream with the next token's embedding
            weights += Weights(split=2 * self.hidden_size**2) + self._norms(3)
        return weights

    def _norms(self, count: int) -> Weights:
        return Weights(whole=count * self.hidden_size * (self.norm_weights + self.norm_bias))

    def _mlp(self, size: int, bias: bool) -> Weights:
        hidden = self.hidden_size
        split = self.mlp_inputs * size * (hidden + bias) + size * hidden
        return Weights(split=split, whole=hidden * bias + self.activation_weights)

    def _mixture(self, experts: Experts) -> Weights:
        router = experts.count * (self.hidden_size + experts.router_bias)
        routed = Weights(
            whole=router + self.hidden_size * experts.shared_gate,
            expert=experts.count * self._mlp(experts.mlp_size, experts.bias).total,
        )
        return routed + self._mlp(experts.shared_size, self.mlp_bias) if experts.shared_size else routed

    def _attention(self) -> Weights:
        hidden = self.hidden_size
        normed = self.heads + self.kv_heads if self.qk_norm_per_head else 2 * (1 + self.norm_bias)
        output = Weights(
            split=self.heads * (self.value_size * hidden + self.sinks),
            whole=hidden * self.output_bias + normed * self.head_size * self.qk_norm,
        )
        if not self.latent:
            return output + Weights(split=self.qkv_size * (hidden + self.qkv_bias))
        latent = self.latent
        ranks = latent.query_rank + latent.kv_rank
        down = (ranks + latent.rope_size) * (hidden + self.qkv_bias) + ranks  # and a norm on each rank
        queries = (latent.query_rank or hidden) * self.head_size
        keys_and_values = latent.kv_rank * (self.head_size - latent.rope_size + latent.value_size)
        return output + Weights(split=self.heads * (queries + keys_and_values), whole=down)

    def _indexer(self, layer: int) -> Weights:
        if not (indexer := self.indexer_in(layer)) or not self.latent:
            return Weights()
        queries = self.latent.query_rank * indexer.heads * indexer.head_size
        keys = (self.hidden_size + 2) * indexer.head_size  # with a LayerNorm
        return Weights(whole=queries + keys + self.hidden_size * indexer.heads)

    def _linear(self, linear: Linear) -> Weights:
        split = self.hidden_size * (linear.input_size + linear.output_size)
        split += linear.convolved_size * (linear.convolution + linear.convolution_bias)
        # Each head has a decay and a step; Mamba's also a skip, and a norm of its own.
        if linear.mamba:
            return Weights(split=split + 3 * linear.value_heads + linear.output_size)
        return Weights(split=split + 2 * linear.value_heads, whole=linear.value_size)
