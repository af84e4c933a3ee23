"""Weight updates on a server without our layer. Their state is here, in one client."""

from __future__ import annotations

import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from ..._base.errors import RequestRefusedError, ServerError, refusal, warn
from ..connection import Connection
from ..fields import ControlReply, PauseMode
from ..waiting import Turns, Work, sleep
from .loads import FROM_DISK, FROM_GROUP, Fields, Load
from .state import HAS_ENDED, LateCalls, MixedWeights, as_ignored, one_version, this_caller
from .with_layer import add_note

BEGIN, END = "/begin_weight_update", "/end_weight_update"
_RETRY_SECONDS = 0.2
_LAST_PASS_SECONDS = 2  # a request that has ended stays in the scheduler for one more pass
_RUNNING_SECONDS = 30
_NEVER_RAN = (401, 403, 404, 405)  # with these statuses, SGLang has not run the call
_IS_TAKEN = (
    "Another client's update is open, so the server stays paused. If that client has died, call "
    "cancel_weight_update(), and send all weights again."
)
_NOT_BEGUN_HERE = (
    "This Server object has no open weight update. On this server, make all calls of an update on "
    "one object, not on a pickled copy. cancel_weight_update() closes one that a dead client left."
)


@dataclass
class _Update:
    version: str | None
    session_fields: Fields
    has_session: bool = False
    failure: BaseException | None = None  # after one, the update has ended


