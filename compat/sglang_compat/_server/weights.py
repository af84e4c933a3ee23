"""A caller's tensors, in the forms that SGLang's update routes take."""

from __future__ import annotations

import base64
import pickle
from collections.abc import Iterable, Mapping
from typing import Any

from .._errors import refusal

NamedTensors = Mapping[str, Any] | Iterable[tuple[str, Any]]


def as_pairs(named_tensors: NamedTensors) -> list[tuple[str, Any]]:
    import torch

    items = named_tensors.items() if isinstance(named_tensors, Mapping) else named_tensors
    pairs = list(items) if isinstance(items, Iterable) else []
    are_pairs = all(isinstance(pair, (tuple, list)) and len(pair) == 2 for pair in pairs)
    if not pairs or not are_pairs or not all(isinstance(name, str) for name, _ in pairs):
        message = "Give a dict of names and tensors, or a list of such pairs, with at least one."
        raise refusal("invalid", "named_tensors", message)
    for name, tensor in pairs:
        # A DTensor is one rank's shard, and would be loaded as if it were the whole weight.
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.is_meta:
            kind = "meta tensor" if getattr(tensor, "is_meta", False) else type(tensor).__name__
            message = f"{name} is a {kind}. Give a whole torch.Tensor, as full_tensor() returns."
            raise refusal("invalid", "named_tensors", message)
    return [(name, tensor) for name, tensor in pairs]


def serialised(pairs: list[tuple[str, Any]]) -> str:
    """By value. SGLang's own serialiser sends handles, which work on one machine alone."""
    # A copy, because a view would be pickled with all of the storage that it looks into.
    copies = [(name, tensor.detach().to("cpu", copy=True).contiguous()) for name, tensor in pairs]
    return base64.b64encode(pickle.dumps(copies)).decode()


def described(names: Any, dtypes: Any, shapes: Any) -> dict[str, Any]:
    """SGLang stops at the shortest list, and would leave the sender waiting."""
    if isinstance(names, str) or not len(names) == len(dtypes) == len(shapes):
        message = "names, dtypes and shapes must be lists of the same length."
        raise refusal("invalid", "names", message)
    return {
        "names": list(names),
        "dtypes": [str(dtype).removeprefix("torch.") for dtype in dtypes],
        "shapes": [list(shape) for shape in shapes],
    }
