"""The ranks that hold one target."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch.distributed as dist

from .._errors import refusal


class Layout(NamedTuple):
    ranks: tuple[int, ...]  # global ranks
    global_rank: int

    @property
    def size(self) -> int:
        return len(self.ranks)

    @property
    def rank(self) -> int:
        return self.ranks.index(self.global_rank)

    @property
    def is_whole_world(self) -> bool:
        return not dist.is_initialized() or dist.get_world_size() == self.size


def layout_of(tp_group: Any) -> Layout:
    """`tp_group` is the trainer's group. None is this rank alone."""
    own = dist.get_rank() if dist.is_initialized() else 0
    if tp_group is None:
        return Layout((own,), own)
    if not dist.is_initialized() or not isinstance(tp_group, dist.ProcessGroup):
        message = "tp_group must be a torch.distributed group that this rank belongs to, or None."
        raise refusal("invalid", "tp_group", message)
    ranks: list[int] = dist.get_process_group_ranks(tp_group)
    if ranks != list(range(ranks[0], ranks[0] + len(ranks))):
        message = f"tp_group has the ranks {ranks}. Use a group of contiguous ranks."
        raise refusal("invalid", "tp_group", message)
    return Layout(tuple(ranks), own)
