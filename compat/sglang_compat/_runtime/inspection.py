"""Chooses, by inspection, between the ways in which releases do one thing."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from .._errors import CompatError, refusal
from .._releases import get_release
from .builders import sglang

Variant = TypeVar("Variant")


def choose(step: str, variants: Mapping[Variant, object]) -> Variant:
    """The first variant whose evidence is true."""
    for variant, fits in variants.items():
        if fits:
            return variant
    raise unknown_seam(step, "its code matches no known release")


def unknown_seam(step: str, evidence: str) -> CompatError:
    message = (
        f"load_target does not know how {get_release()} does the {step!r} step: {evidence}. "
        "Upgrade sglang-compat, or install a release that it supports."
    )
    return refusal("unsupported", step, message)


def optional(module: str, name: str) -> Any:
    """`name` from a module of `sglang.srt`, or None if this release has no such thing."""
    try:
        return getattr(sglang(module), name, None)
    except ModuleNotFoundError as error:
        if not f"sglang.srt.{module}.".startswith(f"{error.name}."):
            raise
        return None


def required(step: str, module: str, name: str) -> Any:
    found = optional(module, name)
    if found is None:
        raise unknown_seam(step, f"sglang.srt.{module} has no {name}")
    return found


def parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(function).parameters


def taken_by(step: str, function: Callable[..., Any], offered: Mapping[str, Any]) -> list[str]:
    """The offered keywords that `function` takes. It must need no others."""
    declared = parameters(function)
    missing = [
        name
        for name, parameter in declared.items()
        if parameter.default is parameter.empty
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        and name not in offered
    ]
    if missing:
        raise unknown_seam(step, f"{function.__qualname__} needs {', '.join(missing)}")
    return [name for name in offered if name in declared]


def call(step: str, function: Callable[..., Any], **offered: Any) -> Any:
    return function(**{name: offered[name] for name in taken_by(step, function, offered)})


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    original = getattr(owner, name)
    inherited = isinstance(owner, type) and name not in vars(owner)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if inherited:
            delattr(owner, name)
        else:
            setattr(owner, name, original)
