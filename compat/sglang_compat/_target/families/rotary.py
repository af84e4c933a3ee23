"""Rotary settings, put where SGLang's models look for them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

_YARN = ("factor", "mscale", "mscale_all_dim")  # together they imply an attention factor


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
