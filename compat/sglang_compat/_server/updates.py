"""One weight update of several calls, whether or not the release has sessions for that."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Mapping
from typing import Any

from .._errors import ServerError, refusal, server_error

Send = Callable[[str, Mapping[str, Any]], Any]

FROM_DISK = "/update_weights_from_disk"
BEGIN, END = "/begin_weight_update", "/end_weight_update"
_NOT_CARRIED_OUT = (401, 403, 404, 405)
PARTLY_CHANGED = "The weights may be partly changed: send all of them again, or restart the server."


class WeightUpdate:
    """Any thread may send through it. After a failure it has ended, and takes no more calls."""

    def __init__(
        self, send: Send, session_fields: Mapping[str, Any] | None, *, is_shared: bool
    ) -> None:
        """`session_fields` is None for a release without sessions.

        Later calls join an update that `is_shared`, and wait for one that is not.
        """
        self.is_shared = is_shared
        self._send, self._session_fields = send, session_fields
        self._lock = threading.RLock()
        self._is_open = False
        self._failure: ServerError | None = None
        self.may_have_changed = False

    def begin(self) -> None:
        if self._session_fields is not None and not self._is_open:
            self._step(BEGIN, self._session_fields)
            self._is_open = True

    def load(self, route: str, fields: Mapping[str, Any]) -> Any:
        with self._lock:
            if self._failure is not None:
                message = "This weight update has failed and ended. Start a new weight_update()."
                raise refusal("invalid", "weight_update", message)
            if route == FROM_DISK:
                self._end()  # a session's end would repack quantised weights a second time
            else:
                self.begin()
            return self._step(route, fields, changes_weights=True)

    def finish(self, version: str | None) -> None:
        with self._lock:
            if self._failure is not None:  # the caller caught it, and must not think it done
                raise self._failure
            self._end()
            if version is not None:
                fields = {"new_version": version, "abort_all_requests": False}
                self._step("/update_weight_version", fields)

    def abandon(self) -> None:
        """A session that stays open would make the server refuse every later update."""
        with self._lock:
            was_open, self._is_open = self._is_open, False
            try:
                if was_open:
                    self._send(END, {})
            except ServerError as error:
                logging.getLogger(__name__).warning("The weight update did not end: %s", error)

    def _end(self) -> None:
        if self._is_open:
            self._is_open = False
            self._step(END, {})

    def _step(self, route: str, fields: Mapping[str, Any], changes_weights: bool = False) -> Any:
        try:
            reply = self._send(route, fields)
        except ServerError as error:
            never_ran = error.status in _NOT_CARRIED_OUT or isinstance(
                error.__cause__, ConnectionRefusedError
            )
            self.may_have_changed |= changes_weights and not never_ran
            self._failure = self._with_state_of_weights(error)
            self.abandon()
            raise self._failure from error
        except KeyboardInterrupt:
            self.may_have_changed |= changes_weights
            raise
        self.may_have_changed |= changes_weights
        return reply

    def _with_state_of_weights(self, error: ServerError) -> ServerError:
        state = PARTLY_CHANGED if self.may_have_changed else "The weights are unchanged."
        failure = server_error(f"{error}\n{state}")
        vars(failure).update(
            route=error.route,
            status=error.status,
            message=error.message,
            log=error.log,
            weights_may_have_changed=self.may_have_changed,
        )
        return failure
