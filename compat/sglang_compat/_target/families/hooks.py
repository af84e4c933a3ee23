"""How a model is told which layers to capture."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ..._errors import refusal
from ..layers import HOOKS


def hook_name(model_class: type, method: str) -> str:
    for kind in HOOKS[method]:
        if hasattr(model_class, f"set_{kind}_layers_to_capture"):
            return f"set_{kind}_layers_to_capture"
    message = (
        f"This SGLang has no hook that captures hidden states from {model_class.__name__}. "
        "Try a newer release, or another architecture."
    )
    raise refusal("unsupported", "model_path", message)


def mark(model: Any, hook: str, layers: Iterable[int]) -> list[int] | None:
    """Makes the model capture the outputs of `layers`, which it returns in ascending order.

    Returns the ids with which the hook alone does the same, if there are any.
    """
    ids, set_layers = sorted(layers), getattr(model, hook)
    set_layers(list(ids))
    holders = [
        m for m in model.modules() if list(getattr(m, "layers_to_capture", None) or ()) == ids
    ]
    if not holders:
        return ids
    # The ids were stored as given. Either this model captures after a layer, or it captures before
    # the next one and, like DeepSeek, adds the 1 only when the first id is 1.
    set_layers([1])
    shifts = [holder for holder in holders if list(holder.layers_to_capture) == [2]]
    if not shifts:
        set_layers(list(ids))
        return ids
    following = [layer + 1 for layer in ids]
    set_layers(list(following))
    taken_as_given = all(list(holder.layers_to_capture) == following for holder in shifts)
    for holder in shifts:
        holder.layers_to_capture = list(following)
    return following if taken_as_given else None
