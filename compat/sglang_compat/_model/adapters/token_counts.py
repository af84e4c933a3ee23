"""Under DP attention, tells each group how many tokens the other groups run."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from ..._runtime.builders import sglang
from ..._runtime.inspection import call, optional, taken_by, unknown_internals
from ..parallel import split_of_runner

_PART = "token counts"
_EXCHANGE = "prepare_mlp_sync_batch_raw"
_EXCHANGE_MODULES = ("managers.scheduler_components.dp_attn", "managers.scheduler_dp_attn_mixin")


def count_exchanger(runner: Any) -> Callable[[Any], Any] | None:
    """What a scheduled batch goes through on every rank, if this runner needs it."""
    if not _sglang_says(runner, "require_mlp_sync"):
        return None
    split, exchange = split_of_runner(runner), _exchange()
    offered = {
        "model_runner": runner,
        "dp_size": split.attention_groups,
        "attn_tp_size": split.attention_size,
        "attn_cp_size": 1,
        "tp_group": sglang("distributed.parallel_state")._TP,
        "get_idle_batch": None,  # no group is ever idle
        "disable_cuda_graph": True,
        "spec_algorithm": sglang("speculative.spec_info").SpeculativeAlgorithm.NONE,
        "speculative_num_draft_tokens": None,
        "require_mlp_tp_gather": _sglang_says(runner, "require_mlp_tp_gather"),
        "disable_overlap_schedule": False,  # so the counts travel over the CPU group
        "offload_tags": set(),
    }
    taken_by(_PART, exchange, {**offered, "local_batch": None})
    return lambda batch: call(_PART, exchange, local_batch=batch, **offered)


def _sglang_says(runner: Any, question: str) -> bool:
    function = optional("layers.dp_attention", question) or optional("utils.common", question)
    if function is None:
        raise unknown_internals(_PART, f"it has no {question}")
    with getattr(runner, "model_context", nullcontext)():
        return bool(call(_PART, function, server_args=runner.server_args))


def _exchange() -> Any:
    for module in _EXCHANGE_MODULES:
        if exchange := optional(module, _EXCHANGE):
            return exchange
    if exchange := getattr(sglang("managers.scheduler").Scheduler, _EXCHANGE, None):
        return exchange
    raise unknown_internals(_PART, f"it has no {_EXCHANGE}")
