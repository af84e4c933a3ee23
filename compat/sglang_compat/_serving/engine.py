"""`engine`: SGLang's `Engine`, in the caller's process."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from .._base.errors import refusal
from .._base.redaction import without_keys
from .._options import passthrough_names
from .._releases import ReleaseLike
from .._runtime import environment
from .._runtime.builders import arguments_and_origin
from .._runtime.inspection import wrap_call
from .._runtime.origin import field_names, origin_of, remember
from .._runtime.rebuilding import replace
from .._runtime.symbols import sglang
from . import keys
from .engine_processes import EngineProcesses
from .layer import entry
from .layer.fields import adapt_engine
from .options import plan_server, secrets_of
from .process.plan import ServerPlan

# Up to 0.5.9 these do not start the task that reads replies, so as a first call they hang.
_FIRST_CALLS = ("flush_cache", "get_internal_state", "set_internal_state")


def engine(
    model_path: str | os.PathLike[str] | None = None,
    *,
    server_args: object = None,
    written_for: ReleaseLike | None = None,
    passthrough: Iterable[str] = (),
    strict: bool = True,
    worker_extension: str | type | None = None,
    **options: object,
) -> Any:
    """Start an `sglang.Engine` in this process, from any thread.

    It takes the arguments of `launch`, and rewrites `os.environ`. Its `shutdown()` ends only the
    processes that it started, and returns when they are gone. Its log and `get_server_info()`
    hide the keys. Inside a running event loop, use its `async_` methods, or `connect_async`.

    If a worker dies later, the calls of a client from `connect(engine)` raise `ServerStoppedError`.
    If the engine has no client, SGLang ends your process, but not your other children.

    Args:
        server_args: A `ServerArgs` that is already built, in place of `options`. The variables
            that stand for its options are set, also if another process built it.

    Raises:
        ServerStoppedError: A worker failed while the engine started on the main thread.
    """
    options = options if model_path is None else {**options, "model_path": model_path}
    patched = passthrough_names(passthrough)
    if server_args is None:
        options = {"log_level": "error", **options}  # Engine's own default
        options, origin = arguments_and_origin(options, written_for, patched, strict)
        started = start_engine(plan_server(options, written_for, patched, strict, worker_extension))
        remember(started.server_args, origin)
        return started
    if options:
        message = (
            f"SGLang ignores {', '.join(options)} when it gets server_args. "
            "Pass all options to sglang_compat.server_args instead."
        )
        raise refusal("conflict", "server_args", message)
    built_from = origin_of(server_args)
    environment.apply_env(written_for=written_for)
    if built_from is not None:
        if built_from.variables is not None:
            environment.restore_variables_for_options(built_from.variables)
        written_for = built_from.written_for if written_for is None else written_for
        patched = patched.union(built_from.passthrough)
    fields = {name: getattr(server_args, name) for name in field_names(server_args)}
    plan = plan_server(fields, written_for, patched, strict, worker_extension)
    changed = {n: plan.options.get(n) for n in fields if plan.options.get(n) is not fields[n]}
    return start_engine(plan, replace(server_args, **changed) if changed else server_args)


def start_engine(plan: ServerPlan, server_args: object = None) -> Any:
    """`server_args` has the plan's options, if it is built already."""
    arguments = plan.options if server_args is None else {"server_args": server_args}
    secrets = secrets_of(plan.options, os.environ)
    keys.hide_in_log(secrets)
    processes = EngineProcesses(secrets)
    with environment.tracking_sglangs_writes(), processes.starting():
        run_scheduler = entry.scheduler_entry(plan.layer)
        with entry.in_old_launchers(run_scheduler):
            started = _engine_class(processes, run_scheduler)(**arguments)
    processes.tokenizer_manager = started.tokenizer_manager
    started.sglang_compat_processes = processes
    _prepare_first_call(started)
    entry.enter_manager(started.tokenizer_manager, plan.layer)
    adapt_engine(started)
    return started


def _engine_class(processes: EngineProcesses, run_scheduler: Callable[..., object]) -> Any:
    class Engine(sglang("entrypoints.engine.Engine")):  # type: ignore[misc]
        run_scheduler_process_func = staticmethod(run_scheduler)

        def shutdown(self) -> None:
            """Ends the processes that this engine started. SGLang also calls it at exit."""
            with processes.stopping():
                super().shutdown()

        def get_server_info(self) -> dict[str, Any]:
            return without_keys(super().get_server_info())

    return Engine


def _prepare_first_call(started: Any) -> None:
    try:
        asyncio.get_event_loop()
    except RuntimeError:  # up to 0.5.3, SGLang expects that the thread has one
        asyncio.set_event_loop(asyncio.new_event_loop())
    manager = started.tokenizer_manager

    async def with_replies_read(call: Callable[..., Awaitable[Any]], *args: Any, **kw: Any) -> Any:
        manager.auto_create_handle_loop()
        return await call(*args, **kw)

    for name in _FIRST_CALLS:
        if hasattr(manager, name):  # the other nodes have no manager
            wrap_call(manager, name, with_replies_read)
