"""Runs in each scheduler: the user's extension.

Its code has a thread of its own, and the scheduler waits while it runs. So a method can stop in
`load_weights` until the running requests have ended, and other methods need not wait for them.
"""

from __future__ import annotations

import contextvars
import inspect
import json
import logging
import queue
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ..._base.errors import refusal
from ..._base.suggestions import did_you_mean, nearest
from ..._client.updates.loads import Model
from ..._client.updates.payloads import NamedTensors, Pairs
from ..._model.load_errors import summary
from ..._runtime.inspection import wrap_call
from ..worker import Ranks, Worker
from .messages import Outcome
from .ranks import Stop, gather
from .writes import Models, Write

_ONLY_IN_A_CALL = "load_weights works only in a method that call_workers runs, on its own thread."
_NOT_ON_ALL_RANKS = (
    "Only some ranks called load_weights. Call it equally often on every rank, with the same "
    "model. A rank that has nothing to load gives an empty list."
)


class _Load(NamedTuple):
    pairs: Pairs
    model: Model


class _End(NamedTuple):
    result: object = None
    error: BaseException | None = None


class Extension:
    def __init__(self, kind: type, models: Models, ranks: Ranks) -> None:
        self._models, self._has_stages = models, ranks.pp_size > 1
        self._to_thread: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._from_thread: queue.SimpleQueue[_Load | _End] = queue.SimpleQueue()
        runner: Any = models.target.runner
        self._device = torch.get_device_module(runner.device)
        device = torch.device(runner.device, None if runner.device == "cpu" else runner.gpu_id)
        self._worker = Worker(runner.model, device, ranks, self._ask_to_load)
        wrap_call(runner.model, "load_weights", self._load_weights_of_model)
        run = contextvars.copy_context().run
        self._thread = threading.Thread(target=run, args=[self._serve], daemon=True)
        self._thread.start()
        self._event = self._switch(lambda: kind(self._worker))
        while isinstance(self._event, _Load):
            self._event = self._switch(_ONLY_IN_A_CALL)
        if (error := self._event.error) is not None:
            message = f"The worker extension {kind.__name__} did not start. {summary(error)}"
            raise refusal("invalid", "worker_extension", message) from error
        self._object = self._event.result
        self._problem: str | None = None  # why a load of this call was refused

    def call(self, method: str, args: list[object], kwargs: dict[str, object]) -> Outcome:
        kind = type(self._object)
        public = [n for n, _ in inspect.getmembers(kind, inspect.isroutine) if n[0] != "_"]
        self._write, self._problem = Write(self._models), None
        if method not in public:
            hint = did_you_mean(nearest(method, public)) or f" It has: {', '.join(public)}."
            return Outcome(error=f"{kind.__name__} has no such public method.{hint}")
        self._event = self._switch(lambda: _as_json(getattr(self._object, method)(*args, **kwargs)))
        self._outcome = self._go_on(may_load=False)
        return self._outcome

    def resume(self, refused: str | None) -> Outcome:
        """An update is open now, or `refused` says why it is not."""
        if self._outcome.wants_to_load:  # or else only another replica or stage does
            self._problem = refused
            self._outcome = self._go_on(may_load=True)
        return self._outcome

    def _go_on(self, may_load: bool) -> Outcome:
        while True:
            event = self._event
            models = set(gather(event.model if isinstance(event, _Load) else None))
            if models == {None}:
                return self._finish()
            if len(models) > 1:
                self._problem = self._problem or self._first_error() or _NOT_ON_ALL_RANKS
            if self._problem is None and not may_load:
                return Outcome(wants_to_load=True)
            if isinstance(event, _Load):
                self._problem = self._problem or self._load(event)
                self._event = self._switch(self._problem)

    def _first_error(self) -> str | None:
        error = self._event.error if isinstance(self._event, _End) else None
        return next(filter(None, gather(error and f"Another rank failed. {summary(error)}")), None)

    def _load(self, load: _Load) -> str | None:
        is_for_both = load.model == "target" and self._models.has_built_in_draft
        try:
            self._write.load(load.pairs, "all" if is_for_both else load.model)
        except Stop as stop:
            return str(stop)
        return None

    def _finish(self) -> Outcome:
        assert isinstance(self._event, _End)
        result, error = self._event
        self._write.finish(wants_flush=False)
        # Nothing shows whether the extension has changed the model's tensors by itself.
        if any(gather(self._worker.has_shown_model)) or self._has_stages:
            self._models.cache.invalidate(wants_flush=False)
        if error is not None:
            logging.getLogger(__name__).warning("The worker extension failed.", exc_info=error)
        # A failed load fails the call, also if the method has caught its error.
        problem = self._problem if error is None else summary(error)
        return Outcome(result, problem, self._write.written)

    def _switch(self, message: object) -> _Load | _End:
        """Lets the extension's thread run. The two threads launch kernels on different streams."""
        self._device.synchronize()
        self._to_thread.put(message)
        event = self._from_thread.get()
        self._device.synchronize()
        return event

    # The methods below run on the extension's thread.

    def _serve(self) -> None:
        self._device.set_device(self._worker.device)
        while True:
            work = self._to_thread.get()
            try:
                with torch.no_grad():
                    self._from_thread.put(_End(work()))
            except BaseException as error:  # also sys.exit()
                self._from_thread.put(_End(error=error))

    def _ask_to_load(self, pairs: Pairs, model: Model) -> None:
        if threading.current_thread() is not self._thread:
            raise refusal("invalid", "load_weights", _ONLY_IN_A_CALL)
        self._from_thread.put(_Load(pairs, model))
        if (problem := self._to_thread.get()) is not None:
            raise refusal("invalid", "load_weights", problem)

    def _load_weights_of_model(
        self, load: Callable[..., object], named: NamedTensors, *args: object, **kwargs: object
    ) -> None:
        """`worker.model.load_weights` must not go around the checks."""
        if threading.current_thread() is self._thread:
            self._worker.load_weights(named)
        else:
            load(named, *args, **kwargs)


def _as_json(result: object) -> object:
    try:
        return json.loads(json.dumps(result, allow_nan=False))
    except (TypeError, ValueError) as error:
        message = f"The result is not JSON: {error}. Return plain values, as tensor.tolist() does."
        raise refusal("invalid", "result", message) from None
