"""What every kind of draft is made of: decoder layers, and a head."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch.nn import functional
from transformers.activations import ACT2FN

from .rope import Rope
from .weights import HEAD, Weights


class Cache(NamedTuple):
    """One layer's keys and values, as [heads, tokens, head size]. Token `i` has position `i`."""

    keys: torch.Tensor
    values: torch.Tensor

    def before(self, position: int) -> Cache:
        return Cache(self.keys[:, :position], self.values[:, :position])

    def followed_by(self, later: Cache) -> Cache:
        return Cache(*(torch.cat(pair, dim=1) for pair in zip(self, later, strict=True)))


class Layer:
    """A decoder layer, without the norm of its input, since that differs between the drafts."""

    def __init__(
        self, weights: Weights, config: Mapping[str, Any], index: int, input_width: int
    ) -> None:
        hidden, heads = config["hidden_size"], config["num_attention_heads"]
        key_heads = config.get("num_key_value_heads") or heads
        size = self._head_size = config.get("head_dim") or hidden // heads
        self._heads_per_key = heads // key_heads
        # Trainers ignore the copy of this key that a draft's rope_parameters get from its target.
        rotated = int(size * (config.get("partial_rotary_factor") or 1))
        self._rope = Rope(config["rope_parameters"], rotated, weights.device)

        attention = f"layers.{index}.self_attn"
        self._query = weights.linear(f"{attention}.q_proj", heads * size, input_width)
        self._key = weights.linear(f"{attention}.k_proj", key_heads * size, input_width)
        self._value = weights.linear(f"{attention}.v_proj", key_heads * size, input_width)
        self._output = weights.linear(f"{attention}.o_proj", hidden, heads * size)
        self._query_norm = self._key_norm = torch.nn.Identity()
        if f"{attention}.q_norm.weight" in weights:
            self._query_norm = weights.norm(f"{attention}.q_norm", size)
            self._key_norm = weights.norm(f"{attention}.k_norm", size)

        mlp = f"layers.{index}.mlp"
        self._mlp_norm = weights.norm(f"layers.{index}.post_attention_layernorm", hidden)
        self._gate = weights.linear(f"{mlp}.gate_proj", None, hidden)
        self._up = weights.linear(f"{mlp}.up_proj", None, hidden)
        self._down = weights.linear(f"{mlp}.down_proj", hidden, None)
        self._activation = ACT2FN[config.get("hidden_act", "silu")]

    def cache_of(self, inputs: torch.Tensor, positions: torch.Tensor) -> Cache:
        keys = self._key_norm(self._in_heads(self._key(inputs)))
        return Cache(self._rope(keys, positions), self._in_heads(self._value(inputs)))

    def __call__(
        self,
        inputs: torch.Tensor,
        residual: torch.Tensor,
        positions: torch.Tensor,
        cache: Cache,
        visible: torch.Tensor,
    ) -> torch.Tensor:
        """`cache` already holds `inputs`. `visible` is [inputs, tokens of the cache]."""
        queries = self._rope(self._query_norm(self._in_heads(self._query(inputs))), positions)
        keys, values = (part.repeat_interleave(self._heads_per_key, dim=0) for part in cache)
        attended = functional.scaled_dot_product_attention(queries, keys, values, visible)
        hidden = residual + self._output(attended.transpose(0, 1).flatten(1))
        normed = self._mlp_norm(hidden)
        return hidden + self._down(self._activation(self._gate(normed)) * self._up(normed))

    def _in_heads(self, states: torch.Tensor) -> torch.Tensor:
        return states.unflatten(1, (-1, self._head_size)).transpose(0, 1)


class Head:
    """The draft's own or the target's. An own one may score only a part of the vocabulary."""

    def __init__(self, weights: Weights, config: Mapping[str, Any], name: str = HEAD) -> None:
        hidden = config["hidden_size"]
        self.scores = weights.linear(name.removesuffix(".weight"), None, hidden)
        size = len(weights.take(name, None, hidden))
        is_partial = name in weights and size < config["vocab_size"]
        self._offsets = weights.take("d2t", size) if is_partial or "d2t" in weights else None

    def best_token(self, scores: torch.Tensor) -> int:
        """As an id of the target's vocabulary."""
        best = int(scores.argmax())
        return best if self._offsets is None else best + int(self._offsets[best])


def window_of(config: Mapping[str, Any], index: int) -> int | None:
    kinds = config.get("layer_types")
    return config["sliding_window"] if kinds and kinds[index] == "sliding_attention" else None