class StockUpdates:
    """Calls from any thread or task join the update that was begun."""

    def __init__(
        self,
        send: Callable[[str, Fields | None], Work[ControlReply]],
        has_sessions: Callable[[], Work[bool]],
        connection: Connection,
    ) -> None:
        self._send, self._has_sessions, self._connection = send, has_sessions, connection
        self.pause_mode: PauseMode | None = None  # of this client's own pause
        self.mixed = MixedWeights()
        self._turns, self._late_calls = Turns(), LateCalls()
        self._current: _Update | None = None
        self._is_holding = False  # whether an update has paused the server by itself

    async def flush_cache(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while True:
            try:
                await self._send("/flush_cache", None)
                return
            except RequestRefusedError as error:
                if error.status != 400 or time.monotonic() >= deadline:
                    raise
            await sleep(_RETRY_SECONDS)

    async def wait_until_idle(self) -> None:
        """SGLang flushes its cache only then."""
        timeout = self._connection.timeout
        limits = {None: min(timeout, _RUNNING_SECONDS), "abort": timeout}
        try:
            await self.flush_cache(limits.get(self.pause_mode, _LAST_PASS_SECONDS))
        except RequestRefusedError as error:
            if error.status != 400:
                raise
            message = (
                "Requests still use the cache, and only a server that sglang-compat started can "
                "work around them. First call pause_generation(mode='abort'), which ends them."
            )
            raise refusal("conflict", "pause_generation", message) from error

    async def begin(self, version: object, fields: Fields) -> None:
        async with self._turns.take():
            if self._current is not None and self._current.failure is None:
                message = "A weight update is already open. Updates cannot be nested."
                raise refusal("invalid", "weight_update", message)
            self._current, update = None, _Update(one_version(None, version), fields)
            async with self._part_of(update):
                await self._prepare(update, needs_session=True)
            self._current = update
            self._late_calls.forget()

    async def load(self, make_load: Callable[[], Work[Load]]) -> ControlReply:
        """A call that is refused before it is sent also fails the update that it belongs to."""
        async with self._turns.take():
            update = self._current or _Update(None, {})
            is_late = update.failure is not None or self._late_calls.may_come_from(this_caller())
            if is_late:
                update = _Update(None, {})
            async with self._part_of(update):
                load = await make_load()
                if is_late and load.route != FROM_DISK:
                    load = load._replace(refusal=refusal("invalid", "weight_update", HAS_ENDED))
                reply = await self._load(update, load)
                if update is not self._current:
                    await self._finish(update)
                return reply

    async def end(self) -> None:
        async with self._turns.take():
            update = self._leave()
            if update is None:
                raise refusal("invalid", "weight_update", _NOT_BEGUN_HERE)
            if update.failure is not None:  # the caller caught it, and must not go on
                raise update.failure
            async with self._part_of(update):
                await self._finish(update)
            self._late_calls.forget()
            self.mixed.raise_if_any()

    async def cancel(self, error: BaseException | None) -> None:
        async with self._turns.take():
            update = self._leave()
            if update is None:
                await self._close_foreign_session()
            elif update.failure is None:
                await self._abandon(update)
            if self.mixed and error is not None:
                add_note(error, str(self.mixed))
            elif self.mixed:
                warn(str(self.mixed))

    def _leave(self) -> _Update | None:
        update, self._current = self._current, None
        if update is not None:
            self._late_calls.expect()
        self._late_calls.inform(this_caller())
        return update

    async def _prepare(self, update: _Update, needs_session: bool) -> None:
        if self.pause_mode is None and not self._is_holding:
            await self.wait_until_idle()  # a pause would end the requests that are running
            await self._send("/pause_generation", {})
            self._is_holding = True
        if needs_session:
            await self._open_session(update)
        else:
            await self._end_session(update)  # its end would repack quantised weights a second time

    async def _open_session(self, update: _Update) -> None:
        if not update.has_session and await self._has_sessions():
            update.has_session = True  # without an answer, it may still open
            await self._send(BEGIN, update.session_fields)

    async def _load(self, update: _Update, load: Load) -> ControlReply:
        route, fields, names, refused, _ = load
        if refused is not None:
            await self._receive_and_drop(update, load)
            raise refused
        update.version = one_version(update.version, fields.pop("weight_version", None))
        await self._prepare(update, needs_session=route != FROM_DISK)
        if fields.get("flush_cache", True):
            await self.wait_until_idle()  # before 1.0.1, a failed flush ends the server
        try:
            reply = await self._send(route, fields)
        except BaseException as error:
            never_connected = isinstance(error.__cause__, ConnectionRefusedError)
            if not never_connected and getattr(error, "status", None) not in _NEVER_RAN:
                self.mixed.note(names)
            raise
        self.mixed.note(names, whole="target" if route == FROM_DISK else None)
        return reply

    async def _receive_and_drop(self, update: _Update, load: Load) -> None:
        if load.route == FROM_GROUP:
            ignored = {
                "names": as_ignored(load.names),
                "flush_cache": False,
                "weight_version": None,
            }
            with suppress(ServerError):
                await self._open_session(update)
                await self._send(load.route, {**load.fields, **ignored})

    async def _finish(self, update: _Update) -> None:
        await self._end_session(update)
        if update.version is not None and self.mixed.would_be_mended:
            fields = {"new_version": update.version, "abort_all_requests": False}
            await self._send("/update_weight_version", fields)
        self.mixed.update_succeeded()
        await self._stop_holding()

    @asynccontextmanager
    async def _part_of(self, update: _Update) -> AsyncIterator[None]:
        """A failure ends the update, and its error tells what state the weights are in."""
        try:
            yield
        except ServerError as error:
            is_taken = error.route == BEGIN and "already open" in error.message
            self._is_holding &= not is_taken  # it would serve the other's half-written weights
            update.has_session &= not (error.route == BEGIN and error.status is not None)
            await self._abandon(update)
            text = f"{error}\n{_IS_TAKEN if is_taken else self.mixed}"
            failure = type(error)(
                text, route=error.route, status=error.status, message=error.message, log=error.log
            )
            failure.weights_may_have_changed = bool(self.mixed)
            update.failure = failure
            raise failure from error
        except BaseException as error:
            await self._abandon(update)
            if self.mixed:
                add_note(error, str(self.mixed))
            update.failure = error
            raise

    async def _abandon(self, update: _Update) -> None:
        """A session that stays open would make the server refuse every later update."""
        self.mixed.update_failed()
        try:
            await self._end_session(update)
            await self._stop_holding()
        except ServerError as error:
            logging.getLogger(__name__).warning("The weight update did not end: %s", error)

    async def _end_session(self, update: _Update) -> None:
        if update.has_session:
            update.has_session = False
            await self._send(END, {})

    async def _stop_holding(self) -> None:
        if self._is_holding and not self.mixed:
            self._is_holding = False
            if self.pause_mode is None:
                await self._send("/continue_generation", {})

    async def _close_foreign_session(self) -> None:
        if await self._has_sessions():
            try:
                await self._send(END, {})
            except ServerError as error:
                if error.status != 400:  # that means that none was open
                    raise
