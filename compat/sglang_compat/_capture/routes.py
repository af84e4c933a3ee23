"""The two ways to ask for states: SpecForge's field in /generate, and /capture."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from .._base.errors import CompatError, refusal
from .._model.inputs import Limits
from .inputs import INPUTS, check_prompt, check_row
from .messages import frame_header
from .prompts import Answer, Prompts
from .protocol import FIELD, MOST_PROMPTS, parse_spec

# Limits on prompts that are running, or whose bytes a slow client has not read yet.
_TOKENS_IN_FLIGHT = 65536
_PROMPTS_IN_FLIGHT = 256
_IGNORED = ("extra_key", "sampling_params")  # the server sets its own


def split_generate(body: dict[str, Any]) -> list[tuple[dict[str, Any], Any]]:
    """The inputs and the spec of each prompt. Raises only for a fault of the whole request."""
    given = {name: value for name, value in body.items() if value not in (None, False)}
    if unsupported := given.keys() - {FIELD, *INPUTS, *_IGNORED}:
        name = min(unsupported)
        message = f"{name[:50]} cannot be used with {FIELD}. Give only {', '.join(INPUTS)}."
        raise refusal("unsupported", name, message)
    sampling = given.get("sampling_params", {})
    for params in sampling if isinstance(sampling, list) else [sampling]:
        if not isinstance(params, dict) or params.get("max_new_tokens", 1) not in (0, 1):
            message = f"A request with {FIELD} generates one token. Set max_new_tokens to 1."
            raise refusal("unsupported", "sampling_params", message)
    specs = body[FIELD]
    inputs = {name: given[name] for name in INPUTS if name in given}
    if not isinstance(specs, list):
        return [(inputs, specs)]
    for name, values in {FIELD: specs, **inputs}.items():
        _check_rows(name, values, len(specs))
    return [
        ({name: rows[index] for name, rows in inputs.items() if rows[index] is not None}, spec)
        for index, spec in enumerate(specs)
    ]


def _check_rows(name: str, rows: Any, count: int) -> None:
    if not isinstance(rows, list) or len(rows) != count or not 0 < count <= MOST_PROMPTS:
        message = f"{name} must be a list with one entry for each of 1 to {MOST_PROMPTS} prompts."
        raise refusal("invalid", name, message)


async def store_sample(
    prompts: Prompts, inputs: dict[str, Any], given: Any, limits: Limits, layers: list[int]
) -> dict[str, Any]:
    """One row of the reply to /generate."""
    try:
        spec = parse_spec(given)
        check_prompt(inputs, limits, prompts.tokenizer)
        receipt, reply = await prompts.run(inputs, {"to": "sink", "spec": given})
    except CompatError as error:
        receipt, reply = Answer({"error": str(error)}, {})
    if "error" in receipt:
        name = given.get("sample_id") if isinstance(given, dict) else None
        result = {"sample_id": name if isinstance(name, str) else None, **receipt}
    else:
        names = {"sample_id": spec.sample_id, "store_id": spec.store_id, "gen": spec.gen}
        result = {**names, "aux_layer_ids": layers, **receipt}
    return {**reply, "meta_info": {**reply.get("meta_info", {}), FIELD: result}}


class Row(NamedTuple):
    ids: Any
    images: Any


def split_capture(body: Any) -> list[Row]:
    if not isinstance(body, dict) or body.keys() - {"images"} != {"input_ids"}:
        raise refusal("invalid", "input_ids", "Send an object with input_ids. images is optional.")
    ids = body["input_ids"]
    _check_rows("input_ids", ids, len(ids) if isinstance(ids, list) else 0)
    images = body.get("images", [None] * len(ids))
    _check_rows("images", images, len(ids))
    return list(map(Row, ids, images))


async def stream_states(prompts: Prompts, rows: list[Row], limits: Limits) -> AsyncIterator[bytes]:
    """The reply to /capture: each row's frame, as soon as that row is done."""

    async def capture(row: int) -> tuple[int, dict[str, Any]]:
        ids, images = rows[row]
        try:
            check_row(ids, images, limits)
        except CompatError as error:
            return row, {"error": str(error)}
        return row, (await prompts.run({"input_ids": ids}, {"to": "caller"}, images)).receipt

    lengths = [len(ids) if isinstance(ids, list) else 0 for ids, _ in rows]
    running: set[asyncio.Task[tuple[int, dict[str, Any]]]] = set()
    started = tokens = 0
    while running or started < len(rows):
        while started < len(rows):
            if tokens >= _TOKENS_IN_FLIGHT or len(running) >= _PROMPTS_IN_FLIGHT:
                break
            running.add(asyncio.create_task(capture(started)))
            tokens += lengths[started]
            started += 1
        done, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
        while done:
            row, receipt = done.pop().result()
            data = receipt.get("bytes", b"")
            yield frame_header(row, len(data), receipt.get("error"))
            yield data
            tokens -= lengths[row]
