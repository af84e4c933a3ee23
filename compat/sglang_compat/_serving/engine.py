"""`engine`: SGLang's `Engine`, in the caller's process."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .._base.errors import refusal
from .._releases import ReleaseLike
from .._runtime import environment
from .._runtime.builders import arguments_and_origin
from .._runtime.origin import origin_of, remember
from .._runtime.symbols import sglang


def engine(
    *,
    server_args: object = None,
    written_for: ReleaseLike | None = None,
    passthrough: Iterable[str] = (),
    strict: bool = True,
    **options: object,
) -> Any:
    """A running `sglang.Engine`, from options or from a `ServerArgs` that is already built."""
    origin = None
    if server_args is None:
        options = {"log_level": "error", **options}  # Engine's own default
        arguments, origin = arguments_and_origin(options, written_for, passthrough, strict)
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
        arguments = {"server_args": server_args}
    with environment.tracking_sglangs_writes():
        started = sglang("entrypoints.engine.Engine")(**arguments)
    if origin is not None:
        remember(started.server_args, origin)
    return started
