"""Refuses the models that SGLang would build otherwise than their config says, without a word."""

from __future__ import annotations

import inspect
import math
from collections.abc import Mapping
from typing import Any

from ..._runtime.builders import sglang
from ..errors import refused

# Backends that do their own attention and, on some releases, never read a layer's window.
_MAY_IGNORE_WINDOWS = ("Torch", "IntelAMX", "Wave")


def native_class(model_config: Any) -> type:
    name = ", ".join(model_config.hf_config.architectures)
    model_class: type = sglang("model_loader.utils").get_model_architecture(model_config)[0]
    if model_class.__name__.startswith("Transformers"):
        raise refused(name, "SGLang falls back to the Transformers implementation")
    if not model_config.is_generation or model_config.is_encoder_decoder:
        raise refused(name, "it is not a decoder-only language model")
    if (getattr(model_config.hf_text_config, "hc_mult", None) or 1) > 1:
        raise refused(name, "its layers carry several residual streams, not one output")
    return model_class


def check_built_as_configured(model: Any, config: Any, rotary: Mapping[str, Any]) -> None:
    name = type(model).__name__
    modules = [module for module in model.modules() if "Rotary" in type(module).__name__]
    for key, attribute, hint in (
        ("rope_theta", "base", " (Transformers 4 reads it only at the config's top level)"),
        ("attention_factor", "mscale", ""),
    ):
        stated, held = rotary.get(key), (getattr(module, attribute, None) for module in modules)
        used = [value for value in held if isinstance(value, (int, float))]
        if stated and used and not any(math.isclose(stated, v, rel_tol=1e-4) for v in used):
            problem = f"its config means {key}={stated:g}, but SGLang used {min(used):g}{hint}"
            raise refused(name, problem)
    if any(type(module).__name__ == "DynamicNTKScalingRotaryEmbedding" for module in modules):
        problem = "SGLang applies its dynamic rope scaling to short sequences too"
        raise refused(name, problem, "Remove the scaling from its config")
    biases = (key for key, _ in model.named_parameters() if key.endswith("bias"))
    if getattr(config, "mlp_bias", False) and all("attn" in key or "norm" in key for key in biases):
        raise refused(name, "its config says mlp_bias, but SGLang built no such biases")


def ignored_window(runner: Any) -> int | None:
    """The config's sliding window, if SGLang does not apply it. Shorter sequences are right."""
    config = runner.model_config.hf_text_config
    window = getattr(config, "sliding_window", None)
    kinds = getattr(config, "layer_types", None) or ["sliding"]
    slides = getattr(config, "use_sliding_window", True) and any("sliding" in k for k in kinds)
    if not slides or not isinstance(window, int) or window < 1:
        return None
    sizes = (getattr(module, "sliding_window_size", None) for module in runner.model.modules())
    if not any(isinstance(size, int) and size > 0 for size in sizes):
        return window
    backend = type(runner.attn_backend)
    suspect = backend.__name__.startswith(_MAY_IGNORE_WINDOWS)
    return window if suspect and "sliding_window" not in inspect.getsource(backend) else None
