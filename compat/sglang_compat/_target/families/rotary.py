"""Rotary settings, put where SGLang's models look for them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from ..._errors import refusal

_ROPE_KEYS = ("rope_theta", "rope_scaling", "rope_parameters")
_YARN = ("factor", "mscale", "mscale_all_dim")  # together they imply an attention factor


def complete_rope_overrides(
    config: Any, overrides: Mapping[str, Any], path: str, revision: str | None
) -> None:
    """Transformers 5 keeps the base and the scaling in one dict, `rope_parameters`.

    Overriding `rope_scaling` then loses the base, and overriding `rope_theta` has no effect.
    """
    stated = {**overrides, **(overrides.get("text_config") or {})}
    parameters = getattr(config, "rope_parameters", None)
    if stated.keys().isdisjoint(_ROPE_KEYS) or not hasattr(config, "default_theta"):
        return
    saved = type(config).get_config_dict(path, revision=revision)[0]
    saved = {**saved, **(saved.get("text_config") or {})}
    if any(map(_is_by_layer_type, (parameters, saved.get("rope_parameters")))):
        if _is_by_layer_type(parameters) and "rope_theta" not in stated:
            return
        message = (
            "This model has rope settings for each type of layer. In json_model_override_args, "
            "give rope_parameters with all of them."
        )
        raise refusal("unsupported", "json_model_override_args", message)
    sources = (stated, parameters, saved.get("rope_parameters"), saved)
    bases = (source.get("rope_theta") for source in sources if source)
    base = next(filter(None, bases), config.default_theta)
    kind = (parameters or {}).get("type", "default")  # the older key
    config.rope_parameters = {"rope_type": kind, **(parameters or {}), "rope_theta": base}
    config.rope_theta = base


def _is_by_layer_type(parameters: Any) -> bool:
    return any(isinstance(value, Mapping) for value in (parameters or {}).values())


def expose_rotary(config: Any) -> dict[str, Any]:
    """The rotary settings. Transformers 5 moved `rope_theta`, and some models miss it there."""
    old = getattr(config, "rope_theta", None)
    stated = getattr(config, "rope_parameters", None) or getattr(config, "rope_scaling", None)
    rotary = {"rope_theta": old, **(stated if isinstance(stated, Mapping) else {})}
    if old is None and rotary["rope_theta"] is not None:
        config.rope_theta = rotary["rope_theta"]
    if all(rotary.get(key) for key in _YARN) and rotary.get("attention_factor") is None:
        factor, scale, overall = (rotary[key] for key in _YARN)
        slope = 0.1 * math.log(max(factor, 1))
        rotary["attention_factor"] = (1 + slope * scale) / (1 + slope * overall)
    return rotary
