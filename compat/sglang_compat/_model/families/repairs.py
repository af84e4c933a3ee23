"""Corrects what SGLang computes wrongly for a target, where a small change is enough."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from torch import Tensor
from torch.nn import Module

from ..._runtime.inspection import replaced
from ..protocols import Runner
from .structure import attention_layers, modules_named, with_inner_backends


def repair_model(model: Module) -> None:
    """Call it after the weights load, and before any pass."""
    for module in model.modules():
        # Muse Spark runs its last layer on the last token alone, and leaves the rest unwritten.
        if hasattr(module, "_logits_rows"):
            module._logits_rows = lambda forward_batch: None
        # This all-gather assumes one node, and waits for the other ranks with no timeout.
        if hasattr(getattr(module, "_logits_gatherer", None), "_state"):
            module._logits_gatherer._state = None
        if type(module).__name__ == "Gemma3ForCausalLM" and not module.config.tie_word_embeddings:
            module.logits_processor.register_forward_pre_hook(partial(_use_head, module.lm_head))


def repair_rotary(model: Module, rotary: Mapping[str, Any]) -> None:
    """`rotary` is from `complete_config`. A second call changes nothing."""
    gain = rotary.get("attention_factor")
    for module in model.modules():
        # SGLang ignores attention_factor, and older releases also mscale and mscale_all_dim.
        is_yarn = type(module).__name__.startswith("YaRNScaling")
        if is_yarn and gain and not math.isclose(module.mscale, gain, rel_tol=1e-6):
            module.mscale = gain
            _refill_table(module)
        if type(module).__name__ == "Gemma3TextModel":
            _scale_global_rope(module)
    for module in dynamic_ropes(model):
        # Transformers scales it only beyond the context, and SGLang at every position.
        with replaced(module, "scaling_factor", 1):
            _refill_table(module)


def dynamic_ropes(model: Module) -> list[Module]:
    name = "DynamicNTKScalingRotaryEmbedding"
    return [module for module in model.modules() if type(module).__name__ == name]


def _scale_global_rope(gemma: Module) -> None:
    """SGLang 0.5.10 to 0.5.11 drops the linear scaling of Gemma 3's layers of full attention."""
    rope = getattr(gemma, "rotary_emb", None)
    configured = (getattr(gemma.config, "rope_parameters", None) or {}).get("full_attention") or {}
    if rope and rope.rope_type == "default" and configured.get("rope_type") == "linear":
        rope.inv_freq /= configured["factor"]
        rope.rope_type = "linear"


def _refill_table(rope: Module) -> None:
    table = rope._compute_cos_sin_cache()
    rope.cos_sin_cache[: len(table)] = table


def _use_head(head: Module, _processor: object, args: tuple[object, ...]) -> tuple[object, ...]:
    """SGLang's Gemma 3 computes logits with its embedding, even if the head is not tied to it."""
    input_ids, hidden_states, _embedding, *others = args
    return (input_ids, hidden_states, head, *others)


def repair_attention(runner: Runner) -> None:
    """Call it after the backends are made, and before any pass."""
    for backend in with_inner_backends(runner.attn_backend):
        # Meant for image tokens, but it also lets Gemma 3's text attend to later tokens.
        if hasattr(backend, "allow_bidirectional_attention_in_extend"):
            backend.allow_bidirectional_attention_in_extend = False
        if hasattr(backend, "prefill_wrappers_paged") and sliding_layers(runner.model):
            _apply_window_in_flashinfer(backend, runner.sliding_window_size)


def _apply_window_in_flashinfer(backend: Any, window: int | None) -> None:
    """SGLang gives the ragged kernel no window, and compiles the paged one without its mask."""
    if window is None or not backend.prefill_wrappers_paged:
        return
    # Either switch selects the paged kernel, and does nothing else.
    if hasattr(backend, "use_paged"):
        backend.use_paged = True
    else:
        backend.is_multimodal = True
    sliding = backend.prefill_wrappers_paged[0]
    sliding.begin_forward = partial(sliding.begin_forward, window_left=window)


def sliding_layers(model: Module) -> list[Module]:
    """The attention modules to which SGLang gave a window."""
    layers = attention_layers(model)
    return [layer for layer in layers if (getattr(layer, "sliding_window_size", None) or 0) > 0]


def complete_captured_states(model: Module, layers: Iterable[int]) -> None:
    """Corrects hooks that keep a reference to the next layer's input, instead of a copy.

    In Gemma 3 that tensor lacks the residual, and in Gemma 4 a fused CUDA kernel overwrites it. So
    the residual is added to that tensor, and the next layer gets a copy.
    """

    def complete(
        _layer: object, args: tuple[object, ...], kwargs: dict[str, Tensor]
    ) -> tuple[tuple[object, ...], dict[str, Tensor]]:
        captured, residual = kwargs.get("hidden_states"), kwargs.get("residual")
        if captured is None:
            return args, kwargs
        if residual is not None:
            captured += residual
            kwargs = {**kwargs, "residual": None}
        return args, {**kwargs, "hidden_states": captured.clone()}

    for layer in layers:
        for next_layer in modules_named(model, f"layers.{layer + 1}"):
            next_layer.register_forward_pre_hook(complete, with_kwargs=True)


def last_hidden_scale(config: object) -> float:
    """Inkling divides the final norm's output by this before it computes the logits."""
    return getattr(config, "logits_mup_width_multiplier", None) or 1


def stand_in_for_head(model: Module, tied: bool) -> str | None:
    """The parameter that takes a checkpoint's `lm_head.weight`, if the model's loader skips it.

    Gemma 3 skips an untied head. A tied checkpoint may have the head in place of the embedding.
    """
    ending = "embed_tokens.weight" if tied else "lm_head.weight"
    names = [
        name
        for name, parameter in model.named_parameters()
        if name.endswith(ending) and hasattr(parameter, "weight_loader")
    ]
    return names[0] if len(names) == 1 else None


def fill_tied_head(model: Module, unloaded: Iterable[str]) -> str | None:
    """Copies the embedding into a head that got no weights. Returns the head's name if it did.

    Some models, such as Qwen3-MoE, ignore `tie_word_embeddings`.
    """
    parameters = dict(model.named_parameters())
    head_names = [name for name in unloaded if name.endswith("lm_head.weight")]
    embedding_names = [name for name in parameters if name.endswith("embed_tokens.weight")]
    if len(head_names) != 1 or len(embedding_names) != 1:
        return None
    head, embedding = parameters[head_names[0]], parameters[embedding_names[0]]
    if head.shape != embedding.shape:
        return None
    head.data.copy_(embedding)
    return head_names[0]
