"""`launch_target` and `target_engine`: stock SGLang, which also returns hidden states."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from .._base.errors import warn
from .._client.connection import checked_timeout
from .._model.layers import Method
from .._model.safe_options import default_variables
from .._options import passthrough_names
from .._releases import ReleaseLike, get_release
from .._runtime import environment
from .._serving.launching import start
from .._serving.options import plan_server
from .._serving.process.plan import SchedulerHook
from .sample import Sample
from .server import CaptureServer
from .settings import SINK_SECONDS, Settings, checked_settings, for_capture
from .spec import INFO_ROUTE


def launch_target(
    model_path: str | os.PathLike[str],
    *,
    method: Method = "eagle3",
    layers: Iterable[int] | None = None,
    num_draft_layers: int | None = None,
    sink: str | os.PathLike[str] | Callable[[Sample], object] | None = None,
    sink_timeout: float = SINK_SECONDS,
    timeout: float = 600,
    written_for: ReleaseLike | None = None,
    passthrough: Iterable[str] = (),
    strict: bool = True,
    worker_extension: str | type | None = None,
    **options: object,
) -> CaptureServer:
    """Start a server that also returns hidden states. It needs SGLang 0.5.8 or later.

    `method`, `layers` and `num_draft_layers` are as for `load_target`, and the other arguments as
    for `launch`. The server does not start if the states would be wrong.

    Args:
        sink: Where `store` puts samples: a folder, "mooncake", or a function or its "module:name".
            The default is Mooncake if its master or metadata server is set in the environment.
        sink_timeout: The seconds after which a write fails, with the writes that it blocks.
    """
    seconds = checked_timeout(timeout)
    settings = checked_settings(method, layers, num_draft_layers, sink, sink_timeout, os.environ)
    patched = passthrough_names(passthrough)  # it is used twice, and may be an iterator
    given = {**options, "model_path": model_path}
    result = for_capture(environment.prepare(given, written_for, patched, strict), patched)
    plan = plan_server(result.kwargs, written_for, patched, strict, worker_extension)
    plan = plan._replace(plugin=capture_plugin(settings, result.kwargs))
    server = start(plan, result.env, seconds, CaptureServer)
    try:
        if not result.kwargs.get("node_rank"):
            for note in server.request(INFO_ROUTE)["warnings"]:
                warn(note)
    except BaseException:
        server.close()
        raise
    return server


def target_engine(
    model_path: str | os.PathLike[str],
    *,
    method: Method = "eagle3",
    layers: Iterable[int] | None = None,
    num_draft_layers: int | None = None,
    sink: str | os.PathLike[str] | Callable[[Sample], object] | None = None,
    sink_timeout: float = SINK_SECONDS,
    written_for: ReleaseLike | None = None,
    passthrough: Iterable[str] = (),
    strict: bool = True,
    worker_extension: str | type | None = None,
    **options: object,
) -> Any:
    """As `launch_target`, but an `Engine` in this process. `connect(engine)` gives its client."""
    from .._serving.engine import start_engine
    from .entry import Entry

    settings = checked_settings(method, layers, num_draft_layers, sink, sink_timeout, os.environ)
    patched = passthrough_names(passthrough)
    given = {"log_level": "error", **options, "model_path": model_path}
    translation = environment.prepare(given, written_for, patched, strict)
    result = for_capture(translation, patched)
    environment.commit(translation)
    for name, value in default_variables(get_release()).items():  # for the schedulers
        os.environ.setdefault(name, value)
    plan = plan_server(result.kwargs, written_for, patched, strict, worker_extension)
    entry = Entry(settings, _first_node(result.kwargs))
    try:
        engine = start_engine(plan._replace(layer=plan.layer.with_hook(entry.hook)))
    except BaseException:
        entry.close()
        raise
    entry.into_engine(engine)
    return engine


def capture_plugin(settings: Settings, options: Mapping[str, Any]) -> Callable[[], SchedulerHook]:
    return partial(_enter_server, settings, _first_node(options))


def _first_node(options: Mapping[str, Any]) -> str | None:
    """Its address, if this is the first of several."""
    is_first = (options.get("nnodes") or 1) > 1 and not options.get("node_rank")
    return options.get("dist_init_addr") if is_first else None


def _enter_server(settings: Settings, first_node: str | None) -> SchedulerHook:
    from .entry import Entry  # it imports torch, which the launching process need not

    entry = Entry(settings, first_node)
    entry.into_server()
    return entry.hook
