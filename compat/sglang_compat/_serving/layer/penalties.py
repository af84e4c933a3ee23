"""Runs in each scheduler of a release whose penalties miss some of a request's tokens.

With overlap scheduling they miss the newest one, and after a retraction all earlier ones.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ..._runtime.inspection import after_method, replaced, wrap_method
from ..._runtime.symbols import sglang

_NEUTRAL = {"frequency": 0, "presence": 0, "repetition": 1}


def install() -> None:
    batch = sglang("managers.schedule_batch.ScheduleBatch")

    def follow(scheduler: Any) -> None:
        if scheduler.enable_overlap and scheduler.spec_algorithm.is_none():
            wrap_method(batch, "prepare_for_decode", partial(_count_newest, scheduler))

    after_method(sglang("managers.scheduler.Scheduler"), "__init__", follow)
    after_method(batch, "prepare_for_extend", _count_earlier)


def _count_newest(scheduler: Any, prepare: Callable[[Any], object], batch: Any) -> object:
    """A batch with a penalty waits here for the pass before it, so it does not overlap."""
    penalizers = batch.sampling_info.penalizer_orchestrator
    unread = getattr(scheduler, "result_queue", None)
    if not (unread and penalizers.is_required and any(map(_has_penalty, batch.reqs))):
        return prepare(batch)
    last_batch, result = unread[-1]
    newest = dict(zip(last_batch.reqs, _tokens_of(result, scheduler), strict=False))
    count = penalizers.cumulate_output_tokens

    def count_newest(_: object, known: torch.Tensor) -> None:
        rows = zip(batch.reqs, known.tolist(), strict=True)
        count(known.new_tensor([newest.get(request, token) for request, token in rows]))

    with replaced(type(penalizers), "cumulate_output_tokens", count_newest):
        return prepare(batch)


def _has_penalty(request: Any) -> bool:
    params = request.sampling_params
    return any(getattr(params, f"{kind}_penalty") != off for kind, off in _NEUTRAL.items())


def _tokens_of(result: Any, scheduler: Any) -> list[int]:
    if hasattr(scheduler.tp_worker, "output_queue"):  # up to 0.5.3, a thread runs the model
        queue = scheduler.tp_worker.output_queue
        queue.put(item := queue.get())  # SGLang reads it next
        is_copied, _, tokens, _ = item
    else:
        is_copied, tokens = result.copy_done, result.next_token_ids
    if is_copied is None or tokens is None:  # the batch has sampled nothing
        return []
    is_copied.synchronize()
    return list(tokens.tolist())


def _count_earlier(batch: Any) -> None:
    """Only a request that was retracted has tokens when it is prefilled."""
    penalizers = batch.sampling_info.penalizer_orchestrator
    resumed = [(row, each.output_ids) for row, each in enumerate(batch.reqs) if each.output_ids]
    for penalizer in penalizers.penalizers.values() if penalizers.is_required else ():
        for row, tokens in resumed:
            _set_history(vars(penalizer), row, torch.tensor(tokens, device=batch.device))


def _set_history(tables: dict[str, Any], row: int, tokens: torch.Tensor) -> None:
    if "len_output_tokens" in tables:
        tables["len_output_tokens"][row] = len(tokens)
    for kind in _NEUTRAL:
        if (table := tables.get(f"cumulated_{kind}_penalties")) is not None:
            penalty = tables[f"{kind}_penalties"][row, 0]
            table[row].index_put_((tokens,), penalty, accumulate=kind == "frequency")
