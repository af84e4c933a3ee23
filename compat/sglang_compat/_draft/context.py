"""How many tokens a config allows. SGLang raises if a draft allows fewer than its target."""

from __future__ import annotations

from . import rope
from .files import Config

# SGLang takes the first that is set.
_KEYS = (
    *("max_sequence_length", "seq_length", "max_seq_len", "model_max_length"),
    "max_position_embeddings",
)
_ORIGINAL = "original_max_position_embeddings"


def key_in(config: Config) -> str:
    return next((key for key in _KEYS if config.get(key) is not None), _KEYS[-1])


def length_of(config: Config) -> int | None:
    scaling = config.get("rope_scaling") or config.get("rope_parameters") or {}
    is_included = _ORIGINAL in scaling or scaling.get("rope_type") == "llama3"
    length = config.get(key_in(config))
    factor = 1 if is_included else scaling.get("factor") or 1
    return int(length * factor) if isinstance(length, (int, float)) else None


def can_grow(config: Config, length: int) -> bool:
    """Whether a draft's rope then has that many positions, and the old ones stay as they were."""
    scaling = rope.trained(config).scaling or {"rope_type": "default"}
    if scaling["rope_type"] == "yarn":
        return bool(scaling.get(_ORIGINAL, 0) * (scaling.get("factor") or 0) >= length)
    return scaling["rope_type"] in ("default", "linear", "llama3")
