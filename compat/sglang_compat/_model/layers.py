"""Which layers are captured."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Literal

from .._base.errors import CompatError, refusal

Method = Literal["eagle3", "dflash", "dspark"]
# Each method's own hook first. They all mark the outputs of the layers that they are given.
HOOKS: dict[str, tuple[Method, ...]] = {
    "eagle3": ("eagle3", "dflash", "dspark"),
    "dflash": ("dflash", "eagle3", "dspark"),
    "dspark": ("dspark", "dflash", "eagle3"),
}


def _invalid(name: str, message: str) -> CompatError:
    return refusal("invalid", name, message)


def checked_request(
    method: object, layers: object, num_draft_layers: object
) -> tuple[int, ...] | None:
    """What can be checked without the model. Returns the explicit layer ids, if any."""
    if not isinstance(method, str) or method not in HOOKS:
        raise _invalid("method", f"method={method!r} is unknown. Choose from {', '.join(HOOKS)}.")
    if num_draft_layers is not None and method != "dflash":
        raise _invalid("num_draft_layers", "num_draft_layers is for method='dflash'. Give layers.")
    if num_draft_layers is not None and (type(num_draft_layers) is not int or num_draft_layers < 1):
        raise _invalid("num_draft_layers", "num_draft_layers must be a whole number, at least 1.")
    if layers is None:
        if method != "eagle3" and num_draft_layers is None:
            needed = "layers or num_draft_layers" if method == "dflash" else "layers"
            raise _invalid("layers", f"method={method!r} has no default layers. Give {needed}.")
        return None
    ids = _whole_numbers(layers)
    if not ids or len(set(ids)) != len(ids):
        raise _invalid("layers", f"layers={layers!r} must be a list of distinct whole numbers.")
    if num_draft_layers not in (None, len(ids)):
        message = f"num_draft_layers={num_draft_layers} and {len(ids)} layers conflict. Keep one."
        raise refusal("conflict", "num_draft_layers", message)
    return ids


def _whole_numbers(layers: object) -> tuple[int, ...]:
    """Empty unless `layers` is an ordered collection of integers."""
    if not isinstance(layers, Iterable) or isinstance(layers, (set, frozenset, bytes)):
        return ()
    try:
        items = list(layers)
        if any(isinstance(item, bool) for item in items):
            return ()
        return tuple(operator.index(item) for item in items)
    except TypeError:
        return ()


def eagle3_default(depth: int) -> tuple[int, ...]:
    return (1, depth // 2 - 1, depth - 4)


def select(
    explicit: tuple[int, ...] | None, num_draft_layers: int | None, depth: int
) -> tuple[int, ...]:
    if explicit is not None:
        ids = explicit
    elif num_draft_layers is None:
        ids = eagle3_default(depth)
    elif num_draft_layers == 1:
        ids = (depth // 2,)
    else:
        steps = range(min(num_draft_layers, depth + 1))
        ids = tuple(round(1 + step * (depth - 4) / (num_draft_layers - 1)) for step in steps)
    last = depth - 1 if explicit else depth - 2  # by default, only layers that can be served
    if len(set(ids)) != len(ids) or not all(0 <= layer <= last for layer in ids):
        which = "layers" if explicit else "The default layers"
        raise _invalid(
            "layers",
            f"{which} {list(ids)} do not fit a model of {depth} layers. Give distinct layers from "
            f"0 to {depth - 1}.",
        )
    return ids
