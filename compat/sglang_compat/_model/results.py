"""What a capture returns for a batch. Importing this needs neither torch nor SGLang."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import torch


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
