"""Keys that published configs have and SGLang reads, but that Transformers does not save."""

from __future__ import annotations

from typing import Any

from ..errors import refused

_DEEPSEEK_V3 = {"moe_layer_freq": 1, "topk_method": "noaux_tc", "scoring_func": "sigmoid"}
# By model type. Transformers has no such key because its model always works this way.
_FIXED_IN_TRANSFORMERS: dict[str, dict[str, object]] = {
    "deepseek_v2": {"moe_layer_freq": 1, "scoring_func": "softmax"},
    "deepseek_v3": _DEEPSEEK_V3,
    "glm_moe_dsa": _DEEPSEEK_V3,
    "gpt_oss": {"swiglu_limit": 7.0},
}
_HYBRID = ("qwen3_next", "qwen3_5_text", "qwen3_5_moe_text")
_VISION_WITHOUT_DEEPSTACK = ("qwen3_5", "qwen3_5_moe")


def complete_config(model_config: Any) -> None:
    """Adds the missing keys to SGLang's `ModelConfig`."""
    text = model_config.hf_text_config
    for key, value in _FIXED_IN_TRANSFORMERS.get(text.model_type, {}).items():
        if getattr(text, key, None) is None:
            setattr(text, key, value)
    # Under Transformers 5, SGLang's config class erases this by setting rope_scaling to None.
    if text.model_type == "longcat_flash" and getattr(text, "rope_parameters", {}) is None:
        text.rope_parameters = {"rope_type": "default", "rope_theta": text.rope_theta}
    if text.model_type in _HYBRID:
        _complete_hybrid_config(model_config)


def _complete_hybrid_config(model_config: Any) -> None:
    config, text = model_config.hf_config, model_config.hf_text_config
    # Read the file, since SGLang's config classes drop some keys and give others a default.
    saved, _ = type(config).get_config_dict(model_config.model_path, revision=model_config.revision)
    if getattr(text, "full_attention_interval", None) is None:
        saved_text = saved.get("text_config") or saved
        interval = _full_attention_interval(saved_text.get("layer_types") or [])
        if interval is None:
            problem = (
                "its config has no full_attention_interval, which SGLang needs, and its "
                "layer_types does not give full attention to every n-th layer"
            )
            remedy = "If the model has such an interval, add the key to config.json"
            raise refused(config.architectures[0], problem, remedy)
        text.full_attention_interval = interval
    has_deepstack = "deepstack_visual_indexes" in (saved.get("vision_config") or {})
    if config.model_type in _VISION_WITHOUT_DEEPSTACK and not has_deepstack:
        config.vision_config.deepstack_visual_indexes = []


def _full_attention_interval(layer_types: list[str]) -> int | None:
    """The n for which exactly every n-th layer has full attention. SGLang reads only that."""
    if not layer_types:
        return None
    depth = len(layer_types)
    full_layers = [n for n, kind in enumerate(layer_types, start=1) if kind == "full_attention"]
    if not full_layers:
        return depth + 1
    interval = full_layers[0]
    evenly_spaced = list(range(interval, depth + 1, interval))
    return interval if full_layers == evenly_spaced else None
