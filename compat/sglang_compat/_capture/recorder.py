"""Follows SGLang's batches, copies the states of marked requests, and adds their receipts."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from .._model.inputs import Limits
from .._model.preparation import attach_images, logits_arguments
from .._model.protocols import Runner
from .._serving.layer.scheduler import weight_writes
from .delivery import Deliveries, Delivery
from .protocols import ScheduledBatch, ScheduledRequest
from .states import HostStates, Shape, states_of_pass
from .wire import DESTINATION, IMAGES, RECEIPT, SALT, decode_images
from .writer import Job, Receipt

_ATTRIBUTE = "sglang_compat_capture"


@dataclass
class _Capture:
    """It lives on its request, so an aborted request frees its states."""

    destination: str
    delivery: Delivery | None = None
    states: HostStates | None = None
    job: Job | None = None
    error: str | None = None
    weight_writes: int = 0  # when its first chunk ran
    result: object = None  # of the batch with its last token, which is processed one batch later


def mark_for_capture(request: ScheduledRequest, runner: Runner, limits: Limits) -> None:
    """On every rank, for a request that has just been made."""
    params = request.sampling_params.custom_params
    if not isinstance(params, dict) or not isinstance(params.get(DESTINATION), str):
        return
    # A prefix from the cache would not be computed. Up to 0.5.10 only this key prevents that.
    request.extra_key = f"capture-{params.get(SALT)}"
    # SGLang puts the request itself there, and that cycle would keep the states alive.
    request.sampling_params.custom_params = None
    capture = _Capture(params[DESTINATION])
    setattr(request, _ATTRIBUTE, capture)
    try:
        if IMAGES in params:
            images = decode_images(params[IMAGES], list(request.origin_input_ids), limits)
            attach_images(request, images, runner)
    except Exception as error:
        _fail(capture, f"Cannot use the images: {error}")


class Recorder:
    """On the one rank of each attention group that sends replies. Nothing here may raise."""

    def __init__(
        self, deliveries: Deliveries, shape: Shape, limits: Limits, longest_wait: float
    ) -> None:
        self._deliveries, self._shape, self._limits = deliveries, shape, limits
        self._longest_wait = longest_wait
        # For the running pass: a capture, its rows in the pass, and their start in its prompt.
        self._rows: list[tuple[_Capture, slice, int]] = []
        self._tokens = 0

    def run(self, batch: ScheduledBatch, run_batch: Callable[[], object]) -> object:
        ending = self._find_rows(batch) if batch.forward_mode.is_extend() else []
        try:
            result = run_batch()
        finally:
            self._rows = []
        for request, capture in ending:
            capture.result = result
            self._start_delivery(request, capture)
        return result

    def _find_rows(self, batch: ScheduledBatch) -> list[tuple[ScheduledRequest, _Capture]]:
        """Notes which rows to copy. Returns the captures whose last token is in this batch."""
        ending, self._tokens = [], 0
        lengths = zip(batch.prefix_lens, batch.extend_lens, strict=True)
        for request, (start, length) in zip(batch.reqs, lengths, strict=True):
            capture = getattr(request, _ATTRIBUTE, None)
            if capture is not None and capture.result is None:
                total = len(request.origin_input_ids)
                if self._ready_for_chunk(capture, start, total):
                    rows = slice(self._tokens, self._tokens + min(length, total - start))
                    self._rows.append((capture, rows, start))
                if start + length >= total:
                    ending.append((request, capture))
            self._tokens += length
        return ending

    def _ready_for_chunk(self, capture: _Capture, start: int, total: int) -> bool:
        if capture.error is None and capture.states is None:
            self._begin(capture, total)
        if start == 0:
            capture.weight_writes = weight_writes()
        if capture.states is not None and start > capture.states.filled:
            _fail(capture, f"SGLang took {start} tokens from a cache. Turn that cache off.")
        elif capture.states is not None and capture.weight_writes != weight_writes():
            _fail(capture, "The weights were updated in the middle of this prompt. Send it again.")
        return capture.error is None

    def _begin(self, capture: _Capture, total: int) -> None:
        window = self._limits.window
        if window is not None and total > window.size:
            problem = f"SGLang ignores this model's {window.kind} of {window.size}"
            _fail(capture, f"The prompt has {total} tokens, and {problem}. Shorten it.")
            return
        try:
            capture.delivery = self._deliveries.to(capture.destination)
            capture.states = HostStates(total, capture.delivery.wanted, self._shape)
        except Exception as error:
            _fail(capture, str(error))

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
                _fail(capture, f"Cannot copy the states: {error}")

    def _start_delivery(self, request: ScheduledRequest, capture: _Capture) -> None:
        delivery, states = capture.delivery, capture.states
        capture.states = None
        if delivery is None or states is None:
            return
        if request.to_finish is not None or request.finished():
            _fail(capture, "The request was aborted.")
        elif states.filled != states.length:
            _fail(capture, f"The model gave states for {states.filled} of {states.length} tokens.")
        else:
            capture.job = delivery.writer.submit(delivery.job_for(states))

    @contextmanager
    def with_receipts(self, batch: ScheduledBatch, result: object) -> Iterator[None]:
        """Waits for the batch's writes. So a slow sink delays new work, and fills no queue."""
        deadline = time.monotonic() + self._longest_wait
        receipts = {}
        for index, request in enumerate(batch.reqs):
            capture = getattr(request, _ATTRIBUTE, None)
            if capture is not None and capture.result is result:
                receipts[index] = _receipt(capture, deadline)
                delattr(request, _ATTRIBUTE)
        if not receipts:
            yield
            return
        requests = list(batch.reqs)
        # Up to 0.5.14, replies are mixed up unless every request of the batch has the key.
        for index, request in enumerate(requests):
            entry = [receipts[index]] if index in receipts else []
            request.customized_info = {**(request.customized_info or {}), RECEIPT: entry}
        try:
            yield
        finally:
            for request in requests:
                others = dict(request.customized_info or {})
                others.pop(RECEIPT, None)
                request.customized_info = others or None


def _fail(capture: _Capture, error: str) -> None:
    capture.error, capture.states = error, None


def _receipt(capture: _Capture, deadline: float) -> Receipt:
    if capture.job is None or capture.delivery is None:
        return {"error": capture.error}
    return capture.delivery.writer.wait(capture.job, deadline)
