"""Weight updates on a server with our layer. It holds their state, and checks them."""

from __future__ import annotations

import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, Literal, NamedTuple, TypedDict, get_args

from ..._base.errors import CompatError, RequestRefusedError, ServerError, warn
from ..fields import ControlReply
from ..requests import Request
from ..waiting import Work
from .loads import Fields, Load, Model
from .state import one_version, this_caller

LAYER_ROUTE = "/sglang_compat"
# The steps use a route of SGLang's, so that each release guards them with its own admin key.
STEP_ROUTE, STEP_QUERY = "/update_weight_version", "sglang_compat_step"
_SECONDS_AFTER_SILENCE = 5
_RID_PREFIX, _MODEL_MARK = "sglang-compat ", "/"

Step = Literal["begin", "end", "cancel", "fail", "state", "call_workers"]


class Origin(NamedTuple):
    """Who sends a call, and for which update and model. All are None for a plain HTTP client."""

    caller: str | None
    update: str | None
    model: Model | None = None

    @property
    def rid(self) -> str:
        return f"{_RID_PREFIX}{self.caller} {self.update or ''}{_MODEL_MARK}{self.model or ''}"

    @classmethod
    def of(cls, rid: object) -> Origin:
        if not isinstance(rid, str) or not rid.startswith(_RID_PREFIX):
            return cls(None, None)
        caller, _, rest = rid.removeprefix(_RID_PREFIX).rpartition(" ")
        update, _, model = rest.partition(_MODEL_MARK)
        return cls(caller, update or None, next((m for m in get_args(Model) if m == model), None))


class StepReply(TypedDict):
    is_mixed: bool
    message: str  # says what state the weights are in
    results: list[Any]  # of the workers


class LayerUpdates:
    def __init__(
        self,
        send: Callable[[str, Fields], Work[ControlReply]],
        send_unchecked: Callable[[Request, float | None], Work[StepReply]],
    ) -> None:
        self._send, self._send_unchecked = send, send_unchecked
        # Of the update that this client began. With it, a late call cannot join another update.
        self._id: str | None = None
        # Kept here too, since a call that never reached the server must also fail its update.
        self._failure: BaseException | None = None

    async def begin(self, version: object, fields: Fields) -> None:
        new_id = f"update-{uuid.uuid4().hex}"
        try:
            await self._send_step("begin", {"id": new_id, "version": version, **fields})
        except BaseException as error:
            if not isinstance(error, RequestRefusedError):  # it may still open
                await self._report("cancel", new_id, error)
            raise
        self._id, self._failure = new_id, None

    async def load(self, make_load: Callable[[], Work[Load]]) -> ControlReply:
        async with self._part_of_the_update() as origin:
            route, fields, *_, model = await make_load()
            fields["weight_version"] = one_version(None, fields.get("weight_version"))  # as text
            return await self._send(route, {**fields, "rid": origin._replace(model=model).rid})

    async def call_workers(self, make_call: Callable[[], Fields]) -> list[Any]:
        """The method may load weights."""
        async with self._part_of_the_update() as origin:
            reply = await self._send_step("call_workers", {"call": make_call(), "rid": origin.rid})
            return reply["results"]

    @asynccontextmanager
    async def _part_of_the_update(self) -> AsyncIterator[Origin]:
        own_id = self._id  # the update may end, and another begin, while this call waits
        try:
            yield Origin(this_caller(), own_id)
        except BaseException as error:
            if own_id and own_id == self._id:
                self._failure = self._failure or error
            await self._report("fail", own_id, error)
            raise

    async def end(self) -> None:
        if (failure := self._failure) is not None:
            await self.cancel(failure)
            raise failure
        own_id, self._id = self._id, None
        try:
            await self._send_step("end", {"id": own_id, "caller": this_caller()})
        except ServerError as error:
            await self._report("state", own_id, error)
            raise

    async def cancel(self, error: BaseException | None) -> None:
        own_id, self._id, self._failure = self._id, None, None
        if error is not None:
            await self._report("cancel", own_id, error)
        elif (reply := await self._send_step("cancel", {"caller": this_caller()}))["is_mixed"]:
            warn(reply["message"])

    async def _send_step(
        self, step: Step, fields: Fields, timeout: float | None = None
    ) -> StepReply:
        target = f"{STEP_ROUTE}?{STEP_QUERY}={step}"
        call = step if step == "call_workers" else f"{step}_weight_update"
        request = Request("POST", target, fields, as_admin=True, call=call)
        return await self._send_unchecked(request, timeout)

    async def _report(self, step: Step, update_id: str | None, error: BaseException) -> None:
        """Tells the server, and adds to `error` what state the weights are in."""
        is_silent = isinstance(error, ServerError) and error.status is None
        is_in_a_hurry = is_silent or not isinstance(error, Exception)
        if isinstance(error, ServerError):
            error.weights_may_have_changed = is_silent
        with suppress(CompatError):
            seconds = _SECONDS_AFTER_SILENCE if is_in_a_hurry else None
            reply = await self._send_step(step, {"id": update_id, "caller": this_caller()}, seconds)
            if isinstance(error, ServerError):
                error.weights_may_have_changed |= reply["is_mixed"]
            if reply["is_mixed"]:
                add_note(error, reply["message"])


def add_note(error: BaseException, note: str) -> None:
    if note in str(error) or note in getattr(error, "__notes__", ()):
        return
    if hasattr(error, "add_note"):
        error.add_note(note)
    else:  # Python 3.10
        warn(note)
