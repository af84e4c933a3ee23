"""Refuses results that hold NaN or infinity. One of them would spoil a whole training run."""

from __future__ import annotations

from collections.abc import Mapping

import torch

from ..._base.errors import refusal

_OVERFLOW = "float16 holds values up to 65504 only. Give dtype='bfloat16'."
_BAD_WEIGHTS = "Check the checkpoint, and any weight update, for NaN or huge values."


def require_finite(results: Mapping[str, torch.Tensor], *, name_row: bool = True) -> None:
    """Each is `[batch, sequence, ...]`. This copies none of them, and waits for the device once."""
    results = {name: tensor for name, tensor in results.items() if tensor.numel()}
    bounds = [bound for name, tensor in results.items() for bound in _bounds(name, tensor)]
    if not bounds or torch.stack(bounds).isfinite().all():
        return
    for name, tensor in results.items():
        by_token = torch.stack(_bounds(name, tensor.flatten(2), dim=2))
        if bad := (~by_token.isfinite().all(0)).nonzero()[:1].tolist():
            row, position = bad[0]
            subject = f"Row {row} has" if name_row else "It has"
            remedy = _OVERFLOW if tensor.dtype == torch.float16 else _BAD_WEIGHTS
            message = f"{subject} NaN or infinity in {name}, first at position {position}. {remedy}"
            raise refusal("invalid", "dtype", message)


def _bounds(name: str, tensor: torch.Tensor, dim: int | None = None) -> list[torch.Tensor]:
    """A NaN anywhere makes both bounds NaN."""
    lowest, highest = tensor.aminmax(dim=dim)
    # A model may rule out a token with a logit of minus infinity.
    return [highest] if name == "logits" else [lowest, highest]
