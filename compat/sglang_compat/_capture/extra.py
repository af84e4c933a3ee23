"""The error for a client that lacks the packages of the `capture` extra."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing_capture_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        message = f"{error}. Hidden states need the `capture` extra: pip install torch safetensors"
        raise ModuleNotFoundError(message, name=error.name) from None
