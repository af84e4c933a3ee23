"""Puts the layer into SGLang's launcher, its `Engine` and its HTTP app."""

from __future__ import annotations

import asyncio
import inspect
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from ..._base.errors import refusal
from ..._client.updates.with_layer import Origin
from ..._releases import fields, get_release
from ..._runtime.inspection import replaced, wrap_call
from ..._runtime.resolution import lookup_in
from ..._runtime.symbols import optional, sglang
from ..process.plan import LayerPlan
from . import aborts, cache
from .fields import Fields, check_preferred
from .gate import Call, Gate
from .http import LayerMiddleware
from .http_workers import rename_the_app, run_everywhere
from .memory import Memory
from .updates import Updates

_ENTRY = "run_scheduler_process_func"
_SCHEDULER, _CONTROLLER = "run_scheduler_process", "run_data_parallel_controller_process"
_HOOK_POINTS_OF_ABORTS = {
    "managers.schedule_batch.Req": ("__init__",),
    "managers.scheduler.Scheduler": ("abort_request",),
    "managers.tokenizer_manager.TokenizerManager": ("_tokenize_one_request", "_wait_one_response"),
}
_HOOK_POINTS_OF_FIELDS = {
    "managers.tokenizer_manager.TokenizerManager": ("generate_request", "start_profile"),
    "sampling.sampling_params.SamplingParams": ("verify",),
}
_HOOK_POINTS = {
    "entrypoints.engine.Engine": (_ENTRY,),
    "managers.scheduler.Scheduler": ("init_request_dispatcher", "flush_cache"),
    "model_executor.model_runner.ModelRunner": ("load_model",),
    "managers.tokenizer_manager.TokenizerManager": (
        *("pause_generation", "continue_generation", "flush_cache"),
        *("update_weights_from_disk", "update_weights_from_tensor", "update_weights_from_ipc"),
        *("update_weights_from_distributed", "_update_weight_version_if_provided"),
        *("release_memory_occupation", "resume_memory_occupation"),
    ),
}
_PLAN = "sglang_compat_plan"
_one_start_at_a_time = threading.Lock()


def can_enter() -> bool:
    """If not, the server does not guard its updates, and its clients do the checks."""
    return _has_all(_HOOK_POINTS) and _has_all(_HOOK_POINTS_OF_FIELDS)


def _has_all(points: Mapping[str, tuple[str, ...]]) -> bool:
    return all(hasattr(optional(path), name) for path, names in points.items() for name in names)


def plan_of(manager: object) -> LayerPlan:
    """What the server or the engine of this tokenizer manager was started with."""
    return getattr(manager, _PLAN, LayerPlan())


def scheduler_entry(plan: LayerPlan) -> Callable[..., object]:
    """Stands in for SGLang's `run_scheduler_process`."""
    if plan.worker_extension and not can_enter():
        message = (
            "This SGLang lacks the hook points that worker_extension needs. "
            "Upgrade sglang-compat, or use a release that it knows."
        )
        raise refusal("unsupported", "worker_extension", message)
    return partial(_run_scheduler, plan, can_enter(), _has_all(_HOOK_POINTS_OF_ABORTS))


def _run_scheduler(
    plan: LayerPlan, guards_updates: bool, mends_aborts: bool, *args: Any, **kwargs: object
) -> object:
    from . import model, penalties, scheduler  # they import torch

    run = sglang(f"managers.scheduler.{_SCHEDULER}")
    given = inspect.signature(run).bind_partial(*args, **kwargs).arguments
    if guards_updates:
        scheduler.install(plan.worker_extension, given.get("dp_rank") or 0)
    if mends_aborts:
        aborts.install()
    cache.guard_flushes()
    if any(get_release().has(row.fault) for row in fields.LAGGING_FIELDS):
        penalties.install()
    model.install()
    for hook in plan.hooks:
        hook(args[0])  # the ServerArgs
    return run(*args, **kwargs)


