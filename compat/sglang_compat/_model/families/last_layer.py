"""Captures the last layer's output, which most of SGLang's hooks cannot."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from ..._runtime.inspection import required
from ..errors import refused
from .structure import final_norms

# The positional and keyword arguments of a call inside SGLang.
_Args = tuple[Any, ...]
_Kwargs = dict[str, Any]


class _Parameter(NamedTuple):
    """A parameter of the logits processor. Models pass it by position or by name."""

    position: int
    name: str

    def value_in(self, args: _Args, kwargs: _Kwargs) -> Any:
        if len(args) > self.position:
            return args[self.position]
        return kwargs.get(self.name)

    def replaced_in(self, args: _Args, kwargs: _Kwargs, value: object) -> tuple[_Args, _Kwargs]:
        if len(args) > self.position:
            return (*args[: self.position], value, *args[self.position + 1 :]), kwargs
        return args, {**kwargs, self.name: value}


_HIDDEN_STATES = _Parameter(1, "hidden_states")
_METADATA = _Parameter(3, "logits_metadata")
_AUX_STATES = _Parameter(4, "aux_hidden_states")


def capture_last_layer(model: Any) -> None:
    """Appends that output to the captured states that the logits processor gets, in every pass."""
    norms = final_norms(model)
    if not norms:
        problem = "its final norm was not found, so its last layer's output cannot be captured"
        raise refused(type(model).__name__, problem, "Choose layers before the last one")
    recorder = _LastLayerRecorder()
    for norm in norms:
        norm.register_forward_hook(recorder.after_final_norm)
    processor_class = required("result", "layers.logits_processor", "LogitsProcessor")
    for module in model.modules():
        if isinstance(module, processor_class):
            module.register_forward_pre_hook(recorder.before_logits, with_kwargs=True, prepend=True)


class _LastLayerRecorder:
    def __init__(self) -> None:
        self._output: torch.Tensor | None = None

    def after_final_norm(self, _norm: object, args: _Args, result: object) -> None:
        # A norm that adds the residual also returns the sum.
        self._output = result[1] if isinstance(result, tuple) else args[0]

    def before_logits(
        self, _processor: object, args: _Args, kwargs: _Kwargs
    ) -> tuple[_Args, _Kwargs]:
        output = self._output
        self._output = None
        hidden = _HIDDEN_STATES.value_in(args, kwargs)
        is_idle = _METADATA.value_in(args, kwargs).forward_mode.is_idle()
        if is_idle or len(hidden) == 0:
            output = hidden  # such a pass may skip the norm, and its rows are only padding
        if output is None or output.shape != hidden.shape:
            return args, kwargs
        output = output.to(hidden.dtype)
        captured = _AUX_STATES.value_in(args, kwargs)
        if torch.is_tensor(captured):
            return _AUX_STATES.replaced_in(args, kwargs, torch.cat([captured, output], dim=-1))
        return _AUX_STATES.replaced_in(args, kwargs, [*(captured or ()), output])
