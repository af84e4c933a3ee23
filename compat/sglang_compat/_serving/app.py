"""`http_app`: SGLang's routes in front of an `Engine` that the caller already has."""

from __future__ import annotations

import asyncio
import dataclasses
import os
from typing import TYPE_CHECKING, Any

from .._base.errors import refusal
from .._releases import changes, get_release, routes
from .._runtime.inspection import parameters
from .._runtime.resolution import resolved
from .._runtime.symbols import sglang
from . import fastapi_faults, keys
from .layer import entry
from .options import admin_key_for, check_options, secrets_of

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Receive, Scope, Send

_CHECKED_OPTIONS = ("model_path", "api_key", "admin_api_key", "tokenizer_worker_num")


def http_app(engine: Any) -> Any:
    """SGLang's ASGI app for an `Engine` that you already have.

    Run it with uvicorn, on the event loop that uses the engine. A process can have only one such
    app. It checks the engine's keys, and sends no warm-up request.

    Give `app.state.admin_api_key` to `connect`. It is the engine's admin key, or a random one if
    updates or a worker extension need a key, or else `None`.
    """
    manager = getattr(engine, "tokenizer_manager", None)
    if manager is None:
        message = "http_app needs a running sglang.Engine, on the node with node_rank 0."
        raise refusal("invalid", "engine", message)
    release, args = get_release(), engine.server_args
    options = {name: resolved(args, name) for name in _CHECKED_OPTIONS if name in release}
    check_options(options, release)
    if options.get("tokenizer_worker_num", 1) > 1:
        message = "http_app serves from one process. Remove tokenizer_worker_num, or use launch."
        raise refusal("unsupported", "tokenizer_worker_num", message)
    server = sglang("entrypoints.http_server")
    if server._global_state is not None:
        if server._global_state.tokenizer_manager is manager:
            return server.app
        message = "SGLang allows one app per process, and another engine has it. Use launch."
        raise refusal("conflict", "engine", message)
    options["admin_api_key"] = server.app.state.admin_api_key = _admin_key(options, manager)
    keys.hide_in_log(secrets_of(options, os.environ))
    keys.hide_in_replies()
    attach(server, engine)
    _add_middleware(server, options, resolved(args, "enable_metrics"), manager)
    return server.app


def _admin_key(options: dict[str, Any], manager: object) -> str | None:
    release = get_release()
    key = admin_key_for(options, {}, release, bool(entry.plan_of(manager).worker_extension))
    if key and not options.get("admin_api_key"):
        keys.keep_rollout_routes_open()
        if routes.updates_need_admin_key(release.basis):
            # `ServerArgs` is read-only by now. The app looks here for the key, at each request.
            sglang("runtime_context.get_context")().override("http_app", admin_api_key=key)
    return key


def attach(server: Any, engine: Any) -> None:
    """Does for `server`, SGLang's module of routes, what SGLang's launcher would."""
    available = dict(vars(engine))
    if "scheduler_info" not in available:
        available["scheduler_info"] = engine._scheduler_init_result.scheduler_infos[0]
    names = available.keys() & {field.name for field in dataclasses.fields(server._GlobalState)}
    server.set_global_state(server._GlobalState(**{name: available[name] for name in names}))
    engine.tokenizer_manager.server_status = server.ServerStatus.Up
    app = server.app
    app.is_single_tokenizer_mode = True
    app.server_args = engine.server_args
    app.warmup_thread_args = ()
    app.warmup_thread_kwargs = {}
    # The warm-up calls the port in ServerArgs, and kills this process if nothing answers there.
    server._wait_and_warmup = lambda: None
    fastapi_faults.mend()
    entry.enter_app(server)
    # Such as the routes of an engine that captures. It goes innermost, so behind the keys.
    app.user_middleware += getattr(engine, "sglang_compat_middleware", [])


def _add_middleware(
    server: Any, options: dict[str, object], has_metrics: bool, manager: object
) -> None:
    app, release = server.app, get_release()
    app.add_middleware(_EventLoopCheck, manager=manager)
    if has_metrics and not release.has(changes.LIFESPAN_ADDS_METRICS):
        server.add_prometheus_middleware(app)
        server.enable_func_timer()
    if has_metrics and hasattr(server, "add_prometheus_track_response_middleware"):
        server.add_prometheus_track_response_middleware(app)
    auth = sglang("utils.auth") if "admin_api_key" in release else server
    accepted = parameters(auth.add_api_key_middleware)
    given = {name: options[name] for name in ("api_key", "admin_api_key") if name in accepted}
    if any(given.values()):  # from 1.0.1 it takes none, since the app always has it
        auth.add_api_key_middleware(app, **given)


class _EventLoopCheck:
    """An engine reads its replies on the first event loop that uses it. On another, calls hang."""

    def __init__(self, app: ASGIApp, manager: Any) -> None:
        self._app, self._manager = app, manager

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        loop = getattr(self._manager, "event_loop", None)
        if scope["type"] == "http" and loop not in (None, asyncio.get_running_loop()):
            from starlette.responses import JSONResponse

            message = (
                "This engine was first used on another event loop. Run the app on that loop, "
                "or call the engine only through the app."
            )
            await JSONResponse({"message": message}, status_code=500)(scope, receive, send)
            return
        if loop is None:  # at start-up, before a client in another thread chooses its own loop
            self._manager.auto_create_handle_loop()
        await self._app(scope, receive, send)
