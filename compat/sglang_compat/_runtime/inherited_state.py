"""How the builders changed the environment, in a variable that child processes inherit.

A child could not tell otherwise which variables are the user's: some were set for one builder's
options, and some had to be removed because the release does not start while they are set.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import NamedTuple

from .._base.errors import refusal
from .._base.redaction import is_secret, without_passwords
from .._options.rules import is_sglang_variable

VARIABLE = "SGLANG_COMPAT_STATE"


class Edit(NamedTuple):
    """The value of one variable. None means that it is not set."""

    written: str | None
    users: str | None


def is_safe_to_inherit(name: str, edit: Edit) -> bool:
    """Launchers log the variables that they hand on, and hide secrets by name alone."""
    return not is_secret(name) and all(without_passwords(value) == value for value in edit)


def read() -> dict[str, Edit]:
    try:
        state = json.loads(os.environ.get(VARIABLE) or "{}")
        edits = {name: Edit(*values) for name, values in state.items()}
    except (ValueError, TypeError, AttributeError):
        raise _damaged() from None
    are_strings = all(isinstance(value, str | None) for edit in edits.values() for value in edit)
    if not all(map(is_sglang_variable, edits)) or not are_strings:
        raise _damaged()
    return edits


def write(edits: Mapping[str, Edit]) -> None:
    state = {name: edit for name, edit in edits.items() if is_safe_to_inherit(name, edit)}
    if state:
        os.environ[VARIABLE] = json.dumps(state, separators=(",", ":"), sort_keys=True)
    else:
        os.environ.pop(VARIABLE, None)


def _damaged() -> Exception:
    message = f"{VARIABLE} was changed after sglang-compat set it. Pass it on as is, or unset it."
    return refusal("invalid", VARIABLE, message)
