"""Runs in each scheduler: the served model computes what its config means, as in `load_target`."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import Any

from ..._client.updates.loads import has_built_in_draft
from ..._model.families.configs import complete_config
from ..._model.families.repairs import repair_rotary
from ..._model.inputs import IgnoredWindow
from ..._model.validation.windows import known_limit
from ..._runtime.inspection import wrap_method
from ..._runtime.resolution import lookup_in
from ..._runtime.symbols import optional, sglang

_FINISH_CHECKS = ("update_finish_state", "check_finished")  # one method, under its two names


def install() -> None:
    runner = optional("model_executor.model_runner.ModelRunner")
    if hasattr(runner, "load_model"):
        wrap_method(runner, "load_model", _load_model)


def _load_model(load: Callable[..., object], runner: Any, *args: Any, **kwargs: Any) -> object:
    option = lookup_in(runner.server_args)
    # A draft with files of its own has its own repairs, and a GGUF file has no config.json.
    is_targets = not runner.is_draft_worker or has_built_in_draft(option)
    if not is_targets or os.path.isfile(runner.model_config.model_path):
        return load(runner, *args, **kwargs)
    rotary = complete_config(runner.model_config)
    loaded = load(runner, *args, **kwargs)
    repair_rotary(runner.model, rotary)
    config = runner.model_config.hf_text_config
    limit = known_limit(runner.model, config, option("attention_backend"))
    if limit and not runner.is_draft_worker:
        request = sglang("managers.schedule_batch.Req")
        check = next(name for name in _FINISH_CHECKS if hasattr(request, name))
        wrap_method(request, check, partial(_fail_beyond, limit))
    return loaded


def _fail_beyond(
    limit: IgnoredWindow, check: Callable[..., None], request: Any, *args: Any, **kwargs: Any
) -> None:
    """Only a request that really gets so long fails, whatever its `max_new_tokens`."""
    had_finished = request.finished()
    check(request, *args, **kwargs)
    # A draft may have added tokens after the end, and the model has not read the last token.
    generated = getattr(request, "finished_len", None) or len(request.output_ids)
    tokens_read = len(request.origin_input_ids) + max(generated - 1, 0)
    if tokens_read > limit.size and not had_finished:
        message = (
            f"This request has more than {limit.size} tokens, but SGLang does not apply this "
            f"model's {limit.kind} of {limit.size} correctly. Shorten it, or {limit.remedy}."
        )
        failure = sglang("managers.schedule_batch.FINISH_ABORT")
        request.finished_reason = failure(message, HTTPStatus.BAD_REQUEST, "BadRequestError")
