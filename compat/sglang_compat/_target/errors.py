"""The error for a model that cannot be captured from."""

from __future__ import annotations

from .._errors import CompatError, refusal


def refused(name: str, problem: str, remedy: str = "Use another model or release") -> CompatError:
    return refusal("unsupported", "model_path", f"Cannot capture from {name}: {problem}. {remedy}.")
