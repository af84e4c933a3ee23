"""What can be said about `model_path` before SGLang is imported."""

from __future__ import annotations

import os
from collections.abc import Mapping

from .._base.errors import refusal
from .._base.files import is_hub_name

_REMEDY = "Give a model's folder, or its name on the hub."


def require_model_path(options: Mapping[str, object]) -> None:
    if options.get("model_path") is None:
        raise refusal("invalid", "model_path", f"model_path is required. {_REMEDY}")


def refuse_missing_model(path: str) -> None:
    """SGLang would take the path for a name on the hub, and complain about that."""
    if not (os.path.exists(path) or "://" in path or is_hub_name(path)):
        raise refusal("invalid", "model_path", f"{path} does not exist. {_REMEDY}")
