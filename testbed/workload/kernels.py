"""How long one rank's kernels take: matrix products by their FLOPs, all else by the memory that it moves."""

from __future__ import annotations

from dataclasses import dataclass

from testbed.workload.model import Experts, Indexer, Linear
from testbed.workload.training import Training

# Values that a kernel reads and writes for each value of its input, forward and backward.
_NORM_AND_RESIDUAL = (6, 8)
_ACTIVATION = (2, 3)
_SOFTMAX_AND_DROPOUT = (6.5, 9.5)  # with the products' own reads and writes of the scores
_LOSS = (8, 6)
_PERMUTATION = (3, 3)  # of each copy of a token, out to its expert and back
_CAST = 2  # a product's input, or its output's gradient: read once, written in fp8 both ways round
_CONVOLUTION_AND_GATES = (6, 10)
_TILE_KEYS = 128  # fused attention skips only whole tiles
_LINEAR_CHUNK = 64  # tokens: linear attention is quadratic inside a chunk, and passes its state between them
_LONG_TOKENS = 8192  # above this, fused attention nears its best efficiency
_OPTIMIZER_BYTES = 44  # for each parameter: unscale and clip the gradient, Adam, copy the weight back

Modules = frozenset[str]


@dataclass(frozen=True)
class Cost:
    """Seconds in the forward pass and in the backward pass."""

    forward_s: float = 0.0
    backward_s: float = 0.0

    def __add__(self, other: Cost) -> Cost:
        return Cost(self.forward_s + other.forward_s, self.backward_s + other.backward_s)

    def times(self, factor: float) -> Cost:
        """The cost of that many such kernels."""
        return Cost(self.forward_s * factor, self.backward_s * factor)

    def twice(self, recomputed: bool) -> Cost:
        """The cost when the backward pass runs the forward kernels again, if it does."""
        return self + Cost(backward_s=self.forward_s) if recomputed else self


