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
from ..._runtime.inspection import after_method, replaced
from ..._runtime.symbols import sglang
from . import lora, profiler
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

    def take_over(scheduler: Any) -> None:
        _models.attach(scheduler)
        handlers = scheduler._request_dispatcher._mapping
        for kind in list(handlers):
            if kind.__name__ in _CALLS:
                handlers[kind] = partial(_handle, handlers[kind], orders)
            elif kind.__name__ == "ProfileReq":
                handlers[kind] = partial(profiler.handle, handlers[kind], scheduler)

    scheduler_class = sglang("managers.scheduler.Scheduler")
    after_method(sglang("model_executor.model_runner.ModelRunner"), "load_model", _models.add)
    after_method(scheduler_class, "init_request_dispatcher", take_over)
    after_method(scheduler_class, "__init__", lambda _: orders.start_extension())
    lora.install(lambda: _models.target.checkpoint.weights)


def _handle(handler: Handler, orders: Orders, request: Any) -> object:
    reply = sglang(f"managers.io_struct.{_CALLS[type(request).__name__]}")
    order = Order.of(request.rid)
    if order is not None and order.action != "update":
        return reply(success=True, message=orders.carry_out(order))
    # SGLang's own flush ends the process if a request still uses the cache.
    wants_flush, request.flush_cache = request.flush_cache, False
    write = Write(_models)
    try:  # all ranks agree before the first write, and after it
        with _checked(write, request, order.selector if order else selector_in(request)):
            is_success, message = _result_of(handler, request, write)
        agree(None if is_success else message)
    except Stop as stop:
        is_success, message = False, str(stop)
    write.finish(wants_flush)
    return reply(success=is_success, message=with_report(message, write.written))


def _result_of(handler: Handler, request: object, write: Write) -> tuple[bool, str]:
    try:
        reply = handler(request)
    except Exception as error:
        logging.getLogger(__name__).warning("A weight update failed.", exc_info=True)
        if isinstance(error, NotImplementedError) and "load_format" in str(error):
            write.written = []  # SGLang does not know the format
        return False, summary(error)
    return reply.success, reply.message


@contextmanager
def _checked(write: Write, request: Any, selector: Selector) -> Iterator[None]:
    """In the block, SGLang's handler writes only what `write` has checked or noted."""
    model = _models.target.model
    original = model.load_weights

    def load_weights(named: Iterable[tuple[str, torch.Tensor]], **options: object) -> None:
        """In place of the target's, for the weights of any model."""
        with replaced(model, "load_weights", original):
            write.load(named, selector, **options)

    if getattr(request, "load_format", None) == "dummy":  # the server's own is the default
        request.load_format = "auto"
    load_format = getattr(request, "load_format", UNNAMED)
    needs_the_draft = selector == "all" and _models.has_built_in_draft
    with ExitStack() as stack:
        if hasattr(request, "model_path"):
            stack.enter_context(write.from_folder(request.model_path, load_format))
        elif load_format in CHECKED_TENSOR_FORMATS:
            stack.enter_context(replaced(model, "load_weights", load_weights))
            needs_the_draft = False
        elif selector == "draft" and getattr(request, "selector", None) != "draft":
            raise Stop(f"A draft takes no load_format={load_format!r} here. Remove it.")
        else:  # such as "direct", a custom loader, or a format that a patch adds
            write.written = [UNNAMED]
            needs_the_draft |= selector == "draft"
        if not needs_the_draft:  # by release and route, SGLang would load it too, or only it
            holder = getattr(_models.scheduler, "weight_updater", _models.scheduler)
            stack.enter_context(replaced(holder, "draft_worker", None))
            if hasattr(request, "selector"):
                request.selector = "target"
        yield
