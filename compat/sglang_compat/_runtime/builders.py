"""Builds SGLang's `ServerArgs` from options in any release's spelling."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .._options import passthrough_names, source_release
from .._releases import ReleaseLike, get_release
from . import environment
from .model_path import require_model_path
from .origin import Origin, origin_for, remember
from .symbols import sglang


def server_args(
    *,
    written_for: ReleaseLike | None = None,
    passthrough: Iterable[str] = (),
    strict: bool = True,
    **options: object,
) -> Any:
    """Builds the installed release's own `ServerArgs` from the options of any release.

    `written_for`, `passthrough` and `strict` are as in `translate`. The options and `os.environ`
    are translated together before SGLang is imported. `os.environ` changes only if that succeeds.

    The edits are recorded in the variable `SGLANG_COMPAT_STATE`, without keys or passwords. So a
    child process that inherits the environment builds the same `ServerArgs`. If you change a
    variable for the child, your value overrides the record.
    """
    return build_server_args(options, written_for, passthrough, strict)


def build_server_args(
    options: dict[str, object],
    written_for: ReleaseLike | None,
    passthrough: object,
    strict: bool,
    subclass: type | None = None,
) -> object:
    arguments, origin = arguments_and_origin(options, written_for, passthrough, strict)
    with environment.tracking_sglangs_writes():
        args = (subclass or sglang("server_args.ServerArgs"))(**arguments)
    remember(args, origin)
    return args


def arguments_and_origin(
    options: dict[str, object], written_for: ReleaseLike | None, passthrough: object, strict: bool
) -> tuple[dict[str, object], Origin]:
    patched = passthrough_names(passthrough)  # it is used twice, and may be an iterator
    result = environment.prepare(options, written_for, patched, strict)
    require_model_path(result.kwargs)
    origin = origin_for(options, result, source_release(written_for, get_release()), patched)
    environment.commit(result)
    return result.kwargs, origin
