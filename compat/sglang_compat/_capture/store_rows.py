"""The arguments of `store`, checked, as one request for each row."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Sized
from typing import Any, NamedTuple

import torch

from .._base.errors import CompatError, refusal
from .._model.inputs import check_tensors, unpadded_span
from .sample import dtype_of
from .spec import LOSS_MASK, STATES, checked_name, parse_spec

BYTES_PER_TOKEN = 7  # as JSON
_BYTES_PER_NUMBER = 25
_FEATURES = {name: name for name in (*STATES, "input_ids")}


class StoreRow(NamedTuple):
    ids: list[int]
    spec: dict[str, Any]
    error: str | None = None  # why it cannot be sent

    @property
    def size(self) -> int:
        numbers = sum(len(tensor["data"]) for tensor in self.spec["passthrough"])
        return BYTES_PER_TOKEN * len(self.ids) + _BYTES_PER_NUMBER * numbers


def rows_to_store(
    names: Sequence[str],
    input_ids: Any,
    attention_mask: torch.Tensor | None,
    extra: Mapping[str, Any],
    options: Mapping[str, object],
) -> list[StoreRow]:
    """Raises only for a fault of the whole call. `options` are the keys that all specs share."""
    _check_counts(names, input_ids, extra)
    shared = {**options, "features": _FEATURES}
    examples = [{"name": name, "data": [0], "shape": [1]} for name in extra]
    parse_spec({**shared, "sample_id": "any", "passthrough": examples})
    spans = [slice(None)] * len(names)
    if isinstance(input_ids, torch.Tensor) or attention_mask is not None:
        check_tensors(input_ids, attention_mask)
    if attention_mask is not None:
        spans = [slice(*unpadded_span(*row)) for row in enumerate(attention_mask.tolist())]
    rows = []
    for index, (name, span) in enumerate(zip(names, spans, strict=True)):
        spec = {**shared, "sample_id": checked_name("A sample's name", name)}
        try:
            given = _as_tensor("input_ids", input_ids[index])
            ids = _checked_ids(given, span)
            spec["passthrough"] = [
                _passthrough(key, values[index], len(given), span, len(ids))
                for key, values in extra.items()
            ]
            rows.append(StoreRow(ids, spec))
        except CompatError as error:
            rows.append(StoreRow([], spec, str(error)))
    return rows


def _check_counts(names: Sequence[str], input_ids: object, extra: object) -> None:
    if not isinstance(extra, Mapping):
        raise refusal("invalid", "extra", "extra must be a dict, such as {'loss_mask': masks}.")
    if isinstance(names, str) or len(set(names)) != len(names):
        raise refusal("invalid", "names", "Give one unique name for each row.")
    for key, rows in {"input_ids": input_ids, **extra}.items():
        if (
            isinstance(rows, (str, Mapping))
            or not isinstance(rows, Sized)
            or len(rows) != len(names)
        ):
            message = f"{key} must have one row for each of the {len(names)} names."
            raise refusal("invalid", "names", message)


def _as_tensor(name: str, row: object) -> torch.Tensor:
    try:
        return torch.as_tensor(row, device="cpu")
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        raise refusal("invalid", name, f"Its {name} is not a list of numbers: {error}.") from None


def _checked_ids(given: torch.Tensor, span: slice) -> list[int]:
    """The server checks their values."""
    if given.dim() != 1 or not len(given[span]):
        raise refusal("invalid", "input_ids", "A row must be a flat list of token ids, not empty.")
    if given.is_floating_point() or given.is_complex() or given.dtype == torch.bool:
        raise refusal("invalid", "input_ids", f"The row is {given.dtype}. Give integer token ids.")
    ids: list[int] = given[span].tolist()
    return ids


def _passthrough(name: str, row: object, padded: int, span: slice, length: int) -> dict[str, Any]:
    """It loses its padding if it is as long as the padded row."""
    tensor = _as_tensor(name, row)
    if tensor.shape[:1] == (padded,):
        tensor = tensor[span]
    if name == LOSS_MASK and tensor.shape[:1] != (length,):
        message = f"Its {name} has the shape {list(tensor.shape)}, but it has {length} tokens."
        raise refusal("invalid", name, message)
    data, shape = tensor.flatten().tolist(), [1, *tensor.shape]
    return {"name": name, "data": data, "shape": shape, "dtype": dtype_of(tensor)}
