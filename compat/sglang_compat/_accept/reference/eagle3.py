"""EAGLE3, as SpecForge, TorchSpec and speculators train it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, Literal

import torch

from ..speculation import Proposer
from .parts import Cache, Head, Layer, window_of
from .weights import EMBEDDING, HEAD, Weights

# What gets the final norm: the input of the head, also the input of the next step, or nothing.
FinalNorm = Literal["head", "both", "neither"]
_TOKENS_AT_ONCE = 1024  # attention needs memory for these times all earlier ones


class Eagle3:
    """At position `i` it reads the states of token `i` and token `i + 1`, and predicts `i + 2`."""

    def __init__(
        self,
        weights: Weights,
        config: Mapping[str, Any],
        captured: tuple[int, int],
        *,
        final_norm: FinalNorm,
        has_windows: bool,
    ) -> None:
        """`captured` is the number of captured layers, and the width of each."""
        hidden, (count, width) = config["hidden_size"], captured
        self._final_norm = final_norm
        self._embed = weights.embedding(EMBEDDING, hidden)
        is_tied = config.get("tie_word_embeddings") and HEAD not in weights
        self._head = Head(weights, config, EMBEDDING if is_tied else HEAD)
        self._norm = weights.norm("norm", hidden)

        self._fc = weights.linear("fc", hidden, count * width)
        self._norm_of_all = torch.nn.Identity()
        if config.get("norm_before_fc"):
            self._norm_of_all = weights.norm("input_norm", count * width)
        self._norm_of_each = [torch.nn.Identity()] * count
        if config.get("fc_norm") or config.get("use_aux_norm"):
            self._norm_of_each = [weights.norm(f"fc_norm.{k}", width) for k in range(count)]

        indices = range(config["num_hidden_layers"])
        self._layers = [Layer(weights, config, k, hidden if k else 2 * hidden) for k in indices]
        self._windows = [window_of(config, k) if has_windows else None for k in indices]
        self._embedding_norm = weights.norm("layers.0.input_layernorm", hidden)
        self._input_norms = [weights.norm(_input_norm_of(k, weights), hidden) for k in indices]
        self._has_normed_residual = bool(config.get("norm_before_residual"))

    def read(self, tokens: torch.Tensor, states: torch.Tensor) -> Proposer:
        outputs, caches = [], None
        for part in torch.arange(len(tokens) - 1, device=tokens.device).split(_TOKENS_AT_ONCE):
            hidden = self._project(states[part].float())
            output, caches = self._run(hidden, tokens[part + 1], part, part, caches)
            outputs.append(output)
        return partial(self._proposals, torch.cat(outputs), caches or [])

    def _proposals(
        self, outputs: torch.Tensor, caches: list[Cache], anchor: int, count: int
    ) -> Iterator[int]:
        hidden = outputs[anchor - 1 : anchor]
        caches = [cache.before(anchor) for cache in caches]
        start = torch.tensor([anchor - 1], device=hidden.device)
        for step in range(1, count + 1):
            normed = hidden if self._final_norm == "neither" else self._norm(hidden)
            token = self._head.best_token(self._head.scores(normed))
            yield token
            passed_on = normed if self._final_norm == "both" else hidden
            tokens = start.new_tensor([token])
            hidden, caches = self._run(passed_on, tokens, start + step, start, caches)

    def _project(self, states: torch.Tensor) -> torch.Tensor:
        by_layer = self._norm_of_all(states).chunk(len(self._norm_of_each), dim=1)
        normed = [norm(part) for norm, part in zip(self._norm_of_each, by_layer, strict=True)]
        return self._fc(torch.cat(normed, dim=1))

    def _run(
        self,
        hidden: torch.Tensor,
        tokens: torch.Tensor,
        positions: torch.Tensor,
        window_ends: torch.Tensor,
        past: list[Cache] | None,
    ) -> tuple[torch.Tensor, list[Cache]]:
        """In training, a window stays where it was at the first step."""
        caches = []
        for index, layer in enumerate(self._layers):
            inputs = self._input_norms[index](hidden)
            if index == 0:
                hidden = inputs if self._has_normed_residual else hidden
                inputs = torch.cat([self._embedding_norm(self._embed(tokens)), inputs], dim=1)
            cache = layer.cache_of(inputs, positions)
            cache = past[index].followed_by(cache) if past else cache
            keys = torch.arange(cache.keys.shape[1], device=hidden.device)
            visible = keys <= positions[:, None]
            if window := self._windows[index]:
                visible &= keys > window_ends[:, None] - window
            hidden = layer(inputs, hidden, positions, cache, visible)
            caches.append(cache)
        return hidden, caches


def _input_norm_of(index: int, weights: Weights) -> str:
    """After the first layer, speculators has plain decoder layers, and SGLang keeps the name."""
    name = f"layers.{index}.hidden_norm"
    return name if index == 0 or f"{name}.weight" in weights else f"layers.{index}.input_layernorm"
