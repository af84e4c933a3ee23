"""One weight update of several calls, whether or not the release has sessions for that."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Mapping

from .._base.errors import (
    ServerError,
    refusal,
    warn,
)
from .fields import ControlReply

Send = Callable[[str, Mapping[str, object]], ControlReply]
Fields = dict[str, object]

FROM_DISK = "/update_weights_from_disk"
BEGIN, END = "/begin_weight_update", "/end_weight_update"
_NEVER_RAN = (401, 403, 404, 405)  # with these statuses, SGLang has not run the call
_PARTLY_CHANGED = (
    "The weights may be partly changed: send all of them again, or restart the server."
)
_LEFT_OPEN = "If an earlier update was interrupted, end_weight_update() closes its session."
_NOT_BEGUN_HERE = (
    "This Server object has no open weight update, so end_weight_update() did not set the weight "
    "version. To set it, make all calls of an update on one object. A pickled copy is another one."
)


class Updates:
    """The updates of one `Server`. Calls from any thread join the one that was begun."""

    def __init__(self, send: Send, has_sessions: Callable[[], bool]) -> None:
        self._send, self._has_sessions = send, has_sessions
        self._current: _Update | None = None
        self._lock = threading.Lock()

    def begin(self, version: object, fields: Fields) -> None:
        with self._lock:
            if self._current is not None and not self._current.has_failed:
                message = "A weight update is already open. Updates cannot be nested."
                raise refusal("invalid", "weight_update", message)
            self._current = None
            update = _Update(self._send, fields if self._has_sessions() else None, version)
            update.open_session()
            self._current = update

    def end(self) -> None:
        with self._lock:
            update, self._current = self._current, None
            if update is not None:
                update.finish()
                return
            if self._has_sessions():  # another client left it open
                self._send(END, {})
            warn(_NOT_BEGUN_HERE)

    def cancel(self, error: BaseException) -> None:
        with self._lock:
            update, self._current = self._current, None
            if update is not None:
                update.fail(error)

    def load(self, route: str, checked_fields: Callable[[], Fields]) -> ControlReply:
        """A call that is refused before it is sent also fails the update that it belongs to."""
        with self._lock:
            update = self._current
            if update is None:
                update = _Update(self._send, {} if self._has_sessions() else None, None)
                reply = update.load(route, checked_fields)
                update.finish()
                return reply
        return update.load(route, checked_fields)


class _Update:
    """After a failure it has ended, and takes no more calls."""

    def __init__(self, send: Send, session_fields: Fields | None, version: object) -> None:
        """`session_fields` is None for a release without sessions."""
        self._send, self._session_fields = send, session_fields
        self._version = None if version is None else str(version)
        self._lock = threading.RLock()
        self._is_open = self._may_have_changed = False
        self._failure: BaseException | None = None

    @property
    def has_failed(self) -> bool:
        return self._failure is not None

    def open_session(self) -> None:
        if self._session_fields is not None and not self._is_open:
            self._call(BEGIN, self._session_fields)
            self._is_open = True

    def load(self, route: str, checked_fields: Callable[[], Fields]) -> ControlReply:
        with self._lock:
            if self.has_failed:
                message = "This weight update has failed and ended. Start a new one."
                raise refusal("invalid", "weight_update", message)
            try:
                fields = checked_fields()
                self._defer_version(fields.pop("weight_version", None))
                if route == FROM_DISK:
                    self._end_session()  # its end would repack quantised weights a second time
                else:
                    self.open_session()
                return self._call(route, fields, changes_weights=True)
            except BaseException as error:
                self.fail(error)
                raise

    def finish(self) -> None:
        with self._lock:
            # The caller caught it, and must not think that it succeeded.
            if self._failure is not None:
                raise self._failure
            self._end_session()
            if self._version is not None:
                fields = {"new_version": self._version, "abort_all_requests": False}
                self._call("/update_weight_version", fields)

    def fail(self, error: BaseException) -> None:
        """A session that stays open would make the server refuse every later update."""
        with self._lock:
            if self.has_failed:
                return
            self._failure = error
            if self._may_have_changed and not getattr(error, "weights_may_have_changed", False):
                _add_note(error, _PARTLY_CHANGED)
            if not self._is_open:
                return
            self._is_open = False
            try:
                self._send(END, {})
            except ServerError as end_error:
                logging.getLogger(__name__).warning("The weight update did not end: %s", end_error)

    def _defer_version(self, version: object) -> None:
        """SGLang would set it with this call, before the others have succeeded."""
        if version is None:
            return
        if self._version not in (None, str(version)):
            message = f"This update has two versions, {self._version} and {version}. Give only one."
            raise refusal("conflict", "weight_version", message)
        self._version = str(version)

    def _end_session(self) -> None:
        if self._is_open:
            self._is_open = False
            self._call(END, {})

    def _call(self, route: str, fields: Fields, changes_weights: bool = False) -> ControlReply:
        changed_before = self._may_have_changed
        self._may_have_changed |= changes_weights
        try:
            return self._send(route, fields)
        except ServerError as error:
            never_connected = isinstance(error.__cause__, ConnectionRefusedError)
            if never_connected or error.status in _NEVER_RAN:
                self._may_have_changed = changed_before
            elif route == BEGIN and error.status is None:  # it may still open
                self._is_open = True
            failure = self._with_state_of_weights(error)
            self.fail(failure)
            raise failure from error

    def _with_state_of_weights(self, error: ServerError) -> ServerError:
        state = _PARTLY_CHANGED if self._may_have_changed else "The weights are unchanged."
        remedy = f" {_LEFT_OPEN}" if (error.route, error.status) == (BEGIN, 400) else ""
        failure = type(error)(
            f"{error}\n{state}{remedy}",
            route=error.route,
            status=error.status,
            message=error.message,
            log=error.log,
        )
        failure.weights_may_have_changed = self._may_have_changed
        return failure


def _add_note(error: BaseException, note: str) -> None:
    if hasattr(error, "add_note"):
        error.add_note(note)
    else:  # Python 3.10
        warn(note)
