"""How a model is told which layers to capture."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from typing import Any

from ..._errors import refusal
from ..errors import refused, summary
from ..layers import HOOKS
from .first_releases import needed_release

# Some models capture the layers on which their hook sets this, and not those in a list.
_FLAG = "_is_layer_to_capture"


def hook_names(model_class: type, method: str) -> list[str]:
    """The hooks that the class has, with the method's own first. It must have one."""
    names = (f"set_{kind}_layers_to_capture" for kind in HOOKS[method])
    if found := [name for name in names if hasattr(model_class, name)]:
        return found
    first = needed_release(model_class.__name__)
    remedy = f"Use {first} or later" if first else "Try a newer release, or another architecture"
    message = (
        f"This SGLang has no hook that captures hidden states from {model_class.__name__}. "
        f"{remedy}."
    )
    raise refusal("unsupported", "model_path", message)


def mark_with_any(model: Any, hooks: list[str], layers: list[int]) -> tuple[str, list[int] | None]:
    """The first hook that works, and what `mark` returned. An inherited one may not."""
    faults = []
    for hook in hooks:
        try:
            ids = mark(model, hook, layers)
        except (
            AssertionError,
            AttributeError,
            IndexError,
            NotImplementedError,
            ValueError,
        ) as error:
            faults.append(f"{hook} raises {summary(error).rstrip('.')}")
            continue
        if not _marks_nothing(model):
            return hook, ids
        faults.append(f"{hook} marks no layer")
    raise refused(type(model).__name__, "; ".join(faults), "Try other layers, or another release")


def _marks_nothing(model: Any) -> bool:
    modules = list(model.modules())
    stacks = (module for module in modules if hasattr(module, "layers"))
    codes = [getattr(inspect.unwrap(type(stack).forward), "__code__", None) for stack in stacks]
    needs_flags = any(
        code and _FLAG in code.co_consts and "layers_to_capture" not in code.co_names
        for code in codes
    )
    return needs_flags and not any(getattr(module, _FLAG, False) for module in modules)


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
