"""`launch_target`: SGLang's stock server, which also returns hidden states."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from .._base.errors import warn
from .._client.connection import checked_timeout
from .._model.layers import Method
from .._options import passthrough_names
from .._releases import ReleaseLike
from .._runtime import environment
from .._serving.launching import start
from .._serving.options import plan_layer
from .._serving.process.plan import SchedulerHook, ServerPlan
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
    """Start a server whose `capture` returns what `load_target`'s does. Otherwise as `launch`.

    `sink` takes named samples: a folder, "mooncake", or a function or its "module:name".
    """
    seconds = checked_timeout(timeout)
    settings = checked_settings(method, layers, num_draft_layers, sink, sink_timeout, os.environ)
    patched = passthrough_names(passthrough)  # it is used twice, and may be an iterator
    given = {**options, "model_path": model_path}
    result = for_capture(environment.prepare(given, written_for, patched, strict), patched)
    server = start(
        ServerPlan(
            result.kwargs,
            plan_layer(written_for, worker_extension),
            plugin=capture_plugin(settings),
        ),
        result.env,
        seconds,
        CaptureServer,
    )
    try:
        if not result.kwargs.get("node_rank"):
            for note in server.request(INFO_ROUTE)["warnings"]:
                warn(note)
    except BaseException:
        server.close()
        raise
    return server


def capture_plugin(
    settings: Settings, options: Mapping[str, object] | None = None
) -> Callable[[], SchedulerHook]:
    return partial(_install_hooks, settings)


def _install_hooks(settings: Settings) -> SchedulerHook:
    from .middleware import install  # it imports torch, which the launching process need not

    return install(settings)
