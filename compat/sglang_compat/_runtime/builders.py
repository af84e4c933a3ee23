"""Builds SGLang's own objects from options in any release's spelling."""

from __future__ import annotations

import importlib
from collections.abc import Iterable
from typing import Any

from .._errors import refusal
from .._releases import ReleaseLike
from . import environment


def sglang(module: str) -> Any:
    """A module of `sglang.srt`, imported now."""
    return importlib.import_module(f"sglang.srt.{module}")


def server_args(
    *,
    written_for: ReleaseLike | None = None,
    passthrough: Iterable[str] = (),
    strict: bool = True,
    **options: Any,
) -> Any:
    """The installed release's `ServerArgs`. Also rewrites `os.environ`, if translation succeeds."""
    arguments = _translate_and_commit(options, written_for, passthrough, strict)
    with environment.tracking_sglangs_writes():
        return sglang("server_args").ServerArgs(**arguments)


def engine(
    *,
    server_args: Any = None,
    written_for: ReleaseLike | None = None,
    passthrough: Iterable[str] = (),
    strict: bool = True,
    **options: Any,
) -> Any:
    """A running `sglang.Engine`, from options or from a `ServerArgs` that is already built."""
    if server_args is None:
        arguments = _translate_and_commit(options, written_for, passthrough, strict)
    elif options:
        message = (
            f"SGLang ignores {', '.join(options)} beside server_args. "
            "Give every option to sglang_compat.server_args instead."
        )
        raise refusal("conflict", "server_args", message)
    else:
        environment.apply_env(written_for=written_for)
        arguments = {"server_args": server_args}
    with environment.tracking_sglangs_writes():
        return sglang("entrypoints.engine").Engine(**arguments)


def _translate_and_commit(
    options: dict[str, Any], written_for: ReleaseLike | None, passthrough: object, strict: bool
) -> dict[str, Any]:
    result = environment.prepare(options, written_for, passthrough, strict)
    if result.kwargs.get("model_path") is None:
        message = "model_path is required. Give a model's folder, or its name on the hub."
        raise refusal("invalid", "model_path", message)
    environment.commit(result)
    return result.kwargs
