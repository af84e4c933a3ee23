"""Making and reading the errors of a target."""

from __future__ import annotations

import traceback

from .._base.errors import CompatError, refusal


def refused(name: str, problem: str, remedy: str = "Use another model or release") -> CompatError:
    return refusal("unsupported", "model_path", f"Cannot capture from {name}: {problem}. {remedy}.")


def summary(error: BaseException) -> str:
    """The error as one sentence of valid UTF-8, for a log or a store."""
    text = " ".join(str(error).split())[:1000].rstrip(".")
    sentence = f"{type(error).__name__}: {text}." if text else f"{type(error).__name__}."
    return sentence.encode(errors="backslashreplace").decode()


def raised_in(error: BaseException, *, module: str = "", function: str | None = None) -> bool:
    """Whether the traceback of `error`, or of the error before it, has such a frame."""
    for link in (error, error.__context__):
        for frame, _ in traceback.walk_tb(link.__traceback__ if link else None):
            in_module = frame.f_globals.get("__name__", "").startswith(module)
            if in_module and function in (None, frame.f_code.co_name):
                return True
    return False
