"""Runs in each scheduler: the profiler's calls. In SGLang, a wrong one ends the process."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..._base.errors import refusal
from ..._runtime.symbols import sglang
from .ranks import Stop, together


def handle(handler: Callable[[Any], object], scheduler: Any, request: Any) -> object:
    profiler = getattr(scheduler, "profiler_manager", scheduler)
    kind = request.req_type if hasattr(request, "req_type") else request.type
    try:
        with together():
            if kind.name == "START_PROFILE":
                _check_start(profiler, request)
        with together():
            return handler(request)
    except Stop as stop:
        return sglang("managers.io_struct.ProfileReqOutput")(success=False, message=str(stop))


def _check_start(profiler: object, request: Any) -> None:
    if getattr(profiler, "profile_in_progress", False):
        message = "A profile is running already. Call stop_profile first."
        raise refusal("conflict", "start_profile", message)
    # SGLang opens the folder only at the end, and then a batch may be running.
    folder = Path(request.output_dir or os.getenv("SGLANG_TORCH_PROFILER_DIR", "/tmp")).expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        message = f"The server cannot write to {folder}: {error.strerror}. Give another output_dir."
        raise refusal("invalid", "output_dir", message) from None
