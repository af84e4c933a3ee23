"""Runs in each scheduler: checks an update before it is written, and survives any that fails."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from ..._base.errors import refusal
from ..._client.updates import checkpoints
from ..._client.updates.checkpoints import Weight, Weights
from ..._client.updates.loads import CHECKED_DISK_FORMATS, CHECKED_TENSOR_FORMATS
from ..._client.updates.state import UNNAMED
from ..._model.load_errors import summary
from ..._runtime.inspection import replaced, wrap_method
from ..._runtime.resolution import lookup_in
from ..._runtime.symbols import sglang
from .cache import Cache
from .ranks import Stop, agree, gather, together
from .report import with_report
from .weights import LoadedWeights, refuse_nan

# For each update route, SGLang's classes for its request and its reply.
_CALLS = {
    "UpdateWeightFromDiskReqInput": "UpdateWeightFromDiskReqOutput",
    "UpdateWeightsFromTensorReqInput": "UpdateWeightsFromTensorReqOutput",
    "UpdateWeightsFromDistributedReqInput": "UpdateWeightsFromDistributedReqOutput",
    "UpdateWeightsFromIPCReqInput": "UpdateWeightsFromIPCReqOutput",
}
_writes = 0

NamedTensors = Iterable[tuple[str, torch.Tensor]]


def weight_writes() -> int:
    """How many update calls have changed this process's weights."""
    return _writes


def install() -> None:
    models: list[LoadedWeights] = []  # the target, and then any draft

    def load_model(
        load: Callable[..., object], runner: Any, *args: object, **kwargs: object
    ) -> object:
        result = load(runner, *args, **kwargs)
        models.append(LoadedWeights(runner))
        return result

    def init_dispatcher(init: Callable[..., None], scheduler: Any) -> None:
        init(scheduler)
        handlers, cache = scheduler._request_dispatcher._mapping, Cache(scheduler)
        for kind in [kind for kind in handlers if kind.__name__ in _CALLS]:
            handlers[kind] = functools.partial(_handle, handlers[kind], models, scheduler, cache)

    wrap_method(sglang("model_executor.model_runner.ModelRunner"), "load_model", load_model)
    wrap_method(sglang("managers.scheduler.Scheduler"), "init_request_dispatcher", init_dispatcher)


def _handle(
    handler: Callable[[Any], Any],
    models: list[LoadedWeights],
    scheduler: Any,
    cache: Cache,
    request: Any,
) -> object:
    global _writes
    # SGLang's own flush ends the process if a request still uses the cache.
    wants_flush, request.flush_cache = request.flush_cache, False
    call = _Call(models, request, scheduler.server_args)
    is_success, message = call.run(handler)
    if call.written:
        _writes += 1
        cache.invalidate(wants_flush)
    reply = sglang(f"managers.io_struct.{_CALLS[type(request).__name__]}")
    return reply(success=is_success, message=with_report(message, call.written))


class _Call:
    """One update call. All ranks agree before the first write, and again after it."""

    def __init__(self, models: list[LoadedWeights], request: Any, server_args: object) -> None:
        self._request, self._option = request, lookup_in(server_args)
        is_for_the_draft = getattr(request, "selector", None) == "draft"
        self._models = models[1:] if is_for_the_draft else models
        self._is_checking = self._is_checked = False
        self.written: list[str] = []

    def run(self, handler: Callable[[Any], Any]) -> tuple[bool, str]:
        try:
            with self._checks():
                try:
                    reply = handler(self._request)
                    problem = None if reply.success else reply.message
                except Exception as error:
                    logging.getLogger(__name__).warning("A weight update failed.", exc_info=True)
                    problem = summary(error)
                    if isinstance(error, NotImplementedError) and "load_format" in problem:
                        self.written = []  # SGLang does not know the format
            agree(problem)
        except Stop as stop:
            return False, str(stop)
        return True, reply.message

    @contextmanager
    def _checks(self) -> Iterator[None]:
        request = self._request
        if getattr(request, "load_format", None) == "dummy":  # the server's own is the default
            request.load_format = "auto"
        load_format = getattr(request, "load_format", UNNAMED)
        with ExitStack() as stack:
            if hasattr(request, "model_path"):
                self._check_folder(request.model_path, load_format)
            elif load_format in CHECKED_TENSOR_FORMATS:
                for model in (loaded.model for loaded in self._models):
                    load = functools.partial(self._load_checked, model.load_weights)
                    stack.enter_context(replaced(model, "load_weights", load))
            else:  # such as "direct", a custom loader, or a format that a patch adds
                self.written = [UNNAMED]
            yield

    def _check_folder(self, path: str, load_format: str) -> None:
        if load_format not in CHECKED_DISK_FORMATS or not self._models:
            self.written = [UNNAMED]
            return
        target = self._models[0]
        weights: Weights = {}
        with together():
            new = checkpoints.read(path, self._option("revision"), self._option("download_dir"))
            if new is None and "://" not in path:
                message = f"The server finds no weights in {path}. Give a folder or a hub id."
                raise refusal("invalid", "model_path", message)
            weights = new.weights if new else {}
        if weights:
            self._check(weights)
            with together():
                if missing := target.missing_from(weights, gather):
                    raise checkpoints.missing_weights(path, missing)
        self.written = [name for name in weights if not target.checkpoint.may_skip(name)] or [
            UNNAMED
        ]

    def _load_checked(
        self, load: Callable[..., object], named: NamedTensors, **options: object
    ) -> None:
        """In place of a model's `load_weights`. With a draft, each model gets the same weights."""
        pairs = list(named)
        if self._is_checking:  # the check's own dry run
            load(pairs)
            return
        if not self._is_checked:
            self._is_checking = True
            weights = {name: Weight.of(tensor.shape, tensor.dtype) for name, tensor in pairs}
            self._check(weights)
            with together():
                refuse_nan(pairs)
            self._is_checking, self._is_checked = False, True
            target = self._models[0].checkpoint
            everyones = {name for names in gather(list(weights)) for name in names}
            self.written = sorted(name for name in everyones if not target.may_skip(name))
        with together():
            load(pairs, **options)

    def _check(self, weights: Weights) -> None:
        """Each weight must suit the target, or else a draft."""
        left = weights
        for loaded in self._models:
            questions: Weights = {}
            with together():
                questions = loaded.open_questions(left)
            # Every rank answers for the weights of all, since each may have been sent its own.
            asked = {name: weight for own in gather(questions) for name, weight in own.items()}
            with together():
                left = {name: asked[name] for name in loaded.ask_loader(asked, gather)}
            if not left:
                return
        raise Stop(checkpoints.unknown_weights(list(left), self._models[0].checkpoint.weights))
