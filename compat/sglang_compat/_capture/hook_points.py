"""The places in SGLang that the capture server relies on, checked before a model loads."""

from __future__ import annotations

from .._base.errors import refusal
from .._releases import get_release
from .._runtime.inspection import optional, parameters

_METHODS = {
    ("model_executor.model_runner", "ModelRunner"): ("load_model",),
    ("managers.scheduler", "Scheduler"): ("run_batch", "process_batch_result"),
    ("managers.tokenizer_manager", "TokenizerManager"): ("generate_request", "abort_request"),
}
_REQUEST_ATTRIBUTES = ("extra_key", "customized_info", "to_finish", "origin_input_ids")
_BATCH_FIELDS = ("reqs", "prefix_lens", "extend_lens", "forward_mode")


def require_hook_points() -> None:
    missing = [
        f"{name}.{method}"
        for (module, name), methods in _METHODS.items()
        for method in methods
        if not hasattr(optional(module, name), method)
    ]
    request = optional("managers.schedule_batch", "Req")
    # They are set in `__init__`, so only its code shows them.
    assigned = request.__init__.__code__.co_names if request else ()
    missing += [f"Req.{name}" for name in _REQUEST_ATTRIBUTES if name not in assigned]
    batch = optional("managers.schedule_batch", "ScheduleBatch")
    fields = getattr(batch, "__annotations__", ())
    missing += [f"ScheduleBatch.{name}" for name in _BATCH_FIELDS if name not in fields]
    launch = optional("entrypoints.http_server", "launch_server")
    if launch is None or "run_scheduler_process_func" not in parameters(launch):
        missing.append("launch_server(run_scheduler_process_func=)")
    if missing:
        message = (
            f"The capture server does not work on {get_release()}: it has no "
            f"{', '.join(missing)}. Upgrade sglang-compat, or use load_target."
        )
        raise refusal("unsupported", "release", message)
