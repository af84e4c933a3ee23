"""The errors and the warning that callers can catch."""

from __future__ import annotations

import os
import sys
import threading
import warnings
from collections.abc import Iterable
from typing import Literal, NamedTuple

ProblemKind = Literal["conflict", "unsupported", "unknown", "invalid", "server"]


class Problem(NamedTuple):
    """One reason for a refusal."""

    kind: ProblemKind  # conflict, unsupported, unknown, invalid or server
    names: tuple[str, ...]  # the options, flags or variables at fault
    message: str  # the cause and the remedy


class CompatError(ValueError):
    """The input cannot be used as it is. It is a `ValueError`, and can be pickled.

    `problems` lists every `Problem`. If all are of one kind, you get the subclass for that kind.
    Errors, warnings, changes and reprs never show keys, passwords (also inside URLs), the query
    of a URL, storage configs or passthrough values.
    """

    _kind: ProblemKind = "invalid"

    def __init__(self, problems: str | Iterable[Problem] = ()) -> None:
        if isinstance(problems, str):
            problems = [Problem(self._kind, (), problems)]
        self.problems = tuple(problems)
        super().__init__(self.problems)

    def __str__(self) -> str:
        if len(self.problems) == 1:
            return self.problems[0].message
        lines = "".join(f"\n  - {problem.message}" for problem in self.problems)
        return f"{len(self.problems)} problems:{lines}"


class ConflictError(CompatError):
    """Two inputs give one setting different values."""

    _kind = "conflict"


class UnsupportedError(CompatError):
    """The release does not support what was asked."""

    _kind = "unsupported"


class UnknownOptionError(CompatError):
    """No release has an option of this name."""

    _kind = "unknown"


class NotInstalledError(CompatError, ImportError):
    """SGLang is needed and is not installed. It is also an `ImportError`."""

    _kind = "unsupported"


class ServerError(CompatError):
    """A server did not start, did not answer, or answered with a failure.

    `route` and `status` are None where there was no request or no answer. `message` is the
    server's own. `log` holds the last lines of a launched server that has stopped. After a failed
    update, `weights_may_have_changed` says whether to send its weights again.
    """

    _kind = "server"

    def __init__(
        self,
        problems: str | Iterable[Problem] = (),
        *,
        route: str | None = None,
        status: int | None = None,
        message: str = "",
        log: str = "",
    ) -> None:
        if isinstance(problems, str):
            problems = [Problem("server", (route,) if route else (), problems)]
        super().__init__(problems)
        self.route, self.status, self.message, self.log = route, status, message, log
        self.weights_may_have_changed = False


class ServerTimeoutError(ServerError):
    """The server did not answer, or did not start, in time. It may still carry out the call."""


class ServerStoppedError(ServerError):
    """The server has stopped, or cannot be reached."""


class RequestRefusedError(ServerError):
    """The server answered with a failure. `status` and `message` say which."""


class CompatWarning(UserWarning):
    """A translation was not exact, or dropped something because `strict=False`.

    It points at the caller's line. One inexact change warns once in each process.
    """


_ERRORS: dict[ProblemKind, type[CompatError]] = {
    error._kind: error for error in (ConflictError, UnsupportedError, UnknownOptionError)
}


def error_for(problems: Iterable[Problem]) -> CompatError:
    """The most specific error that covers all of `problems`."""
    distinct = sorted(set(problems), key=lambda problem: (problem.names, problem))
    kinds = {problem.kind for problem in distinct}
    error_class = _ERRORS.get(kinds.pop(), CompatError) if len(kinds) == 1 else CompatError
    return error_class(distinct)


def refusal(kind: ProblemKind, name: str, message: str) -> CompatError:
    return error_for([Problem(kind, (name,), message)])


_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_warned: set[str] = set()
_warned_lock = threading.Lock()


def warn(message: str) -> None:
    """Warn at the first line outside this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, CompatWarning, stacklevel=level)


def warn_once(message: str) -> None:
    with _warned_lock:
        if message in _warned:
            return
        _warned.add(message)
    try:
        warn(message)
    except CompatWarning:
        _warned.discard(message)  # where warnings are errors, a retry must not slip through
        raise
