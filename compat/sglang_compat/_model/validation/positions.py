"""Finds the length beyond which SGLang encodes positions differently from the model.

The passes at load are too short to show this.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..inputs import IgnoredWindow

_ORIGINAL_LENGTH = "original_max_position_embeddings"


def position_limits(model: Any, config: Any) -> Iterator[IgnoredWindow]:
    for module in model.modules():
        # One long sequence switches the whole pass to the long factors, and one token too late.
        if "LongRoPE" in type(module).__name__:
            size = getattr(module, _ORIGINAL_LENGTH)
            yield IgnoredWindow("LongRoPE threshold", size, "use a model without LongRoPE")
        # Ministral 3 scales its queries in steps, and SGLang reads their length from another key.
        if getattr(module, "llama_4_scaling_beta", None):
            used = getattr(module, "max_position_embeddings", None)
            configured = (getattr(config, "rope_parameters", None) or {}).get(_ORIGINAL_LENGTH)
            if used and configured and used != configured:
                override = f'{{"{_ORIGINAL_LENGTH}": {configured}}}'
                remedy = f"load the target with json_model_override_args='{override}'"
                yield IgnoredWindow("query scaling step", min(used, configured), remedy)
