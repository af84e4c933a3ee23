"""What a model's `load_weights` would do with weights of some names and shapes, with no write."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves

_MOVES = ("to", "cpu", "cuda", "contiguous", "pin_memory")


class Part(NamedTuple):
    """A view of a weight."""

    offset: int
    shape: tuple[int, ...]


@dataclass
class Use:
    """What one rank does with one weight."""

    is_taken: bool = False
    targets: set[str] = field(default_factory=set)  # the parameters that it goes to
    parts: set[Part] | None = field(default_factory=set)  # None if it is transformed on its way
    rounded_to: str | None = None  # a quantised dtype, into which it is cast without a scale


def dry_run(
    model: torch.nn.Module, weights: Mapping[str, tuple[Sequence[int], str]]
) -> dict[str, Use]:
    """`weights` are shapes and dtypes. Raises what `load_weights` raises."""
    uses = {name: Use() for name in weights}
    with _stand_ins_for_state(model) as names:
        probes = [
            (name, _Probe.make(shape, dtype, uses[name], names))
            for name, (shape, dtype) in weights.items()
        ]
        with torch.no_grad():
            model.load_weights(probes)
        for name in _held_halves(model):
            uses.get(name, Use()).is_taken = True
    return uses


def _held_halves(model: torch.nn.Module) -> list[str]:
    """A loader that fuses two weights may keep one until the other comes. This makes it forget."""
    holders = (m for m in model.modules() if hasattr(m, "discard_pending_weight_halves"))
    return [name for holder in holders for name in holder.discard_pending_weight_halves()]


@contextmanager
def _stand_ins_for_state(model: torch.nn.Module) -> Iterator[dict[int, str]]:
    """Each tensor gets other memory, of next to no size. Yields their names, by its address."""
    tensors = {**dict(model.named_buffers()), **dict(model.named_parameters())}
    # A loader may also write into what a module has derived from a weight.
    derived = [
        value for m in model.modules() for value in vars(m).values() if torch.is_tensor(value)
    ]
    saved = [(tensor, tensor.data) for tensor in (*tensors.values(), *derived)]
    attributes = [(module, dict(vars(module))) for module in model.modules()]
    try:
        for tensor, data in saved:
            is_small = data.dim() < 2  # then it gets real memory, which any operator can write
            tensor.data = data.new_empty(data.shape if is_small else ()).expand(data.shape)
        for module, _ in attributes:
            if hasattr(module, "post_load_weights"):  # it would compute with the stand-ins
                vars(module)["post_load_weights"] = lambda *args, **kwargs: None
        _held_halves(model)
        yield {_address(tensor): name for name, tensor in tensors.items()}
    finally:
        for tensor, data in saved:
            tensor.data = data
        for module, before in attributes:
            vars(module).clear()
            vars(module).update(before)


def _address(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage().data_ptr())


class _Probe(torch.Tensor):  # type: ignore[misc]
    """A tensor without values. It notes where it is copied, on whichever thread."""

    uses: list[Use]
    names: dict[int, str]
    is_a_view: bool

    @classmethod
    def make(cls, shape: Sequence[int], dtype: str, use: Use, names: dict[int, str]) -> _Probe:
        probe: _Probe = torch.empty(shape, dtype=getattr(torch, dtype), device="meta").as_subclass(
            cls
        )
        probe.uses, probe.names, probe.is_a_view = [use], names, True
        return probe

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., object],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        name, kwargs = function.__name__, kwargs or {}
        probes = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, cls)]
        with torch._C.DisableTorchFunctionSubclass():
            if name in ("copy_", "__setitem__", "fill_") and not isinstance(args[0], cls):
                probes[0].note_write(args[0][args[1]] if name == "__setitem__" else args[0])
                return args[0]
            if name == "item":
                probes[0].note_write(None)
                return 1
            if name in _MOVES and isinstance(args[0], cls):
                return args[0]
            result = function(*args, **kwargs)
            if isinstance(result, (tuple, list)) and any(map(torch.is_tensor, result)):
                return [cls._derived(part, probes) for part in result]
            return cls._derived(result, probes) if torch.is_tensor(result) else result

    @classmethod
    def _derived(cls, result: torch.Tensor, sources: list[_Probe]) -> _Probe:
        probe: _Probe = result.as_subclass(cls)
        probe.uses = [use for source in sources for use in source.uses]
        probe.names = sources[0].names
        shares_memory = result.untyped_storage()._cdata == sources[0].untyped_storage()._cdata
        probe.is_a_view = (
            sources[0].is_a_view and shares_memory and result.dtype == sources[0].dtype
        )
        return probe

    def note_write(self, target: torch.Tensor | None) -> None:
        if target is not None:
            torch.empty(target.shape, device="meta").copy_(self)  # raises if the shapes differ
        for use in self.uses:
            use.is_taken = True
            if use.parts is not None and self.is_a_view:
                use.parts.add(Part(self.storage_offset(), tuple(self.shape)))
            else:
                use.parts = None
            if target is not None:
                use.targets.add(self.names.get(_address(target), ""))
                is_quantised = target.element_size() == 1 or not target.is_floating_point()
                if is_quantised and self.is_floating_point() and self.element_size() > 1:
                    use.rounded_to = str(target.dtype).removeprefix("torch.")
