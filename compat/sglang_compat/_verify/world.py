"""The ranks of a run under `torchrun`, or the one process of a plain run."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from .._errors import refusal

_REFERENCE_MAY_TAKE = timedelta(hours=12)  # the other ranks wait while the first runs it


class World(NamedTuple):
    rank: int
    size: int
    tp_group: Any

    def gathered(self, value: Any) -> list[Any]:
        """Every rank's value on the first rank, and nothing on the others."""
        if self.size == 1:
            return [value]
        values = [None] * self.size if self.rank == 0 else None
        dist.gather_object(value, values)
        return values or []

    def from_first_rank(self, value: Any) -> Any:
        holder = [value]
        if self.size > 1:
            dist.broadcast_object_list(holder)
        return holder[0]


@contextmanager
def joined_world(tp_size: int | None, on_cpu: bool) -> Iterator[World]:
    """Without a `tp_size`, one target spans all the ranks."""
    starts_group = not dist.is_initialized() and int(os.environ.get("WORLD_SIZE", "1")) > 1
    if starts_group:
        if not on_cpu and torch.cuda.is_available():
            torch.cuda.set_device(
                int(os.environ.get("LOCAL_RANK", "0")) % torch.cuda.device_count()
            )
        dist.init_process_group("gloo", timeout=_REFERENCE_MAY_TAKE)
    rank, size = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    tp_size = size if tp_size is None else tp_size
    if tp_size < 1 or size % tp_size:
        message = (
            f"--tp-size {tp_size} does not divide the {size} process(es) of this run. Start them "
            f"with: torchrun --nproc-per-node {max(tp_size, 1)} -m sglang_compat verify ..."
        )
        raise refusal("invalid", "--tp-size", message)
    yield World(rank, size, dist.new_subgroups(tp_size)[0] if tp_size > 1 else None)
    if starts_group:  # after an error it stays, so that nothing waits before the error shows
        dist.destroy_process_group()
