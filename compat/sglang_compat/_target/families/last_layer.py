"""Captures the last layer's output, which most of SGLang's hooks cannot."""

from __future__ import annotations

from typing import Any

import torch

from ..._runtime.inspection import required
from ..errors import refused
from .structure import final_norms

_HIDDEN, _METADATA, _AUX = (1, "hidden_states"), (3, "logits_metadata"), (4, "aux_hidden_states")


def capture_last_layer(model: Any) -> None:
    """From now on, the logits processor gets that state after those of the model's own hook."""
    norms = final_norms(model)
    if not norms:
        remedy = "Choose layers before the last one"
        raise refused(type(model).__name__, "its last layer's output cannot be seen", remedy)
    kept: list[torch.Tensor] = []

    def keep(_: Any, args: tuple[Any, ...], output: Any) -> None:
        # A norm that adds the residual also returns the sum.
        kept[:] = [output[1] if isinstance(output, tuple) else args[0]]

    def append(_: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        hidden, metadata, aux = (_argument(args, kwargs, *p) for p in (_HIDDEN, _METADATA, _AUX))
        state = kept.pop().to(hidden.dtype) if kept else None
        if metadata.forward_mode.is_idle() or not len(hidden):
            state = hidden  # such a pass may skip the norm, and its rows are only padding
        if state is None or state.shape != hidden.shape:
            return None
        aux = torch.cat([aux, state], -1) if torch.is_tensor(aux) else [*(aux or ()), state]
        index, name = _AUX
        if len(args) > index:
            return (*args[:index], aux, *args[index + 1 :]), kwargs
        return args, {**kwargs, name: aux}

    for norm in norms:
        norm.register_forward_hook(keep)
    processor_class = required("result", "layers.logits_processor", "LogitsProcessor")
    for module in model.modules():
        if isinstance(module, processor_class):
            module.register_forward_pre_hook(append, with_kwargs=True, prepend=True)


def _argument(args: tuple[Any, ...], kwargs: dict[str, Any], index: int, name: str) -> Any:
    return args[index] if len(args) > index else kwargs.get(name)
