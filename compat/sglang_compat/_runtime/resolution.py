"""The values that a `ServerArgs` ends up with."""

from __future__ import annotations

import copy
import os
from typing import Any

from .._errors import error_for, refusal
from .._releases import catalogue, get_release
from .._rules import setting_of
from .._rules.model import Context, Lookup, RefusedError
from .._translation.problems import unknown_option
from .builders import sglang


def resolved(args: Any, name: str) -> Any:
    """The effective value of the option `name`, in any release's spelling. `args` is unchanged."""
    release = get_release()
    if name not in release and name not in catalogue.table("fields"):
        raise error_for([unknown_option(name, release)])
    if not hasattr(args, "model_path"):
        message = f"resolved() takes a ServerArgs, not {type(args).__name__}."
        raise refusal("invalid", "args", message)
    context = Context(release, release, None, os.environ)
    try:
        return setting_of(name).effective(name, lookup_in(_resolved_copy(args)), context)
    except RefusedError as refused:
        if refused.kind == "invalid":
            raise refusal("invalid", name, f"{name} has no value: {refused.reason}.") from None
        working = catalogue.spans(catalogue.releases_with("fields", name))
        message = f"{release} has nothing that {name} could be read from. It exists on {working}."
        raise refusal("unsupported", name, message) from None


def lookup_in(args: Any) -> Lookup:
    """Reads resolved fields. From 0.5.19 they lie beside the input, not in it."""
    view = (
        sglang("arg_groups.overrides").resolving_view(args)
        if hasattr(args, "resolve_once")
        else args
    )
    return lambda name: getattr(view, name, None)


def _resolved_copy(args: Any) -> Any:
    if not hasattr(args, "resolve_once") or getattr(args, "_resolution_finished", False):
        return args
    duplicate, before = copy.deepcopy(args), dict(os.environ)
    try:
        duplicate.resolve_once()
    finally:  # resolving sets variables, and only a real start-up should
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
    return duplicate
