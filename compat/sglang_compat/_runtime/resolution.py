"""The values that a `ServerArgs` ends up with."""

from __future__ import annotations

import copy
import os
from functools import partial
from typing import Any

from .._base.errors import error_for, refusal
from .._options import source_release, unknown_option
from .._options.rules import Context, Lookup, RefusedError, setting_of
from .._releases import ReleaseLike, catalogue, get_release
from . import environment
from .symbols import sglang


def resolved(args: object, name: str, *, written_for: ReleaseLike | None = None) -> Any:
    """Returns the value that SGLang will use for an option, by its name in any release.

    `args` is unchanged. With `written_for`, you get that release's answer: for DP attention over
    2 ranks, `dp_size` is 2 with `"0.5.15"` and 1 with `"1.0.1"`. SGLang can still turn prefill
    graphs off later, for a particular model. From 0.5.19, it picks a `random_seed` only at launch.
    """
    release = get_release()
    source = source_release(written_for, release)
    if name not in release and name not in catalogue.table("fields"):
        raise error_for([unknown_option(name, release)])
    if not hasattr(args, "model_path"):
        message = f"resolved() takes a ServerArgs, not {type(args).__name__}."
        raise refusal("invalid", "args", message)
    setting, context = setting_of(name), Context(release, source, options=None, env=os.environ)
    try:
        value = setting.effective(name, lookup_in(_resolved_copy(args)), context)
    except RefusedError as refused:
        if refused.kind == "invalid":
            raise refusal("invalid", name, f"{name} has no value: {refused.reason}.") from None
        working = catalogue.spans(catalogue.releases_with("fields", name))
        message = f"{release} has no {name}, and no equivalent. It exists in {working}."
        raise refusal("unsupported", name, message) from None
    if value is None or source is release or name not in source:
        return value
    try:
        return setting.for_source(name, value, context)
    except RefusedError:
        message = (
            f"{source} has no value of {name} with the same meaning as {value!r} on {release}."
        )
        raise refusal("unsupported", name, message) from None


def lookup_in(args: object) -> Lookup:
    """Reads resolved fields. From 0.5.19 they lie beside the input, not in it."""
    if not hasattr(args, "resolve_once"):
        return lambda name: getattr(args, name, None)
    return partial(sglang("arg_groups.overrides.resolution_result"), args)


def _resolved_copy(args: object) -> object:
    if not hasattr(args, "resolve_once") or getattr(args, "_resolution_finished", False):
        return args
    duplicate = copy.deepcopy(args)
    with environment.left_unchanged():
        duplicate.resolve_once()
    return duplicate
