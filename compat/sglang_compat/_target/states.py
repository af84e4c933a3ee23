"""From the packed rows of SGLang's passes to the trainer's padded batch."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

import torch
import torch.distributed as dist

from .._model.adapters.prefill import Prefill, States
from .._model.inputs import Image, Limits, Sequence, in_parts, text_tokens
from .._model.parallel import Split, tensor_parallel


class Padded(NamedTuple):
    aux: torch.Tensor  # [batch, sequence, layers, hidden]
    last_hidden: torch.Tensor


def allocate(
    sequences: list[Sequence], shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> torch.Tensor:
    """`shape` starts with the batch's. Padding holds zeros."""
    has_padding = sum(len(sequence.ids) for sequence in sequences) < shape[0] * shape[1]
    make = torch.zeros if has_padding else torch.empty
    return make(shape, dtype=dtype, device=device)


def fill_states(
    result: Padded,
    sequences: list[Sequence],
    images: dict[int, list[Image]],
    prefill: Prefill,
    limits: Limits,
    layers: tuple[int, ...],
) -> None:
    """Every rank ends with the states of all the sequences."""
    split = prefill.split
    order = [sorted(layers).index(layer) for layer in layers]
    shares = _balanced_shares(sequences, split.attention_groups)
    for step in zip_longest(*(_passes(share, limits) for share in shares)):
        if own := step[split.attention_group]:
            ids = [sequence.ids for sequence in own]
            pictures = [images.get(sequence.row, []) for sequence in own]
            _unpack(result, own, prefill.run(ids, pictures), order)
        else:
            # The other groups need this one's part of each MLP. Run one token, because the load
            # checks cover ordinary passes and do not cover SGLang's idle pass.
            prefill.run([text_tokens(limits, 1)])
    if split.attention_groups > 1:
        _exchange(result, shares, split)


def _unpack(result: Padded, sequences: list[Sequence], states: States, order: list[int]) -> None:
    offset = 0
    for sequence in sequences:
        packed = slice(offset, offset + len(sequence.ids))
        for position, captured in enumerate(order):
            result.aux[sequence.place][:, position] = states.aux[packed, captured]
        result.last_hidden[sequence.place] = states.last_hidden[packed]
        offset = packed.stop


def _exchange(result: Padded, shares: list[list[Sequence]], split: Split) -> None:
    """Sequence by sequence, since the ranks may pad differently."""
    group = tensor_parallel().device_group
    for attention_group, share in enumerate(shares):
        source = dist.get_global_rank(group, attention_group * split.attention_size)
        for sequence in share:
            for states in result:
                dist.broadcast(states[sequence.place], source, group=group)


def _balanced_shares(sequences: list[Sequence], groups: int) -> list[list[Sequence]]:
    """The sequences of each attention group, so that all get about as many tokens."""
    shares: list[list[Sequence]] = [[] for _ in range(groups)]
    tokens = [0] * groups
    for sequence in sorted(sequences, key=lambda sequence: -len(sequence.ids)):
        emptiest = tokens.index(min(tokens))
        shares[emptiest].append(sequence)
        tokens[emptiest] += len(sequence.ids)
    return [sorted(share) for share in shares]


def _passes(sequences: list[Sequence], limits: Limits) -> Iterator[list[Sequence]]:
    """Consecutive sequences, as many at a time as the pools hold."""

    def slots_of(sequence: Sequence) -> int:
        return math.ceil(len(sequence.ids) / limits.page) * limits.page

    return in_parts(sequences, slots_of, limits.tokens, limits.sequences)
