"""`engine`: SGLang's `Engine`, in the caller's process."""

from __future__ import annotations

import asyncio
import functools
import os
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from .._base.errors import refusal
from .._base.redaction import without_keys
from .._draft.starting import for_draft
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
from .layer.bare_entry import hooks_entered
from .layer.fields import adapt_engine
from .options import plan_layer, secrets_of
from .process.plan import LayerPlan, SchedulerHook

# Up to 0.5.9 these do not start the task that reads replies, so as a first call they hang.
_FIRST_CALLS = ("flush_cache", "get_internal_state", "set_internal_state")


def engine(
    *,
    server_args: object = None,
    written_for: ReleaseLike | None = None,
    passthrough: Iterable[str] = (),
    strict: bool = True,
    worker_extension: str | type | None = None,
    **options: object,
) -> Any:
    """A running `sglang.Engine`, from options or from a `ServerArgs` that is already built."""
    return start_engine(server_args, options, written_for, passthrough, strict, worker_extension)


def start_engine(
    server_args: object,
    options: dict[str, object],
    written_for: ReleaseLike | None,
    passthrough: Iterable[str],
    strict: bool,
    worker_extension: str | type | None,
    hook: SchedulerHook | None = None,
) -> Any:
    origin, patched = None, passthrough_names(passthrough)
    if server_args is None:
        options = {"log_level": "error", **options}  # Engine's own default
        arguments, origin = arguments_and_origin(options, written_for, patched, strict)
        draft = for_draft(arguments, written_for, patched, strict)
        arguments = draft.applied_to(arguments)
        secrets = secrets_of(arguments, os.environ)
    elif options:
        message = (
            f"SGLang ignores {', '.join(options)} when it gets server_args. "
            "Pass all options to sglang_compat.server_args instead."
        )
        raise refusal("conflict", "server_args", message)
    else:
        built_from = origin_of(server_args)
        environment.apply_env(written_for=written_for)
        if built_from is not None and built_from.variables is not None:
            environment.restore_variables_for_options(built_from.variables)
        if built_from is not None and written_for is None:
            written_for = built_from.written_for
        fields = {name: getattr(server_args, name) for name in field_names(server_args)}
        patched = patched.union(built_from.passthrough if built_from else ())
        draft = for_draft(fields, written_for, patched, strict)
        served = replace(server_args, **draft.changes) if draft.changes else server_args
        arguments = {"server_args": served}
        secrets = secrets_of(fields, os.environ)
    layer = plan_layer(written_for, worker_extension).with_hook(draft.repairs).with_hook(hook)
    keys.hide_in_log(secrets)
    processes = EngineProcesses(secrets)
    with environment.tracking_sglangs_writes(), processes.starting(), hooks_entered(layer):
        started = _engine_class(processes, layer)(**arguments)
    processes.tokenizer_manager = started.tokenizer_manager
    started.sglang_compat_processes = processes
    _prepare_first_call(started)
    entry.enter_manager(started.tokenizer_manager, layer)
    adapt_engine(started)
    if origin is not None:
        remember(started.server_args, origin)
    return started


def _engine_class(processes: EngineProcesses, layer: LayerPlan) -> Any:
    class Engine(sglang("entrypoints.engine.Engine")):  # type: ignore[misc]
        if entry.can_enter():
            run_scheduler_process_func = staticmethod(functools.partial(entry.run_scheduler, layer))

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
