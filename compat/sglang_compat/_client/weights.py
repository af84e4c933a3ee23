"""A caller's tensors, in the forms that SGLang's update routes take."""

from __future__ import annotations

import base64
import pickle
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .._base.errors import refusal

if TYPE_CHECKING:
    import torch

NamedTensors = Mapping[str, Any] | Iterable[tuple[str, Any]]  # torch need not be installed


def as_pairs(named_tensors: NamedTensors) -> list[tuple[str, torch.Tensor]]:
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


def serialised(pairs: list[tuple[str, torch.Tensor]]) -> str:
    """By value. SGLang's own serialiser sends handles, which work only on the same machine."""
    # A copy, because a view would be pickled with all of the storage that it looks into.
    copies = [(name, tensor.detach().to("cpu", copy=True).contiguous()) for name, tensor in pairs]
    return base64.b64encode(pickle.dumps(copies)).decode()


def broadcast_fields(
    names: Sequence[str], dtypes: Sequence[object], shapes: Sequence[Sequence[int]]
) -> dict[str, Any]:
    """SGLang stops at the shortest list, and would leave the sender waiting."""
    if isinstance(names, str) or not len(names) == len(dtypes) == len(shapes):
        message = "names, dtypes and shapes must be lists of the same length."
        raise refusal("invalid", "names", message)
    return {
        "names": list(names),
        "dtypes": [str(dtype).removeprefix("torch.") for dtype in dtypes],
        "shapes": [list(shape) for shape in shapes],
    }
