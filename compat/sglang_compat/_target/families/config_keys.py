"""Keys that published configs have and SGLang reads, but that Transformers does not save."""

from __future__ import annotations

from collections.abc import Mapping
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
    config, text = model_config.hf_config, model_config.hf_text_config
    for key, value in _FIXED_IN_TRANSFORMERS.get(text.model_type, {}).items():
        if getattr(text, key, None) is None:
            setattr(text, key, value)
    # Under Transformers 5, SGLang's config class erases this by setting rope_scaling to None.
    if text.model_type == "longcat_flash" and getattr(text, "rope_parameters", {}) is None:
        text.rope_parameters = {"rope_type": "default", "rope_theta": text.rope_theta}
    if text.model_type not in _HYBRID:
        return
    # SGLang's own config classes drop some keys, and give others a default.
    saved = type(config).get_config_dict(model_config.model_path, revision=model_config.revision)[0]
    if getattr(text, "full_attention_interval", None) is None:
        text.full_attention_interval = _interval(config, saved.get("text_config") or saved)
    has_deepstack = "deepstack_visual_indexes" in (saved.get("vision_config") or {})
    if config.model_type in _VISION_WITHOUT_DEEPSTACK and not has_deepstack:
        config.vision_config.deepstack_visual_indexes = []


def _interval(config: Any, saved: Mapping[str, Any]) -> int:
    """SGLang gives every n-th layer full attention, and does not read `layer_types`."""
    is_full = [kind == "full_attention" for kind in saved.get("layer_types") or ()]
    interval = is_full.index(True) + 1 if True in is_full else len(is_full) + 1
    if not is_full or is_full != [(n + 1) % interval == 0 for n in range(len(is_full))]:
        problem = (
            "its config has no full_attention_interval, which SGLang needs, and no layer_types "
            "with full attention at even steps"
        )
        raise refused(config.architectures[0], problem, "Add the key to config.json, if one fits")
    return interval
