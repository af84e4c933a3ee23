"""Memory for a client's results. New pages cost several times as much as the transfer."""

from __future__ import annotations

import math
import weakref
from typing import Any

import numpy as np
import torch

MOST_BYTES = 1 << 30


class Spares:
    """Keeps the memory of results that the caller has dropped, for the next ones.

    It has no lock, since the garbage collector may hand memory back in the middle of any call.
    """

    def __init__(self) -> None:
        self._blocks: dict[int, Any] = {}

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        size = math.prod(shape) * dtype.itemsize
        if not size:
            return torch.empty(shape, dtype=dtype, device="cpu")
        block = self._take(size)
        user = block[:size]  # it lives as long as any view of the tensor does
        weakref.finalize(user, self._keep, block).atexit = False
        return torch.from_numpy(user).view(dtype).view(shape)

    def _take(self, size: int) -> Any:
        for block in sorted(self._blocks.copy().values(), key=len):
            if size <= len(block) <= 2 * size and self._blocks.pop(id(block), None) is not None:
                return block
        return np.empty(size, np.uint8)  # unlike torch, NumPy asks for huge pages

    def _keep(self, block: Any) -> None:
        self._blocks[id(block)] = block
        for oldest in self._blocks.copy():
            if sum(map(len, self._blocks.copy().values())) <= MOST_BYTES:
                break
            self._blocks.pop(oldest, None)
