"""Finds the length beyond which SGLang's attention or positions differ from the model's.

The passes at load are too short to show this.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import torch
from torch.nn import Module

from ..._base.errors import warn_once
from ..._runtime.inspection import replaced
from ..._runtime.symbols import sglang
from ..adapters.prefill import Prefill
from ..families.repairs import dynamic_ropes, sliding_layers
from ..families.structure import with_inner_backends
from ..inputs import IgnoredWindow

_TRIAL_WINDOW = 2  # in SGLang's terms: the tokens before the current one
_ORIGINAL_LENGTH = "original_max_position_embeddings"
# These model types have no attention code of their own, which could apply a window unseen.
_PLAIN_ATTENTION = (
    *("mistral", "ministral", "mixtral", "phi3", "phimoe"),
    *("qwen2", "qwen2_moe", "qwen3", "qwen3_moe"),
)
_FULL_ATTENTION = """for full attention, give json_model_override_args='{"sliding_window": null}'"""
_OTHER_BACKEND = "give attention_backend='triton'"


def configured_window(config: object) -> int | None:
    window = getattr(config, "sliding_window", None)
    kinds = getattr(config, "layer_types", None) or ["sliding"]
    slides = getattr(config, "use_sliding_window", True) and any(
        "sliding" in kind for kind in kinds
    )
    return window if slides and isinstance(window, int) and window > 0 else None


def ignored_window(prefill: Prefill, ids: list[int]) -> IgnoredWindow | None:
    """Sequences that fit in the window are correct even if SGLang ignores it."""
    runner = prefill.runner
    config = runner.model_config.hf_text_config
    backends = with_inner_backends(runner.attn_backend)
    chunk = getattr(config, "attention_chunk_size", None)
    if chunk and any(getattr(module, "use_irope", False) for module in runner.model.modules()):
        applied = any(getattr(b, "attention_chunk_size", None) for b in backends)
        remedy = "load the target with attention_backend='fa3'"
        return None if applied else IgnoredWindow("attention chunk", chunk, remedy)
    window = configured_window(config)
    if window is None:
        return None
    layers = sliding_layers(runner.model)
    if not layers:
        return IgnoredWindow("sliding window", window, _FULL_ATTENTION)
    reach = _reach_of_first_token(prefill, layers[0], ids)
    if reach not in (_TRIAL_WINDOW, _TRIAL_WINDOW + 1):
        return IgnoredWindow("sliding window", window, _OTHER_BACKEND)
    used = layers[0].sliding_window_size + reach - _TRIAL_WINDOW
    if used != window:
        warn_once(
            f"SGLang attends to {used} tokens where this model's sliding window is {window}. "
            "States beyond that length follow SGLang, and differ slightly from Transformers."
        )
    return None


def known_limit(model: Module, config: Any, backend: object) -> IgnoredWindow | None:
    """For a server that runs no trial pass: the limits that the built model shows."""
    limits = list(_dynamic_rope_limits(model))
    window, slides = configured_window(config), bool(sliding_layers(model))
    if window and not slides and config.model_type in _PLAIN_ATTENTION:
        limits.append(IgnoredWindow("sliding window", window, _FULL_ATTENTION))
    if window and slides and backend == "torch_native":
        native = sglang("layers.attention.torch_native_backend.TorchNativeAttnBackend")
        if not hasattr(native, "_make_sliding_window_mask"):
            limits.append(IgnoredWindow("sliding window", window, _OTHER_BACKEND))
    return min(limits, key=lambda limit: limit.size, default=None)


def _reach_of_first_token(prefill: Prefill, layer: Module, ids: list[int]) -> int:
    """How many tokens attend to the first, when the layer's window is made very short.

    The layer gets even attention, and values that are zero except for the first token's.
    """
    reach = 0

    def mark_first_token(
        _: Module, args: tuple[torch.Tensor, ...], kwargs: dict[str, object]
    ) -> object:
        if len(args) < 3 or not all(map(torch.is_tensor, args[:3])):
            return None
        queries, keys, values = args[:3]
        values = values.new_zeros(values.shape)
        values.view(len(ids), -1)[0] = 1
        # A fused kernel may have put the real values in the cache already.
        saving = {"save_kv_cache": True} if "save_kv_cache" in kwargs else {}
        return (queries.new_zeros(queries.shape), keys, values, *args[3:]), {**kwargs, **saving}

    def count(_: Module, args: tuple[torch.Tensor, ...], output: torch.Tensor) -> None:
        nonlocal reach
        reach = int(output.reshape(len(ids), -1).any(1).sum())

    with ExitStack() as stack:
        stack.enter_context(prefill.without_graphs())
        stack.enter_context(layer.register_forward_pre_hook(mark_first_token, with_kwargs=True))
        stack.enter_context(layer.register_forward_hook(count))
        for holder in (*with_inner_backends(prefill.runner.attn_backend), layer):
            if getattr(holder, "sliding_window_size", None) == layer.sliding_window_size:
                stack.enter_context(replaced(holder, "sliding_window_size", _TRIAL_WINDOW))
        prefill.run([ids])
    return reach


def position_limits(model: Module, config: object) -> Iterator[IgnoredWindow]:
    """Where SGLang starts to encode positions differently from the model."""
    yield from _dynamic_rope_limits(model)
    for module in model.modules():
        # One long sequence switches the whole pass to the long factors, and one token too late.
        if "LongRoPE" in type(module).__name__:
            size = getattr(module, _ORIGINAL_LENGTH)
            yield IgnoredWindow("LongRoPE threshold", size, "use a model without LongRoPE")
        # Ministral 3 scales its queries in steps, and SGLang reads their length from another key.
        if getattr(module, "llama_4_scaling_beta", None):
            used = getattr(module, "max_position_embeddings", None)
            configured = (getattr(config, "rope_parameters", None) or {}).get(_ORIGINAL_LENGTH)
            if used and configured and used != configured:
                override = f'{{"{_ORIGINAL_LENGTH}": {configured}}}'
                remedy = f"load the target with json_model_override_args='{override}'"
                yield IgnoredWindow("query scaling step", min(used, configured), remedy)


def _dynamic_rope_limits(model: Module) -> Iterator[IgnoredWindow]:
    """Beyond its threshold the base grows with the length, and SGLang has one fixed table."""
    for rope in dynamic_ropes(model):
        factor, size = rope.scaling_factor, rope.max_position_embeddings
        growth = (factor * factor - factor + 1) ** (rope.rotary_dim / (rope.rotary_dim - 2))
        fixed = {
            "rope_scaling": None,
            "rope_theta": round(rope.base * growth, 2),
            "max_position_embeddings": int(size * factor),
        }
        remedy = (
            "for stock SGLang's scaling at every position, give "
            f"json_model_override_args='{json.dumps(fixed)}'"
        )
        yield IgnoredWindow("dynamic rope threshold", size, remedy)
