"""Which layers are captured, and how a model is told so."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

from .._errors import CompatError, refusal

# Each method's own hook first. They all mark the outputs of the layers that they are given.
_HOOKS = {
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
    if not isinstance(method, str) or method not in _HOOKS:
        raise _invalid("method", f"method={method!r} is unknown. Choose from {', '.join(_HOOKS)}.")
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
    if not isinstance(layers, Iterable) or isinstance(layers, (set, frozenset, bytes)):
        return ()
    try:
        items = list(layers)
        return () if bool in map(type, items) else tuple(map(operator.index, items))
    except TypeError:
        return ()


def select(
    explicit: tuple[int, ...] | None, num_draft_layers: int | None, depth: int
) -> tuple[int, ...]:
    if explicit is not None:
        ids = explicit
    elif num_draft_layers is None:
        ids = (1, depth // 2 - 1, depth - 4)
    elif num_draft_layers == 1:
        ids = (depth // 2,)
    else:
        steps = range(min(num_draft_layers, depth + 1))
        ids = tuple(round(1 + step * (depth - 4) / (num_draft_layers - 1)) for step in steps)
    if len(set(ids)) != len(ids) or not all(0 <= layer <= depth - 2 for layer in ids):
        which = "layers" if explicit else "The default layers"
        raise _invalid(
            "layers",
            f"{which} {list(ids)} do not fit a model of {depth} layers. Give distinct layers from "
            f"0 to {depth - 2}; the last layer's output, normalised, is last_hidden.",
        )
    return ids


def hook_name(model_class: type, method: str) -> str:
    for kind in _HOOKS[method]:
        if hasattr(model_class, f"set_{kind}_layers_to_capture"):
            return f"set_{kind}_layers_to_capture"
    message = (
        f"This SGLang has no hook that captures hidden states from {model_class.__name__}. "
        "Try a newer release, or another architecture."
    )
    raise refusal("unsupported", "model_path", message)


def mark(model: Any, hook: str, layers: Iterable[int]) -> None:
    """Makes the model capture the outputs of `layers`, which it returns in ascending order."""
    ids, set_layers = sorted(layers), getattr(model, hook)
    set_layers(list(ids))
    holders = [
        m for m in model.modules() if list(getattr(m, "layers_to_capture", None) or ()) == ids
    ]
    if not holders:
        return
    # The ids were stored as given. Either this model captures after a layer, or it captures before
    # the next one and, like DeepSeek, adds the 1 only when the first id is 1.
    set_layers([1])
    shifts = [holder for holder in holders if list(holder.layers_to_capture) == [2]]
    set_layers(list(ids))
    for holder in shifts:
        holder.layers_to_capture = [layer + 1 for layer in ids]
