"""From the packed rows of SGLang's passes to the trainer's padded batch."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch

from .adapters.prefill import Prefill
from .inputs import Limits, Sequence, passes

Head = Callable[[torch.Tensor], torch.Tensor]
# SGLang computes, gathers and widens logits in up to 12 bytes each. With one slice of rows at a
# time, that is at most an eighth of the result, or this many bytes for a small one.
_WORKING_BYTES, _SHARE_OF_RESULT, _LEAST_BYTES = 12, 8, 4 << 20


class Padded(NamedTuple):
    aux: torch.Tensor  # [batch, sequence, layers, hidden]
    last_hidden: torch.Tensor


def allocate(
    sequences: list[Sequence], shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> torch.Tensor:
    """`shape` starts with the batch's. Padding holds zeros."""
    has_padding = sum(len(sequence.ids) for sequence in sequences) < shape[0] * shape[1]
    return (torch.zeros if has_padding else torch.empty)(shape, dtype=dtype, device=device)


def fill_states(
    result: Padded,
    sequences: list[Sequence],
    prefill: Prefill,
    limits: Limits,
    layers: tuple[int, ...],
) -> Head | None:
    """Returns the model's head, unless there was no token to run."""
    order = [sorted(layers).index(layer) for layer in layers]
    head = None
    for group in passes(sequences, limits):
        aux, last_hidden, head = prefill.run([sequence.ids for sequence in group])
        offset = 0
        for row, start, ids in group:
            packed, padded = slice(offset, offset + len(ids)), slice(start, start + len(ids))
            for position, captured in enumerate(order):
                result.aux[row, padded, position] = aux[packed, captured]
            result.last_hidden[row, padded] = last_hidden[packed]
            offset += len(ids)
        del aux, last_hidden  # or they would live through the next pass
    return head


def fill_logits(
    logits: torch.Tensor, last_hidden: torch.Tensor, sequences: list[Sequence], head: Head
) -> None:
    _, length, vocabulary = logits.shape
    places = [
        row * length + position
        for row, start, ids in sequences
        for position in range(start, start + len(ids))
    ]
    # Padding is not counted, since the ranks may pad differently and must slice alike.
    budget = len(places) * vocabulary * logits.element_size() // _SHARE_OF_RESULT
    rows = max(1, max(budget, _LEAST_BYTES) // (vocabulary * _WORKING_BYTES))
    flat_logits, flat_hidden = logits.flatten(0, 1), last_hidden.flatten(0, 1)
    for chosen in torch.tensor(places, device=logits.device).split(rows):
        flat_logits[chosen] = head(flat_hidden[chosen])[:, :vocabulary].to(logits.dtype)
