"""The ranks that hold one target."""

from __future__ import annotations

from typing import Any

import torch.distributed as dist

from .._errors import refusal


def ranks_of(tp_group: Any) -> list[int]:
    """The global ranks of the trainer's group. None is this rank alone."""
    if tp_group is None:
        return [dist.get_rank() if dist.is_initialized() else 0]
    if not dist.is_initialized() or not isinstance(tp_group, dist.ProcessGroup):
        message = "tp_group must be a torch.distributed group that this rank belongs to, or None."
        raise refusal("invalid", "tp_group", message)
    ranks: list[int] = dist.get_process_group_ranks(tp_group)
    if ranks != list(range(ranks[0], ranks[0] + len(ranks))):
        message = f"tp_group has the ranks {ranks}. Use a group of contiguous ranks."
        raise refusal("invalid", "tp_group", message)
    return ranks
