"""Chooses, by inspection, between the ways in which releases do one thing."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from .._base.errors import CompatError, refusal
from .._releases import get_release

Variant = TypeVar("Variant")


def choose(part: str, variants: Mapping[Variant, object]) -> Variant:
    """The first variant whose evidence is true. `part` names SGLang's code in an error."""
    for variant, fits in variants.items():
        if fits:
            return variant
    raise unknown_internals(part, "it matches no known release")


def unknown_internals(part: str, evidence: str) -> CompatError:
    message = (
        f"load_target does not know the {part!r} code of {get_release()}: {evidence}. "
        "Upgrade sglang-compat, or install a release that it supports."
    )
    return refusal("unsupported", part, message)


def parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(function).parameters


def taken_by(part: str, function: Callable[..., Any], offered: Mapping[str, Any]) -> list[str]:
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
        raise unknown_internals(part, f"{function.__qualname__} needs {', '.join(missing)}")
    return [name for name in offered if name in declared]


def call(part: str, function: Callable[..., Any], **offered: Any) -> Any:
    return function(**{name: offered[name] for name in taken_by(part, function, offered)})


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


def wrap_method(owner: type, name: str, wrapper: Callable[..., object]) -> None:
    """`wrapper` gets the original method, and then its arguments."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def method(*args: object, **kwargs: object) -> object:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, method)


def wrap_call(owner: object, name: str, wrapper: Callable[..., object]) -> None:
    """For one object. `wrapper` gets the original method, and then its arguments."""
    setattr(owner, name, functools.partial(wrapper, getattr(owner, name)))


def after_method(owner: type, name: str, hook: Callable[[Any], object]) -> None:
    """`hook` gets the object, each time that the method has returned."""

    def method(original: Callable[..., object], own: object, *args: Any, **kwargs: Any) -> object:
        result = original(own, *args, **kwargs)
        hook(own)
        return result

    wrap_method(owner, name, method)