@contextmanager
def in_old_launchers(entry: Callable[..., object]) -> Iterator[None]:
    """Before 0.5.7 they take no entry, so it replaces SGLang's own for the time of the start."""
    engine = sglang("entrypoints.engine")
    if hasattr(engine.Engine, _ENTRY):
        yield
        return
    if not (hasattr(engine, _SCHEDULER) and hasattr(engine, _CONTROLLER)):
        message = (
            "This SGLang has no known way to run code in its schedulers, which the repairs need. "
            "Upgrade sglang-compat, or use a release that it knows."
        )
        raise refusal("unsupported", "sglang", message)
    with (
        _one_start_at_a_time,
        replaced(engine, _SCHEDULER, entry),
        replaced(engine, _CONTROLLER, partial(_run_controller, entry)),
    ):
        yield


def _run_controller(entry: Callable[..., object], *args: object, **kwargs: object) -> object:
    controller = sglang("managers.data_parallel_controller")
    setattr(controller, _SCHEDULER, entry)
    return getattr(controller, _CONTROLLER)(*args, **kwargs)


def enter_server(plan: LayerPlan) -> None:
    """Call it before SGLang's launcher runs."""
    server = sglang("entrypoints.http_server")

    def launch_server(launch: Callable[..., None], options: object, **kwargs: object) -> None:
        check_preferred(options, plan.written_for)
        entry = scheduler_entry(plan)
        if hasattr(sglang("entrypoints.engine.Engine"), _ENTRY):
            kwargs[_ENTRY] = entry
        with in_old_launchers(entry):
            launch(options, **kwargs)

    wrap_call(server, "launch_server", launch_server)
    if hasattr(server, "set_global_state"):
        rename_the_app(server)
        run_everywhere(partial(_enter_http, plan._replace(hooks=())))


def _enter_http(plan: LayerPlan) -> None:
    def set_global_state(set_state: Callable[[object], None], state: Any) -> None:
        set_state(state)
        enter_manager(state.tokenizer_manager, plan)

    server = sglang("entrypoints.http_server")
    wrap_call(server, "set_global_state", set_global_state)
    enter_app(server)


def enter_manager(manager: Any, plan: LayerPlan) -> None:
    """Other nodes have no manager, and several tokenizer workers share no state."""
    if not hasattr(manager, "model_update_lock"):
        return
    setattr(manager, _PLAN, plan)
    if _has_all(_HOOK_POINTS_OF_ABORTS):
        aborts.Aborts(manager)
    updates = None
    if can_enter() and lookup_in(manager.server_args)("tokenizer_worker_num") == 1:
        gate = Gate(manager)
        Memory(manager, gate)
        updates = Updates(manager, gate, plan.worker_extension is not None)
        _mend_control_calls(manager)
    if _has_all(_HOOK_POINTS_OF_FIELDS):  # also before 0.5.7
        Fields(manager, plan.written_for, updates)  # last, so that it sees a call first


def _mend_control_calls(manager: Any) -> None:
    if hasattr(manager, "_execute_profile"):
        wrap_call(manager, "_execute_profile", _profile_with_reason)
    wrap_call(manager, "unload_lora_adapter", partial(_unload_for_good, manager))
    for channel in vars(manager).values():
        if "_ready_queue" in getattr(channel, "__dict__", ()):
            wrap_call(channel, "queueing_call", partial(_in_order, asyncio.Lock()))


def enter_app(server: Any) -> None:
    """The middleware goes innermost, so behind SGLang's check of the keys."""
    from starlette.middleware import Middleware

    server.app.user_middleware.append(Middleware(LayerMiddleware, server=server))


async def _in_order(lock: asyncio.Lock, call: Call, obj: object) -> object:
    """Before 0.5.16, a new control call can jump the queue, and then another one fails."""
    async with lock:
        return await call(obj)


async def _profile_with_reason(execute: Call, obj: object) -> object:
    try:
        return await execute(obj)
    except RuntimeError as error:
        raise refusal("invalid", "profile", str(error)) from None


async def _unload_for_good(manager: Any, unload: Call, obj: Any, request: object = None) -> object:
    """SGLang would load the adapter's folder again, for the next request that names it."""
    reply = await unload(obj, request)
    if Origin.of(obj.rid).caller is not None:
        manager.lora_ref_cache.pop(obj.lora_name, None)
    return reply
