"""What the builders remember about the environment, in a variable that child processes inherit."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping

from .._base.errors import refusal
from .._base.redaction import is_secret, without_passwords
from .._options.rules import is_sglang_variable

VARIABLE = "SGLANG_COMPAT_STATE"

Consumed = dict[str, str]
Derived = dict[str, tuple[str, str | None]]


def is_safe_to_inherit(name: str, value: object) -> bool:
    """Launchers log the variables that they hand on, and hide secrets by name alone."""
    return not is_secret(name) and without_passwords(value) == value


def read() -> tuple[Consumed, Derived]:
    try:
        state = json.loads(os.environ.get(VARIABLE) or "{}")
        consumed = dict(state.get("consumed", {}))
        derived = {n: (written, users) for n, (written, users) in state.get("derived", {}).items()}
    except (ValueError, TypeError, AttributeError):
        raise _damaged() from None
    values = [*consumed.values(), *(v for pair in derived.values() for v in pair if v is not None)]
    are_strings = all(isinstance(value, str) for value in values)
    if not all(map(is_sglang_variable, {*consumed, *derived})) or not are_strings:
        raise _damaged()
    return consumed, derived


def write(consumed: Consumed, derived: Derived) -> None:
    state = {"consumed": _without_secrets(consumed), "derived": _without_secrets(derived)}
    if any(state.values()):
        os.environ[VARIABLE] = json.dumps(state, separators=(",", ":"), sort_keys=True)
    else:
        os.environ.pop(VARIABLE, None)


def _without_secrets(entries: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in entries.items() if is_safe_to_inherit(name, value)}


def _damaged() -> Exception:
    message = f"{VARIABLE} was changed after sglang-compat set it. Pass it on as is, or unset it."
    return refusal("invalid", VARIABLE, message)
