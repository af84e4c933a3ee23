"""From the packed rows of a pass to the trainer's padded batch."""

from __future__ import annotations

from .adapters.prefill import States
from .inputs import Sequence


def place(group: list[Sequence], states: States, result: States, order: list[int]) -> None:
    """Copies each sequence's rows to where its tokens are in the padded batch."""
    offset = 0
    for row, start, ids in group:
        packed, padded = slice(offset, offset + len(ids)), slice(start, start + len(ids))
        for position, captured in enumerate(order):
            result.aux[row, padded, position] = states.aux[packed, captured]
        result.last_hidden[row, padded] = states.last_hidden[packed]
        if result.logits is not None and states.logits is not None:
            result.logits[row, padded] = states.logits[packed, : result.logits.shape[-1]]
        offset += len(ids)
