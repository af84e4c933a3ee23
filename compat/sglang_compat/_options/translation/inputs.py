"""Checks and copies the arguments of `translate`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

from ..._base.errors import Problem, refusal
from ..._base.redaction import redact
from ..._releases import Release, implied_field
from ..rules import is_sglang_variable
from ..rules.setting import RefusedError, Values
from .problems import unknown_option
from .result import Change
from .settings import Outcome
from .value_types import checked, types_of


def as_dict(argument: str, mapping: object) -> dict[str, Any]:
    if not isinstance(mapping, Mapping):
        kind = type(mapping).__name__
        raise refusal("invalid", argument, f"{argument} must be a mapping, not {kind}.")
    if type(mapping) is dict and set(map(type, mapping)) <= {str}:
        return dict(mapping)
    copied = {}
    for name in mapping:
        if not isinstance(name, str):
            kind = type(name).__name__
            raise refusal("invalid", argument, f"The keys of {argument} must be str, not {kind}.")
        try:
            copied[name] = mapping[name]
        except Exception as error:  # OmegaConf raises its own errors for missing values
            message = f"{name} has no usable value ({type(error).__name__}). Set a value."
            raise refusal("invalid", name, message) from None
    return copied


def as_words(argument: str, words: object) -> list[str]:
    """Numbers and paths are accepted, as people put them in lists of arguments."""
    if isinstance(words, (str, bytes, Mapping)) or not isinstance(words, Iterable):
        hint = " Split a command line with shlex.split." if isinstance(words, str) else ""
        raise refusal("invalid", argument, f"{argument} must be a list of strings.{hint}")
    items = list(words)
    for item in items:
        if isinstance(item, bool) or not isinstance(item, (str, int, float, os.PathLike)):
            kind = type(item).__name__
            raise refusal("invalid", argument, f"{argument} must contain strings, not {kind}.")
    return [os.fsdecode(item) if isinstance(item, os.PathLike) else str(item) for item in items]


def passthrough_names(passthrough: object) -> frozenset[str]:
    if passthrough is None or passthrough == ():
        return frozenset()
    names = [passthrough] if isinstance(passthrough, str) else as_words("passthrough", passthrough)
    return frozenset(map(implied_field, names))


def checked_options(options: Values, release: Release) -> Outcome:
    """The options that some release has and whose values have a possible type."""
    outcome = Outcome({}, [], [])
    for name, value in options.items():
        types = types_of(name, release)
        if not types:
            outcome.problems.append(unknown_option(name, release))
            continue
        try:
            plain = outcome.values[name] = checked(name, value, types)
        except RefusedError as refused:
            message = f"{name} is not valid: {refused.reason}."
            outcome.problems.append(Problem("invalid", (name,), message))
            continue
        if plain is not value and isinstance(value, os.PathLike):
            old, new = redact({name: value}), redact({name: plain})
            outcome.changes.append(
                Change(old, new, "rewritten", exact=True, reason="SGLang expects paths as strings")
            )
    return outcome


def checked_variables(env: Values, passthrough: frozenset[str]) -> Outcome:
    """SGLang's own variables. Every other one is left alone."""
    outcome = Outcome({}, [], [])
    for name, value in env.items():
        if name in passthrough or not is_sglang_variable(name):
            continue
        if isinstance(value, str):
            outcome.values[name] = value
        else:
            message = f"{name} is not valid: expected a string, got {type(value).__name__}."
            outcome.problems.append(Problem("invalid", (name,), message))
    return outcome
