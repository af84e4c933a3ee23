"""What a capture returns for a batch. Importing this needs neither torch nor SGLang."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import torch

    from .inputs import Sequence


class Capture(NamedTuple):
    """The hidden states of a padded batch, as `capture` returns them.

    Position `i` holds the states of token `i`: nothing is shifted. The tensors are yours to keep,
    have no gradient, and hold zeros where the attention mask is 0.

    Attributes:
        aux: `[batch, sequence, len(layers) * hidden]`. The outputs of the captured layers, side by
            side in the order of `layers`.
        last_hidden: `[batch, sequence, hidden]`, after the final norm.
        logits: `[batch, sequence, vocabulary]`, or None unless you asked for them.
    """

    aux: torch.Tensor
    last_hidden: torch.Tensor
    logits: torch.Tensor | None


def allocate(
    sequences: list[Sequence], shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> torch.Tensor:
    """`shape` starts with the batch's. Padding holds zeros."""
    import torch

    has_padding = sum(len(sequence.ids) for sequence in sequences) < shape[0] * shape[1]
    if has_padding:
        return torch.zeros(shape, dtype=dtype, device=device)
    return torch.empty(shape, dtype=dtype, device=device)
