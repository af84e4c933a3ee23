"""Some models collect their layers' outputs only in a pass that asks for hidden states."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._model.families.structure import logits_processors
from .._model.preparation import logits_arguments
from .._model.protocols import Arguments, Keywords, Runner
from .._runtime.inspection import wrap_call
from .._runtime.symbols import sglang


class HiddenMode:
    """On every rank. Only the decoder is told, so that SGLang makes no copy of its own."""

    def __init__(self, runner: Runner) -> None:
        self.is_wanted = False  # for the running batch
        self._full = sglang("model_executor.forward_batch_info.CaptureHiddenMode").FULL
        self._sglangs: object = None
        wrap_call(runner, "forward", self._forward)
        for processor in logits_processors(runner.model):
            processor.register_forward_pre_hook(self._before_logits, with_kwargs=True)

    def _forward(self, forward: Callable[..., object], batch: Any, *args: Any, **kw: Any) -> object:
        if self.is_wanted:
            self._sglangs, batch.capture_hidden_mode = batch.capture_hidden_mode, self._full
        return forward(batch, *args, **kw)

    def _before_logits(self, _processor: object, args: Arguments, kwargs: Keywords) -> None:
        if self.is_wanted:
            logits_arguments(args, kwargs)["logits_metadata"].capture_hidden_mode = self._sglangs
