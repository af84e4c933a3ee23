"""Runs beside SGLang's tokenizer manager: the one state of a weight update, for all clients."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..._base.errors import CompatError, refusal
from ..._client.fields import Selector
from ..._client.updates.loads import has_built_in_draft
from ..._client.updates.state import HAS_ENDED, UNNAMED, LateCalls, as_ignored, one_version
from ..._client.updates.with_layer import Origin, Step, StepReply
from ..._runtime.inspection import wrap_call
from ..._runtime.resolution import lookup_in
from ..._runtime.symbols import sglang
from . import workers
from .gate import Call, Gate
from .messages import SELECTOR_IN_SCOPE, Order, selector_in, split_report
from .workers import WorkerCall

_FROM_DISK, _FROM_GROUP = "update_weights_from_disk", "update_weights_from_distributed"
# For each call, whether it runs inside a session, on the releases that have them.
_LOADS = {
    "update_weights_from_tensor": True,
    _FROM_GROUP: True,
    "update_weights_from_ipc": False,
    _FROM_DISK: False,  # the session's end would repack quantised weights a second time
}
_LONGEST_CAUSE = 1200


@dataclass
class _Update:
    version: str | None = None
    selector: str = "all"
    id: str | None = None
    has_session: bool = False
    has_loads: bool = False


class Updates:
    def __init__(self, manager: Any, gate: Gate, has_extension: bool) -> None:
        self._manager, self._gate, self._has_extension = manager, gate, has_extension
        self._has_built_in_draft = has_built_in_draft(lookup_in(manager.server_args))
        self._open: _Update | None = None
        self._failure: str | None = None  # why the last update was abandoned
        self._abandoned: set[str] = set()  # the ids of the updates that failed or were cancelled
        self._late_calls = LateCalls()
        self._last_version: str | None = None
        self._sent_in_pause: set[str] = set()  # by plain HTTP clients, outside any update
        self._begin_session: Call | None = getattr(manager, "begin_weight_update", None)
        self._end_session: Call | None = getattr(manager, "end_weight_update", None)
        if self._begin_session:
            manager.begin_weight_update = partial(self._native_step, "begin")
            manager.end_weight_update = partial(self._native_step, "end")
        wrap_call(manager, "continue_generation", self._continue)
        for name in _LOADS:
            wrap_call(manager, name, partial(gate.in_turn, self._load, name))

    async def step(self, step: Step, fields: Mapping[str, Any]) -> StepReply:
        results, mixed = [], self._gate.mixed
        if step == "call_workers":
            results = await self._gate.in_turn(self._call_workers, fields)
        else:
            await self._gate.in_turn(self._step, step, fields)
        return {"is_mixed": bool(mixed), "message": str(mixed), "results": results}

    async def _call_workers(self, fields: Mapping[str, Any]) -> list[object]:
        """The call becomes a part of an update, or one of its own, only if it loads weights."""
        if not self._has_extension:
            message = "This server has no extension. Start it with worker_extension='module:Class'."
            raise refusal("unsupported", "worker_extension", message)
        call = WorkerCall(self._manager, fields.get("call"))
        await call.start()
        if not call.wants_to_load:
            if call.failure is not None:
                await self._abandon(call.failure)
                raise refusal("invalid", "call_workers", call.failure)
            return call.results
        obj = workers.request(fields.get("rid"))
        is_success, message = await self._load("call_workers", call.resume, obj)
        if call.wants_to_load:  # the update could not begin
            await call.refuse(message)
        _require_success(is_success, message)
        return call.results

    async def _step(self, step: Step, fields: Mapping[str, Any]) -> None:
        # A client must not close an update that another has begun after its own was abandoned.
        is_late = fields.get("id") in self._abandoned and self._open is not None
        # Nor may one whose `begin` got no answer cancel another's.
        is_anothers = self._open is not None and fields.get("id") not in (None, self._open.id)
        try:
            if step == "begin":
                version, selector = one_version(None, fields.get("version")), fields.get("selector")
                await self._begin(_Update(version, selector or "all", fields.get("id")))
            elif step == "end" and is_late:
                raise refusal("invalid", "weight_update", HAS_ENDED)
            elif step == "end":
                await self._end()
            elif step == "cancel" and not is_anothers:
                await self._abandon("The update was cancelled.")
            elif step == "fail" and not is_late:
                await self._abandon("A call of the update failed in its client.")
        finally:
            if step in ("end", "cancel"):
                self._late_calls.inform(fields.get("caller"))

    async def _native_step(
        self, step: Step, obj: object, request: object = None
    ) -> tuple[bool, str]:
        try:
            await self.step(step, {"selector": getattr(obj, "selector", None)})
        except CompatError as error:
            return False, str(error)
        return True, "Success"

    async def _begin(self, update: _Update) -> None:
        if self._open is not None:
            message = (
                "A weight update is already open, and updates cannot be nested. If its client has "
                "died, call cancel_weight_update()."
            )
            raise refusal("conflict", "weight_update", message)
        try:
            await self._prepare(self._start(update), needs_session=True)
        except Exception:
            await self._cancel()
            raise
        self._failure = None
        self._late_calls.forget()

    def _start(self, update: _Update) -> _Update:
        self._open = update
        self._gate.close()
        return update

    async def _prepare(self, update: _Update, needs_session: bool) -> None:
        if "weights" in self._gate.released:
            message = "The memory for weights is released. Resume it, and then update."
            raise refusal("conflict", "resume_memory_occupation", message)
        await self._gate.drain()
        await (self._open_session(update) if needs_session else self._close_session(update))

    async def _open_session(self, update: _Update) -> None:
        if self._begin_session and not update.has_session:
            obj = sglang("managers.io_struct.BeginWeightUpdateReqInput")(selector=update.selector)
            _require_success(*await self._begin_session(obj))
            update.has_session = True

    async def _load(
        self, name: str, load: Call, obj: Any, request: object = None
    ) -> tuple[Any, ...]:
        """Answers as SGLang does: success, a message, and from disk a count of paused requests."""
        count = [0] if name == _FROM_DISK else []
        origin, is_alone = Origin.of(obj.rid), self._open is None
        asked = getattr(request, "scope", {}).get(SELECTOR_IN_SCOPE)
        selector = asked or self._selector(origin, obj)
        obj.rid = Order("update", selector).rid
        needs_session = _LOADS.get(name, True)
        if name == _FROM_DISK and selector == "draft":
            load, needs_session = partial(workers.draft_from_disk, self._manager), True
        if self._is_late(origin) and not (is_alone and name == _FROM_DISK):
            await self._receive_and_drop(name, load, obj)
            return False, f"{HAS_ENDED} {self._failure or ''}", *count
        update = self._open or self._start(_Update(selector=selector))
        # Such a client has no other way to group its buckets.
        is_in_a_pause = is_alone and origin.caller is None and self._manager.is_pause
        mixed = self._gate.mixed
        try:
            version, obj.weight_version = obj.weight_version, None
            if getattr(obj, "abort_all_requests", False):
                self._manager.abort_request(abort_all=True)
            await self._prepare(update, needs_session)
            is_success, text, *count = await load(obj, request)
            message, written = split_report(text)
            if written is None:
                written = [UNNAMED] if is_success else []
            model = "draft" if selector == "draft" else "target"
            mixed.note(written, whole=model if is_success and name == _FROM_DISK else None)
            _require_success(is_success, message)
            update.version = one_version(update.version, version)
            update.has_loads |= origin.caller is not None
            if is_alone:
                await self._finish(update)
        except Exception as error:
            cause = str(error)[:_LONGEST_CAUSE] or repr(error)
            mixed.note(self._sent_in_pause if is_in_a_pause else ())
            await (self._cancel() if is_alone else self._abandon(cause))
            return False, f"{cause} {mixed}", *count
        if name == _FROM_DISK:
            self._late_calls.forget()
            self._sent_in_pause.clear()
        elif is_in_a_pause:
            self._sent_in_pause.update(written)
        return True, message, *count

    def _selector(self, origin: Origin, obj: object) -> Selector:
        if origin.model is None:
            return selector_in(obj)
        return "all" if origin.model == "target" and self._has_built_in_draft else origin.model

    def _is_late(self, origin: Origin) -> bool:
        return origin.update in self._abandoned or self._late_calls.may_come_from(origin.caller)

    async def _receive_and_drop(self, name: str, load: Call, obj: Any) -> None:
        if name != _FROM_GROUP:
            return
        obj.names, obj.weight_version = as_ignored(obj.names), None
        update = self._open or _Update()
        with suppress(CompatError):
            await self._open_session(update)
            await load(obj, None)
            if update is not self._open:
                await self._close_session(update)

    async def _continue(self, go_on: Call, obj: object) -> None:
        await go_on(obj)
        self._sent_in_pause.clear()

    async def _end(self) -> None:
        if self._open is None:
            message = f"{self._failure or 'No weight update is open.'} {self._gate.mixed}"
            raise refusal("invalid", "weight_update", message)
        try:
            await self._finish(self._open)
        except Exception as error:
            await self._abandon(str(error))
            raise refusal("invalid", "weight_update", f"{error} {self._gate.mixed}") from error
        if self._gate.mixed:
            message = f"This update set no version, since an earlier one failed. {self._gate.mixed}"
            raise refusal("invalid", "weight_update", message)

    async def _finish(self, update: _Update) -> None:
        await self._close_session(update)
        is_new = update.version not in (None, self._last_version)
        if is_new and update.has_loads and not self._gate.mixed.sent:
            message = (
                "SGLang skips every weight of this update. For a tied head, send the embedding."
            )
            raise refusal("invalid", "weight_update", message)
        if update.version is not None and self._gate.mixed.would_be_mended:
            await self._set_version(update.version)
            self._last_version = update.version
        self._gate.mixed.update_succeeded()
        self._open = None
        await self._gate.open()

    async def _abandon(self, cause: str) -> None:
        """For an update of several calls."""
        if self._open is not None:
            await self._cancel()
            self._failure = cause
            self._late_calls.expect()

    async def _cancel(self) -> None:
        update, self._open = self._open, None
        if update is None:
            return
        self._gate.mixed.update_failed()
        if update.id is not None:
            self._abandoned.add(update.id)
        try:
            await self._close_session(update)
        except CompatError as error:
            logging.getLogger(__name__).warning("A cancelled update did not end well: %s", error)
        finally:
            await self._gate.open()

    async def _close_session(self, update: _Update) -> None:
        if self._end_session and update.has_session:
            update.has_session = False
            obj = sglang("managers.io_struct.EndWeightUpdateReqInput")()
            _require_success(*await self._end_session(obj))

    async def _set_version(self, version: str) -> None:
        if hasattr(self._manager, "update_weight_version"):  # it tells the schedulers too
            obj = sglang("managers.io_struct.UpdateWeightVersionReqInput")(new_version=version)
            await self._manager.update_weight_version(obj)
        else:
            self._manager._update_weight_version_if_provided(version)


def _require_success(is_success: bool, message: str) -> None:
    if not is_success:
        raise refusal("invalid", "weight_update", message)
