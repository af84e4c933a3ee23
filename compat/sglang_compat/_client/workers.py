"""The calls that run something beside the model: a worker extension, and the profiler."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypedDict

from .._base.errors import refusal
from .updates.calls import UpdateCalls

if TYPE_CHECKING:
    from typing_extensions import Unpack


class ProfileFields(TypedDict, total=False):
    num_steps: int | None  # then it stops by itself
    start_step: int | None
    activities: Sequence[str] | None
    with_stack: bool | None
    record_shapes: bool | None
    profile_by_stage: bool
    merge_profiles: bool
    profile_prefix: str | None


class WorkerCalls(UpdateCalls):
    async def call_workers(self, method: str, /, *args: object, **kwargs: object) -> list[Any]:
        """Run a public method of the `worker_extension` on every rank, between two batches.

        Arguments and results are JSON. The results are in the order of DP, PP and TP rank.
        Generation waits meanwhile, so keep a call shorter than SGLang's `watchdog_timeout`. An
        error on any rank raises `RequestRefusedError` and ends an open update. The server lives on.
        """
        if not await self._has_layer():
            message = "call_workers needs a server that sglang-compat started with an extension."
            raise refusal("unsupported", "worker_extension", message)

        def make_call() -> dict[str, object]:
            call = {"method": method, "args": args, "kwargs": kwargs}
            try:
                return dict(json.loads(json.dumps(call, default=os.fspath, allow_nan=False)))
            except (TypeError, ValueError) as error:
                message = f"The arguments of {method} must be JSON, or paths: {error}."
                raise refusal("invalid", "call_workers", message) from None

        return await self._layer_updates.call_workers(make_call)

    async def start_profile(
        self, output_dir: str | os.PathLike[str] | None = None, **fields: Unpack[ProfileFields]
    ) -> None:
        """Start torch's profiler on every rank. `output_dir` is a folder on the server.

        It takes SGLang's fields, such as `activities`. With `num_steps`, it stops by itself.
        """
        folder = {} if output_dir is None else {"output_dir": os.fsdecode(output_dir)}
        await self.request("/start_profile", {**folder, **fields}, method="POST")

    async def stop_profile(self) -> None:
        """Stop the profiler. It returns when the traces are written."""
        await self.request("/stop_profile", method="POST")
