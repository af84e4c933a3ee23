"""Marks in a parameter's memory, which show afterwards which of its parts were never written."""

from __future__ import annotations

from collections.abc import Iterator

import torch

_PER_AXIS = 128  # finer than the smallest part of a fused weight, which is one head of keys
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_ALL_BITS = -1  # NaN in every float format, so a mark that stays shows in the states
_ARBITRARY = -0x5A3C69D24B871E2D


class Marks:
    """A few hundred elements of each matrix: the whole of a large model costs too much."""

    def __init__(self, parameter: torch.Tensor) -> None:
        self._layout = (parameter.shape, parameter.dtype)
        self.is_nan = parameter.is_floating_point() and "fnuz" not in str(parameter.dtype)
        self._originals = [place.clone() for place in self._places(parameter)]
        self.unwritten = torch.ones_like(torch.cat(self._originals, -1), dtype=torch.bool)

    def place(self, parameter: torch.Tensor) -> None:
        """Marks the parts that are still unwritten."""
        for place, unwritten in self._with_places(parameter, self.unwritten):
            place.masked_fill_(unwritten, self._value(place))

    def read(self, parameter: torch.Tensor | None) -> None:
        """`parameter` is None if loading removed it."""
        if parameter is None or (parameter.shape, parameter.dtype) != self._layout:
            self.unwritten.fill_(False)
            return
        places = torch.cat(self._places(parameter), -1)
        self.unwritten &= places == self._value(places)
        if not self.is_nan and places.element_size() < 4:
            self.unwritten &= self.unwritten.all()  # so short a mark also occurs in real data

    def remove(self, parameter: torch.Tensor, where: torch.Tensor) -> None:
        """Puts back the values that were there, and counts those parts as written."""
        where = where & self.unwritten
        pairs = self._with_places(parameter, where)
        for (place, chosen), original in zip(pairs, self._originals, strict=True):
            place.copy_(torch.where(chosen, original, place))
        self.unwritten &= ~where

    def _value(self, place: torch.Tensor) -> int:
        bits: int = 8 * place.element_size()
        return _ALL_BITS if self.is_nan else _ARBITRARY >> (64 - bits)

    def _with_places(
        self, parameter: torch.Tensor, mask: torch.Tensor
    ) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        places = self._places(parameter)
        return zip(places, mask.split([place.shape[-1] for place in places], -1), strict=True)

    def _places(self, parameter: torch.Tensor) -> list[torch.Tensor]:
        """Views of a matrix's first column and, where parts may lie side by side, its first row.

        A stack of experts keeps its leading axes.
        """
        bits = torch.atleast_1d(as_integers(parameter))
        if not self.is_nan and bits.element_size() == 1:
            bits = _widened(bits)
        if bits.dim() == 1:
            edges = [bits]
        elif bits.dim() == 2 and self.is_nan:
            edges = [bits[:, 0]]
        else:
            edges = [bits[..., 0], bits[..., 0, :]]
        return [edge[..., :: max(1, edge.shape[-1] // _PER_AXIS)] for edge in edges]


def as_integers(tensor: torch.Tensor) -> torch.Tensor:
    """The same memory. Torch has few operators for the narrow float formats."""
    return tensor.data.view(_INTEGERS[tensor.element_size()])


def _widened(bits: torch.Tensor) -> torch.Tensor:
    fits = bits.is_contiguous() and bits.shape[-1] % 8 == 0 and bits.storage_offset() % 8 == 0
    return bits.view(torch.int64) if fits else bits
