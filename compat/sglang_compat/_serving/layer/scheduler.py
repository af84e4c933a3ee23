"""Runs in each scheduler: takes over the control calls, and survives any that fails."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

from ..._client.fields import Selector
from ..._client.updates.loads import CHECKED_TENSOR_FORMATS
from ..._client.updates.state import UNNAMED
from ..._model.load_errors import summary
from ..._runtime.inspection import replaced, wrap_method
from ..._runtime.symbols import sglang
from . import aborts, lora, profiler
from .messages import Order, selector_in, with_report
from .orders import Orders
from .ranks import Stop, agree
from .writes import Models, Write

# For each update route, SGLang's classes for its request and its reply.
_CALLS = {
    "UpdateWeightFromDiskReqInput": "UpdateWeightFromDiskReqOutput",
    "UpdateWeightsFromTensorReqInput": "UpdateWeightsFromTensorReqOutput",
    "UpdateWeightsFromDistributedReqInput": "UpdateWeightsFromDistributedReqOutput",
    "UpdateWeightsFromIPCReqInput": "UpdateWeightsFromIPCReqOutput",
}
_models = Models()

Handler = Callable[[Any], Any]


def weight_writes() -> int:
    """How many update calls have changed this process's weights."""
    return _models.writes


def install(extension: str | None, dp_rank: int) -> None:
    orders = Orders(_models, extension, dp_rank)

    def load_model(
        load: Callable[..., object], runner: Any, *args: object, **kwargs: object
    ) -> object:
        result = load(runner, *args, **kwargs)
        _models.add(runner)
        return result

    def init_dispatcher(init: Callable[..., None], scheduler: Any) -> None:
        init(scheduler)
        _models.attach(scheduler)
        handlers = scheduler._request_dispatcher._mapping
        for kind in list(handlers):
            if kind.__name__ in _CALLS:
                handlers[kind] = partial(_handle, handlers[kind], orders)
            elif kind.__name__ == "ProfileReq":
                handlers[kind] = partial(profiler.handle, handlers[kind], scheduler)

    def start(init: Callable[..., None], *args: object, **kwargs: object) -> None:
        init(*args, **kwargs)
        orders.start_extension()

    wrap_method(sglang("model_executor.model_runner.ModelRunner"), "load_model", load_model)
    wrap_method(sglang("managers.scheduler.Scheduler"), "init_request_dispatcher", init_dispatcher)
    if extension is not None:
        wrap_method(sglang("managers.scheduler.Scheduler"), "__init__", start)
    aborts.install()
    lora.install(lambda: _models.target.checkpoint.weights)


def _handle(handler: Handler, orders: Orders, request: Any) -> object:
    reply = sglang(f"managers.io_struct.{_CALLS[type(request).__name__]}")
    order = Order.of(request.rid)
    if order is not None and order.action != "update":
        return reply(success=True, message=orders.carry_out(order))
    # SGLang's own flush ends the process if a request still uses the cache.
    wants_flush, request.flush_cache = request.flush_cache, False
    write = Write(_models)
    call = _Call(write, request, order.selector if order else selector_in(request))
    is_success, message = call.run(handler)
    write.finish(wants_flush)
    return reply(success=is_success, message=with_report(message, write.written))


class _Call:
    """One call of SGLang's update routes. All ranks agree before the first write, and after it."""

    def __init__(self, write: Write, request: Any, selector: Selector) -> None:
        self._write, self._request, self._selector = write, request, selector

    def run(self, handler: Handler) -> tuple[bool, str]:
        try:
            with self._checks():
                try:
                    reply = handler(self._request)
                    problem = None if reply.success else reply.message
                except Exception as error:
                    logging.getLogger(__name__).warning("A weight update failed.", exc_info=True)
                    problem = summary(error)
                    if isinstance(error, NotImplementedError) and "load_format" in problem:
                        self._write.written = []  # SGLang does not know the format
            agree(problem)
        except Stop as stop:
            return False, str(stop)
        return True, reply.message

    @contextmanager
    def _checks(self) -> Iterator[None]:
        request, model = self._request, _models.target.model
        if getattr(request, "load_format", None) == "dummy":  # the server's own is the default
            request.load_format = "auto"
        load_format = getattr(request, "load_format", UNNAMED)
        needs_the_draft = self._selector == "all" and _models.has_built_in_draft
        with ExitStack() as stack:
            if hasattr(request, "model_path"):
                self._write.check_folder(request.model_path, load_format)
            elif load_format in CHECKED_TENSOR_FORMATS:
                load = partial(self._load, model.load_weights)
                stack.enter_context(replaced(model, "load_weights", load))
                needs_the_draft = False
            elif self._selector == "draft" and getattr(request, "selector", None) != "draft":
                raise Stop(f"A draft takes no load_format={load_format!r} here. Remove it.")
            else:  # such as "direct", a custom loader, or a format that a patch adds
                self._write.written = [UNNAMED]
                needs_the_draft |= self._selector == "draft"
            if not needs_the_draft:
                self._hide_the_draft(stack)
            yield

    def _hide_the_draft(self, stack: ExitStack) -> None:
        """Depending on the release and the route, SGLang would load it too, or only it."""
        holder = getattr(_models.scheduler, "weight_updater", _models.scheduler)
        stack.enter_context(replaced(holder, "draft_worker", None))
        if hasattr(self._request, "selector"):
            self._request.selector = "target"

    def _load(
        self,
        original: Callable[..., object],
        named: Iterable[tuple[str, torch.Tensor]],
        **options: object,
    ) -> None:
        """In place of the target's `load_weights`, for the weights of any model."""
        with replaced(_models.target.model, "load_weights", original):
            self._write.load(named, self._selector, **options)
