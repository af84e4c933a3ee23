"""Finds the weights that a checkpoint did not fill. SGLang leaves those uninitialised."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ..._runtime.inspection import replaced

BY_TOKEN = ("lm_head.weight", "embed_tokens.weight")
_IN_A_LAYER = re.compile(r"\blayers\.\d+\..*weight$")


@contextmanager
def watched(model_class: Any, tied: bool) -> Iterator[list[str]]:
    """Yields a list that names the unfilled matrices once the model has loaded.

    Each matrix starts with a NaN, which loading overwrites. One that stays spoils the states only
    if the model uses it, so a checkpoint may leave out what is never used.
    """
    load_weights, unfilled = model_class.load_weights, list[str]()
    marked = False

    @functools.wraps(load_weights)
    def load(model: Any, *args: Any, **kwargs: Any) -> Any:
        nonlocal marked
        for matrix in () if marked else _matrices(model).values():
            _corner(matrix).fill_(torch.nan)
        marked = True  # some loaders deliver the weights in several calls
        result = load_weights(model, *args, **kwargs)
        matrices = _matrices(model)
        if tied:
            _fill_tied_head(matrices)
        unfilled[:] = [name for name, matrix in matrices.items() if _corner(matrix).isnan()]
        return result

    with replaced(model_class, "load_weights", load):
        yield unfilled


def _matrices(model: Any) -> dict[str, torch.Tensor]:
    """Quantised ones, which cannot hold the mark, are left out."""
    return {
        name: parameter.data
        for name, parameter in model.named_parameters()
        if (name.endswith(BY_TOKEN) or _IN_A_LAYER.search(name))
        and not (torch.nn.parameter.is_lazy(parameter) or parameter.is_meta)
        and parameter.dtype in (torch.float32, torch.float16, torch.bfloat16)
        and parameter.dim() > 1
        and parameter.numel()
    }


def _corner(matrix: torch.Tensor) -> torch.Tensor:
    return matrix[(0,) * matrix.dim()]


def _fill_tied_head(matrices: dict[str, torch.Tensor]) -> None:
    """Qwen3-MoE, for one, ignores `tie_word_embeddings`."""
    heads, embeddings = (
        [matrix for name, matrix in matrices.items() if name.endswith(ending)]
        for ending in BY_TOKEN
    )
    match heads, embeddings:
        case [head], [embedding] if head.shape == embedding.shape and _corner(head).isnan():
            head.copy_(embedding)
