"""`generate` and `stream`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING, Any

from .._base.errors import refusal
from . import chunks
from .aborting import Aborting, IdsByRid
from .controls import Controls
from .core import OwnedProcess, Peer
from .fields import AbortFields, GenerateFields, GenerateReply
from .requests import MEDIA_FIELDS, Request, check_token_ids
from .signatures import typed_as_generate

if TYPE_CHECKING:
    from typing_extensions import Unpack

_ROUTE = "/generate"


class Generation(Controls):
    def __init__(self, peer: Peer, process: OwnedProcess | None = None) -> None:
        super().__init__(peer, process)
        self._ids_by_rid: IdsByRid = {}

    @typed_as_generate
    async def generate(self, **fields: Any) -> object:
        """SGLang's reply to `/generate`: a `GenerateReply`, or a list for a batch or `n` above 1.

        If the call is cancelled or times out, the request is aborted. During a pause, or with `n`
        above 1 on a stock server, that can take a few seconds.
        """
        if fields.get("stream"):
            raise refusal("unsupported", "stream", "generate does not stream. Call stream instead.")
        request, aborting = await self._prepared(fields)
        async with aborting:
            return await self._ask(request)

    async def stream(
        self,
        *,
        text: str | list[str] | None = None,
        input_ids: object = None,
        **fields: Unpack[GenerateFields],
    ) -> AsyncGenerator[GenerateReply, None]:
        """As `Server.stream`."""
        given: dict[str, Any] = {"text": text, "input_ids": input_ids, **fields, "stream": True}
        requests, wants_logprobs = await self._requests(), given.get("return_logprob")
        borrows_logprobs = chunks.may_lose_ids(self._release, requests.options)
        if borrows_logprobs:
            given["return_logprob"] = True
        request, aborting = await self._prepared(given)
        answers: dict[int, chunks.Progress] = defaultdict(chunks.Progress)
        with requests.explaining(request), self._checked_call():
            # The inner one aborts before the connection closes, the outer one if no reply begins.
            async with aborting, self._connection.open(request) as response, aborting:
                aborting.follow(response)
                while (chunk := await response.next_event()) is not None:
                    self._raise_if_failed(chunk)
                    aborting.note(chunk)
                    index = chunk.get("index", 0)
                    answers[index].cut(chunk, self._release)
                    if borrows_logprobs and not chunks.for_answer(index, wants_logprobs):
                        chunks.drop_logprobs(chunk)
                    yield requests.translated(request, chunk)

    async def abort_request(self, rid: str | None = None, **fields: Unpack[AbortFields]) -> None:
        """End the request `rid` with all of its answers, or every request with `abort_all=True`."""
        if not rid and not fields.get("abort_all"):
            raise refusal("invalid", "rid", "Give the rid of a request, or abort_all=True.")
        ids = self._ids_by_rid.get(rid, [rid]) if rid and not fields.get("abort_all") else [""]
        if not ids:
            message = (
                "With n above 1, a stock server makes an id of its own for each answer. Cancel the "
                "call, give abort_all=True, or start the server with sglang-compat."
            )
            raise refusal("unsupported", "rid", message)
        for each in ids:
            await self.request("/abort_request", {"rid": each, **fields})

    async def _prepared(self, fields: dict[str, Any]) -> tuple[Request, Aborting]:
        self._stock.mixed.raise_if_any()
        if hasattr(fields.get("input_ids"), "tolist"):
            fields["input_ids"] = fields["input_ids"].tolist()
        requests = await self._requests()
        aborting = Aborting(self._connection, requests, self._ids_by_rid)
        # A capture server checks and names each prompt itself, and fails only the bad one.
        if all(fields.get(name) is None for name in self._peer.own_generate_fields):
            if all(fields.get(name) is None for name in MEDIA_FIELDS):
                check_token_ids("input_ids", fields.get("input_ids"))
            aborting.name_requests(fields)
        return requests.build(_ROUTE, fields, None), aborting

    def _raise_if_failed(self, chunk: dict[str, Any]) -> None:
        """A stream has begun with status 200, so its failures come as chunks."""
        if "error" in chunk:
            raise self._connection.failure(_ROUTE, 400, chunk)
        reason = chunk["meta_info"].get("finish_reason") or {}
        if reason.get("status_code"):
            raise self._connection.failure(_ROUTE, reason["status_code"], reason)
