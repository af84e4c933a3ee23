"""One prompt's states in host memory, filled chunk by chunk as SGLang's passes run."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch

from .arena import Arena


class Shape(NamedTuple):
    order: list[int]  # for each wanted layer, its place among the ascending ones
    hidden: int
    dtype: torch.dtype
    last_hidden_scale: float


class PassStates(NamedTuple):
    """What `LogitsProcessor` was given: one row for each token of a pass."""

    layers: Sequence[torch.Tensor]  # ascending
    last_hidden: torch.Tensor


def states_of_pass(aux: Any, last_hidden: Any, shape: Shape, tokens: int) -> PassStates | None:
    """None unless every token of every layer is there."""
    if isinstance(aux, torch.Tensor):
        aux = aux.split(shape.hidden, dim=-1)
    if not isinstance(aux, (list, tuple)) or len(aux) != len(shape.order):
        return None
    for states in (*aux, last_hidden):
        if not torch.is_tensor(states):
            return None
        if states.shape[1:] != (shape.hidden,) or len(states) < tokens:
            return None
    return PassStates(aux, last_hidden)


class HostStates:
    def __init__(self, length: int, wanted: Collection[str], shape: Shape, arena: Arena) -> None:
        self.length, self.filled = length, 0
        self._wanted, self._shape, self._arena = wanted, shape, arena
        self._tensors: dict[str, torch.Tensor] = {}
        self._copy_event: torch.cuda.Event | None = None

    def add(self, states: PassStates, rows: slice, start: int) -> None:
        """Runs inside the pass, since SGLang reuses these tensors. On CUDA it does not wait."""
        shape, end = self._shape, start + rows.stop - rows.start
        is_cuda = states.last_hidden.is_cuda
        for name in self._wanted:
            if name == "aux":
                parts = [states.layers[index][rows] for index in shape.order]
            elif shape.last_hidden_scale == 1:
                parts = [states.last_hidden[rows]]
            else:
                parts = [states.last_hidden[rows] * shape.last_hidden_scale]
            if name not in self._tensors:
                size = (1, self.length, len(parts) * shape.hidden)
                self._tensors[name] = self._arena.empty(size, shape.dtype)
            destination = self._tensors[name][0, start:end]
            if is_cuda:
                self._copy_on_side_stream(torch.cat(parts, dim=-1).to(shape.dtype), destination)
            else:
                for part, columns in zip(parts, destination.split(shape.hidden, -1), strict=True):
                    columns.copy_(part)
        self.filled = end

    def tensors(self) -> dict[str, torch.Tensor]:
        if self._copy_event is not None:
            self._copy_event.synchronize()
        return self._tensors

    def _copy_on_side_stream(self, source: torch.Tensor, destination: torch.Tensor) -> None:
        # One stream, so a copy for an aborted prompt ends before the next use of its memory.
        stream = _copy_stream(source.device)
        stream.wait_stream(torch.cuda.current_stream(source.device))
        with torch.cuda.stream(stream):
            destination.copy_(source, non_blocking=True)
        source.record_stream(stream)
        self._copy_event = stream.record_event()


@cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
