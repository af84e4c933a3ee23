"""The ranks of a run under `torchrun`, or the one process of a plain run."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import NamedTuple, TypeVar

import torch
import torch.distributed as dist

from ..._base.errors import refusal

Value = TypeVar("Value")
_TIMEOUT = timedelta(hours=12)  # the other ranks wait while the first runs Transformers


class World(NamedTuple):
    rank: int
    size: int
    tp_group: dist.ProcessGroup | None

    def gathered(self, value: Value) -> list[Value]:
        """Every rank's value on the first rank, and nothing on the others."""
        if self.size == 1:
            return [value]
        values = [value] * self.size if self.rank == 0 else None
        dist.gather_object(value, values)
        return values or []

    def from_first_rank(self, value: Value) -> Value:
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
        dist.init_process_group("gloo", timeout=_TIMEOUT)
    rank, size = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    tp_size = size if tp_size is None else tp_size
    if tp_size < 1 or size % tp_size:
        message = (
            f"--tp-size {tp_size} does not divide the {size} process(es) of this run. Start them "
            f"with: torchrun --nproc-per-node {max(tp_size, 1)} -m sglang_compat verify ..."
        )
        raise refusal("invalid", "--tp-size", message)
    tp_group = None
    if tp_size > 1:
        tp_group, _ = dist.new_subgroups(tp_size)
    yield World(rank, size, tp_group)
    if starts_group:  # after an error it stays, so that nothing waits before the error shows
        dist.destroy_process_group()
