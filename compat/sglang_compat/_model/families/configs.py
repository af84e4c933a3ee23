"""Completes a model's config with the keys and rope settings that SGLang looks for."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ..._base.errors import refusal
from ..load_errors import refused
from ..protocols import ModelConfig

if TYPE_CHECKING:
    from transformers import PretrainedConfig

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
_ROPE_KEYS = ("rope_theta", "rope_scaling", "rope_parameters")
_YARN_KEYS = ("factor", "mscale", "mscale_all_dim")  # together they imply an attention factor
_Settings = Mapping[str, Any]  # keys and values of a Transformers config


def complete_config(model_config: ModelConfig) -> dict[str, Any]:
    """Before the model is built. Returns the rope settings. A second call changes nothing."""
    text = model_config.hf_text_config
    for key, value in _FIXED_IN_TRANSFORMERS.get(text.model_type, {}).items():
        if getattr(text, key, None) is None:
            setattr(text, key, value)
    # Under Transformers 5, SGLang's config class erases this by setting rope_scaling to None.
    if text.model_type == "longcat_flash" and getattr(text, "rope_parameters", {}) is None:
        text.rope_parameters = {"rope_type": "default", "rope_theta": text.rope_theta}
    if text.model_type in _HYBRID:
        _complete_hybrid_config(model_config)
    overrides = model_config.model_override_args
    complete_rope(text, overrides, model_config.model_path, model_config.revision)
    return expose_rotary(text)


def _complete_hybrid_config(model_config: ModelConfig) -> None:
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


def complete_rope(
    config: PretrainedConfig, overrides: _Settings, path: str, revision: str | None
) -> None:
    """Transformers 5 keeps the base and the scaling in `rope_parameters`. 4 has a key for each."""
    overrides = _with_text_config(overrides)
    if not hasattr(config, "default_theta"):
        _spell_for_transformers_4(config, overrides)
    elif any(key in overrides for key in _ROPE_KEYS):
        _override_in_transformers_5(config, overrides, path, revision)


def _spell_for_transformers_4(config: PretrainedConfig, overrides: _Settings) -> None:
    """It would take the default base, and no scaling."""
    parameters = getattr(config, "rope_parameters", None) or {}
    if _is_by_layer_type(parameters):  # as in Gemma 3
        if base := (parameters.get("sliding_attention") or {}).get("rope_theta"):
            config.rope_local_base_freq = base
        parameters = parameters.get("full_attention") or {}
    scaling = {key: value for key, value in parameters.items() if key != "rope_theta"}
    if "rope_theta" in parameters and "rope_theta" not in overrides:
        config.rope_theta = parameters["rope_theta"]
    is_scaled = scaling.get("rope_type", "default") != "default" or "mrope_section" in scaling
    is_decided = "rope_scaling" in overrides or (
        getattr(config, "rope_scaling", None) and "rope_parameters" not in overrides
    )
    if is_scaled and not is_decided:
        config.rope_scaling = scaling
    if parameters and "rope_theta" in overrides:
        parameters["rope_theta"] = overrides["rope_theta"]


def _override_in_transformers_5(
    config: PretrainedConfig, overrides: _Settings, path: str, revision: str | None
) -> None:
    """Overriding `rope_scaling` would lose the base, and overriding `rope_theta` do nothing."""
    saved_config, _ = type(config).get_config_dict(path, revision=revision)
    saved = _with_text_config(saved_config)
    parameters = getattr(config, "rope_parameters", None) or {}
    saved_parameters = saved.get("rope_parameters") or {}
    if _is_by_layer_type(parameters) and "rope_theta" not in overrides:
        return
    if _is_by_layer_type(parameters) or _is_by_layer_type(saved_parameters):
        message = (
            "This model has separate rope settings for each type of layer. In "
            "json_model_override_args, give rope_parameters with the settings of every type."
        )
        raise refusal("unsupported", "json_model_override_args", message)
    base = (
        overrides.get("rope_theta")
        or parameters.get("rope_theta")
        or saved_parameters.get("rope_theta")
        or saved.get("rope_theta")
        or config.default_theta
    )
    rope_type = parameters.get("type", "default")  # the older name of "rope_type"
    config.rope_parameters = {"rope_type": rope_type, **parameters, "rope_theta": base}
    config.rope_theta = base


def _with_text_config(settings: _Settings) -> _Settings:
    return {**settings, **(settings.get("text_config") or {})}


def _is_by_layer_type(parameters: _Settings) -> bool:
    return any(isinstance(value, Mapping) for value in parameters.values())


def expose_rotary(config: PretrainedConfig) -> dict[str, Any]:
    """Returns the rope settings, and sets `config.rope_theta` if it is missing.

    Transformers 5 moved that value into `rope_parameters`, where some models do not look.
    """
    top_level_base = getattr(config, "rope_theta", None)
    rotary: dict[str, Any] = {"rope_theta": top_level_base}
    parameters = getattr(config, "rope_scaling", None) or getattr(config, "rope_parameters", None)
    if isinstance(parameters, Mapping):
        rotary.update(parameters)
    if top_level_base is None and rotary["rope_theta"] is not None:
        config.rope_theta = rotary["rope_theta"]
    if all(rotary.get(key) for key in _YARN_KEYS) and rotary.get("attention_factor") is None:
        rotary["attention_factor"] = _yarn_attention_factor(rotary)
    return rotary


def _yarn_attention_factor(rotary: Mapping[str, float]) -> float:
    slope = 0.1 * math.log(max(rotary["factor"], 1))
    return (1 + slope * rotary["mscale"]) / (1 + slope * rotary["mscale_all_dim"])
