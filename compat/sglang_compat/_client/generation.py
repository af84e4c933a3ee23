"""`generate` and `stream`."""

from __future__ import annotations

import uuid
from collections import defaultdict
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from .._base.errors import refusal
from . import chunks
from .aborting import Aborting
from .controls import Controls
from .core import OwnedProcess, Peer, explaining
from .fields import AbortFields, GenerateFields, GenerateReply
from .requests import MEDIA_FIELDS, Request, Requests, check_token_ids
from .signatures import typed_as_generate

if TYPE_CHECKING:
    from typing_extensions import Unpack

_ROUTE = "/generate"


class Generation(Controls):
    def __init__(self, peer: Peer, process: OwnedProcess | None = None) -> None:
        super().__init__(peer, process)
        # For each running `rid` that a stock server has replaced. Empty if it has made them up.
        self._ids_by_rid: dict[str, tuple[str, ...]] = {}

    @typed_as_generate
    async def generate(self, **fields: Any) -> object:
        """SGLang's reply to `/generate`: a `GenerateReply`, or a list for a batch or `n` above 1.

        If the call is cancelled or times out, the request is aborted. During a pause, or with `n`
        above 1 on a stock server, that can take a few seconds.
        """
        if fields.get("stream"):
            raise refusal("unsupported", "stream", "generate does not stream. Call stream instead.")
        requests = await self._requests()
        request, running = await self._prepared(fields)
        with self._known_by_rid(requests, fields, running):
            async with Aborting(self._connection, requests, running):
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
        request, running = await self._prepared(given)
        aborting = Aborting(self._connection, requests, running)
        answers: dict[int, chunks.Progress] = defaultdict(chunks.Progress)
        known = self._known_by_rid(requests, given, running)
        with explaining(requests, request), self._checked_call(), known:
            # The inner one aborts before the connection closes, the outer one if no reply begins.
            async with aborting, self._connection.open(request) as response, aborting:
                aborting.follow(response, _unnamed_answers(given, requests))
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

    @contextmanager
    def _known_by_rid(
        self, requests: Requests, fields: dict[str, Any], ids: set[str]
    ) -> Iterator[None]:
        """SGLang ignores an abort with the `rid` of a batch, or of a request with `n` above 1."""
        given = [] if requests.aborts_by_rid else fields.get("rid") or []
        replaced = set(map(str, given if isinstance(given, (list, tuple)) else [given])) - ids
        self._ids_by_rid.update(dict.fromkeys(replaced, tuple(ids)))
        try:
            yield
        finally:
            for rid in replaced:
                self._ids_by_rid.pop(rid, None)

    async def _prepared(self, fields: dict[str, Any]) -> tuple[Request, set[str]]:
        """The request, and the ids by which it can be aborted."""
        self._controls.mixed.raise_if_any()
        if hasattr(fields.get("input_ids"), "tolist"):
            fields["input_ids"] = fields["input_ids"].tolist()
        requests = await self._requests()
        rids: set[str] = set()
        # A capture server checks and names each prompt itself, and fails only the bad one.
        if all(fields.get(name) is None for name in self._peer.own_generate_fields):
            if all(fields.get(name) is None for name in MEDIA_FIELDS):
                check_token_ids("input_ids", fields.get("input_ids"))
            rids = _name_requests(fields, requests)
        return requests.build(_ROUTE, fields, None), rids

    def _raise_if_failed(self, chunk: dict[str, Any]) -> None:
        """A stream has begun with status 200, so its failures come as chunks."""
        if "error" in chunk:
            raise self._connection.failure(_ROUTE, 400, chunk)
        reason = chunk["meta_info"].get("finish_reason") or {}
        if reason.get("status_code"):
            raise self._connection.failure(_ROUTE, reason["status_code"], reason)


def _name_requests(fields: dict[str, Any], requests: Requests) -> set[str]:
    """Gives each prompt a `rid`, as SGLang would. Returns none where SGLang would not use them."""
    rid, count = fields.get("rid"), _batch_size(fields)
    if _unnamed_answers(fields, requests):
        return set()
    if rid is None:
        rid = uuid.uuid4().hex if count is None else [uuid.uuid4().hex for _ in range(count)]
        fields["rid"] = rid
    if isinstance(rid, str):
        if count is None or requests.aborts_by_rid:
            return {rid}
        return {f"{rid}_{index}" for index in range(count)}
    return set(map(str, rid)) if isinstance(rid, (list, tuple)) else set()


def _unnamed_answers(fields: dict[str, Any], requests: Requests) -> int:
    """With `n` above 1, a stock server makes an id of its own for each answer."""
    if requests.aborts_by_rid:
        return 0
    params = chunks.for_answer(0, fields.get("sampling_params"))
    samples = params.get("n") if isinstance(params, Mapping) else None
    return samples * (_batch_size(fields) or 1) if isinstance(samples, int) and samples > 1 else 0


def _batch_size(fields: dict[str, Any]) -> int | None:
    """None for a single prompt."""
    for name, depth_of_one in {"text": 0, "input_ids": 1, "input_embeds": 2}.items():
        if (prompts := fields.get(name)) is not None:
            return len(prompts) if _depth(prompts) > depth_of_one else None
    return None


def _depth(value: object) -> int:
    if isinstance(value, (list, tuple)):
        return 1 + (_depth(value[0]) if value else 0)
    return int(getattr(value, "ndim", 0))
