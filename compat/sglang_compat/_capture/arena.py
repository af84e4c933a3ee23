"""Host memory for states, which a scheduler shares with the HTTP process and uses over and over."""

from __future__ import annotations

import bisect
import math
import mmap
import os
import weakref
from typing import Any

import numpy as np
import torch

_ALIGNMENT = 64


class Arena:
    """New pages would cost the scheduler several times as much as the copy into them."""

    def __init__(self, size: int, *, is_pinned: bool) -> None:
        self.file = os.memfd_create("sglang-compat-states")  # /dev/shm may be small
        os.ftruncate(self.file, size)
        self._memory = np.frombuffer(mmap.mmap(self.file, size), np.uint8)
        self._address: int = self._memory.ctypes.data
        self._is_pinned = is_pinned
        self._taken: list[tuple[int, int, weakref.ref[Any]]] = []  # start, end and user, in order
        if is_pinned:
            torch.cuda.check_error(torch.cuda.cudart().cudaHostRegister(self._address, size, 0))

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        """Its place is free again when nothing refers to it. Only one thread may call this."""
        size = math.prod(shape) * dtype.itemsize
        start = self._first_gap(size)
        if start + size > len(self._memory):  # a huge prompt, or a sink that keeps its tensors
            return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=self._is_pinned)
        user = self._memory[start : start + size]
        bisect.insort(self._taken, (start, start + size + -size % _ALIGNMENT, weakref.ref(user)))
        return torch.from_numpy(user).view(dtype).view(shape)

    def offset_of(self, part: memoryview) -> int | None:
        offset: int = np.frombuffer(part, np.uint8).ctypes.data - self._address
        return offset if 0 <= offset < len(self._memory) else None

    def _first_gap(self, size: int) -> int:
        """The lowest, so that few pages are ever touched."""
        self._taken = [place for place in self._taken if place[2]() is not None]
        free = 0
        for start, end, _ in self._taken:
            if start - free >= size:
                break
            free = end
        return free
