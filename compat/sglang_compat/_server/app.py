"""`http_app`: SGLang's routes in front of an `Engine` that the caller already has."""

from __future__ import annotations

import asyncio
import dataclasses
from typing import Any

from .._errors import refusal
from .._releases import get_release
from .._runtime.builders import sglang
from .._runtime.inspection import parameters
from .._runtime.resolution import resolved
from .options import check_options

_CHECKED = ("model_path", "api_key", "admin_api_key", "tokenizer_worker_num")


def http_app(engine: Any) -> Any:
    """SGLang's ASGI app, with the engine's keys. The caller runs it, with its lifespan on."""
    manager = getattr(engine, "tokenizer_manager", None)
    if manager is None:
        message = "http_app needs a running sglang.Engine, on the node with node_rank 0."
        raise refusal("invalid", "engine", message)
    release, args = get_release(), engine.server_args
    options = {name: resolved(args, name) for name in _CHECKED if name in release}
    check_options(options, release)
    if options.get("tokenizer_worker_num", 1) > 1:
        message = "http_app serves from one process. Leave tokenizer_worker_num out, or use launch."
        raise refusal("unsupported", "tokenizer_worker_num", message)
    server = sglang("entrypoints.http_server")
    if server._global_state is not None:
        if server._global_state.tokenizer_manager is manager:
            return server.app
        message = "SGLang has one app in a process, and it serves another engine. Use launch."
        raise refusal("conflict", "engine", message)
    server.set_global_state(_global_state(server, engine))
    _prepare_lifespan(server, args)
    _add_middleware(server, options, resolved(args, "enable_metrics"), manager)
    manager.server_status = server.ServerStatus.Up
    return server.app


def _global_state(server: Any, engine: Any) -> Any:
    offered = dict(vars(engine))
    if "scheduler_info" not in offered:
        offered["scheduler_info"] = engine._scheduler_init_result.scheduler_infos[0]
    names = (field.name for field in dataclasses.fields(server._GlobalState))
    return server._GlobalState(**{name: offered[name] for name in names if name in offered})


def _prepare_lifespan(server: Any, args: Any) -> None:
    app = server.app
    app.is_single_tokenizer_mode, app.server_args = True, args
    app.warmup_thread_args, app.warmup_thread_kwargs = (), {}
    # The warm-up calls the port in ServerArgs, and kills this process if nothing answers there.
    server._wait_and_warmup = lambda: None


def _add_middleware(server: Any, options: dict[str, Any], has_metrics: bool, manager: Any) -> None:
    app, release = server.app, get_release()
    app.add_middleware(_OnTheEnginesLoop, manager=manager)
    if has_metrics and not release.since("0.5.4.post1"):  # later, the lifespan does this
        server.add_prometheus_middleware(app)
        server.enable_func_timer()
    if has_metrics and hasattr(server, "add_prometheus_track_response_middleware"):
        server.add_prometheus_track_response_middleware(app)
    owner = sglang("utils.auth") if "admin_api_key" in release else server
    taken = parameters(owner.add_api_key_middleware)
    keys = {name: options[name] for name in ("api_key", "admin_api_key") if name in taken}
    if any(keys.values()):  # from 1.0.1 it takes none, since the app always has it
        owner.add_api_key_middleware(app, **keys)


class _OnTheEnginesLoop:
    """An engine reads its replies on the first event loop that uses it. On another, calls hang."""

    def __init__(self, app: Any, manager: Any) -> None:
        self._app, self._manager = app, manager

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        loop = getattr(self._manager, "event_loop", None)
        if scope["type"] == "http" and loop not in (None, asyncio.get_running_loop()):
            from starlette.responses import JSONResponse

            message = (
                "This engine was first used on another event loop. Run the app on that loop, "
                "or call the engine only through the app."
            )
            await JSONResponse({"message": message}, status_code=500)(scope, receive, send)
        else:
            await self._app(scope, receive, send)
