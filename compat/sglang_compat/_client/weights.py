"""Checks the new weights of an update, and puts them in the form that SGLang's routes take."""

from __future__ import annotations

import base64
import os
import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from .._base.errors import refusal
from . import checkpoints
from .requests import Requests
from .updates import FROM_DISK, Fields

if TYPE_CHECKING:
    import torch

NamedTensors = Mapping[str, "torch.Tensor"] | Iterable[tuple[str, "torch.Tensor"]]


class WeightPayloads:
    """In each method, `fields` are the caller's other keyword arguments."""

    def __init__(
        self, requests: Requests, read_info: Callable[[], dict[str, Any]], is_local: bool
    ) -> None:
        """`is_local` says that the server is known to run on this machine."""
        self._requests = requests
        self._read_info = read_info
        self._is_local = is_local

    def from_disk(self, model_path: str | os.PathLike[str], fields: Fields) -> Fields:
        path = checkpoints.path_for_server(model_path, self._is_local)
        checkpoints.check_folder(path, self._expected_shapes(fields))
        result = {"model_path": path, **fields}
        always_flushes = not self._requests.has_field(FROM_DISK, "flush_cache")
        if always_flushes and fields.get("flush_cache") is True:
            del result["flush_cache"]
        return result

    def from_tensor(self, named_tensors: NamedTensors | None, fields: Fields) -> Fields:
        has_tensors = named_tensors is not None
        has_serialized = "serialized_named_tensors" in fields
        if has_tensors == has_serialized:
            message = "Give named_tensors or serialized_named_tensors, and not both."
            raise refusal("invalid", "named_tensors", message)
        self._refuse_replicas("update_weights_from_tensor")
        if named_tensors is None:
            return fields
        pairs = as_pairs(named_tensors)
        shapes = [(name, tensor.shape) for name, tensor in pairs]
        checkpoints.check_tensors(shapes, self._expected_shapes(fields))
        ranks = self._options["tp_size"] * self._options.get("pp_size", 1)
        return {"serialized_named_tensors": [serialised(pairs)] * ranks, **fields}

    def from_distributed(
        self,
        names: Sequence[str],
        dtypes: Sequence[object],
        shapes: Sequence[Sequence[int]],
        fields: Fields,
    ) -> Fields:
        tensors = broadcast_fields(names, dtypes, shapes)
        self._refuse_replicas("update_weights_from_distributed")
        checkpoints.check_tensors(zip(names, shapes, strict=True), self._expected_shapes(fields))
        return {**tensors, **fields}

    @cached_property
    def _options(self) -> dict[str, Any]:
        """Read once, so use it only for what cannot change while the server runs."""
        return self._read_info()

    @cached_property
    def _checkpoint_shapes(self) -> checkpoints.Shapes:
        """An update from disk changes `model_path`, and its folder is often deleted afterwards."""
        for name in ("model_path", "tokenizer_path"):
            if shapes := checkpoints.shapes_in(self._options.get(name)):
                return shapes
        return {}

    def _expected_shapes(self, fields: Fields) -> checkpoints.Shapes:
        """Empty for other load formats, which have names and layouts of their own."""
        shapes = self._checkpoint_shapes
        return shapes if fields.get("load_format") in (None, "auto", "safetensors") else {}

    def _refuse_replicas(self, call: str) -> None:
        """SGLang would answer 500, with no reason."""
        has_replicas = (self._options.get("dp_size") or 1) > 1
        if has_replicas and not self._options.get("enable_dp_attention"):
            message = (
                f"SGLang does not support {call} with dp_size above 1. "
                "Update from disk, or start one server for each replica."
            )
            raise refusal("unsupported", "dp_size", message)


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
) -> dict[str, object]:
    """SGLang stops at the shortest list, and would leave the sender waiting."""
    if isinstance(names, str) or not len(names) == len(dtypes) == len(shapes):
        message = "names, dtypes and shapes must be lists of the same length."
        raise refusal("invalid", "names", message)
    return {
        "names": list(names),
        "dtypes": [str(dtype).removeprefix("torch.") for dtype in dtypes],
        "shapes": [list(shape) for shape in shapes],
    }
