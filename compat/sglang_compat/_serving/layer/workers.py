"""Runs beside the tokenizer manager: sends the layer's own calls to every scheduler."""

from __future__ import annotations

import asyncio
import json
from typing import Any

from ..._base.errors import refusal
from ..._runtime.symbols import sglang
from .messages import Order, Outcome, with_report

_POLL_SECONDS = 0.01
_CALL_FIELDS = {"method": str, "args": list, "kwargs": dict}


class WorkerCall:
    """One call of the extension's method. It may stop in `load_weights`, for an update to begin."""

    def __init__(self, manager: object, call: Any) -> None:
        if not isinstance(call, dict) or {k: type(v) for k, v in call.items()} != _CALL_FIELDS:
            message = "A call needs the name of a method, its args and its kwargs."
            raise refusal("invalid", "call_workers", message)
        self._manager, self._call = manager, call

    async def start(self) -> None:
        await self._order(Order("call", fields=self._call))

    async def resume(self, obj: object, request: object) -> tuple[bool, str]:
        """Answers as SGLang's update calls do."""
        outcomes = await self._order(Order("resume"))
        return _update_reply(self.failure, outcomes)

    async def refuse(self, reason: str) -> None:
        await self._order(Order("resume", fields=reason))

    async def _order(self, order: Order) -> list[Outcome]:
        outcomes = await _send(self._manager, order)
        self.wants_to_load = any(outcome.wants_to_load for outcome in outcomes)
        self.results = [outcome.result for outcome in outcomes]
        self.failure = _failure(self._call["method"], outcomes)
        return outcomes


async def draft_from_disk(manager: object, obj: Any, request: object) -> tuple[bool, str, int]:
    """SGLang's own call would also take the folder for the server's new model."""
    outcomes = await _send(manager, Order("draft_from_disk", fields=obj.model_path))
    return *_update_reply(_failure("The draft's update", outcomes), outcomes), 0


def request(rid: object) -> Any:
    """Of SGLang's calls, this one reaches every replica, and needs no other field."""
    return sglang("managers.io_struct.UpdateWeightsFromIPCReqInput")(zmq_handles={}, rid=rid)


async def _send(manager: Any, order: Order) -> list[Outcome]:
    """One outcome for each rank, in their order."""
    while True:
        replies = await manager.update_weights_from_ipc_communicator(request(order.rid))
        by_replica = [json.loads(reply.message) for reply in replies]
        if all(by_replica):  # with DP attention, each of them may tell of all ranks
            outcomes = (Outcome(*row) for rows in by_replica for row in rows)
            by_rank = {tuple(outcome.rank): outcome for outcome in outcomes}
            return [by_rank[rank] for rank in sorted(by_rank)]
        order = Order("collect")
        await asyncio.sleep(_POLL_SECONDS)


def _failure(name: str, outcomes: list[Outcome]) -> str | None:
    ranks_by_error: dict[str, list[str]] = {}
    for rank, outcome in enumerate(outcomes):
        if outcome.error is not None:
            ranks_by_error.setdefault(outcome.error, []).append(str(rank))
    failures = [
        f"{name} failed on rank {', '.join(ranks)}: {error}"
        for error, ranks in ranks_by_error.items()
    ]
    return " ".join(failures) or None


def _update_reply(failure: str | None, outcomes: list[Outcome]) -> tuple[bool, str]:
    written = [name for outcome in outcomes for name in outcome.written]
    return failure is None, with_report(failure or "Success", written)
