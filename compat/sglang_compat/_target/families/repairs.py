"""Corrects what SGLang computes wrongly for a target, where the right result is within reach."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

from .structure import backends_of, modules_named


def repair_model(model: Any) -> None:
    """Call it after the weights load, and before any pass."""
    for module in model.modules():
        # Muse Spark runs its last layer on the last token alone, and leaves the rest unwritten.
        if hasattr(module, "_logits_rows"):
            module._logits_rows = lambda forward_batch: None
        # This all-gather assumes one node, and waits for the other ranks with no timeout.
        if hasattr(getattr(module, "_logits_gatherer", None), "_state"):
            module._logits_gatherer._state = None
        if type(module).__name__ == "Gemma3ForCausalLM" and not module.config.tie_word_embeddings:
            module.logits_processor.register_forward_pre_hook(partial(_with_head, module.lm_head))


def _with_head(head: Any, _: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Gemma 3 scores with its embedding, whatever the config says."""
    return (*args[:2], head, *args[3:])


def repair_attention(runner: Any) -> None:
    """Call it after the backends are made, and before any pass."""
    for backend in backends_of(runner):
        # Meant for image tokens, but it lets Gemma 3's text see the future.
        if hasattr(backend, "allow_bidirectional_attention_in_extend"):
            backend.allow_bidirectional_attention_in_extend = False
        if hasattr(backend, "prefill_wrappers_paged") and sliding_layers(runner.model):
            _apply_window_in_flashinfer(backend, runner.sliding_window_size)


def _apply_window_in_flashinfer(backend: Any, window: int | None) -> None:
    """SGLang gives the ragged kernel no window, and compiles the paged one without its mask."""
    if window is None or not backend.prefill_wrappers_paged:
        return
    # Either switch selects the paged kernel, and does nothing else.
    setattr(backend, "use_paged" if hasattr(backend, "use_paged") else "is_multimodal", True)
    sliding = backend.prefill_wrappers_paged[0]
    sliding.begin_forward = partial(sliding.begin_forward, window_left=window)


def sliding_layers(model: Any) -> list[Any]:
    """The attention modules to which SGLang gave a window."""
    attention = (module for module in model.modules() if hasattr(module, "tp_q_head_num"))
    return [layer for layer in attention if (getattr(layer, "sliding_window_size", 0) or 0) > 0]


def complete_captured_states(model: Any, layers: Iterable[int]) -> None:
    """For hooks that keep the very tensor that enters the next layer.

    Gemma 3's lacks the residual, and Gemma 4's is then overwritten by a fused CUDA kernel. The
    residual is added to that tensor, and the next layer works on a copy.
    """

    def complete(layer: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        captured, residual = kwargs.get("hidden_states"), kwargs.get("residual")
        if captured is None:
            return args, kwargs
        if residual is not None:
            captured += residual
            kwargs = {**kwargs, "residual": None}
        return args, {**kwargs, "hidden_states": captured.clone()}

    for layer in layers:
        for following in modules_named(model, f"layers.{layer + 1}"):
            following.register_forward_pre_hook(complete, with_kwargs=True)


def last_hidden_scale(config: Any) -> float:
    """Inkling divides the final norm's output by this before its head sees it."""
    return getattr(config, "logits_mup_width_multiplier", None) or 1


def stand_in_for_head(model: Any, tied: bool) -> str | None:
    """The parameter that takes a checkpoint's `lm_head.weight`, if the model's loader skips it.

    Gemma 3 skips an untied head. A tied checkpoint may have the head in place of the embedding.
    """
    ending = "embed_tokens.weight" if tied else "lm_head.weight"
    parameters = model.named_parameters()
    names = [n for n, p in parameters if n.endswith(ending) and hasattr(p, "weight_loader")]
    return names[0] if len(names) == 1 else None


def fill_tied_head(model: Any, unloaded: Iterable[str]) -> str | None:
    """Qwen3-MoE, for one, ignores `tie_word_embeddings`. Returns the name of a filled head."""
    parameters = dict(model.named_parameters())
    heads = [name for name in unloaded if name.endswith("lm_head.weight")]
    embeddings = [p for name, p in parameters.items() if name.endswith("embed_tokens.weight")]
    match heads, embeddings:
        case [head], [embedding] if parameters[head].shape == embedding.shape:
            parameters[head].data.copy_(embedding)
            return head
    return None
