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

_STEPS = "sglang_compat_num_steps"


def handle(handler: Callable[[Any], object], scheduler: Any, request: Any) -> object:
    profiler = getattr(scheduler, "profiler_manager", scheduler)
    kind = request.req_type if hasattr(request, "req_type") else request.type
    reply = sglang("managers.io_struct.ProfileReqOutput")
    if kind.name == "STOP_PROFILE" and _has_ended_by_itself(profiler):
        return reply(success=True, message="The profile had ended after num_steps.")
    try:
        with together():
            if kind.name == "START_PROFILE":
                _check_start(profiler, request)
                setattr(profiler, _STEPS, request.num_steps)
        with together():
            return handler(request)
    except Stop as stop:
        return reply(success=False, message=str(stop))


def _has_ended_by_itself(profiler: object) -> bool:
    """With `start_step` or `profile_by_stage`, a profile may also be still to come."""
    state = vars(profiler)
    is_to_come = state.get("profiler_start_forward_ct") or (
        state.get("profile_by_stage") and not state.get("profiler_decode_ct")
    )
    is_running = state.get("profile_in_progress", True)  # SGLANG_PROFILE_V2 does not tell
    return bool(state.get(_STEPS)) and not is_running and not is_to_come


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
