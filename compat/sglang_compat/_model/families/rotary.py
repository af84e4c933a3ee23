"""Puts the rotary (rope) settings where SGLang's models look for them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from ..._base.errors import refusal

_ROPE_KEYS = ("rope_theta", "rope_scaling", "rope_parameters")
_YARN_KEYS = ("factor", "mscale", "mscale_all_dim")  # together they imply an attention factor
_Settings = Mapping[str, Any]  # keys and values of a Transformers config


def complete_rope_overrides(
    config: Any, overrides: _Settings, path: str, revision: str | None
) -> None:
    """Makes overrides of the rope settings work under Transformers 5.

    It keeps the base and the scaling in one dict, `rope_parameters`. Overriding `rope_scaling` then
    loses the base, and overriding `rope_theta` has no effect.
    """
    overrides = _with_text_config(overrides)
    is_transformers_5 = hasattr(config, "default_theta")
    if not is_transformers_5 or not any(key in overrides for key in _ROPE_KEYS):
        return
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


def expose_rotary(config: Any) -> dict[str, Any]:
    """Returns the rope settings, and sets `config.rope_theta` if it is missing.

    Transformers 5 moved that value into `rope_parameters`, where some models do not look.
    """
    top_level_base = getattr(config, "rope_theta", None)
    rotary: dict[str, Any] = {"rope_theta": top_level_base}
    parameters = getattr(config, "rope_parameters", None) or getattr(config, "rope_scaling", None)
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
