"""Rotary positions, with the kinds of scaling that drafts are trained with."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import torch

from ..._base.errors import refusal
from ..._draft.rope import yarn_gain

# Multimodal rope is the plain one for text, and dynamic rope is so within the context.
_PLAIN = ("default", "mrope", "dynamic")


class Rope:
    def __init__(self, settings: Mapping[str, Any], width: int, device: torch.device) -> None:
        """`settings` are a config's `rope_parameters`. It rotates `width` values of each head."""
        plain = settings["rope_theta"] ** -(torch.arange(0, width, 2) / width)
        kind = settings.get("rope_type") or settings.get("type") or "default"
        share = _share_of_scaling(kind, settings, plain)
        scaled = plain / (settings.get("factor") or 1)
        self._frequencies = torch.lerp(plain, scaled, share).to(device)
        self._gain = yarn_gain(settings) if kind == "yarn" else 1.0

    def __call__(self, heads: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        """`heads` is [heads, tokens, head size]."""
        angles = positions[:, None] * self._frequencies
        cos, sin = angles.cos() * self._gain, angles.sin() * self._gain
        half = len(self._frequencies)
        first, second, rest = heads[..., :half], heads[..., half : 2 * half], heads[..., 2 * half :]
        return torch.cat([first * cos - second * sin, second * cos + first * sin, rest], dim=-1)


def _share_of_scaling(kind: str, settings: Mapping[str, Any], plain: torch.Tensor) -> torch.Tensor:
    """For each frequency: 0 if it stays, and 1 if it is divided by the whole factor."""
    if kind in _PLAIN:
        return torch.zeros_like(plain)
    if kind == "linear":
        return torch.ones_like(plain)
    if kind == "llama3":
        turns = settings["original_max_position_embeddings"] * plain / (2 * math.pi)
        low, high = settings["low_freq_factor"], settings["high_freq_factor"]
        return ((high - turns) / max(high - low, 1e-9)).clamp(0, 1)
    if kind == "yarn":
        return _yarn_ramp(settings, len(plain))
    message = f"draft verify has no reference for the rope type {kind!r} in the draft's config."
    raise refusal("invalid", "rope_type", message)


def _yarn_ramp(settings: Mapping[str, Any], count: int) -> torch.Tensor:
    def index_with(turns: float) -> float:
        wavelength = settings["original_max_position_embeddings"] / turns
        return count * math.log(wavelength / (2 * math.pi), settings["rope_theta"])

    start = index_with(settings.get("beta_fast") or 32)
    end = index_with(settings.get("beta_slow") or 1)
    if settings.get("truncate", True):
        start, end = math.floor(start), math.ceil(end)
    start, end = max(start, 0), min(end, 2 * count - 1)
    return ((torch.arange(count) - start) / max(end - start, 1e-3)).clamp(0, 1)
