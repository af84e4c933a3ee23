"""Puts the layer into SGLang's launcher, its `Engine` and its HTTP app."""

from __future__ import annotations

import asyncio
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, get_args
from urllib.parse import parse_qs

from ..._base.errors import CompatError, refusal
from ..._client.updates.with_layer import LAYER_ROUTE, STEP_QUERY, STEP_ROUTE, Origin, Step
from ..._runtime.inspection import wrap_call
from ..._runtime.resolution import lookup_in
from ..._runtime.symbols import optional, sglang
from ..process.plan import LayerPlan
from .fields import Fields, check_preferred
from .fields_http import TranslatedBodies
from .gate import Call, Gate
from .http_workers import rename_the_app, run_everywhere
from .memory import Memory
from .updates import Updates

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Receive, Scope, Send

ENTRY = "run_scheduler_process_func"
_HOOK_POINTS_OF_FIELDS = {
    "managers.tokenizer_manager.TokenizerManager": ("generate_request", "start_profile"),
    "sampling.sampling_params.SamplingParams": ("verify",),
}
_HOOK_POINTS = {
    "entrypoints.engine.Engine": (ENTRY,),
    "managers.scheduler.Scheduler": ("init_request_dispatcher", "flush_cache"),
    "model_executor.model_runner.ModelRunner": ("load_model",),
    "managers.tokenizer_manager.TokenizerManager": (
        *("pause_generation", "continue_generation", "flush_cache"),
        *("update_weights_from_disk", "update_weights_from_tensor", "update_weights_from_ipc"),
        *("update_weights_from_distributed", "_update_weight_version_if_provided"),
        *("release_memory_occupation", "resume_memory_occupation"),
    ),
}
_PLAN, _UPDATES = "sglang_compat_plan", "sglang_compat_updates"


def can_enter() -> bool:
    """If not, the server starts without the layer, and its clients do the checks."""
    return _has_all(_HOOK_POINTS) and _has_all(_HOOK_POINTS_OF_FIELDS)


def _has_all(points: Mapping[str, tuple[str, ...]]) -> bool:
    return all(hasattr(optional(path), name) for path, names in points.items() for name in names)


def plan_of(manager: object) -> LayerPlan:
    """What the server or the engine of this tokenizer manager was started with."""
    return getattr(manager, _PLAN, LayerPlan())


def enter_server(plan: LayerPlan) -> None:
    """Call it before SGLang's launcher runs."""
    server = sglang("entrypoints.http_server")
    if not hasattr(server, "set_global_state"):
        return
    if can_enter():
        run = functools.partial(run_scheduler, plan)
        server.launch_server = functools.partial(server.launch_server, **{ENTRY: run})

    def launch_server(launch: Callable[..., None], options: object, **kwargs: object) -> None:
        check_preferred(options, plan.written_for)
        launch(options, **kwargs)

    wrap_call(server, "launch_server", launch_server)
    rename_the_app(server)
    run_everywhere(functools.partial(_enter_http, plan._replace(hooks=())))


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
    guards_updates = can_enter() and lookup_in(manager.server_args)("tokenizer_worker_num") == 1
    if guards_updates:
        _guard_updates(manager, plan)
    if _has_all(_HOOK_POINTS_OF_FIELDS):  # also before 0.5.8
        Fields(manager, plan.written_for, guards_updates)  # last, so that it sees a call first


def _guard_updates(manager: Any, plan: LayerPlan) -> None:
    gate = Gate(manager)
    Memory(manager, gate)
    setattr(manager, _UPDATES, Updates(manager, gate, plan.worker_extension is not None))
    if hasattr(manager, "_execute_profile"):
        wrap_call(manager, "_execute_profile", _profile_with_reason)
    wrap_call(manager, "unload_lora_adapter", functools.partial(_unload_for_good, manager))
    for channel in vars(manager).values():
        if "_ready_queue" in getattr(channel, "__dict__", ()):
            wrap_call(channel, "queueing_call", functools.partial(_in_order, asyncio.Lock()))


def enter_app(server: Any) -> None:
    """The middleware goes innermost, so behind SGLang's check of the keys."""
    from starlette.middleware import Middleware

    for middleware in (_LayerRoutes, TranslatedBodies):
        server.app.user_middleware.append(Middleware(middleware, server=server))


def run_scheduler(plan: LayerPlan, server_args: object, *args: object, **kwargs: object) -> object:
    """Stands in for SGLang's `run_scheduler_process`."""
    from . import scheduler

    run = sglang("managers.scheduler.run_scheduler_process")
    given = inspect.signature(run).bind_partial(server_args, *args, **kwargs).arguments
    scheduler.install(plan.worker_extension, given.get("dp_rank") or 0)
    for hook in plan.hooks:
        hook(server_args)
    return run(server_args, *args, **kwargs)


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


class _LayerRoutes:
    def __init__(self, app: ASGIApp, server: Any) -> None:
        self._app, self._server = app, server

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        from starlette.requests import Request
        from starlette.responses import JSONResponse

        manager = getattr(self._server._global_state, "tokenizer_manager", None)
        updates: Updates | None = getattr(manager, _UPDATES, None)
        if updates is None or scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        call = (scope["method"], scope["path"].removeprefix(scope.get("root_path", "")))
        step: Any = parse_qs(scope["query_string"].decode("latin-1")).get(STEP_QUERY, [None])[0]
        try:
            response = self._app
            if call == ("GET", LAYER_ROUTE):
                response = JSONResponse({"layer": 1})
            elif call == ("POST", STEP_ROUTE) and step:
                fields = await Request(scope, receive).json()
                if step not in get_args(Step) or not isinstance(fields, dict):
                    message = "The server does not know this step. Upgrade sglang-compat on it."
                    raise refusal("unsupported", "step", message)
                response = JSONResponse(await updates.step(step, fields))
            await response(scope, receive, send)
        except CompatError as error:  # most of SGLang's routes would answer 500, with no reason
            await JSONResponse({"error": {"message": str(error)}}, 400)(scope, receive, send)
