"""Reads what a capture server says about itself at /capture_info."""

from __future__ import annotations

from typing import Any

from .._model.inputs import IgnoredWindow, Limits, Vision


def limits_in(description: dict[str, Any]) -> Limits:
    """Keys that a newer server adds are left out."""
    given = description["limits"]
    limits = Limits(**{name: given[name] for name in Limits._fields if name in given})
    # In JSON, these named tuples have become lists.
    window = IgnoredWindow(*limits.window) if limits.window else None
    vision = Vision(*limits.vision) if limits.vision else None
    return limits._replace(window=window, vision=vision)
