"""What can be said about `model_path` before SGLang is imported."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

from .._base.errors import refusal

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_REMEDY = "Give a model's folder, or its name on the hub."


def is_hub_name(text: str) -> bool:
    return bool(_HUB_NAME.fullmatch(text))


def require_model_path(options: Mapping[str, object]) -> None:
    if options.get("model_path") is None:
        raise refusal("invalid", "model_path", f"model_path is required. {_REMEDY}")


def refuse_missing_model(path: str) -> None:
    """SGLang would take the path for a name on the hub, and complain about that."""
    if not (os.path.exists(path) or "://" in path or is_hub_name(path)):
        raise refusal("invalid", "model_path", f"{path} does not exist. {_REMEDY}")
