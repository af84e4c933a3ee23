"""Logits and whole weights, from a head of which each rank may hold a part."""

from __future__ import annotations

from typing import NamedTuple

import torch
import torch.distributed as dist

from .._model.adapters.prefill import Head
from .._model.inputs import Sequence
from .._model.parallel import Split, tensor_parallel

# SGLang computes, gathers and widens logits in up to 12 bytes each. With one block at a time,
# that is at most an eighth of the result, or this many bytes for a small one.
_WORKING_BYTES = 12
_SHARE_OF_RESULT = 8
_LEAST_BYTES = 4 * 2**20


class Shard(NamedTuple):
    weight: torch.Tensor  # it may end in padding
    tokens: range  # empty on a rank whose part repeats an earlier rank's
    group: dist.ProcessGroup | None  # that holds all the parts; None if each rank has them


def shard_of(module: torch.nn.Module, vocabulary: int, split: Split) -> Shard | None:
    """Of an embedding or a head. None if its weight is quantised or packed."""
    weight = getattr(module, "weight", None)
    if weight is None or not weight.is_floating_point() or weight.element_size() < 2:
        return None
    if getattr(module, "use_intel_amx_backend", False):
        return None
    parts = getattr(module, "tp_size", 1)
    if parts == 1:
        return Shard(weight.detach(), range(vocabulary), None)
    group = tensor_parallel().device_group
    # Under DP attention, each attention group may have all the parts.
    if split.rank >= parts:
        return Shard(weight.detach(), range(0), group)
    own = module.shard_indices
    tokens = range(own.org_vocab_start_index, min(own.org_vocab_end_index, vocabulary))
    return Shard(weight.detach(), tokens, group)


def fill_whole(whole: torch.Tensor, shard: Shard) -> None:
    """`whole` holds zeros. Every rank must call it."""
    whole[shard.tokens.start : shard.tokens.stop] = shard.weight[: len(shard.tokens)]
    if shard.group is not None:
        dist.all_reduce(whole, group=shard.group)


def fill_logits(
    logits: torch.Tensor,
    last_hidden: torch.Tensor,
    sequences: list[Sequence],
    head: Head,
    vocabulary: int,
    chosen: torch.Tensor | None,
) -> None:
    """Scores all `vocabulary` tokens for a few positions at a time, and keeps the `chosen`."""
    positions = _token_positions(logits, sequences)
    columns = slice(vocabulary) if chosen is None else chosen
    rows = max(1, _budget(logits, positions) // (vocabulary * _WORKING_BYTES))
    flat_logits, flat_hidden = logits.flatten(0, 1), last_hidden.flatten(0, 1)
    for block in positions.split(rows):
        flat_logits[block] = head.logits(flat_hidden[block])[:, columns].to(logits.dtype)


def fill_chosen_logits(
    logits: torch.Tensor,
    last_hidden: torch.Tensor,
    sequences: list[Sequence],
    head: Head,
    shard: Shard,
    chosen: torch.Tensor,
) -> None:
    """Scores only the `chosen` tokens, each on the rank that holds its row of the weight."""
    positions = _token_positions(logits, sequences)
    first, count = shard.tokens.start, len(shard.tokens)
    own_columns = ((chosen >= first) & (chosen < first + count)).nonzero().flatten()
    # Half of the budget is for a copy of some rows of the weight, and half for their scores.
    half = _budget(logits, positions) // 2
    width = max(1, min(half // shard.weight[0].nbytes, len(own_columns), count))
    rows = max(1, half // (width * _WORKING_BYTES + last_hidden[0, 0].nbytes))
    flat_logits, flat_hidden = logits.flatten(0, 1), last_hidden.flatten(0, 1)
    if shard.group is not None:
        logits.zero_()
    for start in range(0, len(own_columns), width):
        columns = own_columns[start : start + width]
        weight_rows = shard.weight[chosen[columns] - first]
        for block in positions.split(rows):
            scores = head.logits_for_rows(flat_hidden[block], weight_rows)
            flat_logits[block[:, None], columns] = scores.to(logits.dtype)
        del weight_rows, scores  # free them before the next ones are made
    if shard.group is not None:
        for sequence in sequences:
            dist.all_reduce(logits[sequence.place], group=shard.group)


def _token_positions(logits: torch.Tensor, sequences: list[Sequence]) -> torch.Tensor:
    """Where the real tokens are, when the batch is flattened."""
    positions = [
        row * logits.shape[1] + position
        for row, start, ids in sequences
        for position in range(start, start + len(ids))
    ]
    return torch.tensor(positions, device=logits.device)


def _budget(logits: torch.Tensor, positions: torch.Tensor) -> int:
    """Padding is not counted, since the ranks may pad differently and must make the same blocks."""
    result: int = len(positions) * logits.shape[2] * logits.element_size()
    return max(result // _SHARE_OF_RESULT, _LEAST_BYTES)