class Kernels:
    """The cost of each part of a layer, for one micro-batch."""

    def __init__(self, training: Training) -> None:
        self._training = training
        self._model = training.model
        self._gpu = training.gpu
        self._tp = training.layout.tp
        self._flops = self._gpu.fp32_flops if training.dtype == "fp32" else self._gpu.flops
        self._bytes_per_s = self._gpu.memory_bps / 8 * self._gpu.memory_efficiency

    def norm(self, recomputed: Modules = frozenset()) -> Cost:
        """What surrounds attention or the MLP: its norm, dropout and residual sum."""
        values = self._training.own_tokens * self._model.hidden_size
        again = self._streaming(values, _ACTIVATION).forward_s if "layernorm" in recomputed else 0.0
        return self._streaming(values, _NORM_AND_RESIDUAL) + Cost(backward_s=again)

    def qkv(self, recomputed: Modules) -> Cost:
        """The projections to queries, keys and values."""
        model, tokens, latent = self._model, self._training.tokens, self._model.latent
        if not latent:
            return self._projection(tokens, model.hidden_size, model.qkv_size / self._tp)
        heads = model.heads / self._tp
        down = latent.query_rank + latent.kv_rank + latent.rope_size
        up = self._projection(tokens, latent.query_rank or model.hidden_size, heads * model.head_size)
        up += self._projection(
            tokens, latent.kv_rank, heads * (model.head_size - latent.rope_size + latent.value_size)
        )
        up = up.twice("mla_up_proj" in recomputed)
        return self._projection(self._training.own_tokens, model.hidden_size, down) + up

    def attention(self, layer: int) -> Cost:
        """Scores, softmax and the weighted sum of values."""
        training, model = self._training, self._model
        queries, width = training.tokens * model.heads / self._tp, model.head_size + model.value_size
        if training.flash_attention:
            cost = self._fused(2 * queries * self._keys(layer) * width)
        else:  # it computes every score, and then masks
            scores = queries * training.seq_len
            seconds = 2 * scores * width / (self._flops * self._gpu.matmul_efficiency)
            cost = Cost(seconds, 2 * seconds) + self._streaming(scores, _SOFTMAX_AND_DROPOUT)
        if indexer := model.indexer_in(layer):
            cost += self._indexer(indexer)
        return cost.twice("core_attn" in training.recomputed(layer))

    def _keys(self, layer: int) -> float:
        """How many keys the mean query meets. Fused attention skips those that a mask hides."""
        model, tokens, window = self._model, self._training.seq_len, self._model.window_in(layer)
        causal = not (model.encoder or model.bidirectional)
        if window and window.chunked:
            chunks, rest = divmod(tokens, window.size)
            return (chunks * window.size**2 + rest**2) / tokens / (1 + causal)
        reach = window.size + _TILE_KEYS if window else model.indexer.top if model.indexer else tokens
        reach = min(reach, tokens)
        return reach - reach**2 / (2 * tokens) if causal else reach

    def _fused(self, flops: float) -> Cost:
        """It computes the scores again going backward."""
        gpu, short = self._gpu, min(1.0, _LONG_TOKENS / self._training.seq_len)
        efficiency = short * gpu.attention_efficiency + (1 - short) * gpu.long_attention_efficiency
        seconds = flops / (self._flops * efficiency)
        return Cost(seconds, 2.5 * seconds) + self._launch()

    def _indexer(self, indexer: Indexer) -> Cost:
        """It scores every earlier key, and learns only from those that it picked."""
        assert self._model.latent
        tokens, width = self._training.own_tokens, indexer.heads * indexer.head_size
        seq_len = self._training.seq_len
        scoring, learning = (
            self._fused(tokens * keys * width) for keys in (seq_len, min(seq_len, 2 * indexer.top))
        )
        queries = self._projection(tokens, self._model.latent.query_rank, width)
        return queries + Cost(scoring.forward_s, learning.backward_s)

    def attention_output(self) -> Cost:
        """The projection back to the hidden size."""
        model = self._model
        return self._projection(
            self._training.tokens, model.heads * model.value_size / self._tp, model.hidden_size
        )

    def linear(self, linear: Linear) -> tuple[Cost, Cost, Cost]:
        """Linear attention: the projection in, the recurrence, and the projection out."""
        tokens, hidden = self._training.tokens, self._model.hidden_size
        key, value = linear.key_size, linear.value_size
        # A head reads its state and adds to it. The delta rule also reads it to find what to add.
        passes = 2 if linear.mamba else 3
        flops = 2 * passes * key * value + 2 * (passes - 1) * _LINEAR_CHUNK * (key + value)
        recurrence = self._fused(tokens * linear.value_heads / self._tp * flops)
        return (
            self._projection(tokens, hidden, linear.input_size / self._tp),
            recurrence + self._streaming(tokens * linear.input_size / self._tp, _CONVOLUTION_AND_GATES),
            self._projection(tokens, linear.output_size / self._tp, hidden),
        )

    def mlp(self, tokens: float, columns: float, activates_twice: bool = False) -> tuple[Cost, Cost]:
        """An MLP, or one rank's slice of it: up to its activation, and down again."""
        hidden, inputs = self._model.hidden_size, self._model.mlp_inputs
        activation = self._streaming(tokens * columns * (inputs + 1) / 2, _ACTIVATION)
        up = self._projection(tokens, hidden, inputs * columns) + activation.twice(activates_twice)
        return up, self._projection(tokens, columns, hidden)

    def experts(self, count: int, tokens: float, columns: float, recomputed: Modules) -> Cost:
        """A rank's experts, each with so many tokens."""
        up, down = self.mlp(tokens, columns, "moe_act" in recomputed)
        launches = Cost(2, 4).times(self._gpu.expert_launch_s)
        return (up + down + launches).times(count)

    def router(self, experts: Experts) -> Cost:
        """Choosing experts, sorting the tokens for them, and summing what comes back."""
        tokens, hidden = self._training.own_tokens, self._model.hidden_size
        sorting = self._streaming(tokens * experts.active * hidden, _PERMUTATION)
        return self._matmul(tokens, hidden, experts.count) + sorting + Cost(self._gpu.routing_s)

    def joining(self) -> Cost:
        """The start of multi-token prediction: the stream and the next token's embedding become one."""
        hidden = self._model.hidden_size
        return self.norm() + self._projection(self._training.tokens, 2 * hidden, hidden / self._tp)

    def head(self) -> Cost:
        """The logits and the loss."""
        tokens, rows = self._training.tokens, self._training.vocabulary_rows
        return self._matmul(tokens, self._model.hidden_size, rows) + self._streaming(tokens * rows, _LOSS)

    def optimizer_s(self, parameters: int) -> float:
        """One step of Adam."""
        return parameters * _OPTIMIZER_BYTES / self._bytes_per_s

    def _projection(self, rows: float, inner: float, columns: float) -> Cost:
        """A product with a layer's weights. Only these run in fp8."""
        if self._training.dtype != "fp8":
            return self._matmul(rows, inner, columns)
        casts = self._streaming(rows, (_CAST * inner, _CAST * columns))
        return self._matmul(rows, inner, columns, self._gpu.fp8_speedup) + casts

    def _matmul(self, rows: float, inner: float, columns: float, speedup: float = 1.0) -> Cost:
        # A short side leaves tiles and memory bandwidth unused, whichever of the three it is.
        waste = self._gpu.matmul_half_width * (1 / rows + 1 / inner + 1 / columns) / 3
        flops_per_s = self._flops * speedup * self._gpu.matmul_efficiency
        seconds = 2 * rows * inner * columns * (1 + waste) / flops_per_s
        return Cost(seconds, 2 * seconds) + self._launch()

    def _streaming(self, values: float, moves: tuple[float, float]) -> Cost:
        seconds = values * self._training.value_bytes / self._bytes_per_s
        return Cost(moves[0] * seconds, moves[1] * seconds) + self._launch()

    def _launch(self) -> Cost:
        return Cost(self._gpu.launch_s, 2 * self._gpu.launch_s)
