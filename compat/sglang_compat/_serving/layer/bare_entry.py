"""Runs the scheduler hooks on a release that the rest of the layer cannot enter."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ..._base.errors import refusal
from ..._runtime.inspection import replaced
from ..._runtime.symbols import sglang
from ..process.plan import LayerPlan
from .entry import ENTRY, can_enter

_SCHEDULER, _CONTROLLER = "run_scheduler_process", "run_data_parallel_controller_process"


@contextmanager
def hooks_entered(plan: LayerPlan) -> Iterator[None]:
    """For the schedulers that SGLang starts meanwhile."""
    if plan.worker_extension and not can_enter():
        message = (
            "This SGLang lacks the hook points that worker_extension needs. "
            "Upgrade sglang-compat, or use a release that it knows."
        )
        raise refusal("unsupported", "worker_extension", message)
    with ExitStack() as stack:
        if plan.hooks and not can_enter():
            for owner, name, value in _replacements(plan):
                stack.enter_context(replaced(owner, name, value))
        yield


def _replacements(plan: LayerPlan) -> Iterator[tuple[object, str, object]]:
    engine, run = sglang("entrypoints.engine"), functools.partial(_run_scheduler, plan)
    if hasattr(engine.Engine, ENTRY):
        server = sglang("entrypoints.http_server")
        yield engine.Engine, ENTRY, staticmethod(run)
        yield server, "launch_server", functools.partial(server.launch_server, **{ENTRY: run})
    else:
        yield engine, _SCHEDULER, run
        yield engine, _CONTROLLER, functools.partial(_run_controller, plan)


def _run_scheduler(plan: LayerPlan, server_args: object, *args: object, **kwargs: object) -> object:
    for hook in plan.hooks:
        hook(server_args)
    return sglang(f"managers.scheduler.{_SCHEDULER}")(server_args, *args, **kwargs)


def _run_controller(plan: LayerPlan, *args: object, **kwargs: object) -> object:
    controller = sglang("managers.data_parallel_controller")
    setattr(controller, _SCHEDULER, functools.partial(_run_scheduler, plan))
    return getattr(controller, _CONTROLLER)(*args, **kwargs)
