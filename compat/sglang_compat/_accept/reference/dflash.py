"""DFlash and DSpark, as SpecForge, TorchSpec and speculators train them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import torch

from ..speculation import Proposer
from .parts import Cache, Head, Layer, window_of
from .weights import EMBEDDING, Weights


class DFlash:
    """Fills a block of mask tokens in one pass, from the states of all tokens before the anchor."""

    def __init__(
        self,
        weights: Weights,
        config: Mapping[str, Any],
        captured: tuple[int, int],
        *,
        anchor_predicts: bool,
        window_moves: bool,
    ) -> None:
        """With `anchor_predicts`, each place of the block predicts the next token, not its own."""
        hidden, (count, width) = config["hidden_size"], captured
        self._first_proposal = 0 if anchor_predicts else 1
        self._window_moves = window_moves
        self._mask_token = config.get("mask_token_id")
        if self._mask_token is None:
            raise KeyError("mask_token_id")
        self._embed = weights.embedding(EMBEDDING, hidden)
        self._fc = weights.linear("fc", hidden, count * width)
        self._context_norm = weights.norm("hidden_norm", hidden)

        indices = range(config["num_hidden_layers"])
        self._layers = [Layer(weights, config, k, hidden) for k in indices]
        self._input_norms = [weights.norm(f"layers.{k}.input_layernorm", hidden) for k in indices]
        self._windows = [window_of(config, k) for k in indices]
        self._is_causal = [_is_causal(config, window) for window in self._windows]

        self._norm = weights.norm("norm", hidden)
        self._head = Head(weights, config)
        self._markov = MarkovHead(weights, config) if config.get("markov_rank") else None

    def read(self, tokens: torch.Tensor, states: torch.Tensor) -> Proposer:
        context = self._context_norm(self._fc(states.float()))
        positions = torch.arange(len(tokens), device=tokens.device)
        caches = [layer.cache_of(context, positions) for layer in self._layers]
        return partial(self._proposals, tokens, caches)

    def _proposals(
        self, tokens: torch.Tensor, caches: list[Cache], anchor: int, count: int
    ) -> Iterator[int]:
        token = int(tokens[anchor])
        masks = [self._mask_token] * (self._first_proposal + count - 1)
        outputs = self._run(tokens.new_tensor([token, *masks]), caches, anchor)
        outputs = outputs[self._first_proposal :]
        state = None
        for hidden, scores in zip(outputs, self._head.scores(outputs), strict=True):
            if self._markov is not None:
                correction, state = self._markov(token, hidden, state)
                scores += correction
            token = self._head.best_token(scores)
            yield token

    def _run(self, block: torch.Tensor, caches: list[Cache], anchor: int) -> torch.Tensor:
        hidden = self._embed(block)
        keys = torch.arange(anchor + len(block), device=block.device)
        positions = keys[anchor:]
        for index, layer in enumerate(self._layers):
            inputs = self._input_norms[index](hidden)
            cache = caches[index].before(anchor).followed_by(layer.cache_of(inputs, positions))
            visible = keys.new_ones((len(block), len(keys)), dtype=torch.bool)
            if self._is_causal[index]:
                visible &= keys <= positions[:, None]
            if window := self._windows[index]:
                window_ends = positions[:, None] + 1 if self._window_moves else anchor
                visible &= (keys >= window_ends - window) | (keys >= anchor)
            hidden = layer(inputs, hidden, positions, cache, visible)
        return self._norm(hidden)


def _is_causal(config: Mapping[str, Any], window: int | None) -> bool:
    """Within the block."""
    if config.get("is_causal") is not None:
        return bool(config["is_causal"])
    return window is not None and not config.get("sliding_window_non_causal")


class MarkovHead:
    """DSpark's correction of a place's scores, from the token that was proposed before it."""

    def __init__(self, weights: Weights, config: Mapping[str, Any]) -> None:
        rank, hidden = config["markov_rank"], config["hidden_size"]
        self._device = weights.device
        self._kind = config.get("markov_head_type", "vanilla").lower()
        self._embed = weights.embedding("markov_head.markov_w1.weight", rank)
        self._scores = weights.linear("markov_head.markov_w2", None, rank)
        if self._kind == "gated":
            self._mix = weights.linear("markov_head.gate_proj", rank, hidden + rank)
        elif self._kind == "rnn":
            self._mix = weights.linear("markov_head.joint_proj", 3 * rank, hidden + 2 * rank)

    def __call__(
        self, previous: int, hidden: torch.Tensor, state: torch.Tensor | None
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        """Returns the correction, and the state for the next place."""
        latent = self._embed(torch.tensor(previous, device=self._device))
        if self._kind == "gated":
            latent = latent * self._mix(torch.cat([hidden, latent])).sigmoid()
        elif self._kind == "rnn":
            state = torch.zeros_like(latent) if state is None else state
            kept, candidate, output = self._mix(torch.cat([state, latent, hidden])).chunk(3)
            state = torch.lerp(candidate.tanh(), state, kept.sigmoid())
            latent = output.tanh()
        return self._scores(latent), state
