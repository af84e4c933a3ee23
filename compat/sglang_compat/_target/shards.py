"""A matrix with one row for each token, of which each rank may hold a part."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from .._model.parallel import Split


class Shard(NamedTuple):
    weight: torch.Tensor  # it may end in padding
    tokens: range  # empty on a rank whose part repeats an earlier rank's
    group: dist.ProcessGroup | None  # that holds all the parts; None if each rank has them


def shard_of(module: Any, vocabulary: int, split: Split, group: dist.ProcessGroup) -> Shard | None:
    """Of an embedding or a head. None if its weight is quantised or packed."""
    weight = getattr(module, "weight", None)
    if weight is None or not weight.is_floating_point() or weight.element_size() < 2:
        return None
    if getattr(module, "use_intel_amx_backend", False):
        return None
    parts = getattr(module, "tp_size", 1)
    if parts == 1:
        return Shard(weight.detach(), range(vocabulary), None)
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
