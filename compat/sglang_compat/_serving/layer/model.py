"""Runs in each scheduler: the served model gets the config that `load_target` would give it."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from ..._client.updates.loads import has_built_in_draft
from ..._model.families.configs import complete_config
from ..._runtime.inspection import wrap_method
from ..._runtime.resolution import lookup_in
from ..._runtime.symbols import optional


def install() -> None:
    runner = optional("model_executor.model_runner.ModelRunner")
    if hasattr(runner, "load_model"):
        wrap_method(runner, "load_model", _load_model)


def _load_model(load: Callable[..., object], runner: Any, *args: Any, **kwargs: Any) -> object:
    # A draft with files of its own has its own repairs, and a GGUF file has no config.json.
    is_targets = not runner.is_draft_worker or has_built_in_draft(lookup_in(runner.server_args))
    if is_targets and not os.path.isfile(runner.model_config.model_path):
        complete_config(runner.model_config)
    return load(runner, *args, **kwargs)
