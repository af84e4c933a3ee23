"""Qwen3-VL adds visual features after its first layers. Releases capture before or after that."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._releases import Release, drafts
from .._runtime.inspection import wrap_method
from .._runtime.symbols import sglang
from .reading import Draft, TargetFacts

KEY = "sglang_compat_visual_features"  # whether the states that the draft learned from held them
_LAYERS = 3
_MODELS = ("models.qwen3_vl.Qwen3LLMModel", "models.qwen3_vl_moe.Qwen3MoeLLMModel")


def needed_change(draft: Draft, target: TargetFacts | None, release: Release) -> int:
    """1 if a server must add the features to the draft's states, -1 if it must remove them."""
    if target is None or not target.architecture.startswith("Qwen3VL"):
        return 0
    if draft.written.get(KEY) is None or min(draft.layers or (0,)) >= _LAYERS:
        return 0
    return bool(draft.written[KEY]) - release.has(drafts.STATES_HOLD_VISUAL_FEATURES)


def change_states(change: int) -> None:
    """Only the captured states change, and the target computes what it did."""

    def changed(forward: Callable[..., Any], model: Any, *args: object, **kwargs: object) -> object:
        result = forward(model, *args, **kwargs)
        if isinstance(result, tuple):
            for next_layer, states in zip(sorted(model.layers_to_capture), result[1], strict=False):
                added = model.get_deepstack_embeds(
                    next_layer - 1, kwargs.get("input_deepstack_embeds")
                )
                if added is not None:
                    states.add_(added, alpha=change)
        return result

    for model in _MODELS:
        wrap_method(sglang(model), "forward", changed)
