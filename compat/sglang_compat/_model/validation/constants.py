"""Tells SGLang's own constants from weights that a checkpoint lacks."""

from __future__ import annotations

import re
from typing import Any

import torch

from ..._base.errors import warn_once

_IN_A_LAYER = re.compile(r"\blayers\.\d+\.(.+)\.(\w+)$")


def is_constant_of_sglang(config: Any, name: str, parameter: Any) -> bool:
    """For a parameter that no layer loaded, such as the ones in Llama 4's QK norm.

    It is a constant if the same module has no such parameter in Transformers.
    """
    place = _IN_A_LAYER.search(name)
    if place is None or parameter.dim() > 1 or "norm" not in place[1]:
        return False
    module_name, attribute = place.groups()
    reference = _without_weights(config)
    if reference is None:
        warn_once(
            f"The checkpoint has no {module_name}.{attribute} in any layer, so it keeps its "
            "initial value. This could not be checked, because Transformers cannot build the model."
        )
        return True
    same_modules = [m for n, m in reference.named_modules() if n.endswith(f".{module_name}")]
    return not any(
        attribute in dict(module.named_parameters(recurse=False)) for module in same_modules
    )


def _without_weights(config: Any) -> Any:
    import transformers

    try:
        # SGLang has config classes of its own, which Transformers' models do not take.
        own = transformers.AutoConfig.from_pretrained(config.name_or_path, trust_remote_code=False)
        with torch.device("meta"):
            return getattr(transformers, config.architectures[0])(own)
    except (AttributeError, ImportError, OSError, TypeError, ValueError):
        return None
