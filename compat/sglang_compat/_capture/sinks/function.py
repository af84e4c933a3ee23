"""A sink that calls the user's own function."""

from __future__ import annotations

import inspect
import pkgutil
from collections.abc import Callable

from ..._base.errors import refusal
from ..sample import Sample


class FunctionSink:
    threads = 1

    def __init__(self, name: str) -> None:
        try:
            self._function = pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            message = f"Cannot import the sink {name}: {error}. For a folder, write ./{name}."
            raise refusal("invalid", "sink", message) from error
        # Calling one of these runs none of its code, so nothing would be stored.
        lazy = (
            inspect.iscoroutinefunction,
            inspect.isgeneratorfunction,
            inspect.isasyncgenfunction,
        )
        if not callable(self._function) or any(test(self._function) for test in lazy):
            message = f"The sink {name} must be an ordinary function that takes a Sample."
            raise refusal("invalid", "sink", message)

    def write(self, sample: Sample, replace: bool, is_late: Callable[[], bool]) -> None:
        self._function(sample)
        discard = getattr(self._function, "discard", None)
        # A replacement has overwritten the old sample, so discarding it would leave none.
        if discard and is_late() and not replace:
            discard(sample)
