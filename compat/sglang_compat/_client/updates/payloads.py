"""The pickles in which SGLang takes tensors: writing them, and seeing what one holds."""

from __future__ import annotations

import base64
import io
import pickle
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from ..._base.errors import refusal
from .checkpoints import Weight, Weights

if TYPE_CHECKING:
    import torch

NamedTensors = Mapping[str, "torch.Tensor"] | Iterable[tuple[str, "torch.Tensor"]]
Pairs = list[tuple[str, "torch.Tensor"]]


def as_pairs(named_tensors: NamedTensors) -> Pairs:
    import torch

    items = named_tensors.items() if isinstance(named_tensors, Mapping) else named_tensors
    pairs = list(items) if isinstance(items, Iterable) else []
    are_pairs = all(isinstance(pair, (tuple, list)) and len(pair) == 2 for pair in pairs)
    if not pairs or not are_pairs or not all(isinstance(name, str) for name, _ in pairs):
        message = "Give a non-empty dict of names and tensors, or a list of (name, tensor) pairs."
        raise refusal("invalid", "named_tensors", message)
    for name, tensor in pairs:
        # A DTensor is one rank's shard, and would be loaded as if it were the whole weight.
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.is_meta:
            kind = "meta tensor" if getattr(tensor, "is_meta", False) else type(tensor).__name__
            message = f"{name} is a {kind}. Give a whole torch.Tensor, such as from full_tensor()."
            raise refusal("invalid", "named_tensors", message)
    return [(name, tensor) for name, tensor in pairs]


def refuse_nan(pairs: Pairs) -> None:
    """One would end the scheduler at the next sampled request. This waits for a GPU once."""
    import torch

    floats = [
        (n, t) for n, t in pairs if t.is_floating_point() and t.element_size() > 1 and t.numel()
    ]
    if floats:
        device = floats[0][1].device
        has_nan = torch.stack([t.amax().isnan().to(device) for _, t in floats]).tolist()
        if any(has_nan):
            name = floats[has_nan.index(True)][0]
            message = f"{name} holds NaN. Check whether the training has diverged."
            raise refusal("invalid", name, message)


def by_value(tensors: Pairs | dict[str, torch.Tensor]) -> str:
    """SGLang's own serializer sends handles, which work only on the same machine."""
    pairs = tensors.items() if isinstance(tensors, dict) else tensors
    copies = type(tensors)([(name, _ByValue(tensor)) for name, tensor in pairs])
    return base64.b64encode(pickle.dumps(copies)).decode()


class _ByValue:
    """Pickles as the tensor. It goes as bytes, since torch cannot unpickle a float8 storage."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = tensor

    def __reduce__(self) -> tuple[object, ...]:
        import torch

        # A copy, because a view would be pickled with all of the storage that it looks into.
        copy = torch.empty(self._tensor.shape, dtype=self._tensor.dtype, device="cpu")
        copy.copy_(self._tensor.detach())
        storage = copy.view(-1).view(torch.uint8)._typed_storage()
        layout = (storage, 0, tuple(copy.shape), copy.stride())
        return torch._utils._rebuild_tensor_v3, (*layout, False, OrderedDict(), copy.dtype)


def weights_in(payload: object) -> Weights:
    """Without running the pickle or opening its handles, each of which may open only once."""
    try:
        data = base64.b64decode(payload, validate=True) if isinstance(payload, str) else b""
        content = _Outline(io.BytesIO(data)).load()
        if isinstance(content, dict):  # a flattened bucket
            entries = [item.state for item in content["metadata"]]
            return {e["name"]: Weight.of(_size(e["shape"]), e["dtype"].__name__) for e in entries}
        return {name: _weight(tensor) for name, tensor in content}
    except Exception:  # a pickle raises many kinds
        message = (
            "serialized_named_tensors must be a list of the strings that SGLang's "
            "MultiprocessingSerializer makes of (name, tensor) pairs or of a flattened bucket."
        )
        raise refusal("invalid", "serialized_named_tensors", message) from None


class _Call:
    """Stands for whatever a pickle calls, and keeps the arguments."""

    arguments: tuple[Any, ...]
    state: dict[str, Any]

    def __new__(cls, *arguments: object) -> _Call:
        call = super().__new__(cls)
        call.arguments = arguments
        return call

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.state = state


class _Outline(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return type(name, (_Call,), {})


def _size(size: Any) -> Iterable[int]:
    sizes: Iterable[int] = size.arguments[0] if isinstance(size, _Call) else size
    return sizes


def _weight(tensor: _Call) -> Weight:
    kind, arguments = type(tensor).__name__, tensor.arguments
    if kind == "LocalSerializedTensor":  # one pickle for each rank
        first = tensor.state["values"][0]
        return _weight(
            _Outline(
                io.BytesIO(base64.b64decode(first) if isinstance(first, str) else first)
            ).load()
        )
    if kind == "rebuild_tensor":  # in shared memory
        return Weight.of(_size(arguments[2][1]), arguments[1].arguments[1].__name__)
    if kind == "_rebuild_tensor_v3":
        return Weight.of(_size(arguments[2]), arguments[6].__name__)
    if "cuda_tensor" in kind or "npu_tensor" in kind:
        return Weight.of(_size(arguments[1]), arguments[5].__name__)
    raise TypeError(kind)
