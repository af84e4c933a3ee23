"""Turns sequences into the `ForwardBatch` of one prefill pass."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import nullcontext

from ..._runtime.inspection import call, choose, taken_by
from ..._runtime.symbols import optional, sglang
from ..inputs import Image
from ..parallel import split_of_runner, tensor_parallel
from ..protocols import Batch, Runner
from .requests import request_maker

_PART = "token counts"


def _as_worker_batch(batch: Batch) -> object:
    return batch.get_model_worker_batch()


def _with_ids_on_device(batch: Batch) -> object:
    if batch.input_ids is None:
        batch.input_ids = batch.prefill_input_ids_cpu.to(batch.device, non_blocking=True)
        batch.prefill_input_ids_cpu = None
    return batch


class Batches:
    """The constructor checks that it knows this release's batch classes, before weights load."""

    def __init__(self) -> None:
        self._make_request = request_maker()
        schedule = sglang("managers.schedule_batch.ScheduleBatch")
        forward = sglang("model_executor.forward_batch_info.ForwardBatch")
        self._schedule, self._forward = schedule.init_new, forward.init_new
        self._prepare_for_forward = choose(
            "batches",
            {
                _as_worker_batch: hasattr(schedule, "get_model_worker_batch"),
                _with_ids_on_device: "prefill_input_ids_cpu" in schedule.__annotations__,
            },
        )
        keywords = {"return_hidden_states_before_norm": False}
        taken = taken_by(
            "batches", self._forward, {"batch": None, "model_runner": None, **keywords}
        )
        self._forward_keywords = {name: keywords[name] for name in keywords if name in taken}

    def maker(self, runner: Runner) -> Callable[..., object]:
        pools = {
            "req_to_token_pool": runner.req_to_token_pool,
            "token_to_kv_pool_allocator": runner.token_to_kv_pool_allocator,
        }
        offered = {
            **pools,
            "tree_cache": _disabled_cache({**pools, "page_size": runner.page_size}),
            "model_config": runner.model_config,
            "enable_overlap": False,
            "spec_algorithm": sglang("speculative.spec_info.SpeculativeAlgorithm").NONE,
        }
        taken = taken_by("batches", self._schedule, {**offered, "reqs": None})
        fixed = {name: offered[name] for name in offered if name in taken}
        every_token = sglang("model_executor.forward_batch_info.CaptureHiddenMode").FULL
        exchange_counts = _count_exchanger(runner)

        def make(sequences: list[list[int]], images: list[list[Image]] | None = None) -> object:
            requests = [
                self._make_request(index, ids, images[index] if images else [], runner)
                for index, ids in enumerate(sequences)
            ]
            batch: Batch = self._schedule(reqs=requests, **fixed)
            batch.prepare_for_extend()
            if exchange_counts is not None:
                # SGLang sizes the exchange of logits by these: it scores only each last token.
                batch.extend_logprob_start_lens = [length - 1 for length in batch.extend_lens]
                exchange_counts(batch)
            forward_batch = self._forward(
                self._prepare_for_forward(batch), runner, **self._forward_keywords
            )
            forward_batch.capture_hidden_mode = every_token
            return forward_batch

        return make


def _count_exchanger(runner: Runner) -> Callable[[Batch], object] | None:
    """Under DP attention, tells each group how many tokens the other groups run."""
    if not _sglang_says(runner, "require_mlp_sync"):
        return None
    split = split_of_runner(runner)
    exchange = sglang("managers.scheduler_components.dp_attn.prepare_mlp_sync_batch_raw")
    offered = {
        "model_runner": runner,
        "dp_size": split.attention_groups,
        "attn_tp_size": split.attention_size,
        "attn_cp_size": 1,
        "tp_group": tensor_parallel(),
        "get_idle_batch": None,  # no group is ever idle
        "disable_cuda_graph": True,
        "spec_algorithm": sglang("speculative.spec_info.SpeculativeAlgorithm").NONE,
        "speculative_num_draft_tokens": None,
        "require_mlp_tp_gather": _sglang_says(runner, "require_mlp_tp_gather"),
        "disable_overlap_schedule": False,  # so the counts travel over the CPU group
        "offload_tags": set(),
    }
    return lambda batch: call(_PART, exchange, local_batch=batch, **offered)


def _sglang_says(runner: Runner, question: str) -> bool:
    function = sglang(f"layers.dp_attention.{question}")
    with getattr(runner, "model_context", nullcontext)():
        return bool(call(_PART, function, server_args=runner.server_args))


def _disabled_cache(pools: Mapping[str, object]) -> object:
    """The prefix cache that a batch needs, turned off."""
    cache = sglang("mem_cache.radix_cache.RadixCache")
    bundle = optional("mem_cache.cache_init_params.CacheInitParams")
    if bundle is None:
        return call("batches", cache, disable=True, **pools)
    return cache(call("batches", bundle, disable=True, **pools))
