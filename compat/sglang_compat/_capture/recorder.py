"""Follows SGLang's batches, and copies the states of marked requests."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .._model.adapters.prefill import logits_arguments
from .._model.adapters.requests import attach_images
from .._model.families.structure import logits_processors
from .._model.inputs import Limits
from .._model.protocols import Arguments, Keywords, Runner
from .._runtime.inspection import wrap_call
from .._runtime.symbols import sglang
from .._serving.layer.scheduler import weight_writes
from .arena import Arena
from .delivery import Deliveries, Order
from .protocols import ScheduledBatch, ScheduledRequest
from .spec import Spec
from .states import HostStates, Shape, states_of_pass
from .wire import IMAGES, UPDATED, WEIGHT_VERSION, decode_images
from .writer import Receipt, failed, invalid

_ATTRIBUTE = "sglang_compat_capture"


@dataclass
class _Capture:
    """It lives on its request, so an aborted request frees its states."""

    order: Order
    weight_writes: int  # when it arrived, so when `order.weight_version` was true
    states: HostStates | None = None
    refusal: Receipt | None = None

    def refuse(self, receipt: Receipt) -> None:
        self.refusal, self.states = self.refusal or receipt, None


def mark_for_capture(request: ScheduledRequest, mark: str, runner: Runner, limits: Limits) -> None:
    """On every rank, for a request that has just been made."""
    params = request.sampling_params.custom_params
    if not isinstance(params, dict) or mark not in params:
        return
    key, to, spec = json.loads(params[mark])
    ids = list(request.origin_input_ids)  # now, before SGLang hides image tokens
    # A prefix from the cache would not be computed. Up to 0.5.10 only this key prevents that.
    request.extra_key = f"capture-{key}"
    # SGLang puts the request itself there, and that cycle would keep the states alive.
    request.sampling_params.custom_params = None
    order = Order(key, to, spec and Spec(*spec), params[WEIGHT_VERSION], ids)
    capture = _Capture(order, weight_writes())
    setattr(request, _ATTRIBUTE, capture)
    try:
        if IMAGES in params:
            attach_images(request, decode_images(params[IMAGES], ids, limits), runner)
    except Exception as error:
        capture.refuse(invalid(f"Cannot use the images: {error}"))


def has_captures(batch: ScheduledBatch) -> bool:
    return batch.forward_mode.is_extend() and any(hasattr(r, _ATTRIBUTE) for r in batch.reqs)


class Recorder:
    """On the one rank of each attention group that sends replies. Nothing here may raise."""

    def __init__(self, deliveries: Deliveries, arena: Arena, shape: Shape, limits: Limits) -> None:
        self._deliveries, self._arena, self._shape = deliveries, arena, shape
        self._window = limits.window
        # For the running pass: a capture, its rows in the pass, and their start in its prompt.
        self._rows: list[tuple[_Capture, slice, int]] = []
        self._tokens = 0

    def run(self, batch: ScheduledBatch, run_batch: Callable[[], object]) -> object:
        ending = self._find_rows(batch) if batch.forward_mode.is_extend() else []
        try:
            result = run_batch()
        finally:
            self._rows = []
        for request in ending:
            self._deliver(request)
        return result

    def _find_rows(self, batch: ScheduledBatch) -> list[ScheduledRequest]:
        """Notes which rows to copy. Returns the captures whose last token is in this batch."""
        ending, self._tokens = [], 0
        lengths = zip(batch.prefix_lens, batch.extend_lens, strict=True)
        for request, (start, length) in zip(batch.reqs, lengths, strict=True):
            capture = getattr(request, _ATTRIBUTE, None)
            if capture is not None:
                total = len(request.origin_input_ids)
                if refusal := capture.refusal or self._obstacle(capture, start, total):
                    capture.refuse(refusal)
                else:
                    capture.states = capture.states or HostStates(
                        total, capture.order.wanted, self._shape, self._arena
                    )
                    rows = slice(self._tokens, self._tokens + min(length, total - start))
                    self._rows.append((capture, rows, start))
                if start + length >= total:
                    ending.append(request)
            self._tokens += length
        return ending

    def _obstacle(self, capture: _Capture, start: int, total: int) -> Receipt | None:
        window, spec = self._window, capture.order.spec
        if window is not None and total > window.size:
            problem = f"SGLang ignores this model's {window.kind} of {window.size}"
            return invalid(f"The prompt has {total} tokens, and {problem}. Shorten it.")
        if spec and "input_ids" in spec.features and total != len(capture.order.ids):
            return invalid("SGLang changed the prompt's length, so its input_ids are not known.")
        if capture.weight_writes != weight_writes():
            return failed(UPDATED)
        if start > (capture.states.filled if capture.states else 0):
            return failed(f"SGLang took {start} tokens from a cache. Turn that cache off.")
        return None

    def copy_states(
        self, processor: object, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> None:
        """A pre-hook of `LogitsProcessor`."""
        if not self._rows:
            return
        given = logits_arguments(args, kwargs)
        aux, last_hidden = given.get("aux_hidden_states"), given.get("hidden_states")
        states = states_of_pass(aux, last_hidden, self._shape, self._tokens)
        for capture, rows, start in self._rows:
            try:
                if states is not None and capture.states is not None:
                    capture.states.add(states, rows, start)
            except (RuntimeError, MemoryError) as error:
                capture.refuse(failed(f"Cannot copy the states: {error}"))

    def _deliver(self, request: ScheduledRequest) -> None:
        capture: _Capture = getattr(request, _ATTRIBUTE)
        delattr(request, _ATTRIBUTE)
        states = capture.states
        if request.to_finish is not None or request.finished():
            capture.refuse(failed("The request was aborted."))
        elif states is not None and states.filled != states.length:
            counts = f"{states.filled} of {states.length}"
            capture.refuse(failed(f"The model gave states for {counts} tokens."))
        if capture.refusal is not None:
            self._deliveries.refuse(capture.order, capture.refusal)
        elif states is not None:
            self._deliveries.deliver(capture.order, states)


class HiddenMode:
    """Some models collect their layers' outputs only in a pass that asks for hidden states.

    On every rank. Only the decoder is told, so that SGLang makes no copy of its own.
    """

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
